-- Makes the schema idemtoken, or brings it up to date. It is one transaction, and can be run again.
DO $upgrade$
DECLARE
    keeper name;
    done integer := 0;
BEGIN
-- Functions keep the meaning that their names have now.
SET LOCAL search_path = pg_catalog, pg_temp;
-- Instances that start together take turns. The number is "idem" in ASCII.
SET LOCAL lock_timeout = '5s';
PERFORM pg_advisory_xact_lock(1768187245, 0);
-- Whoever comes after a waiting lock has to wait too, so this gives up soon.
SET LOCAL lock_timeout = '200ms';

-- An administrator may have made the empty schema, for a user who cannot.
-- This reads the table, since the session's cache does not know what happened while we waited for our turn.
IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'idemtoken') THEN CREATE SCHEMA idemtoken; END IF;
-- New objects get the owner of the old ones, whoever runs this.
SELECT pg_get_userbyid(coalesce((SELECT relowner FROM pg_class WHERE relnamespace = space.oid AND relname = 'ledger'), nspowner))
INTO keeper FROM pg_namespace space WHERE nspname = 'idemtoken';
IF pg_has_role(keeper, 'MEMBER') THEN PERFORM set_config('role', keeper, true); END IF;

IF EXISTS (SELECT FROM pg_tables WHERE schemaname = 'idemtoken' AND tablename = 'version') THEN
    done := (SELECT max(version) FROM idemtoken.version);
END IF;
-- Step 2 left the version at 1, and is known by its table.
IF done = 1 AND EXISTS (SELECT FROM pg_tables WHERE schemaname = 'idemtoken' AND tablename = 'steps') THEN
    done := 2;
END IF;
IF done IS NULL OR done >= {last_step} THEN RETURN; END IF;

{body}
UPDATE idemtoken.version SET version = {last_step} WHERE true;
END $upgrade$;
