-- Runs a JSON array of ops in one transaction, and returns a row for each. actions.sql has the ops and the outcomes.
-- It stops early once the records that it returns fill the room.
CREATE OR REPLACE FUNCTION idemtoken.run(ops json, checks_memory boolean, only_peeks boolean, room bigint)
RETURNS TABLE (now bigint, outcome text, pushed_out bigint, found_entry bytea, found_until bigint, history bytea,
               shown bytea, timeline bigint)
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    op idemtoken.op;
    seen idemtoken.seen;
    stored idemtoken.ledger;
    token_expires_at bigint;
    memory bytea;
    is_refused boolean;
    touch tid;
BEGIN
    -- A restore adds the keys last. Until then, a record that looks absent may be on its way.
    IF num_nulls(to_regclass('idemtoken.ledger_pkey'), to_regclass('idemtoken.live_tokens_pkey'),
                 to_regclass('idemtoken.memory_pkey')) > 0 THEN
        RAISE 'idemtoken: a restore is under way' USING ERRCODE = 'ID503';
    END IF;
    history := idemtoken.history();
    now := idemtoken.now();
    IF checks_memory THEN
        -- No TRUNCATE may come between this read and those of the records.
        LOCK idemtoken.ledger IN ACCESS SHARE MODE;
        memory := coalesce((SELECT kept.memory FROM idemtoken.memory kept), '');
    END IF;

    FOR op IN SELECT * FROM json_populate_recordset(NULL::idemtoken.op, ops) LOOP
        -- The token comes first: if another instance consumes it between the two reads, the other order would
        -- find neither the token nor its record.
        token_expires_at := NULL;
        IF op.token IS NOT NULL AND op.action <> 'issue' THEN
            SELECT expires_at INTO token_expires_at FROM idemtoken.live_tokens
            WHERE owner = op.owner AND token = op.token AND idemtoken.is_live(expires_at, now);
        END IF;
        SELECT * INTO stored FROM idemtoken.ledger WHERE id = op.id;
        -- The sweep may just have taken the record, so a verdict needs the time after the read.
        IF checks_memory THEN now := idemtoken.now(); END IF;
        IF stored.expires_at > now THEN
            seen := (now, stored.entry, NULL::bigint, stored);
        ELSE
            seen := (now, NULL::bytea, token_expires_at, stored);
        END IF;

        is_refused := op.history IS NOT NULL AND op.history IS DISTINCT FROM history
            OR op.memory_revision <> substr(memory, 1, 9) OR now NOT BETWEEN op.earliest AND op.latest;
        IF is_refused THEN op.action := 'read'; END IF;
        pushed_out := 0;
        CASE op.action
            WHEN 'insert' THEN outcome := idemtoken.insert(op, seen);
            WHEN 'edit' THEN outcome := idemtoken.edit(op, seen);
            WHEN 'issue' THEN SELECT * INTO outcome, pushed_out FROM idemtoken.issue(op, seen);
            WHEN 'consume' THEN outcome := idemtoken.consume(op, seen);
            WHEN 'replace' THEN outcome := idemtoken.replace(op, seen);
            WHEN 'restore' THEN outcome := idemtoken.restore(op, seen);
            WHEN 'confirm' THEN outcome := idemtoken.confirm(op, seen);
            WHEN 'remember' THEN
                outcome := idemtoken.remember(op, memory);
                memory := coalesce((SELECT kept.memory FROM idemtoken.memory kept), '');
            WHEN 'probe' THEN outcome := 'applied';
            WHEN 'read', 'peek' THEN outcome := 'found';
        END CASE;
        IF outcome = 'found' AND seen.entry IS NOT NULL AND op.holder IS NOT NULL THEN
            outcome := idemtoken.list_late(op, seen);
        END IF;

        -- The metadata goes only to an op that has not seen it.
        shown := CASE WHEN op.looks OR is_refused AND op.memory_revision IS NOT NULL THEN memory END;
        IF shown IS NOT NULL AND timeline IS NULL THEN timeline := idemtoken.timeline(); END IF;
        -- An edit returns the record as it was.
        found_entry := CASE WHEN outcome = 'found' OR op.action = 'edit' THEN seen.entry END;
        found_until := CASE WHEN seen.entry IS NULL THEN seen.token_expires_at ELSE stored.expires_at END;
        RETURN NEXT;
        room := room - coalesce(length(found_entry), 0);
        EXIT WHEN room <= 0;
    END LOOP;

    -- A transaction that writes nothing commits at once. What it read may not be on the disk or on the
    -- standby yet. So every batch ends with a write, which waits until all that came before it is.
    IF NOT only_peeks THEN
        INSERT INTO idemtoken.touches DEFAULT VALUES RETURNING ctid INTO touch;
        DELETE FROM idemtoken.touches WHERE ctid = touch;
    END IF;
END $$;
