-- Step 2.

CREATE TABLE idemtoken.steps (step integer PRIMARY KEY);

-- A publication refuses to delete from a table that has no key.
ALTER TABLE idemtoken.touches REPLICA IDENTITY FULL;
ALTER TABLE idemtoken.version REPLICA IDENTITY FULL;

-- See idemtoken.history.
CREATE TABLE idemtoken.histories (mark bytea PRIMARY KEY);
CREATE UNLOGGED TABLE idemtoken.present_history (mark bytea NOT NULL, ledger oid NOT NULL, written_by xid NOT NULL);

-- At most one row.
CREATE TABLE idemtoken.memory (is_the_row boolean PRIMARY KEY DEFAULT true, since bigint NOT NULL, history bytea NOT NULL);

CREATE FUNCTION idemtoken.forget() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM idemtoken.memory WHERE true;
    RETURN NULL;
END $$;
CREATE TRIGGER forget AFTER TRUNCATE ON idemtoken.ledger EXECUTE FUNCTION idemtoken.forget();
