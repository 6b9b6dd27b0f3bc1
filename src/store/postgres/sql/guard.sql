-- The mark of the present history. A promotion, a crash and a base backup all leave an unlogged table empty.
-- A restored dump has the row, but in another transaction and beside another ledger. Then a new mark is drawn.
CREATE OR REPLACE FUNCTION idemtoken.history() RETURNS bytea LANGUAGE plpgsql AS $$
DECLARE
    ledger_now oid := to_regclass('idemtoken.ledger');
    present bytea;
BEGIN
    FOR has_turn IN 0..1 LOOP
        SELECT mark INTO present FROM idemtoken.present_history WHERE ledger = ledger_now AND written_by = xmin;
        IF FOUND OR current_setting('transaction_read_only')::boolean THEN RETURN present; END IF;
        PERFORM pg_advisory_xact_lock(1768187245, 1);
    END LOOP;
    present := substr(sha256(uuid_send(gen_random_uuid())), 1, 5);
    DELETE FROM idemtoken.present_history WHERE true;
    INSERT INTO idemtoken.present_history VALUES (present, ledger_now, pg_current_xact_id()::xid);
    INSERT INTO idemtoken.histories VALUES (present);
    RETURN present;
END $$;

-- Brings the moment since which the store remembers up to date, as Recall::moment_from in store/recall.rs does.
CREATE OR REPLACE FUNCTION idemtoken.moment(present bytea, may_go_back boolean, at_least bigint, at_most bigint)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    kept idemtoken.memory;
    moment bigint;
BEGIN
    FOR has_turn IN 0..1 LOOP
        SELECT * INTO kept FROM idemtoken.memory;
        moment := CASE WHEN kept.history = present OR NOT may_go_back THEN kept.since END;
        moment := least(greatest(coalesce(moment, idemtoken.now() + 1), least(at_least, idemtoken.now() + 1)), at_most);
        IF (kept.since, kept.history) = (moment, present) OR current_setting('transaction_read_only')::boolean THEN
            RETURN moment;
        END IF;
        PERFORM pg_advisory_xact_lock(1768187245, 1);
    END LOOP;
    INSERT INTO idemtoken.memory VALUES (true, moment, present)
    ON CONFLICT (is_the_row) DO UPDATE SET since = excluded.since, history = excluded.history;
    RETURN moment;
END $$;

-- Runs before idemtoken.run, and turns the ops that may not write into reads (see Op in store/op.rs).
-- A token is void under a past history of this database. One that names a stranger's came by migration.
CREATE OR REPLACE FUNCTION idemtoken.guard(
    actions text[], marks bytea[], binds boolean,
    sinces bigint[], earliests bigint[], latests bigint[], may_go_back boolean, at_least bigint, at_most bigint,
    OUT allowed text[], OUT history bytea, OUT voids boolean[], OUT moment bigint) LANGUAGE plpgsql AS $$
DECLARE
    now bigint := idemtoken.now();
    -- idemtoken.run reads the clock again, after its waits for locks. An op that is held back is decided anew.
    MARGIN constant bigint := 5000;
    is_recalled boolean;
BEGIN
    -- A restore adds the keys last. Until then, a record that looks absent may be on its way.
    IF num_nulls(to_regclass('idemtoken.ledger_pkey'), to_regclass('idemtoken.live_tokens_pkey'),
                 to_regclass('idemtoken.histories_pkey'), to_regclass('idemtoken.memory_pkey')) > 0 THEN
        RAISE 'idemtoken: a restore is under way' USING ERRCODE = 'ID503';
    END IF;
    history := idemtoken.history();
    IF at_least IS NOT NULL THEN moment := idemtoken.moment(history, may_go_back, at_least, at_most); END IF;
    allowed := actions;
    voids := array_fill(false, ARRAY[cardinality(actions)]);
    FOR op IN 1..cardinality(actions) LOOP
        IF actions[op] = 'issue' THEN
            voids[op] := (binds OR marks[op] IS NOT NULL) AND marks[op] IS DISTINCT FROM history;
        ELSIF marks[op] IS NOT NULL AND marks[op] IS DISTINCT FROM history THEN
            voids[op] := EXISTS (SELECT FROM idemtoken.histories WHERE mark = marks[op]);
        END IF;
        is_recalled := sinces[op] IS NULL OR moment <= sinces[op] AND now BETWEEN earliests[op] AND latests[op] - MARGIN;
        IF (voids[op] OR NOT is_recalled) AND actions[op] <> 'peek' THEN allowed[op] := 'read'; END IF;
    END LOOP;
END $$;
