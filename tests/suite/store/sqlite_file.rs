use std::{fs, os::unix::fs::PermissionsExt};

use futures_util::future::join_all;
use rusqlite::Connection;

use crate::harness::*;

#[tokio::test]
async fn what_was_answered_survives_kill_9() {
    let mut service = Setup::new().start();
    let (used, unused) = (
        service.token(json!({})).await,
        service.token(json!({})).await,
    );
    used.grant("a").await.is(200, "granted");
    service.restart();
    used.via(&service)
        .grant("b")
        .await
        .is(409, "already_granted");
    unused.via(&service).grant("b").await.is(200, "granted");
}

#[tokio::test]
async fn expired_rows_are_swept_so_the_file_stops_growing() {
    let store = Store::sqlite();
    let service = store
        .setup()
        .set("records.retention", "1s")
        .set("fields.ttl_seconds.default", 1)
        .start();
    let number = |sql: &str| {
        Connection::open(store.file())
            .unwrap()
            .query_row(sql, [], |row| row.get::<_, i64>(0))
            .unwrap()
    };
    let mut pages = Vec::new();
    for _wave in 0..3 {
        for _ in 0..20 {
            join_all((0..40).map(|_| async {
                service.token_and_key().await[1]
                    .grant("a")
                    .await
                    .is(200, "granted")
            }))
            .await;
        }
        wait_until("the rows are swept", || {
            number("SELECT (SELECT count(*) FROM ledger) + (SELECT count(*) FROM live_tokens)")
                + store.index_size()
                == 0
        });
        pages.push((number("PRAGMA page_count"), number("PRAGMA freelist_count")));
    }
    let in_use: Vec<_> = pages.iter().map(|(all, free)| all - free).collect();
    assert!(
        pages[0].1 > 0 && in_use[2] == in_use[0],
        "every page is free for reuse: {pages:?}"
    );
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_full_disk_is_503_with_nothing_lost() {
    let mut service = Setup::new()
        .after_shell("trap '' XFSZ; ulimit -S -f 1000")
        .start();
    let (mut granted, attempt) = (0, "a".repeat(128));
    let is_granted = async |key: u32| service.key(key).grant(&attempt).await.status == 200;
    // One failure only means that the log has had to start again.
    while is_granted(granted).await || is_granted(granted).await {
        granted += 1;
        assert!(granted < 5000, "the disk never filled");
    }
    service
        .key(granted)
        .grant(&attempt)
        .await
        .is(503, "store_unavailable");

    let room = Some((rlimit::INFINITY, rlimit::INFINITY));
    rlimit::prlimit(
        service.process.id() as i32,
        rlimit::Resource::FSIZE,
        room,
        None,
    )
    .unwrap();
    service
        .key(granted)
        .grant(&attempt)
        .await
        .is(200, "granted");
    service.setup = service.setup.clone().after_shell("");
    service.restart();
    for key in 0..=granted {
        service.key(key).grant("b").await.is(409, "already_granted");
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_full_disk_serves_again_once_its_records_have_expired() {
    let limited = Setup::new().after_shell("trap '' XFSZ; ulimit -S -f 1000");
    let mut service = limited.set("records.retention", "15s").start();
    let result = json!("x".repeat(20_000));
    let is_stored = async |service: &Service, key: u32| {
        let key = service.key(key);
        key.grant("a").await.status == 200 && key.complete("a", result.clone()).await.status == 200
    };
    // One failure only means that the log has had to start again.
    let mut failures_in_a_row = 0;
    for key in 0..1000 {
        failures_in_a_row = if is_stored(&service, key).await {
            0
        } else {
            failures_in_a_row + 1
        };
        if failures_in_a_row == 5 {
            break;
        }
    }
    assert_eq!(failures_in_a_row, 5, "the disk never filled");

    let mut key = 1000;
    eventually("it serves again", async || {
        key += 1;
        is_stored(&service, key).await
    })
    .await;
    service.restart();
}

#[tokio::test]
async fn a_sweep_that_keeps_failing_is_logged() {
    let store = Store::sqlite();
    let service = store.serve();
    let stuck =
        "CREATE TRIGGER stuck BEFORE DELETE ON ledger BEGIN SELECT RAISE(FAIL, 'stuck'); END;
                 INSERT INTO ledger VALUES (x'01', 1, x'')";
    Connection::open(store.file())
        .unwrap()
        .execute_batch(stuck)
        .unwrap();
    service
        .process
        .logs("the sweep of expired rows keeps failing");
}

#[tokio::test]
async fn a_damaged_newer_or_foreign_file_is_refused_and_left_untouched() {
    let store = Store::sqlite();
    let mut service = store.serve();
    service.key("k").grant("a").await.is(200, "granted");
    service.process.signal("INT");
    service.process.wait();
    let whole = fs::read(store.file()).unwrap();
    let changed = |sql: &str| {
        fs::write(store.file(), &whole).unwrap();
        Connection::open(store.file())
            .unwrap()
            .execute_batch(sql)
            .unwrap();
        fs::read(store.file()).unwrap()
    };
    let mut scribbled = whole.clone();
    scribbled[2 * 4096..3 * 4096].fill(0xAA);
    for (content, cause) in [
        (scribbled, "damaged"),
        (whole[..whole.len() - 4096].to_vec(), "damaged"),
        (b"someone's notes ".repeat(100), "damaged"),
        (changed("PRAGMA user_version = 4"), "newer release"),
        (
            changed("PRAGMA application_id = 0; PRAGMA user_version = 0"),
            "another program",
        ),
    ] {
        fs::write(store.file(), &content).unwrap();
        assert_has(&store.setup().refusal(), cause);
        assert!(fs::read(store.file()).unwrap() == content, "{cause}");
    }
}

/// Runs the block of docs/sqlite.md that has this word.
fn follow_the_manual(word: &str, service: &Service) {
    let script = documented("docs/sqlite.md", word);
    let run = std::process::Command::new("sh")
        .args(["-ec", &script])
        .current_dir(service.setup.path(""))
        .output()
        .unwrap();
    assert!(run.status.success(), "{run:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_documented_backup_ends_under_traffic_and_restores_over_a_crash() {
    let mut service = Setup::new().start();
    let used_later = service.token(json!({})).await;
    for key in 0..20 {
        service.key(key).grant("a").await.is(200, "granted");
        service
            .key(key)
            .complete("a", json!("x".repeat(500_000)))
            .await
            .is(200, "completed");
    }
    let api = service.api.clone();
    let traffic = tokio::spawn(async move {
        for key in 100..100_000 {
            api.key(key).grant("a").await.is(200, "granted");
        }
    });
    tokio::task::block_in_place(|| follow_the_manual("VACUUM INTO", &service));
    used_later.grant("a").await.is(200, "granted");
    traffic.abort();
    assert!(traffic.await.unwrap_err().is_cancelled());

    service.process.kill();
    follow_the_manual("cp backup.db", &service);
    service.restart();
    for key in 0..20 {
        service
            .key(key)
            .grant("b")
            .await
            .is(409, "already_completed");
    }
    used_later
        .via(&service)
        .grant("b")
        .await
        .is(410, "token_invalid");
}

#[test]
fn only_their_owner_can_read_the_files_and_the_log_says_where_they_are() {
    let mut service = Setup::new().after_shell("umask 000").start();
    let file = service.setup.path("idemtoken.db");
    assert_has(
        &service.process.log(),
        file.canonicalize().unwrap().to_str().unwrap(),
    );
    for _start in 0..2 {
        for extension in ["db", "db-wal", "db-shm"] {
            let path = file.with_extension(extension);
            assert_eq!(
                path.metadata().unwrap().permissions().mode() & 0o777,
                0o600,
                "{extension}"
            );
            fs::set_permissions(path, fs::Permissions::from_mode(0o644)).unwrap();
        }
        service.restart();
    }
}
