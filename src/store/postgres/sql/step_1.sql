-- Step 1. Times are milliseconds since 1970.

CREATE TABLE idemtoken.version (version integer NOT NULL);
INSERT INTO idemtoken.version VALUES (1);

CREATE TABLE idemtoken.ledger (
    id         bytea PRIMARY KEY, -- the owner's hash, then the token if there is one
    expires_at bigint NOT NULL,
    entry      bytea NOT NULL,    -- see store/entry.rs
    -- These two are the index of open grants. They are null unless the grant is listed.
    label      bytea,
    open_since bigint
);
CREATE INDEX ledger_by_expiry ON idemtoken.ledger (expires_at);
CREATE INDEX ledger_open_grants ON idemtoken.ledger (open_since) WHERE open_since IS NOT NULL;

CREATE TABLE idemtoken.live_tokens (
    owner      bytea NOT NULL,
    token      bytea NOT NULL,
    expires_at bigint NOT NULL,
    position   bigint GENERATED ALWAYS AS IDENTITY,
    PRIMARY KEY (owner, token)
);
CREATE INDEX live_tokens_by_expiry ON idemtoken.live_tokens (expires_at);

-- Always empty. See the end of idemtoken.run.
CREATE TABLE idemtoken.touches ();
