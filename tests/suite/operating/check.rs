//! `idemtoken check` only looks, and tells the truth.

use std::{fs, os::unix::fs::MetadataExt, path::Path};

use crate::harness::*;

fn check(url: &str) -> Setup {
    Setup::with_only(url).arg("check")
}

#[track_caller]
fn passes_and_says(url: &str, change: &str) {
    let (passed, output) = check(url).finish();
    assert!(passed && output.contains(change), "{output}");
}

/// The shared memory of a running service changes with each reader, so only its inode counts.
fn files_in(folder: &Path) -> Vec<(String, u64, Vec<u8>)> {
    let file = |entry: std::io::Result<fs::DirEntry>| {
        let path = entry.unwrap().path();
        let name = path.display().to_string();
        let content = if name.ends_with("-shm") {
            Vec::new()
        } else {
            fs::read(&path).unwrap()
        };
        (name, path.metadata().unwrap().ino(), content)
    };
    let mut files: Vec<_> = fs::read_dir(folder).unwrap().map(file).collect();
    files.sort();
    files
}

#[tokio::test]
async fn it_leaves_a_sqlite_folder_as_it_is() {
    let store = Store::sqlite();
    let folder = store.file().parent().unwrap().to_owned();
    let changes_nothing = |change| {
        let before = files_in(&folder);
        passes_and_says(&store.url(), change);
        assert!(files_in(&folder) == before, "{change}");
    };
    changes_nothing("would create");
    fs::copy("tests/released/f142952/sqlite.db", store.file()).unwrap();
    changes_nothing("would upgrade");

    let mut service = Setup::with_only(&store.url()).start();
    service.process.signal("STOP");
    changes_nothing("would change nothing");
    service.process.signal("CONT");
    service.process.signal("INT");
    service.process.wait();
    changes_nothing("would change nothing");
    assert_has(
        &check("sqlite:/no/such/folder/a.db").refusal(),
        "folder is missing",
    );
}

#[tokio::test]
async fn it_leaves_redis_as_it_is() {
    let mut redis = Redis::start("");
    let changes_nothing = |redis: &Redis, change| {
        let before: String = redis.query("DEBUG DIGEST");
        passes_and_says(&redis.url(), change);
        assert_eq!(redis.query::<String>("DEBUG DIGEST"), before);
    };
    changes_nothing(&redis, "an earlier first_sent_at would get 410");
    redis.restart_from("tests/released/f142952/redis.rdb");
    wait_until("it has loaded", || redis.info("loading") == "0");
    changes_nothing(&redis, "older instances would then refuse new keys");
    drop(Setup::with_only(&redis.url()).start());
    changes_nothing(&redis, "would change nothing");
    redis.run("SAVE");
    redis.restart();
    wait_until("it has loaded", || redis.info("loading") == "0");
    changes_nothing(&redis, "would give 410 to unused keys");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn it_leaves_postgres_as_it_is() {
    let server = Postgres::start("autovacuum = off");
    let changes_nothing = |change| {
        let next_transaction = || server.query("SELECT pg_snapshot_xmax(pg_current_snapshot())");
        let before = next_transaction();
        passes_and_says(&server.url(), change);
        let committed = format!(
            "SELECT count(*) FROM generate_series({before}, {} - 1) id WHERE pg_xact_status(id::text::xid8) <> 'aborted'",
            next_transaction()
        );
        assert_eq!(server.query(&committed), "0", "{change}");
    };
    changes_nothing("would create");
    server.load("tests/released/f142952/postgres.sql");
    changes_nothing("older instances would then refuse every call");
    drop(Setup::with_only(&server.url()).start());
    wait_until("the service's sessions have ended", || {
        server.backends() == 0
    });
    changes_nothing("would change nothing");

    server.query("REVOKE INSERT ON idemtoken.ledger FROM shop");
    assert_has(&check(&server.url()).refusal(), "denies its user a right");
    server.query("DROP SCHEMA idemtoken CASCADE; REVOKE CREATE ON DATABASE shop FROM shop");
    assert_has(&check(&server.url()).refusal(), "denies its user a right");
}

#[tokio::test]
async fn it_fails_on_a_full_redis_and_where_plain_keys_have_stopped() {
    let redis = Redis::start(DURABLE);
    let service = Setup::with_only(&redis.url()).start();
    service
        .key("k")
        .call("grant", json!({}))
        .await
        .is(200, "granted");
    redis.run("CONFIG SET maxmemory 1");
    assert_has(&check(&redis.url()).refusal(), "is full");
    redis.run("CONFIG SET maxmemory 0 appendfsync everysec");
    assert_has(&check(&redis.url()).refusal(), "does not fsync");
}

#[tokio::test(flavor = "multi_thread")]
async fn sentinels_that_remember_replaced_peers_are_named_with_the_cure() {
    let group = Sentinels::start("");
    let primary = group.nodes[0].port;
    let replaced =
        [(); 3].map(|()| Redis::start(&format!("sentinel monitor shop 127.0.0.1 {primary} 2")));
    let all_know = |count: &str| {
        group
            .sentinels
            .iter()
            .all(|sentinel| sentinel.info("master0").ends_with(count))
    };
    wait_until("they have met", || all_know("sentinels=6"));
    drop(replaced);
    wait_until("it is the cause", || {
        check(&group.url())
            .refusal()
            .contains("peers that are gone")
    });
    for sentinel in &group.sentinels {
        sentinel.run("SENTINEL RESET shop");
    }
    wait_until("it passes", || check(&group.url()).finish().0);
}
