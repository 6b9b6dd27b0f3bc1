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
-- Name: op; Type: TYPE; Schema: idemtoken; Owner: -
--

CREATE TYPE idemtoken.op AS (
	action text,
	id bytea,
	owner bytea,
	token bytea,
	expected bytea,
	revision bytea,
	body bytea,
	suffix bytea,
	keep bigint,
	until bigint,
	max_live bigint,
	label bytea,
	since bigint,
	holder bytea,
	history bytea,
	looks boolean,
	memory_revision bytea,
	earliest bigint,
	latest bigint
);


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
-- Name: seen; Type: TYPE; Schema: idemtoken; Owner: -
--

CREATE TYPE idemtoken.seen AS (
	now bigint,
	entry bytea,
	token_expires_at bigint,
	stored idemtoken.ledger
);


--
-- Name: body_starts_with(bytea, bytea); Type: FUNCTION; Schema: idemtoken; Owner: -
--

CREATE FUNCTION idemtoken.body_starts_with(entry bytea, prefix bytea) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    RETURN ((substr(entry, 1, 1) = decode('01'::text, 'hex'::text)) AND (substr(entry, 22, length(prefix)) = prefix));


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
    WHERE id = record_id AND idemtoken.is_live(expires_at, now) AND idemtoken.body_starts_with(entry, granted);
    IF NOT FOUND THEN
        RAISE 'idemtoken: this attempt does not hold the grant' USING ERRCODE = 'ID409',
            HINT = 'It was taken over, released, completed or has expired. Roll back, and ask for its status.';
    END IF;
END $_$;


--
-- Name: confirm(idemtoken.op, idemtoken.seen); Type: FUNCTION; Schema: idemtoken; Owner: -
--

CREATE FUNCTION idemtoken.confirm(op idemtoken.op, seen idemtoken.seen) RETURNS text
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF idemtoken.revision(seen.entry) IS DISTINCT FROM op.expected THEN RETURN 'found'; END IF;
    IF (seen.stored).id IS NULL THEN RETURN 'applied'; END IF;
    RETURN idemtoken.put(op, seen, (seen.stored).entry);
END $$;


--
-- Name: consume(idemtoken.op, idemtoken.seen); Type: FUNCTION; Schema: idemtoken; Owner: -
--

CREATE FUNCTION idemtoken.consume(op idemtoken.op, seen idemtoken.seen) RETURNS text
    LANGUAGE plpgsql
    AS $$
DECLARE
    outcome text;
BEGIN
    IF seen.token_expires_at IS NULL THEN RETURN 'found'; END IF;
    outcome := idemtoken.insert(op, seen);
    IF outcome = 'applied' THEN DELETE FROM idemtoken.live_tokens WHERE owner = op.owner AND token = op.token; END IF;
    RETURN outcome;
END $$;


--
-- Name: edit(idemtoken.op, idemtoken.seen); Type: FUNCTION; Schema: idemtoken; Owner: -
--

CREATE FUNCTION idemtoken.edit(op idemtoken.op, seen idemtoken.seen) RETURNS text
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF idemtoken.body_starts_with(seen.entry, op.expected) IS NOT TRUE THEN RETURN 'found'; END IF;
    RETURN idemtoken.put(op, seen, idemtoken.edited(seen.entry, op.revision, op.expected, op.body, op.suffix));
END $$;


--
-- Name: edited(bytea, bytea, bytea, bytea, bytea); Type: FUNCTION; Schema: idemtoken; Owner: -
--

CREATE FUNCTION idemtoken.edited(entry bytea, revision bytea, prefix bytea, replacement bytea, suffix bytea) RETURNS bytea
    LANGUAGE sql IMMUTABLE
    RETURN (((((decode('01'::text, 'hex'::text) || revision) || substr(entry, 10, 12)) || replacement) || substr(entry, (22 + length(prefix)))) || suffix);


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
    RETURN ((((decode('01'::text, 'hex'::text) || revision) || idemtoken.six_bytes(written_at)) || token_expiry) || body);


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
-- Name: history(); Type: FUNCTION; Schema: idemtoken; Owner: -
--

