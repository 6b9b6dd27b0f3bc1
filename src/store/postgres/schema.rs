//! Makes the schema if it is missing, and writes nothing to one from a newer release.

use super::link::{BEGIN, Link};
use crate::store::StoreError;

const VERSION: i32 = 1;
const OLDEST_SERVER: i32 = 140_000;
const OBJECTS: &str =
    concat!(include_str!("sql/tables.sql"), include_str!("sql/run.sql"), include_str!("sql/complete.sql"));
/// Instances that start together take turns. The number is "idem" in ASCII.
const TAKE_TURN: &str = "SELECT pg_advisory_xact_lock(1768187245, 0)";

pub async fn prepare(link: &Link) -> Result<(), StoreError> {
    if !Found::on(link).await?.has_tables {
        link.client.batch_execute(&format!("{BEGIN}; {TAKE_TURN}")).await?;
        let found = Found::on(link).await?;
        // An administrator may have made the empty schema, for a user who cannot. IF NOT EXISTS would still fail.
        if !found.has_schema {
            link.client.batch_execute("CREATE SCHEMA idemtoken").await?;
        }
        if !found.has_tables {
            link.client.batch_execute(OBJECTS).await?;
        }
        link.client.batch_execute("COMMIT").await?;
    }
    check_version(link).await
}

pub async fn check_version(link: &Link) -> Result<(), StoreError> {
    let row = link.client.query_typed_one("SELECT max(version) FROM idemtoken.version", &[]).await?;
    match row.try_get(0) {
        Ok(VERSION) => Ok(()),
        _ => Err(StoreError::Refused(
            "PostgreSQL has a schema idemtoken from a newer release, which was left untouched".into(),
        )),
    }
}

struct Found {
    has_schema: bool,
    has_tables: bool,
}

impl Found {
    async fn on(link: &Link) -> Result<Self, StoreError> {
        let look = "SELECT current_setting('server_version_num')::integer,
                           EXISTS (SELECT FROM pg_namespace WHERE nspname = 'idemtoken'),
                           EXISTS (SELECT FROM pg_tables WHERE schemaname = 'idemtoken' AND tablename = 'version')";
        let row = link.client.query_typed_one(look, &[]).await?;
        if row.get::<_, i32>(0) < OLDEST_SERVER {
            return Err(StoreError::Refused("idemtoken needs PostgreSQL 14 or later".into()));
        }
        Ok(Self { has_schema: row.get(1), has_tables: row.get(2) })
    }
}
