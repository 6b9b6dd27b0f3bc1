--
-- PostgreSQL database dump
--


-- Dumped from database version 15.18 (Debian 15.18-0+deb12u1)
-- Dumped by pg_dump version 15.18 (Debian 15.18-0+deb12u1)

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

--
-- Name: idemtoken; Type: SCHEMA; Schema: -; Owner: -
--

CREATE SCHEMA idemtoken;


--
-- Name: body_starts_with(bytea, bytea); Type: FUNCTION; Schema: idemtoken; Owner: -
--

CREATE FUNCTION idemtoken.body_starts_with(entry bytea, prefix bytea) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    RETURN ((substr(entry, 1, 1) = '\x01'::bytea) AND (substr(entry, 22, length(prefix)) = prefix));


--
-- Name: complete(text, text); Type: FUNCTION; Schema: idemtoken; Owner: -
--

CREATE FUNCTION idemtoken.complete(handle text, result text) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    AS $_$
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
    WHERE id = record_id AND expires_at > now AND idemtoken.body_starts_with(entry, granted);
    IF NOT FOUND THEN
        RAISE 'idemtoken: this attempt does not hold the grant' USING ERRCODE = 'ID409',
            HINT = 'It was taken over, released, completed or has expired. Roll back, and ask for its status.';
    END IF;
END $_$;


--
-- Name: edited(bytea, bytea, bytea, bytea, bytea); Type: FUNCTION; Schema: idemtoken; Owner: -
--

CREATE FUNCTION idemtoken.edited(entry bytea, revision bytea, prefix bytea, replacement bytea, suffix bytea) RETURNS bytea
    LANGUAGE sql IMMUTABLE
    RETURN ((((('\x01'::bytea || revision) || substr(entry, 10, 12)) || replacement) || substr(entry, (22 + length(prefix)))) || suffix);


--
-- Name: six_bytes(bigint); Type: FUNCTION; Schema: idemtoken; Owner: -
--

CREATE FUNCTION idemtoken.six_bytes(millis bigint) RETURNS bytea
    LANGUAGE sql IMMUTABLE
    RETURN substr(int8send(millis), 3);


--
-- Name: entry(bytea, bigint, bytea, bytea); Type: FUNCTION; Schema: idemtoken; Owner: -
--

CREATE FUNCTION idemtoken.entry(revision bytea, written_at bigint, token_expiry bytea, body bytea) RETURNS bytea
    LANGUAGE sql IMMUTABLE
    RETURN (((('\x01'::bytea || revision) || idemtoken.six_bytes(written_at)) || token_expiry) || body);


--
-- Name: now(); Type: FUNCTION; Schema: idemtoken; Owner: -
--

CREATE FUNCTION idemtoken.now() RETURNS bigint
    LANGUAGE sql
    RETURN floor((date_part('epoch'::text, clock_timestamp()) * (1000)::double precision));


--
-- Name: revision(bytea); Type: FUNCTION; Schema: idemtoken; Owner: -
--

CREATE FUNCTION idemtoken.revision(entry bytea) RETURNS bytea
    LANGUAGE sql IMMUTABLE
    RETURN substr(entry, 2, 8);


--
-- Name: run(text[], bytea[], bytea[], bytea[], bytea[], bytea[], bytea[], bigint[], bigint[], bigint[], bytea[], bigint[], bytea[], bigint); Type: FUNCTION; Schema: idemtoken; Owner: -
--

CREATE FUNCTION idemtoken.run(actions text[], owners bytea[], tokens bytea[], expected bytea[], revisions bytea[], bodies bytea[], suffixes bytea[], keeps bigint[], untils bigint[], max_lives bigint[], labels bytea[], sinces bigint[], holders bytea[], room bigint) RETURNS TABLE(now bigint, outcome text, number bigint, found_entry bytea)
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
DECLARE
    op record;
    before idemtoken.ledger;
    row_exists boolean;
    token_expires_at bigint;
    guard_holds boolean;
    new_entry bytea;
    new_expiry bigint;
    new_label bytea;
    new_since bigint;
    wrote boolean := false;
