//! What on a PostgreSQL server would break the promise, and the fix. Any user may read all of this.

use super::link::Link;
use crate::store::{StoreError, Warning};

/// The setting is empty, a list of names, or `[FIRST | ANY] N (names)`. A plain list waits for one.
/// Only a superuser sees which standby is waited for, so this matches the names as the server does.
const SETTINGS: &str = r#"
    WITH setting AS (SELECT current_setting('synchronous_standby_names') AS text),
    names AS (
        SELECT lower(coalesce(replace(name[1], '""', '"'), name[2])) AS name
        FROM setting, regexp_matches(regexp_replace(text, '^\s*(any|first)?\s*\d+\s*\(', '', 'i'), '"((?:[^"]|"")*)"|([^\s,()"]+)', 'g') name),
    senders AS (
        SELECT EXISTS (SELECT FROM names WHERE name IN ('*', lower(application_name))) AS is_named,
               pid NOT IN (SELECT coalesce(active_pid, 0) FROM pg_replication_slots WHERE slot_type = 'logical') AS is_standby
        FROM pg_stat_replication)
    SELECT current_setting('fsync'), (SELECT reset_val FROM pg_settings WHERE name = 'synchronous_commit'),
           (SELECT coalesce(substring(lower(text) FROM '^\s*(?:any|first)?\s*(\d+)\s*\(')::bigint, (SELECT least(count(*), 1) FROM names)) FROM setting),
           count(*) FILTER (WHERE is_standby), count(*) FILTER (WHERE is_named), count(*) FILTER (WHERE is_standby AND is_named)
    FROM senders"#;

pub struct Risk {
    /// That of the same risk on Redis.
    pub label: &'static str,
    advice: &'static str,
    /// Whether `store.require_durable` refuses it.
    pub is_loss_of_durability: bool,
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
}

pub const ALL: [&Risk; 4] = [
    &Risk {
        label: "no_persistence",
        advice: "loses records when its machine crashes; set fsync = on",
        is_loss_of_durability: true,
        shows_in: |seen| !seen.is_vouched_for && seen.fsync == "off",
    },
    &Risk {
        label: "lazy_fsync",
        advice: "confirms commits early, so an order that calls idemtoken.complete can be lost with its completion; \
                 set synchronous_commit = on",
        is_loss_of_durability: true,
        shows_in: |seen| {
            !seen.is_vouched_for
                && (seen.commit == "off" || seen.commit == "local" && seen.awaited > 0)
        },
    },
    &Risk {
        label: "replicas_not_awaited",
        advice: "has standbys that are not waited for, and promoting one can grant keys again; \
                 wait for each of them by name in synchronous_standby_names, or never promote them",
        is_loss_of_durability: false,
        shows_in: |seen| {
            let can_be_left_out = seen.standbys > seen.named_standbys
                || seen.standbys > 0 && seen.named > seen.awaited;
            !seen.is_vouched_for && can_be_left_out
        },
    },
    &Risk {
        label: "replicas_missing",
        advice: "has fewer standbys than synchronous_standby_names asks for, by those names; calls get 503 until \
                 they are back, and a logical subscriber does not count",
        is_loss_of_durability: false,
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

pub async fn of(link: &Link, is_vouched_for: bool) -> Result<Vec<&'static Risk>, StoreError> {
    let row = link.commit(SETTINGS, &[]).await?.remove(0);
    let seen = Seen {
        is_vouched_for,
        fsync: row.get(0),
        commit: row.get(1),
        awaited: row.get(2),
        standbys: row.get(3),
        named: row.get(4),
        named_standbys: row.get(5),
    };
    Ok(ALL
        .into_iter()
        .filter(|risk| (risk.shows_in)(&seen))
        .collect())
}
