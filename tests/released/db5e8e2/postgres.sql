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
-- Name: forget(); Type: FUNCTION; Schema: idemtoken; Owner: -
--

CREATE FUNCTION idemtoken.forget() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    DELETE FROM idemtoken.memory WHERE true;
    RETURN NULL;
END $$;


--
-- Name: guard(text[], bytea[], boolean, bigint[], bigint[], bigint[], boolean, bigint, bigint); Type: FUNCTION; Schema: idemtoken; Owner: -
--

CREATE FUNCTION idemtoken.guard(actions text[], marks bytea[], binds boolean, sinces bigint[], earliests bigint[], latests bigint[], may_go_back boolean, at_least bigint, at_most bigint, OUT allowed text[], OUT history bytea, OUT voids boolean[], OUT moment bigint) RETURNS record
    LANGUAGE plpgsql
    AS $$
DECLARE
    now bigint := idemtoken.now();
    -- idemtoken.run reads the clock again, after its waits for locks. An op that is held back is decided anew.
    MARGIN constant bigint := 5000;
    is_recalled boolean;
BEGIN
    -- A restore adds the keys last. Until then, a record that looks absent may be on its way.
    IF num_nulls(to_regclass('idemtoken.ledger_pkey'), to_regclass('idemtoken.live_tokens_pkey'),
                 to_regclass('idemtoken.histories_pkey'), to_regclass('idemtoken.memory_pkey')) > 0 THEN
        RAISE 'idemtoken: a restore is under way' USING ERRCODE = 'ID503';
    END IF;
    history := idemtoken.history();
    IF at_least IS NOT NULL THEN moment := idemtoken.moment(history, may_go_back, at_least, at_most); END IF;
    allowed := actions;
    voids := array_fill(false, ARRAY[cardinality(actions)]);
    FOR op IN 1..cardinality(actions) LOOP
        IF actions[op] = 'issue' THEN
            voids[op] := (binds OR marks[op] IS NOT NULL) AND marks[op] IS DISTINCT FROM history;
        ELSIF marks[op] IS NOT NULL AND marks[op] IS DISTINCT FROM history THEN
            voids[op] := EXISTS (SELECT FROM idemtoken.histories WHERE mark = marks[op]);
        END IF;
        is_recalled := sinces[op] IS NULL OR moment <= sinces[op] AND now BETWEEN earliests[op] AND latests[op] - MARGIN;
        IF (voids[op] OR NOT is_recalled) AND actions[op] <> 'peek' THEN allowed[op] := 'read'; END IF;
    END LOOP;
END $$;


--
-- Name: history(); Type: FUNCTION; Schema: idemtoken; Owner: -
--

CREATE FUNCTION idemtoken.history() RETURNS bytea
    LANGUAGE plpgsql
    AS $$
DECLARE
    ledger_now oid := to_regclass('idemtoken.ledger');
    present bytea;
BEGIN
    FOR has_turn IN 0..1 LOOP
        SELECT mark INTO present FROM idemtoken.present_history WHERE ledger = ledger_now AND written_by = xmin;
        IF FOUND OR current_setting('transaction_read_only')::boolean THEN RETURN present; END IF;
        PERFORM pg_advisory_xact_lock(1768187245, 1);
    END LOOP;
    present := substr(sha256(uuid_send(gen_random_uuid())), 1, 5);
    DELETE FROM idemtoken.present_history WHERE true;
    INSERT INTO idemtoken.present_history VALUES (present, ledger_now, pg_current_xact_id()::xid);
    INSERT INTO idemtoken.histories VALUES (present);
    RETURN present;
END $$;


--
-- Name: moment(bytea, boolean, bigint, bigint); Type: FUNCTION; Schema: idemtoken; Owner: -
--

CREATE FUNCTION idemtoken.moment(present bytea, may_go_back boolean, at_least bigint, at_most bigint) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
DECLARE
    kept idemtoken.memory;
    moment bigint;
BEGIN
    FOR has_turn IN 0..1 LOOP
        SELECT * INTO kept FROM idemtoken.memory;
        moment := CASE WHEN kept.history = present OR NOT may_go_back THEN kept.since END;
        moment := least(greatest(coalesce(moment, idemtoken.now() + 1), least(at_least, idemtoken.now() + 1)), at_most);
        IF (kept.since, kept.history) = (moment, present) OR current_setting('transaction_read_only')::boolean THEN
            RETURN moment;
        END IF;
        PERFORM pg_advisory_xact_lock(1768187245, 1);
    END LOOP;
    INSERT INTO idemtoken.memory VALUES (true, moment, present)
    ON CONFLICT (is_the_row) DO UPDATE SET since = excluded.since, history = excluded.history;
    RETURN moment;
END $$;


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
    touch tid;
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
    -- standby yet. So every batch ends with a write, which waits until all that came before it is.
    IF NOT actions <@ ARRAY['peek'] THEN
        INSERT INTO idemtoken.touches DEFAULT VALUES RETURNING ctid INTO touch;
        DELETE FROM idemtoken.touches WHERE ctid = touch;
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
-- Name: histories; Type: TABLE; Schema: idemtoken; Owner: -
--