BEGIN
    now := idemtoken.now();
    FOR op IN
        SELECT *, owner || coalesce(token, '') AS id
        FROM unnest(actions, owners, tokens, expected, revisions, bodies, suffixes, keeps, untils, max_lives, labels, sinces, holders)
            AS op (action, owner, token, expected, revision, body, suffix, keep, until, max_live, label, since, holder)
    LOOP
        -- 1. Read, with no lock. The token comes first: if another instance consumes it between the two
        -- reads, the other order would find neither the token nor its record.
        token_expires_at := NULL;
        IF op.token IS NOT NULL AND op.action <> 'issue' THEN
            SELECT expires_at INTO token_expires_at FROM idemtoken.live_tokens
            WHERE owner = op.owner AND token = op.token AND expires_at > now;
        END IF;
        SELECT * INTO before FROM idemtoken.ledger WHERE id = op.id;
        row_exists := FOUND;
        found_entry := CASE WHEN before.expires_at > now THEN before.entry END;
        IF found_entry IS NOT NULL THEN token_expires_at := NULL; END IF;
        outcome := 'found';
        number := CASE WHEN found_entry IS NULL THEN token_expires_at ELSE before.expires_at END;

        -- 2. Check the guard.
        guard_holds := CASE
            WHEN op.action IN ('issue', 'insert') THEN found_entry IS NULL
            WHEN op.action = 'consume' THEN token_expires_at IS NOT NULL
            WHEN op.action = 'edit' THEN idemtoken.body_starts_with(found_entry, op.expected)
            WHEN op.action IN ('replace', 'restore', 'confirm') THEN idemtoken.revision(found_entry) IS NOT DISTINCT FROM op.expected
        END;

        -- 3. Write. Each write makes sure again of what was read, which may be stale by now.
        IF op.action = 'probe' OR guard_holds AND op.action = 'confirm' AND NOT row_exists THEN
            outcome := 'applied';
            number := 0;
        ELSIF guard_holds IS NOT TRUE THEN
            IF before.label IS NULL AND idemtoken.body_starts_with(found_entry, op.holder) THEN
                UPDATE idemtoken.ledger SET label = op.label, open_since = idemtoken.written_at(entry)
                WHERE id = (SELECT id FROM idemtoken.ledger WHERE id = op.id AND entry = before.entry FOR UPDATE SKIP LOCKED);
                IF NOT FOUND THEN outcome := 'busy'; END IF;
            END IF;
        ELSIF NOT pg_try_advisory_xact_lock(hashtextextended(encode(op.owner, 'hex'), 0)) THEN
            outcome := 'busy';
        ELSIF op.action = 'issue' THEN
            INSERT INTO idemtoken.live_tokens VALUES (op.owner, op.token, greatest(now + op.keep, op.until))
            ON CONFLICT DO NOTHING;
            wrote := wrote OR FOUND;
            DELETE FROM idemtoken.live_tokens WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM idemtoken.live_tokens WHERE owner = op.owner AND expires_at > now
                ORDER BY position DESC OFFSET op.max_live));
            GET DIAGNOSTICS number = ROW_COUNT;
            outcome := 'applied';
        ELSE
            new_entry := CASE op.action
                WHEN 'replace' THEN idemtoken.entry(op.revision, now, idemtoken.token_expiry_bytes(found_entry), op.body)
                WHEN 'edit' THEN idemtoken.edited(found_entry, op.revision, op.expected, op.body, op.suffix)
                WHEN 'restore' THEN op.body
                WHEN 'confirm' THEN before.entry
                ELSE idemtoken.entry(op.revision, now, idemtoken.six_bytes(coalesce(token_expires_at, 0)), op.body)
            END;
            -- greatest() skips nulls.
            new_expiry := coalesce(op.until, greatest(now + op.keep, before.expires_at, token_expires_at));
            new_label := CASE
                WHEN op.holder IS NOT NULL THEN op.label
                WHEN op.label IS NULL AND found_entry IS NOT NULL THEN before.label
            END;
            new_since := CASE
                WHEN op.holder IS NOT NULL THEN coalesce(op.since, now)
                WHEN new_label IS NOT NULL THEN before.open_since
            END;

            IF row_exists THEN
                UPDATE idemtoken.ledger SET entry = new_entry, expires_at = new_expiry, label = new_label, open_since = new_since
                WHERE id = (
                    SELECT id FROM idemtoken.ledger WHERE id = op.id AND entry = before.entry FOR UPDATE SKIP LOCKED);
            ELSE
                INSERT INTO idemtoken.ledger VALUES (op.id, new_expiry, new_entry, new_label, new_since)
                ON CONFLICT DO NOTHING;
            END IF;

            IF FOUND THEN
                wrote := true;
                IF op.action = 'consume' THEN
                    DELETE FROM idemtoken.live_tokens WHERE owner = op.owner AND token = op.token;
                END IF;
                IF op.action = 'edit' THEN outcome := 'edited'; ELSE outcome := 'applied'; number := 0; END IF;
            ELSIF EXISTS (SELECT FROM idemtoken.ledger WHERE id = op.id AND entry = found_entry) THEN
                -- The record is unchanged and no other instance has it, so the lock is a caller's.
                outcome := 'held';
            ELSE
                outcome := 'busy';
            END IF;
        END IF;

        IF outcome NOT IN ('found', 'edited') THEN found_entry := NULL; END IF;
        RETURN NEXT;
        room := room - coalesce(length(found_entry), 0);
        EXIT WHEN room <= 0;
    END LOOP;

    -- A transaction that writes nothing commits at once. What it read may not be on the disk or on the
    -- standby yet. A real write waits until all that came before it is.
    IF NOT wrote AND NOT actions <@ ARRAY['peek'] THEN
        DECLARE
            touch tid;
        BEGIN
            INSERT INTO idemtoken.touches DEFAULT VALUES RETURNING ctid INTO touch;
            DELETE FROM idemtoken.touches WHERE ctid = touch;
        END;
    END IF;