CREATE FUNCTION idemtoken.history() RETURNS bytea
    LANGUAGE plpgsql
    AS $$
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


--
-- Name: insert(idemtoken.op, idemtoken.seen); Type: FUNCTION; Schema: idemtoken; Owner: -
--

CREATE FUNCTION idemtoken.insert(op idemtoken.op, seen idemtoken.seen) RETURNS text
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF seen.entry IS NOT NULL THEN RETURN 'found'; END IF;
    RETURN idemtoken.put(
        op, seen, idemtoken.entry(op.revision, seen.now, idemtoken.six_bytes(coalesce(seen.token_expires_at, 0)), op.body));
END $$;


--
-- Name: is_live(bigint, bigint); Type: FUNCTION; Schema: idemtoken; Owner: -
--

CREATE FUNCTION idemtoken.is_live(expires_at bigint, now bigint) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    RETURN ((expires_at + 0) > now);


--
-- Name: issue(idemtoken.op, idemtoken.seen); Type: FUNCTION; Schema: idemtoken; Owner: -
--

CREATE FUNCTION idemtoken.issue(op idemtoken.op, seen idemtoken.seen, OUT outcome text, OUT pushed_out bigint) RETURNS record
    LANGUAGE plpgsql
    AS $$
BEGIN
    -- A late second run must not bring a consumed token back.
    IF seen.entry IS NOT NULL THEN outcome := 'found'; RETURN; END IF;
    IF NOT idemtoken.takes_turn(op.owner) THEN outcome := 'busy'; RETURN; END IF;
    INSERT INTO idemtoken.live_tokens VALUES (op.owner, op.token, greatest(seen.now + op.keep, op.until))
    ON CONFLICT DO NOTHING;
    DELETE FROM idemtoken.live_tokens WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM idemtoken.live_tokens WHERE owner = op.owner AND idemtoken.is_live(expires_at, seen.now)
        ORDER BY position DESC OFFSET op.max_live));
    GET DIAGNOSTICS pushed_out = ROW_COUNT;
    outcome := 'applied';
END $$;


--
-- Name: list_late(idemtoken.op, idemtoken.seen); Type: FUNCTION; Schema: idemtoken; Owner: -
--

CREATE FUNCTION idemtoken.list_late(op idemtoken.op, seen idemtoken.seen) RETURNS text
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF (seen.stored).label IS NOT NULL OR NOT idemtoken.body_starts_with(seen.entry, op.holder) THEN RETURN 'found'; END IF;
    IF NOT idemtoken.takes_turn(op.owner) THEN RETURN 'busy'; END IF;
    UPDATE idemtoken.ledger SET label = op.label, open_since = idemtoken.written_at(entry)
    WHERE id = (SELECT id FROM idemtoken.ledger WHERE id = op.id AND entry = seen.entry FOR UPDATE SKIP LOCKED);
    RETURN CASE WHEN FOUND THEN 'found' ELSE idemtoken.who_holds(seen) END;
END $$;


--
-- Name: now(); Type: FUNCTION; Schema: idemtoken; Owner: -
--

CREATE FUNCTION idemtoken.now() RETURNS bigint
    LANGUAGE sql
    RETURN floor((date_part('epoch'::text, clock_timestamp()) * (1000)::double precision));


--
-- Name: put(idemtoken.op, idemtoken.seen, bytea); Type: FUNCTION; Schema: idemtoken; Owner: -
--

CREATE FUNCTION idemtoken.put(op idemtoken.op, seen idemtoken.seen, new_entry bytea) RETURNS text
    LANGUAGE plpgsql
    AS $$