CREATE TABLE idemtoken.histories (
    mark bytea NOT NULL
);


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
-- Name: memory; Type: TABLE; Schema: idemtoken; Owner: -
--

CREATE TABLE idemtoken.memory (
    is_the_row boolean DEFAULT true NOT NULL,
    since bigint NOT NULL,
    history bytea NOT NULL
);


--
-- Name: present_history; Type: TABLE; Schema: idemtoken; Owner: -
--

CREATE UNLOGGED TABLE idemtoken.present_history (
    mark bytea NOT NULL,
    ledger oid NOT NULL,
    written_by xid NOT NULL
);


--
-- Name: steps; Type: TABLE; Schema: idemtoken; Owner: -
--

CREATE TABLE idemtoken.steps (
    step integer NOT NULL
);


--
-- Name: touches; Type: TABLE; Schema: idemtoken; Owner: -
--

CREATE TABLE idemtoken.touches (
);

ALTER TABLE ONLY idemtoken.touches REPLICA IDENTITY FULL;


--
-- Name: version; Type: TABLE; Schema: idemtoken; Owner: -
--

CREATE TABLE idemtoken.version (
    version integer NOT NULL
);

ALTER TABLE ONLY idemtoken.version REPLICA IDENTITY FULL;


--
-- Data for Name: histories; Type: TABLE DATA; Schema: idemtoken; Owner: -
--

COPY idemtoken.histories (mark) FROM stdin;
\\xcac92329fe
\.


--
-- Data for Name: ledger; Type: TABLE DATA; Schema: idemtoken; Owner: -
--

COPY idemtoken.ledger (id, expires_at, entry, label, open_since) FROM stdin;
\\x473d32d06d673258a496ad9a4652bc58	1	\\x01849ea7425fb6128d000000000000000000000000	\N	\N
\\xc4a829497c0d4284bd00ce2b0bd70bc8dde9941c06fb8ebfa57f03cac92329fe	3298560375712	\\x01a1d6cbd2a294399401a2c28d639a03000184fb9702117468652d66697273742d617474656d70740100000001adec653e25eb95d4473e7b260d3e7e084ebfe1a107418716cc78e1b2c53bdf44007b226f72646572223a20377d	\N	\N
\\xc15045d63269d9071982a6d2f335ddfe	3298560375721	\\x0178b09eabf91f00b301a2c28d63a500000000000002117468652d66697273742d617474656d70740100000001adec653e25eb95d4473e7b260d3e7e084ebfe1a107418716cc78e1b2c53bdf44007b226f72646572223a20377d	\N	\N
\\xc4a829497c0d4284bd00ce2b0bd70bc8546b42d863a1814e9e74facac92329fe	3298560375733	\\x018f475c6263cd554301a2c28d63b503000184fbad01117468652d66697273742d617474656d7074010001b0c7b594ac340001adec653e25eb95d4473e7b260d3e7e084ebfe1a107418716cc78e1b2c53bdf4401117468652d66697273742d617474656d7074	\N	\N
\\x7b014065e09050dbdc3517bcc8f95dab	3298560375741	\\x01018cca9c7a7bb8da01a2c28d63bd00000000000001117468652d66697273742d617474656d7074010001b9c7b594ac340001adec653e25eb95d4473e7b260d3e7e084ebfe1a107418716cc78e1b2c53bdf4401117468652d66697273742d617474656d7074	\N	\N
\\xc4a829497c0d4284bd00ce2b0bd70bc8fbf164ee665386dfaf16fbcac92329fe	3298560375747	\\x013aa20f4b4d4bc1aa01a2c28d63c303000184fbc003	\N	\N
\\x365ad887dd6cee4ba4332cdaa2d748a9	3298560375750	\\x016c69eb2b8b48c42c01a2c28d63c600000000000003	\N	\N
\\xc4a829497c0d4284bd00ce2b0bd70bc8089ba4faf3348caea3e021cac92329fe	3298560375756	\\x011f9431a285b8029101a2c28d63cc03000184fbc900117468652d66697273742d617474656d70740100000001adec653e25eb95d4473e7b260d3e7e084ebfe1a107418716cc78e1b2c53bdf4400	\\x000764656661756c740370617901023432089ba4faf3348caea3e021cac92329fe	1798560375756
\\xc324877d270e1c089d8a123d70736764	3298560375759	\\x01937a27bb0804a92801a2c28d63cf00000000000000117468652d66697273742d617474656d70740100000001adec653e25eb95d4473e7b260d3e7e084ebfe1a107418716cc78e1b2c53bdf4400	\\x010764656661756c7403706179010234320a7374617973206f70656e	1798560375759
\.


--
-- Data for Name: live_tokens; Type: TABLE DATA; Schema: idemtoken; Owner: -
--

