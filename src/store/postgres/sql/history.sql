-- The mark of the present history. A promotion, a crash and a base backup all leave an unlogged table empty.
-- A restored dump has the row, but in another transaction and beside another ledger. A restored copy of the
-- server's folder has it too, but from an earlier start, and a copy from a template has it in another database.
-- In each case a new mark is drawn.
CREATE OR REPLACE FUNCTION idemtoken.history() RETURNS bytea LANGUAGE plpgsql AS $$
DECLARE
    ledger_now oid := to_regclass('idemtoken.ledger');
    database_now oid := (SELECT oid FROM pg_database WHERE datname = current_database());
    present bytea;
BEGIN
    FOR has_turn IN 0..1 LOOP
        SELECT mark INTO present FROM idemtoken.present_history
        WHERE ledger = ledger_now AND written_by = xmin AND server_started_at = pg_postmaster_start_time()
            AND database = database_now;
        IF FOUND OR current_setting('transaction_read_only')::boolean THEN RETURN present; END IF;
        PERFORM pg_advisory_xact_lock(1768187245, 1);
    END LOOP;
    present := substr(sha256(uuid_send(gen_random_uuid())), 1, 5);
    DELETE FROM idemtoken.present_history WHERE true;
    INSERT INTO idemtoken.present_history (mark, ledger, written_by, database)
    VALUES (present, ledger_now, pg_current_xact_id()::xid, database_now);
    RETURN present;
END $$;

-- It rises with a promotion, and not with a restart. Null on a standby, and on a service that has no log files.
CREATE OR REPLACE FUNCTION idemtoken.timeline() RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    RETURN ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::bigint;
EXCEPTION WHEN object_not_in_prerequisite_state OR feature_not_supported OR insufficient_privilege THEN
    RETURN NULL;
END $$;
