CREATE OR REPLACE FUNCTION idemtoken.now() RETURNS bigint LANGUAGE sql
RETURN floor(date_part('epoch', clock_timestamp()) * 1000);

-- The parts of an entry. It starts with: version (1 byte), revision (8), written_at (6), token_expires_at (6).
CREATE OR REPLACE FUNCTION idemtoken.six_bytes(millis bigint) RETURNS bytea LANGUAGE sql IMMUTABLE
RETURN substr(int8send(millis), 3);

CREATE OR REPLACE FUNCTION idemtoken.revision(entry bytea) RETURNS bytea LANGUAGE sql IMMUTABLE
RETURN substr(entry, 2, 8);

CREATE OR REPLACE FUNCTION idemtoken.written_at(entry bytea) RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN ('x' || encode(substr(entry, 10, 6), 'hex'))::bit(48)::bigint;

CREATE OR REPLACE FUNCTION idemtoken.token_expiry_bytes(entry bytea) RETURNS bytea LANGUAGE sql IMMUTABLE
RETURN substr(entry, 16, 6);

CREATE OR REPLACE FUNCTION idemtoken.entry(revision bytea, written_at bigint, token_expiry bytea, body bytea)
RETURNS bytea LANGUAGE sql IMMUTABLE
RETURN decode('01', 'hex') || revision || idemtoken.six_bytes(written_at) || token_expiry || body;

-- An entry of another version has no body that we could match.
CREATE OR REPLACE FUNCTION idemtoken.body_starts_with(entry bytea, prefix bytea) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN substr(entry, 1, 1) = decode('01', 'hex') AND substr(entry, 22, length(prefix)) = prefix;

-- Keeps both times of the header.
CREATE OR REPLACE FUNCTION idemtoken.edited(entry bytea, revision bytea, prefix bytea, replacement bytea, suffix bytea)
RETURNS bytea LANGUAGE sql IMMUTABLE
RETURN decode('01', 'hex') || revision || substr(entry, 10, 12) || replacement || substr(entry, 22 + length(prefix)) || suffix;

-- The sum keeps the planner from the index by expiry. It would choose that for a table that was tiny when it was
-- last analysed, and then read every live row.
CREATE OR REPLACE FUNCTION idemtoken.is_live(expires_at bigint, now bigint) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN expires_at + 0 > now;

-- Deletes some expired rows. It waits for no row and for no standby. It starts where the last sweep ended, since
-- beside a long transaction the deleted rows stay in the index.
CREATE OR REPLACE FUNCTION idemtoken.sweep(
    most integer, INOUT records_from bigint, INOUT tokens_from bigint, OUT has_more boolean) LANGUAGE plpgsql AS $$
DECLARE
    now bigint := idemtoken.now();
    records bigint;
    tokens bigint;
BEGIN
    PERFORM set_config('synchronous_commit', 'off', true);
    -- See idemtoken.who_holds.
    PERFORM pg_advisory_xact_lock_shared(1768187245, 2);
    WITH swept AS (
        DELETE FROM idemtoken.ledger WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM idemtoken.ledger WHERE expires_at BETWEEN records_from AND now
            ORDER BY expires_at LIMIT most FOR UPDATE SKIP LOCKED))
        RETURNING expires_at)
    SELECT count(*), coalesce(max(expires_at), records_from) INTO records, records_from FROM swept;
    WITH swept AS (
        DELETE FROM idemtoken.live_tokens WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM idemtoken.live_tokens WHERE expires_at BETWEEN tokens_from AND now
            ORDER BY expires_at LIMIT most FOR UPDATE SKIP LOCKED))
        RETURNING expires_at)
    SELECT count(*), coalesce(max(expires_at), tokens_from) INTO tokens, tokens_from FROM swept;
    has_more := greatest(records, tokens) = most;
    -- Consumed tokens leave deleted rows too, so a sweep that has found all moves on to the present.
    IF records < most THEN records_from := now; END IF;
    IF tokens < most THEN tokens_from := now; END IF;
END $$;