COPY idemtoken.live_tokens (owner, token, expires_at, "position") FROM stdin;
\\xc4a829497c0d4284bd00ce2b0bd70bc8	\\x191483835ce1808fbf2687e79ecdb0cc	3298560375478	1
\\xc4a829497c0d4284bd00ce2b0bd70bc8	\\xbe6e09c9e1b180e9a3b04fcac92329fe	3298560375698	2
\.


--
-- Data for Name: memory; Type: TABLE DATA; Schema: idemtoken; Owner: -
--

COPY idemtoken.memory (is_the_row, since, history) FROM stdin;
t	1798560375440	\\xcac92329fe
\.


--
-- Data for Name: present_history; Type: TABLE DATA; Schema: idemtoken; Owner: -
--

COPY idemtoken.present_history (mark, ledger, written_by) FROM stdin;
\\xcac92329fe	16388	725
\.


--
-- Data for Name: steps; Type: TABLE DATA; Schema: idemtoken; Owner: -
--

COPY idemtoken.steps (step) FROM stdin;
2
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
-- Name: histories histories_pkey; Type: CONSTRAINT; Schema: idemtoken; Owner: -
--

ALTER TABLE ONLY idemtoken.histories
    ADD CONSTRAINT histories_pkey PRIMARY KEY (mark);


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
-- Name: memory memory_pkey; Type: CONSTRAINT; Schema: idemtoken; Owner: -
--

ALTER TABLE ONLY idemtoken.memory
    ADD CONSTRAINT memory_pkey PRIMARY KEY (is_the_row);


--
-- Name: steps steps_pkey; Type: CONSTRAINT; Schema: idemtoken; Owner: -
--

ALTER TABLE ONLY idemtoken.steps
    ADD CONSTRAINT steps_pkey PRIMARY KEY (step);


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
-- Name: ledger forget; Type: TRIGGER; Schema: idemtoken; Owner: -
--

CREATE TRIGGER forget AFTER TRUNCATE ON idemtoken.ledger FOR EACH STATEMENT EXECUTE FUNCTION idemtoken.forget();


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
-- Name: FUNCTION forget(); Type: ACL; Schema: idemtoken; Owner: -
--

REVOKE ALL ON FUNCTION idemtoken.forget() FROM PUBLIC;


--
-- Name: FUNCTION guard(actions text[], marks bytea[], binds boolean, sinces bigint[], earliests bigint[], latests bigint[], may_go_back boolean, at_least bigint, at_most bigint, OUT allowed text[], OUT history bytea, OUT voids boolean[], OUT moment bigint); Type: ACL; Schema: idemtoken; Owner: -
--

REVOKE ALL ON FUNCTION idemtoken.guard(actions text[], marks bytea[], binds boolean, sinces bigint[], earliests bigint[], latests bigint[], may_go_back boolean, at_least bigint, at_most bigint, OUT allowed text[], OUT history bytea, OUT voids boolean[], OUT moment bigint) FROM PUBLIC;


--
-- Name: FUNCTION history(); Type: ACL; Schema: idemtoken; Owner: -
--

REVOKE ALL ON FUNCTION idemtoken.history() FROM PUBLIC;


--
-- Name: FUNCTION moment(present bytea, may_go_back boolean, at_least bigint, at_most bigint); Type: ACL; Schema: idemtoken; Owner: -
--

REVOKE ALL ON FUNCTION idemtoken.moment(present bytea, may_go_back boolean, at_least bigint, at_most bigint) FROM PUBLIC;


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
-- Name: TABLE histories; Type: ACL; Schema: idemtoken; Owner: -
--

GRANT SELECT ON TABLE idemtoken.histories TO pg_database_owner;


--
-- Name: TABLE ledger; Type: ACL; Schema: idemtoken; Owner: -
--

GRANT SELECT ON TABLE idemtoken.ledger TO pg_database_owner;


--
-- Name: TABLE live_tokens; Type: ACL; Schema: idemtoken; Owner: -
--

GRANT SELECT ON TABLE idemtoken.live_tokens TO pg_database_owner;


--
-- Name: SEQUENCE live_tokens_position_seq; Type: ACL; Schema: idemtoken; Owner: -
--

GRANT SELECT ON SEQUENCE idemtoken.live_tokens_position_seq TO pg_database_owner;


--
-- Name: TABLE memory; Type: ACL; Schema: idemtoken; Owner: -
--

GRANT SELECT ON TABLE idemtoken.memory TO pg_database_owner;


--
-- Name: TABLE present_history; Type: ACL; Schema: idemtoken; Owner: -
--

GRANT SELECT ON TABLE idemtoken.present_history TO pg_database_owner;


--
-- Name: TABLE steps; Type: ACL; Schema: idemtoken; Owner: -
--

GRANT SELECT ON TABLE idemtoken.steps TO pg_database_owner;


--
-- Name: TABLE touches; Type: ACL; Schema: idemtoken; Owner: -
--

GRANT SELECT ON TABLE idemtoken.touches TO pg_database_owner;


--
-- Name: TABLE version; Type: ACL; Schema: idemtoken; Owner: -
--

GRANT SELECT ON TABLE idemtoken.version TO pg_database_owner;


--
-- PostgreSQL database dump complete
--


