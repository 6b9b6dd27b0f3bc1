-- Runs a batch of ops (see store/op.rs) in one transaction. Each array has one element for each op, and
-- batch.rs says what the elements mean.
--
-- A batch never waits for a lock. So it cannot deadlock, and one locked record holds up no other.
-- An op that would have to wait does nothing, and its outcome says why:
--   busy   Another instance is writing for the same owner. Try again.
--   held   A caller's transaction has the row, through idemtoken.complete.
-- The other outcomes are applied (with how many tokens were pushed out), edited (with the record as it
-- was), and found (with the record, or a live token's expiry, or neither).
CREATE OR REPLACE FUNCTION idemtoken.run(
    actions text[], owners bytea[], tokens bytea[], expected bytea[], revisions bytea[], bodies bytea[], suffixes bytea[],
    keeps bigint[], untils bigint[], max_lives bigint[], labels bytea[], sinces bigint[], holders bytea[],
    histories bytea[], memories bytea[], earliests bigint[], latests bigint[], recalls boolean, room bigint)
RETURNS TABLE (now bigint, outcome text, number bigint, found_entry bytea, history bytea, recalled bytea) LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    op record;
    before idemtoken.ledger;
    row_exists boolean;
    token_expires_at bigint;
    guard_holds boolean;
    new_entry bytea;
    new_expiry bigint;
    new_label bytea;
    new_since bigint;
    touch tid;
BEGIN
    -- A restore adds the keys last. Until then, a record that looks absent may be on its way.
    IF num_nulls(to_regclass('idemtoken.ledger_pkey'), to_regclass('idemtoken.live_tokens_pkey'),
                 to_regclass('idemtoken.memory_pkey')) > 0 THEN
        RAISE 'idemtoken: a restore is under way' USING ERRCODE = 'ID503';
    END IF;
    history := idemtoken.history();
    now := idemtoken.now();
    IF recalls THEN
        -- No TRUNCATE may come between this read and those of the records.
        LOCK idemtoken.ledger IN ACCESS SHARE MODE;
        recalled := coalesce((SELECT memory FROM idemtoken.memory), '');
    END IF;
    FOR op IN
        SELECT *, owner || coalesce(token, '') AS id
        FROM unnest(actions, owners, tokens, expected, revisions, bodies, suffixes, keeps, untils, max_lives, labels,
                    sinces, holders, histories, memories, earliests, latests)
            AS op (action, owner, token, expected, revision, body, suffix, keep, until, max_live, label,
                   since, holder, needed_history, needed_memory, earliest, latest)
    LOOP
        -- 1. Read, with no lock. The token comes first: if another instance consumes it between the two
        -- reads, the other order would find neither the token nor its record.
        token_expires_at := NULL;
        IF op.token IS NOT NULL AND op.action <> 'issue' THEN
            SELECT expires_at INTO token_expires_at FROM idemtoken.live_tokens
            WHERE owner = op.owner AND token = op.token AND expires_at > now;
        END IF;
        SELECT * INTO before FROM idemtoken.ledger WHERE id = op.id;
        row_exists := FOUND;
        -- The sweep may just have taken the record, so a recall needs the time after the read.
        IF recalls THEN now := idemtoken.now(); END IF;
        found_entry := CASE WHEN before.expires_at > now THEN before.entry END;
        IF found_entry IS NOT NULL THEN token_expires_at := NULL; END IF;
        outcome := 'found';
        number := CASE WHEN found_entry IS NULL THEN token_expires_at ELSE before.expires_at END;

        -- 2. Check the guard.
        guard_holds := CASE
            WHEN op.needed_history IS NOT NULL AND op.needed_history IS DISTINCT FROM history THEN false
            WHEN op.needed_memory <> recalled OR now NOT BETWEEN op.earliest AND op.latest THEN false
            WHEN op.action = 'remember' THEN op.expected = recalled
            WHEN op.action IN ('issue', 'insert') THEN found_entry IS NULL
            WHEN op.action = 'consume' THEN token_expires_at IS NOT NULL
            WHEN op.action = 'edit' THEN idemtoken.body_starts_with(found_entry, op.expected)
            WHEN op.action IN ('replace', 'restore', 'confirm') THEN idemtoken.revision(found_entry) IS NOT DISTINCT FROM op.expected
        END;

        -- 3. Write. Each write makes sure again of what was read, which may be stale by now.
        IF op.action = 'probe' OR guard_holds AND op.action = 'confirm' AND NOT row_exists THEN
            outcome := 'applied';
            number := 0;
        ELSIF guard_holds IS NOT TRUE THEN
            IF before.label IS NULL AND idemtoken.body_starts_with(found_entry, op.holder) THEN
                UPDATE idemtoken.ledger SET label = op.label, open_since = idemtoken.written_at(entry)
                WHERE id = (SELECT id FROM idemtoken.ledger WHERE id = op.id AND entry = before.entry FOR UPDATE SKIP LOCKED);
                IF NOT FOUND THEN outcome := 'busy'; END IF;
            END IF;
        ELSIF op.action = 'remember' THEN
            outcome := 'busy';
            IF pg_try_advisory_xact_lock(1768187245, 1) THEN
                INSERT INTO idemtoken.memory AS kept VALUES (true, op.body)
                ON CONFLICT (is_the_row) DO UPDATE SET memory = op.body WHERE kept.memory = op.expected;
                IF FOUND THEN outcome := 'applied'; number := 0; END IF;
                recalled := (SELECT memory FROM idemtoken.memory);
            END IF;
        ELSIF NOT pg_try_advisory_xact_lock(hashtextextended(encode(op.owner, 'hex'), 0)) THEN
            outcome := 'busy';
        ELSIF op.action = 'issue' THEN
            INSERT INTO idemtoken.live_tokens VALUES (op.owner, op.token, greatest(now + op.keep, op.until))
            ON CONFLICT DO NOTHING;
            DELETE FROM idemtoken.live_tokens WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM idemtoken.live_tokens WHERE owner = op.owner AND expires_at > now
                ORDER BY position DESC OFFSET op.max_live));
            GET DIAGNOSTICS number = ROW_COUNT;
            outcome := 'applied';
        ELSE
            new_entry := CASE op.action
                WHEN 'replace' THEN idemtoken.entry(op.revision, now, idemtoken.token_expiry_bytes(found_entry), op.body)
                WHEN 'edit' THEN idemtoken.edited(found_entry, op.revision, op.expected, op.body, op.suffix)
                WHEN 'restore' THEN op.body
                WHEN 'confirm' THEN before.entry
                ELSE idemtoken.entry(op.revision, now, idemtoken.six_bytes(coalesce(token_expires_at, 0)), op.body)
            END;
            -- greatest() skips nulls.
            new_expiry := coalesce(op.until, greatest(now + op.keep, before.expires_at, token_expires_at));
            new_label := CASE
                WHEN op.holder IS NOT NULL THEN op.label
                WHEN op.label IS NULL AND found_entry IS NOT NULL THEN before.label
            END;
            new_since := CASE
                WHEN op.holder IS NOT NULL THEN coalesce(op.since, now)
                WHEN new_label IS NOT NULL THEN before.open_since
            END;

            IF row_exists THEN
                UPDATE idemtoken.ledger SET entry = new_entry, expires_at = new_expiry, label = new_label, open_since = new_since
                WHERE id = (
                    SELECT id FROM idemtoken.ledger WHERE id = op.id AND entry = before.entry FOR UPDATE SKIP LOCKED);
            ELSE
                INSERT INTO idemtoken.ledger VALUES (op.id, new_expiry, new_entry, new_label, new_since)
                ON CONFLICT DO NOTHING;
            END IF;

            IF FOUND THEN
                IF op.action = 'consume' THEN
                    DELETE FROM idemtoken.live_tokens WHERE owner = op.owner AND token = op.token;
                END IF;
                IF op.action = 'edit' THEN outcome := 'edited'; ELSE outcome := 'applied'; number := 0; END IF;
            ELSIF EXISTS (SELECT FROM idemtoken.ledger WHERE id = op.id AND entry = found_entry) THEN
                -- The record is unchanged and no other instance has it, so the lock is a caller's.
                outcome := 'held';
            ELSE
                outcome := 'busy';
            END IF;
        END IF;

        IF outcome NOT IN ('found', 'edited') THEN found_entry := NULL; END IF;
        RETURN NEXT;
        room := room - coalesce(length(found_entry), 0);
        EXIT WHEN room <= 0;
    END LOOP;

    -- A transaction that writes nothing commits at once. What it read may not be on the disk or on the
    -- standby yet. So every batch ends with a write, which waits until all that came before it is.
    IF NOT actions <@ ARRAY['peek'] THEN
        INSERT INTO idemtoken.touches DEFAULT VALUES RETURNING ctid INTO touch;
        DELETE FROM idemtoken.touches WHERE ctid = touch;
    END IF;
END $$;