DECLARE
    before idemtoken.ledger := seen.stored;
    -- greatest() skips nulls.
    new_expiry bigint := coalesce(op.until, greatest(seen.now + op.keep, before.expires_at, seen.token_expires_at));
    new_label bytea;
    new_since bigint;
BEGIN
    IF NOT idemtoken.takes_turn(op.owner) THEN RETURN 'busy'; END IF;
    IF op.holder IS NOT NULL THEN
        new_label := op.label;
        new_since := coalesce(op.since, seen.now);
    ELSIF op.label IS NULL AND seen.entry IS NOT NULL THEN
        new_label := before.label;
        new_since := before.open_since;
    END IF;

    IF before.id IS NULL THEN
        INSERT INTO idemtoken.ledger VALUES (op.id, new_expiry, new_entry, new_label, new_since) ON CONFLICT DO NOTHING;
    ELSE
        UPDATE idemtoken.ledger SET entry = new_entry, expires_at = new_expiry, label = new_label, open_since = new_since
        WHERE id = (SELECT id FROM idemtoken.ledger WHERE id = op.id AND entry = before.entry FOR UPDATE SKIP LOCKED);
    END IF;
    RETURN CASE WHEN FOUND THEN 'applied' ELSE idemtoken.who_holds(seen) END;
END $$;


--
-- Name: remember(idemtoken.op, bytea); Type: FUNCTION; Schema: idemtoken; Owner: -
--

CREATE FUNCTION idemtoken.remember(op idemtoken.op, shown bytea) RETURNS text
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF op.expected <> shown THEN RETURN 'found'; END IF;
    IF NOT pg_try_advisory_xact_lock(1768187245, 1) THEN RETURN 'busy'; END IF;
    INSERT INTO idemtoken.memory AS kept VALUES (true, op.body)
    ON CONFLICT (is_the_row) DO UPDATE SET memory = op.body WHERE kept.memory = op.expected;
    RETURN CASE WHEN FOUND THEN 'applied' ELSE 'busy' END;
END $$;


--
-- Name: replace(idemtoken.op, idemtoken.seen); Type: FUNCTION; Schema: idemtoken; Owner: -
--

CREATE FUNCTION idemtoken.replace(op idemtoken.op, seen idemtoken.seen) RETURNS text
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF idemtoken.revision(seen.entry) IS DISTINCT FROM op.expected THEN RETURN 'found'; END IF;
    RETURN idemtoken.put(op, seen, idemtoken.entry(op.revision, seen.now, idemtoken.token_expiry_bytes(seen.entry), op.body));
END $$;


--
-- Name: restore(idemtoken.op, idemtoken.seen); Type: FUNCTION; Schema: idemtoken; Owner: -
--

CREATE FUNCTION idemtoken.restore(op idemtoken.op, seen idemtoken.seen) RETURNS text
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF idemtoken.revision(seen.entry) IS DISTINCT FROM op.expected THEN RETURN 'found'; END IF;
    RETURN idemtoken.put(op, seen, op.body);
END $$;


--
-- Name: revision(bytea); Type: FUNCTION; Schema: idemtoken; Owner: -
--

CREATE FUNCTION idemtoken.revision(entry bytea) RETURNS bytea
    LANGUAGE sql IMMUTABLE
    RETURN substr(entry, 2, 8);


--
-- Name: run(json, boolean, boolean, bigint); Type: FUNCTION; Schema: idemtoken; Owner: -
--

CREATE FUNCTION idemtoken.run(ops json, checks_memory boolean, only_peeks boolean, room bigint) RETURNS TABLE(now bigint, outcome text, pushed_out bigint, found_entry bytea, found_until bigint, history bytea, shown bytea, timeline bigint)
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
DECLARE
    op idemtoken.op;
    seen idemtoken.seen;
    stored idemtoken.ledger;
    token_expires_at bigint;
    memory bytea;
    is_refused boolean;
    touch tid;
