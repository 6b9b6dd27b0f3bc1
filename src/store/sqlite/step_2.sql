-- Step 2. Some files of step 1 have the first two tables already.

-- The index of open grants.
CREATE TABLE IF NOT EXISTS open_grants (
    label BLOB PRIMARY KEY, -- see ledger/index_key.rs
    since INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS open_grants_by_age ON open_grants (since);

CREATE TABLE IF NOT EXISTS memory (since INTEGER NOT NULL) STRICT;

-- One row. commit_marker.rs explains the first two columns, and ledger/loss/metadata.rs the last.
CREATE TABLE history (
    mark       BLOB NOT NULL,
    commits    INTEGER NOT NULL,
    counter_id TEXT,
    memory     BLOB NOT NULL
) STRICT;
INSERT INTO history VALUES (randomblob(5), 0, NULL, x'');

UPDATE history SET memory = CAST(json_object(
    'version', 2,
    'since', coalesce((SELECT since FROM memory), CAST(unixepoch('subsec') * 1000 AS INTEGER) + 1),
    'cause', 'new', 'history', lower(hex(mark)), 'evictions', 0, 'retentions', json_array()
) AS BLOB);
DROP TABLE memory;
