//! What on a PostgreSQL server would break the promise, and the fix. Any user may read all of this.

use std::time::{Duration, Instant};

use super::connection::PgConnection;
use crate::store::{StoreError, Warning};

/// As long as Redis shows that it has had a replica.
const STANDBY_LINGERS: Duration = Duration::from_secs(3600);

/// The setting is empty, a list of names, or `[FIRST | ANY] N (names)`. A plain list waits for one.
/// Only a superuser sees which standby is waited for, so this matches the names as the server does.
/// A backup streams the log too, and is known by its program's name.
const SETTINGS: &str = r#"
    WITH setting AS (SELECT current_setting('synchronous_standby_names') AS text),
    names AS (
        SELECT lower(coalesce(replace(name[1], '""', '"'), name[2])) AS name
        FROM setting, regexp_matches(regexp_replace(text, '^\s*(any|first)?\s*\d+\s*\(', '', 'i'), '"((?:[^"]|"")*)"|([^\s,()"]+)', 'g') name),
    senders AS (
        SELECT EXISTS (SELECT FROM names WHERE name IN ('*', lower(application_name))) AS is_named,
               pid NOT IN (SELECT coalesce(active_pid, 0) FROM pg_replication_slots WHERE slot_type = 'logical')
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
    may_have_standby: bool,
    /// Neon has no disk to sync. Each commit waits for its walproposer, which makes it durable.
    is_neon: bool,
}

/// A standby that is away can be promoted too, so any sign of one counts.
pub struct Standbys {
    are_in_url: bool,
    seen_at: Option<Instant>,
}

impl Standbys {
    pub fn new(are_in_url: bool) -> Self {
        Self {
            are_in_url,
            seen_at: None,
        }
    }

    fn may_exist(&mut self, attached: i64) -> bool {
        if attached > 0 {
            self.seen_at = Some(Instant::now());
        }
        self.are_in_url
            || self
                .seen_at
                .is_some_and(|at| at.elapsed() < STANDBY_LINGERS)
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
        loses_writes: Some("it has standbys that are not waited for"),
        fails_require_durable: false,
        shows_in: |seen| {
            let can_be_left_out = seen.standbys > seen.named_standbys
                || seen.standbys > 0 && seen.named > seen.awaited
                || seen.may_have_standby && seen.awaited == 0;
            !seen.is_vouched_for && can_be_left_out
        },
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
        }
    }
}

pub async fn of(
    connection: &PgConnection,
    is_vouched_for: bool,
    standbys: &mut Standbys,
) -> Result<Vec<&'static Risk>, StoreError> {
    let row = connection.commit(SETTINGS, &[]).await?.remove(0);
    let seen = Seen {
        is_vouched_for,
        fsync: row.get(0),
        commit: row.get(1),
        awaited: row.get(2),
        standbys: row.get(3),
        named: row.get(4),
        named_standbys: row.get(5),
        may_have_standby: standbys.may_exist(row.get(3)),
        is_neon: row.get(6),
    };
    Ok(ALL
        .into_iter()
        .filter(|risk| (risk.shows_in)(&seen))
        .collect())
}