BEGIN
    -- A restore adds the keys last. Until then, a record that looks absent may be on its way.
    IF num_nulls(to_regclass('idemtoken.ledger_pkey'), to_regclass('idemtoken.live_tokens_pkey'),
                 to_regclass('idemtoken.memory_pkey')) > 0 THEN
        RAISE 'idemtoken: a restore is under way' USING ERRCODE = 'ID503';
    END IF;
    history := idemtoken.history();
    now := idemtoken.now();
    IF checks_memory THEN
        -- No TRUNCATE may come between this read and those of the records.
        LOCK idemtoken.ledger IN ACCESS SHARE MODE;
        memory := coalesce((SELECT kept.memory FROM idemtoken.memory kept), '');
    END IF;

    FOR op IN SELECT * FROM json_populate_recordset(NULL::idemtoken.op, ops) LOOP
        -- The token comes first: if another instance consumes it between the two reads, the other order would
        -- find neither the token nor its record.
        token_expires_at := NULL;
        IF op.token IS NOT NULL AND op.action <> 'issue' THEN
            SELECT expires_at INTO token_expires_at FROM idemtoken.live_tokens
            WHERE owner = op.owner AND token = op.token AND idemtoken.is_live(expires_at, now);
        END IF;
        SELECT * INTO stored FROM idemtoken.ledger WHERE id = op.id;
        -- The sweep may just have taken the record, so a verdict needs the time after the read.
        IF checks_memory THEN now := idemtoken.now(); END IF;
        IF stored.expires_at > now THEN
            seen := (now, stored.entry, NULL::bigint, stored);
        ELSE
            seen := (now, NULL::bytea, token_expires_at, stored);
        END IF;

        is_refused := op.history IS NOT NULL AND op.history IS DISTINCT FROM history
            OR op.memory_revision <> substr(memory, 1, 9) OR now NOT BETWEEN op.earliest AND op.latest;
        IF is_refused THEN op.action := 'read'; END IF;
        pushed_out := 0;
        CASE op.action
            WHEN 'insert' THEN outcome := idemtoken.insert(op, seen);
            WHEN 'edit' THEN outcome := idemtoken.edit(op, seen);
            WHEN 'issue' THEN SELECT * INTO outcome, pushed_out FROM idemtoken.issue(op, seen);
            WHEN 'consume' THEN outcome := idemtoken.consume(op, seen);
            WHEN 'replace' THEN outcome := idemtoken.replace(op, seen);
            WHEN 'restore' THEN outcome := idemtoken.restore(op, seen);
            WHEN 'confirm' THEN outcome := idemtoken.confirm(op, seen);
            WHEN 'remember' THEN
                outcome := idemtoken.remember(op, memory);
                memory := coalesce((SELECT kept.memory FROM idemtoken.memory kept), '');
            WHEN 'probe' THEN outcome := 'applied';
            WHEN 'read', 'peek' THEN outcome := 'found';
        END CASE;
        IF outcome = 'found' AND seen.entry IS NOT NULL AND op.holder IS NOT NULL THEN
            outcome := idemtoken.list_late(op, seen);
        END IF;

        -- The metadata goes only to an op that has not seen it.
        shown := CASE WHEN op.looks OR is_refused AND op.memory_revision IS NOT NULL THEN memory END;
        IF shown IS NOT NULL AND timeline IS NULL THEN timeline := idemtoken.timeline(); END IF;
        -- An edit returns the record as it was.
        found_entry := CASE WHEN outcome = 'found' OR op.action = 'edit' THEN seen.entry END;
        found_until := CASE WHEN seen.entry IS NULL THEN seen.token_expires_at ELSE stored.expires_at END;
        RETURN NEXT;
        room := room - coalesce(length(found_entry), 0);
        EXIT WHEN room <= 0;
    END LOOP;

    -- A transaction that writes nothing commits at once. What it read may not be on the disk or on the
    -- standby yet. So every batch ends with a write, which waits until all that came before it is.
    IF NOT only_peeks THEN
        INSERT INTO idemtoken.touches DEFAULT VALUES RETURNING ctid INTO touch;
        DELETE FROM idemtoken.touches WHERE ctid = touch;
    END IF;
