-- Step 1. Times are milliseconds since 1970.

CREATE TABLE ledger (
    id         BLOB NOT NULL UNIQUE, -- the owner's hash, then the token if there is one
    expires_at INTEGER NOT NULL,
    entry      BLOB NOT NULL         -- see store/entry.rs
) STRICT;
CREATE INDEX ledger_by_expiry ON ledger (expires_at);

-- The rowid gives the order of issue.
CREATE TABLE live_tokens (
    owner      BLOB NOT NULL,
    token      BLOB NOT NULL,
    expires_at INTEGER NOT NULL,
    UNIQUE (owner, token)
) STRICT;
CREATE INDEX live_tokens_by_expiry ON live_tokens (expires_at);
