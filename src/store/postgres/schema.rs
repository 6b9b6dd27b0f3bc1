//! Makes the schema or brings it up to date, and uses none that is from a newer release or half restored.
//!
//! Tables change in numbered steps, each applied once. The functions are replaced with every step.
//! An instance refuses calls once the schema has gone past its own last step.

use std::{
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

use super::{
    connection::PgConnection,
    database::Database,
    failure::{HALF_RESTORED, NO_RIGHT, READ_ONLY},
};
use crate::store::StoreError::{self, Refused, Unavailable};

const OLDEST_SERVER: i32 = 140_000;
const STEPS: [&str; 4] = [
    include_str!("sql/step_1.sql"),
    include_str!("sql/step_2.sql"),
    include_str!("sql/step_3.sql"),
    include_str!("sql/step_4.sql"),
];
const FUNCTIONS: [&str; 5] = [
    include_str!("sql/functions.sql"),
    include_str!("sql/history.sql"),
    include_str!("sql/actions.sql"),
    include_str!("sql/run.sql"),
    include_str!("sql/complete.sql"),
];
const RIGHTS: &str = include_str!("sql/rights.sql");
/// While an upgrade waits for a lock, it holds up others. So it does not try all the time.
const UPGRADE_PAUSE: Duration = Duration::from_secs(2);

/// A restore adds the primary keys after the rows.
const CATALOG: &str = "
    SELECT current_setting('server_version_num')::integer, coalesce(array_agg(relname::text), '{}'),
           coalesce(bool_and(EXISTS (SELECT FROM pg_constraint WHERE conrelid = class.oid AND contype = 'p'))
                    FILTER (WHERE relname IN ('ledger', 'live_tokens', 'memory')), false)
    FROM pg_class class WHERE relnamespace = to_regnamespace('idemtoken') AND relkind = 'r'";
const IS_BEING_RESTORED: &str = "
    SELECT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'pg_restore')";
const IS_OPEN_TO_ALL: &str = "has_function_privilege('public', 'idemtoken.now()', 'EXECUTE')";

/// Whether the user owns what is there, or may make it.
const MAY_UPGRADE: &str = "coalesce(
    (SELECT pg_has_role(relowner, 'MEMBER') FROM pg_class WHERE relnamespace = to_regnamespace('idemtoken') AND relname = 'ledger'),
    has_schema_privilege(to_regnamespace('idemtoken'), 'CREATE'), has_database_privilege(current_database(), 'CREATE'))";
pub const MAY_WRITE: &str = "(
    SELECT bool_and(has_table_privilege('idemtoken.' || name, action))
    FROM unnest(ARRAY['ledger', 'live_tokens', 'memory', 'present_history', 'touches']) name,
         unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) action)";

/// Tells without writing whether a write that needs this right would be taken.
pub async fn check_writable(connection: &PgConnection, has_right: &str) -> Result<(), StoreError> {
    let is_read_only =
        "pg_is_in_recovery() OR current_setting('default_transaction_read_only')::boolean";
    let row = connection
        .commit(&format!("SELECT {is_read_only}, {has_right}"), &[])
        .await?
        .remove(0);
    match (row.get(0), row.get(1)) {
        (true, _) => Err(Unavailable(READ_ONLY.into())),
        (false, false) => Err(Refused(NO_RIGHT.into())),
        (false, true) => Ok(()),
    }
}

pub fn sql() -> String {
    let steps = STEPS
        .iter()
        .zip(1..)
        .map(|(step, number)| format!("IF done < {number} THEN\n{step}END IF;\n"));
    let body: Vec<_> = steps
        .chain(FUNCTIONS.into_iter().chain([RIGHTS]).map(Into::into))
        .collect();
    include_str!("sql/upgrade.sql")
        .replace("{last_step}", &STEPS.len().to_string())
        .replace("{body}", &body.join("\n"))
}

