-- An op of store/op.rs. A field that its action does not use is null.
DROP TYPE IF EXISTS idemtoken.op, idemtoken.seen CASCADE;
CREATE TYPE idemtoken.op AS (
    action   text,
    id       bytea,  -- the record's
    owner    bytea,
    token    bytea,
    expected bytea,  -- a revision, the start of the body, or the metadata
    revision bytea,
    body     bytea,  -- the new body, an edit's replacement, a whole entry to restore, or the new metadata
    suffix   bytea,
    keep     bigint, -- a length of time from now
    until    bigint, -- an expiry that is given exactly
    max_live bigint,
    -- With a holder, the label is listed as an open grant. Without one, it is taken off the list.
    label    bytea,
    since    bigint,
    holder   bytea,
    -- The precondition of store/precondition.rs.
    history  bytea,
    looks    boolean,
    memory_revision bytea,
    earliest bigint,
    latest   bigint
);

-- What an op has read, with no lock. It may be stale by the time of the write.
CREATE TYPE idemtoken.seen AS (
    now              bigint,
    entry            bytea,            -- null if there is no record, or it has expired
    token_expires_at bigint,           -- null unless the token is live and has no record
    stored           idemtoken.ledger  -- the row, even if it has expired
);

-- Each action returns its outcome, which is `found` if it has nothing to write. It never waits for a lock.
-- So a batch cannot deadlock, and one locked record holds up no other. Instead the outcome says why:
--   busy   Another batch is writing for the same owner. Try again.
--   held   A caller's transaction has the row, through idemtoken.complete.

CREATE OR REPLACE FUNCTION idemtoken.takes_turn(owner bytea) RETURNS boolean LANGUAGE sql
RETURN pg_try_advisory_xact_lock(hashtextextended(encode(owner, 'hex'), 0));

-- Why a row could not be written in our turn. If it is unchanged and no sweep is deleting it, the lock is a caller's.
CREATE FUNCTION idemtoken.who_holds(seen idemtoken.seen) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    IF seen.entry IS NULL THEN
        IF (seen.stored).id IS NULL OR NOT pg_try_advisory_xact_lock(1768187245, 2) THEN RETURN 'busy'; END IF;
    END IF;
    PERFORM FROM idemtoken.ledger WHERE id = (seen.stored).id AND entry = (seen.stored).entry;
    RETURN CASE WHEN FOUND THEN 'held' ELSE 'busy' END;
END $$;

-- Writes the entry, if the row is still as it was seen.
CREATE FUNCTION idemtoken.put(op idemtoken.op, seen idemtoken.seen, new_entry bytea) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    before idemtoken.ledger := seen.stored;
    -- greatest() skips nulls.
    new_expiry bigint := coalesce(op.until, greatest(seen.now + op.keep, before.expires_at, seen.token_expires_at));
    new_label bytea;
    new_since bigint;
BEGIN
    IF NOT idemtoken.takes_turn(op.owner) THEN RETURN 'busy'; END IF;
    IF op.holder IS NOT NULL THEN
        new_label := op.label;
        new_since := coalesce(op.since, seen.now);
    ELSIF op.label IS NULL AND seen.entry IS NOT NULL THEN
        new_label := before.label;
        new_since := before.open_since;
    END IF;

    IF before.id IS NULL THEN
        INSERT INTO idemtoken.ledger VALUES (op.id, new_expiry, new_entry, new_label, new_since) ON CONFLICT DO NOTHING;
    ELSE
        UPDATE idemtoken.ledger SET entry = new_entry, expires_at = new_expiry, label = new_label, open_since = new_since
        WHERE id = (SELECT id FROM idemtoken.ledger WHERE id = op.id AND entry = before.entry FOR UPDATE SKIP LOCKED);
    END IF;
    RETURN CASE WHEN FOUND THEN 'applied' ELSE idemtoken.who_holds(seen) END;
END $$;

