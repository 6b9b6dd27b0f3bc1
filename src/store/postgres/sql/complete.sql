-- Completes a grant inside the caller's transaction: see docs/transactions.md. It makes the same edit as
-- Record::completion in ledger/record.rs. postgres/mod.rs makes the handle.
CREATE OR REPLACE FUNCTION idemtoken.complete(handle text, result text) RETURNS void LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    COMPLETED constant integer := 2;
    parts text[] := regexp_match(handle, '^h1_((?:[0-9a-f]{32})+)_(00(?:[0-9a-f]{2}){2,})_([0-9]{1,14})_([0-9]{1,10})$');
    record_id bytea := decode(parts[1], 'hex');
    -- How the body starts while it is granted to this attempt: 0, the attempt's length in LEB128, the attempt.
    granted bytea := decode(parts[2], 'hex');
    whole_length integer := CASE
        WHEN get_byte(granted, 1) < 128 THEN 2 + get_byte(granted, 1)
        ELSE 3 + get_byte(granted, 1) - 128 + 128 * get_byte(granted, 2)
    END;
    keep bigint := parts[3];
    most_bytes bigint := parts[4];
    -- As over HTTP, spacing around the value is dropped, and null is no result.
    result_bytes bytea := convert_to(coalesce(nullif(btrim(result, E' \t\r\n'), 'null'), ''), 'UTF8');
    now bigint := idemtoken.now();
BEGIN
    IF parts IS NULL OR length(granted) <> whole_length THEN
        RAISE 'idemtoken: this is not a handle' USING ERRCODE = '22023', HINT = 'Pass the handle from the grant''s reply.';
    END IF;
    IF length(result_bytes) > most_bytes THEN
        RAISE 'idemtoken: the result is over % bytes', most_bytes USING ERRCODE = '54000';
    END IF;
    PERFORM result::json;

    UPDATE idemtoken.ledger
    SET entry = idemtoken.edited(
            entry, substr(sha256(uuid_send(gen_random_uuid())), 1, 8), granted, set_byte(granted, 0, COMPLETED), result_bytes),
        expires_at = greatest(expires_at, now + keep), label = NULL, open_since = NULL
    WHERE id = record_id AND idemtoken.is_live(expires_at, now) AND idemtoken.body_starts_with(entry, granted);
    IF NOT FOUND THEN
        RAISE 'idemtoken: this attempt does not hold the grant' USING ERRCODE = 'ID409',
            HINT = 'It was taken over, released, completed or has expired. Roll back, and ask for its status.';
    END IF;
END $$;
