-- The mark of the present history. A promotion, a crash and a base backup all leave an unlogged table empty.
-- A restored dump has the row, but in another transaction and beside another ledger. A restored copy of the
-- server's folder has it too, but from an earlier start. In each case a new mark is drawn.
CREATE OR REPLACE FUNCTION idemtoken.history() RETURNS bytea LANGUAGE plpgsql AS $$
DECLARE
    ledger_now oid := to_regclass('idemtoken.ledger');
    present bytea;
BEGIN
    FOR has_turn IN 0..1 LOOP
        SELECT mark INTO present FROM idemtoken.present_history
        WHERE ledger = ledger_now AND written_by = xmin AND server_started_at = pg_postmaster_start_time();
        IF FOUND OR current_setting('transaction_read_only')::boolean THEN RETURN present; END IF;
        PERFORM pg_advisory_xact_lock(1768187245, 1);
    END LOOP;
    present := substr(sha256(uuid_send(gen_random_uuid())), 1, 5);
    DELETE FROM idemtoken.present_history WHERE true;
    INSERT INTO idemtoken.present_history VALUES (present, ledger_now, pg_current_xact_id()::xid);
    RETURN present;
END $$;