END $$;


--
-- Name: sweep(integer, bigint, bigint); Type: FUNCTION; Schema: idemtoken; Owner: -
--

CREATE FUNCTION idemtoken.sweep(most integer, INOUT records_from bigint, INOUT tokens_from bigint, OUT has_more boolean) RETURNS record
    LANGUAGE plpgsql
    AS $$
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


--
-- Name: takes_turn(bytea); Type: FUNCTION; Schema: idemtoken; Owner: -
--

CREATE FUNCTION idemtoken.takes_turn(owner bytea) RETURNS boolean
    LANGUAGE sql
    RETURN pg_try_advisory_xact_lock(hashtextextended(encode(owner, 'hex'::text), (0)::bigint));


--
-- Name: timeline(); Type: FUNCTION; Schema: idemtoken; Owner: -
--

CREATE FUNCTION idemtoken.timeline() RETURNS bigint
    LANGUAGE plpgsql
    AS $$
BEGIN
    RETURN ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::bigint;
EXCEPTION WHEN object_not_in_prerequisite_state OR feature_not_supported OR insufficient_privilege THEN
    RETURN NULL;
END $$;


--
-- Name: token_expiry_bytes(bytea); Type: FUNCTION; Schema: idemtoken; Owner: -
--

CREATE FUNCTION idemtoken.token_expiry_bytes(entry bytea) RETURNS bytea
    LANGUAGE sql IMMUTABLE
    RETURN substr(entry, 16, 6);


--
-- Name: who_holds(idemtoken.seen); Type: FUNCTION; Schema: idemtoken; Owner: -
--

CREATE FUNCTION idemtoken.who_holds(seen idemtoken.seen) RETURNS text
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF seen.entry IS NULL THEN
        IF (seen.stored).id IS NULL OR NOT pg_try_advisory_xact_lock(1768187245, 2) THEN RETURN 'busy'; END IF;
    END IF;
    PERFORM FROM idemtoken.ledger WHERE id = (seen.stored).id AND entry = (seen.stored).entry;
    RETURN CASE WHEN FOUND THEN 'held' ELSE 'busy' END;
END $$;


--
-- Name: written_at(bytea); Type: FUNCTION; Schema: idemtoken; Owner: -
--

CREATE FUNCTION idemtoken.written_at(entry bytea) RETURNS bigint
    LANGUAGE sql IMMUTABLE
    RETURN ((('x'::text || encode(substr(entry, 10, 6), 'hex'::text)))::bit(48))::bigint;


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
    memory bytea NOT NULL
);


--
-- Name: present_history; Type: TABLE; Schema: idemtoken; Owner: -
--

