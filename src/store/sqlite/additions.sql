-- A release that does not know these tables ignores them, so the format version stays.

-- The index of open grants.
CREATE TABLE IF NOT EXISTS open_grants (
    label BLOB PRIMARY KEY, -- see ledger/label.rs
    since INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS open_grants_by_age ON open_grants (since);

-- At most one row: see store/recall.rs.
CREATE TABLE IF NOT EXISTS memory (since INTEGER NOT NULL) STRICT;
