//! What a PostgreSQL error means for the call, in words of our own: the server's may quote values.

use std::error::Error;

use crate::store::{StoreError, tls};

pub const READ_ONLY: &str = "PostgreSQL is a standby or read-only";
pub const NO_RIGHT: &str = "PostgreSQL denies its user a right; it needs CREATE on the database, or to own the schema \
    idemtoken and what is in it; or let an administrator apply `idemtoken schema`, and grant the user its tables and functions";
pub const HALF_RESTORED: &str = "PostgreSQL has the tables of idemtoken without their rows or keys, as during a restore or \
    after one of the schema only; finish the restore with its data, or, to start empty, run DROP SCHEMA idemtoken \
    CASCADE and restart the service";

pub fn timed_out() -> StoreError {
    StoreError::Unavailable("PostgreSQL gave no answer in time".into())
}

impl From<tokio_postgres::Error> for StoreError {
    fn from(error: tokio_postgres::Error) -> Self {
        let unavailable = |why: &str| Self::Unavailable(format!("PostgreSQL {why}"));
        let refused = |why: &str| Self::Refused(format!("PostgreSQL {why}"));
        let Some(reply) = error.as_db_error() else {
            let text = format!(
                "{error}{}",
                error
                    .source()
                    .map(|cause| format!(": {cause}"))
                    .unwrap_or_default()
            );
            return match tls::cure(&text) {
                Some(cure) => unavailable(&format!("cannot be reached: {text}; {cure}")),
                None if text.contains("does not support TLS") => {
                    refused("has no TLS, which sslmode in store.url asks for")
                }
                None if text.contains("password missing") => {
                    refused("wants a password; put it in store.url or store.password_file")
                }
                None => unavailable(&format!("cannot be reached: {text}")),
            };
        };
        match reply.code().code() {
            "28P01" => refused(
                "refused the user name or password; check store.url and store.password_file",
            ),
            // These come before any statement, so they can quote no caller's text. PgBouncer has one code for all.
            "28000" | "3D000" => refused(&format!("refused the connection: {}", reply.message())),
            "08P01" if reply.message().contains("authentication") => {
                refused("refused the user name or password, at its pooler")
            }
            "42501" => Self::Refused(NO_RIGHT.into()),
            "42P07" | "42723" | "42703" => {
                refused("has a schema idemtoken that is not ours, which was left untouched")
            }
            "ID503" => Self::Unavailable(HALF_RESTORED.into()),
            "55P03" => unavailable("has another session that holds a lock on a table of ours"),
            "57014" => unavailable("did not finish a statement in time"),
            "25006" => Self::Unavailable(READ_ONLY.into()),
            "53100" => Self::Full,
            "53300" => unavailable("has no free connection"),
            "57P01" | "57P02" | "57P03" => unavailable("is starting or shutting down"),
            code => unavailable(&format!("answered with SQLSTATE {code}; its log says more")),
        }
    }
}
