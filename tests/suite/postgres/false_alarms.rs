//! With `synchronous_standby_names = '*'`, a backup is a risk only if it can confirm a commit in the standby's place.

use crate::harness::*;

const NOT_AWAITED: &str = "store_risk{risk=\"replicas_not_awaited\"}";

/// A primary that waits for any one sender, its standby, and a URL that has them both.
fn pair() -> (Postgres, Postgres, String) {
    let primary = Postgres::start("");
    let standby = primary.standby();
    primary.set("synchronous_standby_names", "*");
    let both = format!("@127.0.0.1:{},127.0.0.1", standby.port);
    let url = primary.url().replace("@127.0.0.1", &both);
    (primary, standby, url)
}

/// It is so slow that it outlasts the test.
fn start_backup(primary: &Postgres, name: &str, options: &[&str], senders: u32) -> Process {
    let count = |from: &str| -> u32 {
        let count = primary.query(&format!("SELECT count(*) FROM {from}"));
        count.parse().unwrap()
    };
    let at_work = || count("pg_stat_replication WHERE state IN ('backup', 'streaming')");
    let before = at_work();
    let slow = ["--max-rate=32k", "--checkpoint=fast", "--pgdata", name];
    let backup = Process::start(
        primary.tool("pg_basebackup", "postgres", &[&slow, options].concat()),
        &primary.path(&format!("{name}.log")),
    );
    wait_until("the backup runs", || at_work() == before + senders);
    backup
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_backup_that_cannot_confirm_a_commit_refuses_nothing() {
    let (primary, _standby, url) = pair();
    let running = Setup::with_only(&url).start();
    let _backups = [
        start_backup(&primary, "plain", &["-Xnone"], 1),
        start_backup(
            &primary,
            "named",
            &["-Xfetch", "-dapplication_name=nightly"],
            1,
        ),
        start_backup(&primary, "slotless", &["-Xstream", "--no-slot"], 2),
    ];
    // The server agrees: a sender is a candidate only with a priority and a flush position.
    let candidates = "SELECT count(*) FROM pg_stat_replication WHERE sync_priority > 0 AND flush_lsn IS NOT NULL";
    assert_eq!(primary.query(candidates), "1");

    // This one has inspected the server during the backups.
    let started = Setup::with_only(&url).start();
    for service in [&running, &started] {
        let key = service.key(service.port);
        key.call("grant", json!({})).await.is(200, "granted");
        assert_eq!(service.metric(NOT_AWAITED).await, 0.0);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_backup_that_streams_through_a_slot_confirms_commits_and_is_a_risk() {
    let (primary, mut standby, url) = pair();
    let service = Setup::with_only(&url).start();
    let _backup = start_backup(&primary, "streamed", &["-Xstream"], 2);
    eventually("the risk is seen", async || {
        service.metric(NOT_AWAITED).await == 1.0
    })
    .await;
    let refusal = service.key("k").call("grant", json!({})).await;
    assert_eq!(refusal.status, 400, "{}", refusal.text);

    standby.kill();
    let commit = ["-Xc", "CREATE TABLE orders ()"];
    let mut commit = Process::start(
        primary.tool("psql", "postgres", &commit),
        &primary.path("commit.log"),
    );
    // The backup flushes at the end of each file of the log.
    wait_until("the commit is confirmed without the standby", || {
        primary.query("SET synchronous_commit = local; SELECT pg_switch_wal()");
        commit.has_ended()
    });
    assert_eq!(commit.log(), "CREATE TABLE\n");
}