END $$;


--
-- Name: sweep(integer); Type: FUNCTION; Schema: idemtoken; Owner: -
--

CREATE FUNCTION idemtoken.sweep(most integer) RETURNS boolean
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
    now bigint := idemtoken.now();
    records bigint;
    tokens bigint;
BEGIN
    PERFORM set_config('synchronous_commit', 'off', true);
    DELETE FROM idemtoken.ledger WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM idemtoken.ledger WHERE expires_at <= now ORDER BY expires_at LIMIT most FOR UPDATE SKIP LOCKED));
    GET DIAGNOSTICS records = ROW_COUNT;
    DELETE FROM idemtoken.live_tokens WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM idemtoken.live_tokens WHERE expires_at <= now ORDER BY expires_at LIMIT most FOR UPDATE SKIP LOCKED));
    GET DIAGNOSTICS tokens = ROW_COUNT;
    RETURN greatest(records, tokens) = most;
END $$;


--
-- Name: token_expiry_bytes(bytea); Type: FUNCTION; Schema: idemtoken; Owner: -
--

CREATE FUNCTION idemtoken.token_expiry_bytes(entry bytea) RETURNS bytea
    LANGUAGE sql IMMUTABLE
    RETURN substr(entry, 16, 6);


--
-- Name: written_at(bytea); Type: FUNCTION; Schema: idemtoken; Owner: -
--

CREATE FUNCTION idemtoken.written_at(entry bytea) RETURNS bigint
    LANGUAGE sql IMMUTABLE
    RETURN ((('x'::text || encode(substr(entry, 10, 6), 'hex'::text)))::bit(48))::bigint;


SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: ledger; Type: TABLE; Schema: idemtoken; Owner: -
--

CREATE TABLE idemtoken.ledger (
    id bytea NOT NULL,
    expires_at bigint NOT NULL,
    entry bytea NOT NULL,
    label bytea,
    open_since bigint
);


--
-- Name: live_tokens; Type: TABLE; Schema: idemtoken; Owner: -
--

CREATE TABLE idemtoken.live_tokens (
    owner bytea NOT NULL,
    token bytea NOT NULL,
    expires_at bigint NOT NULL,
    "position" bigint NOT NULL
);


--
-- Name: live_tokens_position_seq; Type: SEQUENCE; Schema: idemtoken; Owner: -
--

ALTER TABLE idemtoken.live_tokens ALTER COLUMN "position" ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME idemtoken.live_tokens_position_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: touches; Type: TABLE; Schema: idemtoken; Owner: -
--

CREATE TABLE idemtoken.touches (
);


--
-- Name: version; Type: TABLE; Schema: idemtoken; Owner: -
--

CREATE TABLE idemtoken.version (
    version integer NOT NULL
);


--
-- Data for Name: ledger; Type: TABLE DATA; Schema: idemtoken; Owner: -
--

