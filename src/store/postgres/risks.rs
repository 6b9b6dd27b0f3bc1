//! What on a PostgreSQL server would break the promise, and the fix. Any user may read all of this.

use super::link::Link;
use crate::store::{StoreError, Warning};

/// Logical subscribers are left out, since they are never promoted.
const SETTINGS: &str = "
    SELECT current_setting('fsync'), current_setting('synchronous_commit'), current_setting('synchronous_standby_names'),
           (SELECT count(*) FROM pg_stat_replication
            WHERE pid NOT IN (SELECT coalesce(active_pid, 0) FROM pg_replication_slots WHERE slot_type = 'logical'))";

#[derive(Clone, Copy, PartialEq)]
pub enum Risk {
    NoFsync,
    LazyCommit,
    StandbysNotAwaited,
    StandbysMissing,
}

impl Risk {
    pub const ALL: [Self; 4] = [Self::NoFsync, Self::LazyCommit, Self::StandbysNotAwaited, Self::StandbysMissing];

    /// The labels are those of the same risks on Redis.
    pub fn warning(self) -> Warning {
        let (risk, advice) = match self {
            Self::NoFsync => ("no_persistence", "loses records when its machine crashes; set fsync = on"),
            Self::LazyCommit => (
                "lazy_fsync",
                "confirms commits early, so an order that calls idemtoken.complete can be lost with its completion; \
                 set synchronous_commit = on",
            ),
            Self::StandbysNotAwaited => (
                "replicas_not_awaited",
                "has standbys that are not waited for, and promoting one can grant tokens and keys again; \
                 wait for them in synchronous_standby_names, or never promote them",
            ),
            Self::StandbysMissing => (
                "replicas_missing",
                "has fewer standbys than synchronous_standby_names asks for; calls get 503 until they are back",
            ),
        };
        Warning { risk, text: format!("PostgreSQL {advice}") }
    }

    /// Whether `store.require_durable` refuses it.
    pub fn is_loss_of_durability(self) -> bool {
        matches!(self, Self::NoFsync | Self::LazyCommit)
    }
}

pub async fn of(link: &Link, assume_durable: bool) -> Result<Vec<Risk>, StoreError> {
    let row = link.client.query_typed_one(SETTINGS, &[]).await?;
    let (fsync, commit): (&str, &str) = (row.get(0), row.get(1));
    let (awaited, attached) = (standbys_awaited(row.get(2)), row.get::<_, i64>(3));
    let applies = |risk: &Risk| match risk {
        Risk::StandbysMissing => attached < awaited,
        _ if assume_durable => false,
        Risk::NoFsync => fsync == "off",
        Risk::LazyCommit => commit == "off" || commit == "local" && awaited > 0,
        Risk::StandbysNotAwaited => attached > awaited,
    };
    Ok(Risk::ALL.into_iter().filter(applies).collect())
}

/// The setting is empty, a list of names, or `[FIRST | ANY] N (names)`. A plain list waits for one.
fn standbys_awaited(names: &str) -> i64 {
    let count = names.split_once('(').and_then(|(method, _)| method.split_whitespace().last()?.parse().ok());
    count.unwrap_or(if names.trim().is_empty() { 0 } else { 1 })
}
