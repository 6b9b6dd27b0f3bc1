-- Step 2.

CREATE TABLE idemtoken.steps (step integer PRIMARY KEY);

-- A publication refuses to delete from a table that has no key.
ALTER TABLE idemtoken.touches REPLICA IDENTITY FULL;
ALTER TABLE idemtoken.version REPLICA IDENTITY FULL;

-- Every history that this database has had. See idemtoken.history.
CREATE TABLE idemtoken.histories (mark bytea PRIMARY KEY);
CREATE UNLOGGED TABLE idemtoken.present_history (mark bytea NOT NULL, ledger oid NOT NULL, written_by xid NOT NULL);