COPY idemtoken.ledger (id, expires_at, entry, label, open_since) FROM stdin;
\\xc4a829497c0d4284bd00ce2b0bd70bc8e789049d642f4c0f8ef0ba698f1cd4e6	3298560370596	\\x01ee27924a12a1350f01a2c28d4fa003000184e79d02117468652d66697273742d617474656d70740100000001adec653e25eb95d4473e7b260d3e7e084ebfe1a107418716cc78e1b2c53bdf44007b226f72646572223a20377d	\N	\N
\\xc15045d63269d9071982a6d2f335ddfe	3298560370602	\\x016b802ad0bee41c4601a2c28d4fa800000000000002117468652d66697273742d617474656d70740100000001adec653e25eb95d4473e7b260d3e7e084ebfe1a107418716cc78e1b2c53bdf44007b226f72646572223a20377d	\N	\N
\\xc4a829497c0d4284bd00ce2b0bd70bc8a8ca95ed0b2d4792894bba1dbaf6642d	3298560370611	\\x015621462769805ff601a2c28d4fb303000184e7ac01117468652d66697273742d617474656d7074010001af9fb594ac340001adec653e25eb95d4473e7b260d3e7e084ebfe1a107418716cc78e1b2c53bdf4401117468652d66697273742d617474656d7074	\N	\N
\\x7b014065e09050dbdc3517bcc8f95dab	3298560370617	\\x0122e0a0239bfb63d301a2c28d4fb900000000000001117468652d66697273742d617474656d7074010001b59fb594ac340001adec653e25eb95d4473e7b260d3e7e084ebfe1a107418716cc78e1b2c53bdf4401117468652d66697273742d617474656d7074	\N	\N
\\xc4a829497c0d4284bd00ce2b0bd70bc893dd93390c334b69b22f107510b6baf7	3298560370623	\\x0142877c419346724401a2c28d4fbf03000184e7bc03	\N	\N
\\x365ad887dd6cee4ba4332cdaa2d748a9	3298560370626	\\x018fd6d5272eedfc3b01a2c28d4fc200000000000003	\N	\N
\\xc4a829497c0d4284bd00ce2b0bd70bc88ed7fb49ece843e196236794cae89d8d	3298560370631	\\x016d1e59dcc1bdcc9401a2c28d4fc703000184e7c400117468652d66697273742d617474656d70740100000001adec653e25eb95d4473e7b260d3e7e084ebfe1a107418716cc78e1b2c53bdf4400	\\x000764656661756c7403706179010234328ed7fb49ece843e196236794cae89d8d	1798560370631
\\xc324877d270e1c089d8a123d70736764	3298560370634	\\x013c91c3f9a8ed69be01a2c28d4fca00000000000000117468652d66697273742d617474656d70740100000001adec653e25eb95d4473e7b260d3e7e084ebfe1a107418716cc78e1b2c53bdf4400	\\x010764656661756c7403706179010234320a7374617973206f70656e	1798560370634
\.


--
-- Data for Name: live_tokens; Type: TABLE DATA; Schema: idemtoken; Owner: -
--

COPY idemtoken.live_tokens (owner, token, expires_at, "position") FROM stdin;
\\xc4a829497c0d4284bd00ce2b0bd70bc8	\\x11da4714a8cd86838846ed35d57404d2	3298560370408	1
\\xc4a829497c0d4284bd00ce2b0bd70bc8	\\x4a997bcb4dbb4798936e056235bd6844	3298560370585	2
\.


--
-- Data for Name: touches; Type: TABLE DATA; Schema: idemtoken; Owner: -
--

COPY idemtoken.touches  FROM stdin;
\.


--
-- Data for Name: version; Type: TABLE DATA; Schema: idemtoken; Owner: -
--

COPY idemtoken.version (version) FROM stdin;
1
\.


--
-- Name: live_tokens_position_seq; Type: SEQUENCE SET; Schema: idemtoken; Owner: -
--

SELECT pg_catalog.setval('idemtoken.live_tokens_position_seq', 6, true);


--
-- Name: ledger ledger_pkey; Type: CONSTRAINT; Schema: idemtoken; Owner: -
--

ALTER TABLE ONLY idemtoken.ledger
    ADD CONSTRAINT ledger_pkey PRIMARY KEY (id);


--
-- Name: live_tokens live_tokens_pkey; Type: CONSTRAINT; Schema: idemtoken; Owner: -
--

