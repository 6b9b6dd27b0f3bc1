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

-- Runs before idemtoken.run, and turns the ops that may not write into reads (see Op in store/op.rs).
-- A token is void under a past history of this database. One that names a stranger's came by migration.
CREATE OR REPLACE FUNCTION idemtoken.guard(
    actions text[], marks bytea[], binds boolean,
    OUT allowed text[], OUT history bytea, OUT voids boolean[]) LANGUAGE plpgsql AS $$
BEGIN
    -- A restore adds the keys last. Until then, a record that looks absent may be on its way.
    IF num_nulls(to_regclass('idemtoken.ledger_pkey'), to_regclass('idemtoken.live_tokens_pkey'),
                 to_regclass('idemtoken.histories_pkey')) > 0 THEN
        RAISE 'idemtoken: a restore is under way' USING ERRCODE = 'ID503';
    END IF;
    history := idemtoken.history();
    allowed := actions;
    voids := array_fill(false, ARRAY[cardinality(actions)]);
    FOR op IN 1..cardinality(actions) LOOP
        IF actions[op] = 'issue' THEN
            voids[op] := (binds OR marks[op] IS NOT NULL) AND marks[op] IS DISTINCT FROM history;
        ELSIF marks[op] IS NOT NULL AND marks[op] IS DISTINCT FROM history THEN
            voids[op] := EXISTS (SELECT FROM idemtoken.histories WHERE mark = marks[op]);
        END IF;
        IF voids[op] AND actions[op] <> 'peek' THEN allowed[op] := 'read'; END IF;
    END LOOP;
END $$;
