-- Step 3.

DROP TABLE idemtoken.steps;
DROP FUNCTION IF EXISTS idemtoken.run, idemtoken.sweep, idemtoken.guard, idemtoken.moment;

-- This default does not rewrite the table, so its row keeps its xmin.
ALTER TABLE idemtoken.present_history ADD server_started_at timestamptz NOT NULL DEFAULT pg_postmaster_start_time();

-- Records from before step 2 get a first history and a first moment.
IF done = 1 THEN
    INSERT INTO idemtoken.present_history
    VALUES (substr(uuid_send(gen_random_uuid()), 1, 5), to_regclass('idemtoken.ledger'), pg_current_xact_id()::xid);
    INSERT INTO idemtoken.memory SELECT true, idemtoken.now() + 1, mark FROM idemtoken.present_history;
END IF;

-- The memory becomes one value: see ledger/loss/metadata.rs.
ALTER TABLE idemtoken.memory ADD memory bytea;
UPDATE idemtoken.memory SET memory = convert_to(json_build_object(
    'version', 2, 'since', since, 'cause', 'new', 'history', encode(history, 'hex'), 'evictions', 0,
    'retentions', '[]'::json
)::text, 'UTF8') WHERE true;
ALTER TABLE idemtoken.memory DROP since, DROP history, ALTER memory SET NOT NULL;
DROP TABLE idemtoken.histories;