ALTER TABLE ONLY idemtoken.live_tokens
    ADD CONSTRAINT live_tokens_pkey PRIMARY KEY (owner, token);


--
-- Name: ledger_by_expiry; Type: INDEX; Schema: idemtoken; Owner: -
--

CREATE INDEX ledger_by_expiry ON idemtoken.ledger USING btree (expires_at);


--
-- Name: ledger_open_grants; Type: INDEX; Schema: idemtoken; Owner: -
--

CREATE INDEX ledger_open_grants ON idemtoken.ledger USING btree (open_since) WHERE (open_since IS NOT NULL);


--
-- Name: live_tokens_by_expiry; Type: INDEX; Schema: idemtoken; Owner: -
--

CREATE INDEX live_tokens_by_expiry ON idemtoken.live_tokens USING btree (expires_at);


--
-- Name: SCHEMA idemtoken; Type: ACL; Schema: -; Owner: -
--

GRANT USAGE ON SCHEMA idemtoken TO PUBLIC;


--
-- Name: FUNCTION body_starts_with(entry bytea, prefix bytea); Type: ACL; Schema: idemtoken; Owner: -
--

REVOKE ALL ON FUNCTION idemtoken.body_starts_with(entry bytea, prefix bytea) FROM PUBLIC;


--
-- Name: FUNCTION complete(handle text, result text); Type: ACL; Schema: idemtoken; Owner: -
--

REVOKE ALL ON FUNCTION idemtoken.complete(handle text, result text) FROM PUBLIC;


--
-- Name: FUNCTION edited(entry bytea, revision bytea, prefix bytea, replacement bytea, suffix bytea); Type: ACL; Schema: idemtoken; Owner: -
--

REVOKE ALL ON FUNCTION idemtoken.edited(entry bytea, revision bytea, prefix bytea, replacement bytea, suffix bytea) FROM PUBLIC;


--
-- Name: FUNCTION six_bytes(millis bigint); Type: ACL; Schema: idemtoken; Owner: -
--

REVOKE ALL ON FUNCTION idemtoken.six_bytes(millis bigint) FROM PUBLIC;


--
-- Name: FUNCTION entry(revision bytea, written_at bigint, token_expiry bytea, body bytea); Type: ACL; Schema: idemtoken; Owner: -
--

REVOKE ALL ON FUNCTION idemtoken.entry(revision bytea, written_at bigint, token_expiry bytea, body bytea) FROM PUBLIC;


--
-- Name: FUNCTION now(); Type: ACL; Schema: idemtoken; Owner: -
--

REVOKE ALL ON FUNCTION idemtoken.now() FROM PUBLIC;


--
-- Name: FUNCTION revision(entry bytea); Type: ACL; Schema: idemtoken; Owner: -
--

REVOKE ALL ON FUNCTION idemtoken.revision(entry bytea) FROM PUBLIC;


--
-- Name: FUNCTION run(actions text[], owners bytea[], tokens bytea[], expected bytea[], revisions bytea[], bodies bytea[], suffixes bytea[], keeps bigint[], untils bigint[], max_lives bigint[], labels bytea[], sinces bigint[], holders bytea[], room bigint); Type: ACL; Schema: idemtoken; Owner: -
--

REVOKE ALL ON FUNCTION idemtoken.run(actions text[], owners bytea[], tokens bytea[], expected bytea[], revisions bytea[], bodies bytea[], suffixes bytea[], keeps bigint[], untils bigint[], max_lives bigint[], labels bytea[], sinces bigint[], holders bytea[], room bigint) FROM PUBLIC;


--
-- Name: FUNCTION sweep(most integer); Type: ACL; Schema: idemtoken; Owner: -
--

REVOKE ALL ON FUNCTION idemtoken.sweep(most integer) FROM PUBLIC;


--
-- Name: FUNCTION token_expiry_bytes(entry bytea); Type: ACL; Schema: idemtoken; Owner: -
--

REVOKE ALL ON FUNCTION idemtoken.token_expiry_bytes(entry bytea) FROM PUBLIC;


--
-- Name: FUNCTION written_at(entry bytea); Type: ACL; Schema: idemtoken; Owner: -
--

REVOKE ALL ON FUNCTION idemtoken.written_at(entry bytea) FROM PUBLIC;


--
-- PostgreSQL database dump complete
--


