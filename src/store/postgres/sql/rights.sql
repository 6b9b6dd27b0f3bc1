-- A new function is open to everyone, and so are all of them after a restore without privileges.
-- Otherwise idemtoken.complete keeps the rights that its owner gave.
IF has_function_privilege('public', 'idemtoken.now()', 'EXECUTE') THEN
    REVOKE ALL ON ALL FUNCTIONS IN SCHEMA idemtoken FROM PUBLIC;
END IF;
EXECUTE (
    SELECT 'REVOKE ALL ON FUNCTION ' || string_agg(oid::regprocedure::text, ', ') || ' FROM PUBLIC'
    FROM pg_proc WHERE pronamespace = 'idemtoken'::regnamespace AND proname <> 'complete');

-- Everyone may see the schema, so that one GRANT EXECUTE is all that a caller needs.
GRANT USAGE ON SCHEMA idemtoken TO PUBLIC;

-- The database's owner must be able to run pg_dump.
GRANT SELECT ON ALL TABLES IN SCHEMA idemtoken TO pg_database_owner;
GRANT SELECT ON ALL SEQUENCES IN SCHEMA idemtoken TO pg_database_owner;
