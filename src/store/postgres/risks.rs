//! What on a PostgreSQL server would break the promise, and the fix. Any user may read all of this.

use super::connection::PgConnection;
use crate::store::{Durability, Replicas, StoreError, Warning};

/// The setting is empty, a list of names, or `[FIRST | ANY] N (names)`. A plain list waits for one.
/// Only a superuser sees which standby is waited for, so this matches the names as the server does.
/// A subscriber and a backup stream the log too. A subscriber's sender is connected to a database. A base backup
/// reports its progress, and streams through a slot that it names itself. An archiver is known only by its name.
const SETTINGS: &str = r#"
    WITH setting AS (SELECT current_setting('synchronous_standby_names') AS text),
    names AS (
        SELECT lower(coalesce(replace(name[1], '""', '"'), name[2])) AS name
        FROM setting, regexp_matches(regexp_replace(text, '^\s*(any|first)?\s*\d+\s*\(', '', 'i'), '"((?:[^"]|"")*)"|([^\s,()"]+)', 'g') name),
    senders AS (
        SELECT EXISTS (SELECT FROM names WHERE name IN ('*', lower(application_name))) AS is_named,
               pid NOT IN (SELECT pid FROM pg_stat_activity WHERE datid IS NOT NULL
                           UNION ALL SELECT pid FROM pg_stat_progress_basebackup
                           UNION ALL SELECT coalesce(active_pid, 0) FROM pg_replication_slots
                                     WHERE temporary AND starts_with(slot_name, 'pg_basebackup_'))
                   AND application_name !~ '^(pg_basebackup|pg_receivewal|barman_)' AS is_standby
        FROM pg_stat_replication)
    SELECT current_setting('fsync'), (SELECT reset_val FROM pg_settings WHERE name = 'synchronous_commit'),
           (SELECT coalesce(substring(lower(text) FROM '^\s*(?:any|first)?\s*(\d+)\s*\(')::bigint, (SELECT least(count(*), 1) FROM names)) FROM setting),
           count(*) FILTER (WHERE is_standby), count(*) FILTER (WHERE is_named), count(*) FILTER (WHERE is_standby AND is_named),
           ARRAY(TABLE names) = '{walproposer}'
    FROM senders"#;

pub struct Risk {
    /// That of the same risk on Redis.
    pub label: &'static str,
    advice: &'static str,
    /// If it can lose our confirmed writes: what a caller is told that was seen.
    pub loses_writes: Option<&'static str>,
    pub fails_require_durable: bool,
    shows_in: fn(&Seen) -> bool,
}

struct Seen {
    is_vouched_for: bool,
    fsync: String,
    commit: String,
    awaited: i64,
    /// A logical subscriber is no standby, since it is never promoted. But it can be named, and confirm a commit.
    standbys: i64,
    named: i64,
    named_standbys: i64,
    /// The URL has several hosts, so one of them is a standby, even while it is away.
    plans_failover: bool,
    /// Neon has no disk to sync. Each commit waits for its walproposer, which makes it durable.
    is_neon: bool,
}

impl Seen {
    fn may_leave_a_standby_out(&self) -> bool {
        self.standbys > self.named_standbys
            || self.standbys > 0 && self.named > self.awaited
            || self.plans_failover && self.awaited == 0
    }
}

pub const ALL: [&Risk; 4] = [
    &Risk {
        label: "no_persistence",
        advice: "loses records when its machine crashes; set fsync = on",
        loses_writes: Some("it has fsync off"),
        fails_require_durable: true,
        shows_in: |seen| !seen.is_vouched_for && seen.fsync == "off" && !seen.is_neon,
    },
    &Risk {
        label: "lazy_fsync",
        advice: "confirms commits early, so an order that calls idemtoken.complete can be lost with its completion; \
                 set synchronous_commit = on",
        // Our own transactions set it.
        loses_writes: None,
        fails_require_durable: true,
        shows_in: |seen| {
            !seen.is_vouched_for
                && (seen.commit == "off" || seen.commit == "local" && seen.awaited > 0)
        },
    },
    &Risk {
        label: "replicas_not_awaited",
        advice: "has standbys that are not waited for, and promoting one can lose records; \
                 wait for each of them by name in synchronous_standby_names",
        loses_writes: None,
        fails_require_durable: false,
        shows_in: |seen| !seen.is_vouched_for && seen.may_leave_a_standby_out(),
    },
    &Risk {
        label: "replicas_missing",
        advice: "has fewer standbys than synchronous_standby_names asks for, by those names; calls get 503 until \
                 they are back, and a logical subscriber does not count",
        loses_writes: None,
        fails_require_durable: false,
        shows_in: |seen| seen.named_standbys < seen.awaited,
    },
];

impl Risk {
    pub fn warning(&self) -> Warning {
        Warning {
            risk: self.label,
            text: format!("PostgreSQL {}", self.advice),
            refuses_calls: self.label == "replicas_missing",
        }
    }
}

pub async fn of(
    connection: &PgConnection,
    is_vouched_for: bool,
    plans_failover: bool,
) -> Result<(Vec<&'static Risk>, Durability), StoreError> {
    let row = connection.commit(SETTINGS, &[]).await?.remove(0);
    let seen = Seen {
        is_vouched_for,
        fsync: row.get(0),
        commit: row.get(1),
        awaited: row.get(2),
        standbys: row.get(3),
        named: row.get(4),
        named_standbys: row.get(5),
        plans_failover,
        is_neon: row.get(6),
    };
    let risks: Vec<_> = ALL
        .into_iter()
        .filter(|risk| (risk.shows_in)(&seen))
        .collect();
    let durability = Durability::new(
        risks.iter().find_map(|risk| risk.loses_writes),
        Replicas::of(seen.may_leave_a_standby_out(), seen.awaited > 0),
        plans_failover && !is_vouched_for,
    );
    Ok((risks, durability))
}