CREATE UNLOGGED TABLE idemtoken.present_history (
    mark bytea NOT NULL,
    ledger oid NOT NULL,
    written_by xid NOT NULL,
    server_started_at timestamp with time zone DEFAULT pg_postmaster_start_time() NOT NULL,
    database oid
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
-- Data for Name: ledger; Type: TABLE DATA; Schema: idemtoken; Owner: -
--

COPY idemtoken.ledger (id, expires_at, entry, label, open_since) FROM stdin;
\\xc4a829497c0d4284bd00ce2b0bd70bc89cfa478ddad3821fa6c9f58fabc052a1	3298868784462	\\x01fd0baf95404d00ba01a2d4ef5548030013e6ed4602117468652d66697273742d617474656d70740100000001adec653e25eb95d4473e7b260d3e7e084ebfe1a107418716cc78e1b2c53bdf44007b226f72646572223a20377d	\N	\N
\\xc15045d63269d9071982a6d2f335ddfe	3298868784474	\\x012d132ecb386a995f01a2d4ef555700000000000002117468652d66697273742d617474656d70740100000001adec653e25eb95d4473e7b260d3e7e084ebfe1a107418716cc78e1b2c53bdf44007b226f72646572223a20377d	\N	\N
\\xc4a829497c0d4284bd00ce2b0bd70bc8421ea52cea4e8f1ba078458fabc052a1	3298868784486	\\x01572d6cab5c93aba401a2d4ef5566030013e6ed5e01117468652d66697273742d617474656d7074010001e1aabda7ad340001adec653e25eb95d4473e7b260d3e7e084ebfe1a107418716cc78e1b2c53bdf4401117468652d66697273742d617474656d7074	\N	\N
\\x7b014065e09050dbdc3517bcc8f95dab	3298868784650	\\x01ec61ebd596dfaff501a2d4ef560a00000000000001117468652d66697273742d617474656d7074010001eaaabda7ad340001adec653e25eb95d4473e7b260d3e7e084ebfe1a107418716cc78e1b2c53bdf4401117468652d66697273742d617474656d7074	\N	\N
\\xc4a829497c0d4284bd00ce2b0bd70bc85299840be4478c67ab74498fabc052a1	3298868784836	\\x01c5c5006ed603828f01a2d4ef56c4030013e6ee5c03	\N	\N
\\x365ad887dd6cee4ba4332cdaa2d748a9	3298868784848	\\x0192b0707f5395775301a2d4ef56d000000000000003	\N	\N
\\xc4a829497c0d4284bd00ce2b0bd70bc8cc9e43e9ea1b81bdaea0bf8fabc052a1	3298868784862	\\x01579e59288e47293d01a2d4ef56de030013e6eed900117468652d66697273742d617474656d70740100000001adec653e25eb95d4473e7b260d3e7e084ebfe1a107418716cc78e1b2c53bdf4400	\\x000764656661756c740370617901023432cc9e43e9ea1b81bdaea0bf8fabc052a1	1798868784862
\\xc324877d270e1c089d8a123d70736764	3298868784866	\\x01445c7b22759641f001a2d4ef56e200000000000000117468652d66697273742d617474656d70740100000001adec653e25eb95d4473e7b260d3e7e084ebfe1a107418716cc78e1b2c53bdf4400	\\x010764656661756c7403706179010234320a7374617973206f70656e	1798868784866
\.


--
-- Data for Name: live_tokens; Type: TABLE DATA; Schema: idemtoken; Owner: -
--

COPY idemtoken.live_tokens (owner, token, expires_at, "position") FROM stdin;
\\xc4a829497c0d4284bd00ce2b0bd70bc8	\\x34ed2e1c86418e7b8674ce8fabc052a1	3298868784447	1
\.


--
-- Data for Name: memory; Type: TABLE DATA; Schema: idemtoken; Owner: -
--

COPY idemtoken.memory (is_the_row, memory) FROM stdin;
t	\\x04d72e04ce08eb7c9e7b22777269746573223a322c226c6f73736573223a7b22616c6c223a7b226c6174657374223a7b2273696e6365223a313739383836383738343433362c226361757365223a226e6577227d2c226c617374696e67223a7b2273696e6365223a302c226361757365223a226e6577227d2c226c617374696e675f7061757365223a7b2273696e6365223a302c226361757365223a226e6577227d2c226f7665726c61705f756e74696c223a313739383836383738343433362c226c617374696e675f6f7665726c61705f756e74696c223a302c22726573756d6564223a302c22756e646f6e65223a307d2c2269665f64757261626c65223a7b226c6174657374223a7b2273696e6365223a313739383836383738343433362c226361757365223a226e6577227d2c226c617374696e67223a7b2273696e6365223a302c226361757365223a226e6577227d2c226c617374696e675f7061757365223a7b2273696e6365223a302c226361757365223a226e6577227d2c226f7665726c61705f756e74696c223a313739383836383738343433362c226c617374696e675f6f7665726c61705f756e74696c223a302c22726573756d6564223a302c22756e646f6e65223a307d7d2c22726574656e74696f6e73223a5b7b2264656661756c74223a313530303030303030303030302c2273636f706573223a7b7d2c22756e74696c223a313739383836383739343433357d5d2c226861735f7365727665645f706c61696e5f6b657973223a747275652c22686973746f7279223a2238666162633035326131222c2270726f63657373223a6e756c6c2c226576696374696f6e73223a302c2274696d656c696e65223a312c227265706c69636173223a226e6f6e65227d
\.


--
-- Data for Name: present_history; Type: TABLE DATA; Schema: idemtoken; Owner: -
--

COPY idemtoken.present_history (mark, ledger, written_by, server_started_at, database) FROM stdin;
\\x8fabc052a1	16388	725	2027-01-02 05:46:24.278485+00	5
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
4
\.


--
-- Name: live_tokens_position_seq; Type: SEQUENCE SET; Schema: idemtoken; Owner: -
--

SELECT pg_catalog.setval('idemtoken.live_tokens_position_seq', 5, true);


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
-- Name: TABLE ledger; Type: ACL; Schema: idemtoken; Owner: -
--

GRANT SELECT ON TABLE idemtoken.ledger TO pg_database_owner;


--
-- Name: FUNCTION body_starts_with(entry bytea, prefix bytea); Type: ACL; Schema: idemtoken; Owner: -
--

REVOKE ALL ON FUNCTION idemtoken.body_starts_with(entry bytea, prefix bytea) FROM PUBLIC;


--
-- Name: FUNCTION complete(handle text, result text); Type: ACL; Schema: idemtoken; Owner: -
--

REVOKE ALL ON FUNCTION idemtoken.complete(handle text, result text) FROM PUBLIC;


--
-- Name: FUNCTION confirm(op idemtoken.op, seen idemtoken.seen); Type: ACL; Schema: idemtoken; Owner: -
--

REVOKE ALL ON FUNCTION idemtoken.confirm(op idemtoken.op, seen idemtoken.seen) FROM PUBLIC;


--
-- Name: FUNCTION consume(op idemtoken.op, seen idemtoken.seen); Type: ACL; Schema: idemtoken; Owner: -
--

REVOKE ALL ON FUNCTION idemtoken.consume(op idemtoken.op, seen idemtoken.seen) FROM PUBLIC;


--
-- Name: FUNCTION edit(op idemtoken.op, seen idemtoken.seen); Type: ACL; Schema: idemtoken; Owner: -
--

REVOKE ALL ON FUNCTION idemtoken.edit(op idemtoken.op, seen idemtoken.seen) FROM PUBLIC;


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
-- Name: FUNCTION history(); Type: ACL; Schema: idemtoken; Owner: -
--

REVOKE ALL ON FUNCTION idemtoken.history() FROM PUBLIC;


--
-- Name: FUNCTION insert(op idemtoken.op, seen idemtoken.seen); Type: ACL; Schema: idemtoken; Owner: -
--

REVOKE ALL ON FUNCTION idemtoken.insert(op idemtoken.op, seen idemtoken.seen) FROM PUBLIC;


--
-- Name: FUNCTION is_live(expires_at bigint, now bigint); Type: ACL; Schema: idemtoken; Owner: -
--

REVOKE ALL ON FUNCTION idemtoken.is_live(expires_at bigint, now bigint) FROM PUBLIC;


--
-- Name: FUNCTION issue(op idemtoken.op, seen idemtoken.seen, OUT outcome text, OUT pushed_out bigint); Type: ACL; Schema: idemtoken; Owner: -
--

REVOKE ALL ON FUNCTION idemtoken.issue(op idemtoken.op, seen idemtoken.seen, OUT outcome text, OUT pushed_out bigint) FROM PUBLIC;


--
-- Name: FUNCTION list_late(op idemtoken.op, seen idemtoken.seen); Type: ACL; Schema: idemtoken; Owner: -
--

REVOKE ALL ON FUNCTION idemtoken.list_late(op idemtoken.op, seen idemtoken.seen) FROM PUBLIC;


--
-- Name: FUNCTION now(); Type: ACL; Schema: idemtoken; Owner: -
--

REVOKE ALL ON FUNCTION idemtoken.now() FROM PUBLIC;


--
-- Name: FUNCTION put(op idemtoken.op, seen idemtoken.seen, new_entry bytea); Type: ACL; Schema: idemtoken; Owner: -
--

REVOKE ALL ON FUNCTION idemtoken.put(op idemtoken.op, seen idemtoken.seen, new_entry bytea) FROM PUBLIC;


--
-- Name: FUNCTION remember(op idemtoken.op, shown bytea); Type: ACL; Schema: idemtoken; Owner: -
--

REVOKE ALL ON FUNCTION idemtoken.remember(op idemtoken.op, shown bytea) FROM PUBLIC;


--
-- Name: FUNCTION replace(op idemtoken.op, seen idemtoken.seen); Type: ACL; Schema: idemtoken; Owner: -
--

REVOKE ALL ON FUNCTION idemtoken.replace(op idemtoken.op, seen idemtoken.seen) FROM PUBLIC;


--
-- Name: FUNCTION restore(op idemtoken.op, seen idemtoken.seen); Type: ACL; Schema: idemtoken; Owner: -
--

REVOKE ALL ON FUNCTION idemtoken.restore(op idemtoken.op, seen idemtoken.seen) FROM PUBLIC;


--
-- Name: FUNCTION revision(entry bytea); Type: ACL; Schema: idemtoken; Owner: -
--

REVOKE ALL ON FUNCTION idemtoken.revision(entry bytea) FROM PUBLIC;


--
-- Name: FUNCTION run(ops json, checks_memory boolean, only_peeks boolean, room bigint); Type: ACL; Schema: idemtoken; Owner: -
--

REVOKE ALL ON FUNCTION idemtoken.run(ops json, checks_memory boolean, only_peeks boolean, room bigint) FROM PUBLIC;


--
-- Name: FUNCTION sweep(most integer, INOUT records_from bigint, INOUT tokens_from bigint, OUT has_more boolean); Type: ACL; Schema: idemtoken; Owner: -
--

REVOKE ALL ON FUNCTION idemtoken.sweep(most integer, INOUT records_from bigint, INOUT tokens_from bigint, OUT has_more boolean) FROM PUBLIC;


--
-- Name: FUNCTION takes_turn(owner bytea); Type: ACL; Schema: idemtoken; Owner: -
--

REVOKE ALL ON FUNCTION idemtoken.takes_turn(owner bytea) FROM PUBLIC;


--
-- Name: FUNCTION timeline(); Type: ACL; Schema: idemtoken; Owner: -
--

REVOKE ALL ON FUNCTION idemtoken.timeline() FROM PUBLIC;


--
-- Name: FUNCTION token_expiry_bytes(entry bytea); Type: ACL; Schema: idemtoken; Owner: -
--

REVOKE ALL ON FUNCTION idemtoken.token_expiry_bytes(entry bytea) FROM PUBLIC;


--
-- Name: FUNCTION who_holds(seen idemtoken.seen); Type: ACL; Schema: idemtoken; Owner: -
--

REVOKE ALL ON FUNCTION idemtoken.who_holds(seen idemtoken.seen) FROM PUBLIC;


--
-- Name: FUNCTION written_at(entry bytea); Type: ACL; Schema: idemtoken; Owner: -
--

REVOKE ALL ON FUNCTION idemtoken.written_at(entry bytea) FROM PUBLIC;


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


