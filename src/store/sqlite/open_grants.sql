-- The index of open grants. A release that does not know it ignores it, so the format version stays.

CREATE TABLE IF NOT EXISTS open_grants (
    label BLOB PRIMARY KEY, -- see ledger/label.rs
    since INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS open_grants_by_age ON open_grants (since);
