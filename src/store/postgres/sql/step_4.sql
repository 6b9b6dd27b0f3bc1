-- Step 4.

DROP FUNCTION IF EXISTS idemtoken.run;

-- See idemtoken.history. Oids rise, so a database that is younger than its ledger is a copy, and begins a new history.
ALTER TABLE idemtoken.present_history ADD database oid;
UPDATE idemtoken.present_history present SET database = own.oid, written_by = pg_current_xact_id()::xid
FROM pg_database own
WHERE own.datname = current_database() AND own.oid < present.ledger AND present.written_by = present.xmin;
