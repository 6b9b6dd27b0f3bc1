//! What on a PostgreSQL server would break the promise, and the fix. Any user may read all of this.

use super::connection::PgConnection;
use crate::{
    settings,
    store::{
        Replicas, StoreError,
        risks::{Assessment, DISK_FULL, Risk},
    },
};

/// The setting is empty, a list of names, or `[FIRST | ANY] N (names)`. A plain list waits for one.
/// Only a superuser sees which standby is waited for, so this matches the names as the server does.
///
/// Only a sender that is told how far the log has been flushed can confirm a commit. One that sends a base backup's
/// files is not, and reports its progress. Nor is any sender of pg_basebackup that holds no slot. Those are left out.
///
/// A subscriber, a backup and an archiver can all confirm, but are no standbys. A subscriber's sender is connected to
/// a database. A base backup streams through a slot that it names itself. An archiver is known only by its name.
const SETTINGS: &str = r#"
    WITH setting AS (SELECT current_setting('synchronous_standby_names') AS text),
    names AS (
        SELECT lower(coalesce(replace(name[1], '""', '"'), name[2])) AS name
        FROM setting, regexp_matches(regexp_replace(text, '^\s*(any|first)?\s*\d+\s*\(', '', 'i'), '"((?:[^"]|"")*)"|([^\s,()"]+)', 'g') name),
    senders AS (
        SELECT EXISTS (SELECT FROM names WHERE name IN ('*', lower(application_name))) AS is_named,
               pid NOT IN (SELECT pid FROM pg_stat_activity WHERE datid IS NOT NULL
                           UNION ALL SELECT coalesce(active_pid, 0) FROM pg_replication_slots
                                     WHERE temporary AND starts_with(slot_name, 'pg_basebackup_'))
                   AND application_name !~ '^(pg_basebackup|pg_receivewal|barman_)' AS is_standby
        FROM pg_stat_replication
        WHERE pid NOT IN (SELECT pid FROM pg_stat_progress_basebackup)
          AND (application_name <> 'pg_basebackup' OR pid IN (SELECT active_pid FROM pg_replication_slots)))
    SELECT current_setting('fsync'), (SELECT reset_val FROM pg_settings WHERE name = 'synchronous_commit'),
           (SELECT coalesce(substring(lower(text) FROM '^\s*(?:any|first)?\s*(\d+)\s*\(')::bigint, (SELECT least(count(*), 1) FROM names)) FROM setting),
           count(*) FILTER (WHERE is_standby), count(*) FILTER (WHERE is_named), count(*) FILTER (WHERE is_standby AND is_named),
           ARRAY(TABLE names) = '{walproposer}'
    FROM senders"#;

const NO_PERSISTENCE: Risk = Risk {
    loses_writes: Some("it has fsync off"),
    fails_require_durable: true,
    ..Risk::new(
        "no_persistence",
        "loses records when its machine crashes; set fsync = on",
    )
};
/// It loses no write of ours, since our own transactions set it.
const LAZY_FSYNC: Risk = Risk {
    fails_require_durable: true,
    ..Risk::new(
        "lazy_fsync",
        "confirms commits early, so an order that calls idemtoken.complete can be lost with its completion; \
         set synchronous_commit = on",
    )
};
const REPLICAS_NOT_AWAITED: Risk = Risk::new(
    "replicas_not_awaited",
    "has standbys that are not waited for, and promoting one can lose records; \
     wait for each of them by name in synchronous_standby_names. A second host in store.url counts as one, even while it is away",
);
const REPLICAS_MISSING: Risk = Risk {
    refuses_calls: true,
    outlasts_vouching: true,
    ..Risk::new(
        "replicas_missing",
        "has fewer standbys than synchronous_standby_names asks for, by those names; calls get 503 until \
         they are back, and a logical subscriber does not count",
    )
};

pub const ALL: [&Risk; 5] = [
    &DISK_FULL,
    &NO_PERSISTENCE,
    &LAZY_FSYNC,
    &REPLICAS_NOT_AWAITED,
    &REPLICAS_MISSING,
];

/// A URL with several hosts plans for a failover. One of them is then a standby, even while it is away.
pub async fn assess(
    connection: &PgConnection,
    plans_failover: bool,
    settings: &settings::Store,
) -> Result<Assessment, StoreError> {
    let row = connection.commit(SETTINGS, &[]).await?.remove(0);
    let (fsync, commit): (&str, &str) = (row.get(0), row.get(1));
    // A logical subscriber is no standby, since it is never promoted. But it can be named, and confirm a commit.
    let [awaited, standbys, named, named_standbys]: [i64; 4] =
        [2, 3, 4, 5].map(|column| row.get(column));
    // Neon has no disk to sync. Each commit waits for its walproposer, which makes it durable.
    let is_neon: bool = row.get(6);

    let leaves_one_out = standbys > named_standbys
        || standbys > 0 && named > awaited
        || plans_failover && awaited == 0;
    let signs = [
        (&NO_PERSISTENCE, fsync == "off" && !is_neon),
        (
            &LAZY_FSYNC,
            commit == "off" || commit == "local" && awaited > 0,
        ),
        (&REPLICAS_NOT_AWAITED, leaves_one_out),
        (&REPLICAS_MISSING, named_standbys < awaited),
    ];
    let risks = signs
        .into_iter()
        .filter_map(|(risk, shows)| shows.then_some(risk));
    let replicas = Replicas::of(leaves_one_out, awaited > 0);
    Ok(Assessment::of(
        "PostgreSQL",
        risks.collect(),
        replicas,
        plans_failover,
        settings,
    ))
}