#[derive(Default)]
pub struct Schema {
    last_upgrade: Option<(Instant, StoreError)>,
}

#[derive(Default)]
struct State {
    /// Zero if there are no tables.
    step: usize,
    is_open_to_all: bool,
}

impl Schema {
    pub async fn prepare(
        &mut self,
        connection: &PgConnection,
        database: &Database,
    ) -> Result<(), StoreError> {
        let state = State::on(connection).await?;
        let was_seen = database.has_seen_schema.fetch_or(state.step > 0, Relaxed);
        match state.step {
            step if database.settings.is_read_only && step < STEPS.len() => {
                check_writable(connection, MAY_UPGRADE).await?;
                return Err(if step == 0 {
                    StoreError::Absent
                } else {
                    StoreError::EarlierFormat
                });
            }
            // A new, empty schema would grant every key again, and make the restore fail.
            0 if was_seen => {
                let why = "PostgreSQL has lost the schema idemtoken; restore it, or restart the service to start empty";
                return Err(Unavailable(why.into()));
            }
            _ if database.settings.is_read_only => {}
            step if step == STEPS.len() && !state.is_open_to_all => {}
            // A restore sets the rights last. Any change of ours before that can make it fail.
            _ if connection.commit(IS_BEING_RESTORED, &[]).await?[0].get(0) => {
                return Err(Unavailable(
                    "pg_restore is running, so the schema idemtoken is left alone for now".into(),
                ));
            }
            step if step < STEPS.len() => {
                self.upgrade(connection).await?;
                database.has_seen_schema.store(true, Relaxed);
            }
            _ => close_to_all(connection).await?,
        }
        Ok(())
    }

    async fn upgrade(&mut self, connection: &PgConnection) -> Result<(), StoreError> {
        if let Some((_, error)) = self
            .last_upgrade
            .as_ref()
            .filter(|(at, _)| at.elapsed() < UPGRADE_PAUSE)
        {
            return Err(error.clone());
        }
        let upgraded = connection.commit(&sql(), &[]).await.map(drop);
        self.last_upgrade = upgraded.clone().err().map(|error| (Instant::now(), error));
        upgraded
    }
}

async fn close_to_all(connection: &PgConnection) -> Result<(), StoreError> {
    connection
        .commit(&format!("DO $$ BEGIN {RIGHTS} END $$"), &[])
        .await?;
    if State::on(connection).await?.is_open_to_all {
        let why = "every user of PostgreSQL may call idemtoken.complete, as after a restore with --no-acl; \
                   as its owner, run REVOKE ALL ON ALL FUNCTIONS IN SCHEMA idemtoken FROM PUBLIC";
        return Err(Refused(why.into()));
    }
    Ok(())
}

impl State {
    async fn on(connection: &PgConnection) -> Result<Self, StoreError> {
        let catalog = connection.commit(CATALOG, &[]).await?.remove(0);
        let (server, tables, has_keys): (i32, Vec<&str>, bool) =
            (catalog.get(0), catalog.get(1), catalog.get(2));
        if server < OLDEST_SERVER {
            return Err(Refused("idemtoken needs PostgreSQL 14 or later".into()));
        }
        if !tables.contains(&"version") {
            return Ok(Self::default());
        }
        let marks = format!("SELECT max(version), {IS_OPEN_TO_ALL} FROM idemtoken.version");
        let marks = connection.commit(&marks, &[]).await?.remove(0);
        match marks.try_get::<_, Option<i32>>(0) {
            Ok(Some(step)) if (1..=STEPS.len() as i32).contains(&step) && has_keys => Ok(Self {
                step: step as usize,
                is_open_to_all: marks.get(1),
            }),
            Ok(step) if step <= Some(STEPS.len() as i32) => Err(Refused(HALF_RESTORED.into())),
            _ => Err(Refused(
                "PostgreSQL has a schema idemtoken from a newer release, which was left untouched"
                    .into(),
            )),
        }
    }
}