CREATE FUNCTION idemtoken.issue(op idemtoken.op, seen idemtoken.seen, OUT outcome text, OUT pushed_out bigint)
LANGUAGE plpgsql AS $$
BEGIN
    -- A late second run must not bring a consumed token back.
    IF seen.entry IS NOT NULL THEN outcome := 'found'; RETURN; END IF;
    IF NOT idemtoken.takes_turn(op.owner) THEN outcome := 'busy'; RETURN; END IF;
    INSERT INTO idemtoken.live_tokens VALUES (op.owner, op.token, greatest(seen.now + op.keep, op.until))
    ON CONFLICT DO NOTHING;
    DELETE FROM idemtoken.live_tokens WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM idemtoken.live_tokens WHERE owner = op.owner AND idemtoken.is_live(expires_at, seen.now)
        ORDER BY position DESC OFFSET op.max_live));
    GET DIAGNOSTICS pushed_out = ROW_COUNT;
    outcome := 'applied';
END $$;

CREATE FUNCTION idemtoken.insert(op idemtoken.op, seen idemtoken.seen) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    IF seen.entry IS NOT NULL THEN RETURN 'found'; END IF;
    RETURN idemtoken.put(
        op, seen, idemtoken.entry(op.revision, seen.now, idemtoken.six_bytes(coalesce(seen.token_expires_at, 0)), op.body));
END $$;

CREATE FUNCTION idemtoken.consume(op idemtoken.op, seen idemtoken.seen) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    outcome text;
BEGIN
    IF seen.token_expires_at IS NULL THEN RETURN 'found'; END IF;
    outcome := idemtoken.insert(op, seen);
    IF outcome = 'applied' THEN DELETE FROM idemtoken.live_tokens WHERE owner = op.owner AND token = op.token; END IF;
    RETURN outcome;
END $$;

CREATE FUNCTION idemtoken.replace(op idemtoken.op, seen idemtoken.seen) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    IF idemtoken.revision(seen.entry) IS DISTINCT FROM op.expected THEN RETURN 'found'; END IF;
    RETURN idemtoken.put(op, seen, idemtoken.entry(op.revision, seen.now, idemtoken.token_expiry_bytes(seen.entry), op.body));
END $$;

CREATE FUNCTION idemtoken.edit(op idemtoken.op, seen idemtoken.seen) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    IF idemtoken.body_starts_with(seen.entry, op.expected) IS NOT TRUE THEN RETURN 'found'; END IF;
    RETURN idemtoken.put(op, seen, idemtoken.edited(seen.entry, op.revision, op.expected, op.body, op.suffix));
END $$;

CREATE FUNCTION idemtoken.restore(op idemtoken.op, seen idemtoken.seen) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    IF idemtoken.revision(seen.entry) IS DISTINCT FROM op.expected THEN RETURN 'found'; END IF;
    RETURN idemtoken.put(op, seen, op.body);
END $$;

CREATE FUNCTION idemtoken.confirm(op idemtoken.op, seen idemtoken.seen) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    IF idemtoken.revision(seen.entry) IS DISTINCT FROM op.expected THEN RETURN 'found'; END IF;
    IF (seen.stored).id IS NULL THEN RETURN 'applied'; END IF;
    RETURN idemtoken.put(op, seen, (seen.stored).entry);
END $$;

CREATE FUNCTION idemtoken.remember(op idemtoken.op, shown bytea) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    IF op.expected <> shown THEN RETURN 'found'; END IF;
    IF NOT pg_try_advisory_xact_lock(1768187245, 1) THEN RETURN 'busy'; END IF;
    INSERT INTO idemtoken.memory AS kept VALUES (true, op.body)
    ON CONFLICT (is_the_row) DO UPDATE SET memory = op.body WHERE kept.memory = op.expected;
    RETURN CASE WHEN FOUND THEN 'applied' ELSE 'busy' END;
END $$;

-- For a holder whose first call did not list its grant.
CREATE FUNCTION idemtoken.list_late(op idemtoken.op, seen idemtoken.seen) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    IF (seen.stored).label IS NOT NULL OR NOT idemtoken.body_starts_with(seen.entry, op.holder) THEN RETURN 'found'; END IF;
    IF NOT idemtoken.takes_turn(op.owner) THEN RETURN 'busy'; END IF;
    UPDATE idemtoken.ledger SET label = op.label, open_since = idemtoken.written_at(entry)
    WHERE id = (SELECT id FROM idemtoken.ledger WHERE id = op.id AND entry = seen.entry FOR UPDATE SKIP LOCKED);
    RETURN CASE WHEN FOUND THEN 'found' ELSE idemtoken.who_holds(seen) END;
END $$;
