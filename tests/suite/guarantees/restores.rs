//! The rows in which an earlier state is put back.

use std::fs;

use super::{serve, trial::Trial};
use crate::harness::*;

#[tokio::test]
async fn a_durable_redis_is_restored_while_no_instance_runs() {
    let mut redis = Redis::start(DURABLE);
    let mut service = serve(&redis.url());
    let mut trial = Trial::new(&service).await;
    let backup = redis.back_up();
    trial.send(&service).await;
    service.process.kill();
    redis.restore(&backup);
    service.restart();
    trial.send(&service).await;
    trial
        .matches_row(
            &service,
            "durable Redis",
            "is restored while no instance runs",
        )
        .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_is_restored_from_a_copy_of_its_folder() {
    let mut server = Postgres::start("");
    let mut service = serve(&server.url());
    service.until_ready().await;
    let backup = server.back_up();
    let mut trial = Trial::new(&service).await;
    trial.send(&service).await;
    service.process.kill();
    server.restore(&backup);
    service.restart();
    trial.send(&service).await;
    trial
        .matches_row(&service, "PostgreSQL", "is restored while no instance runs")
        .await;
}

#[tokio::test]
async fn a_sqlite_file_is_restored() {
    for way in [
        "VACUUM INTO",
        "the file, when stopped",
        "the file, when running",
        "the folder",
        "the folder, in place",
    ] {
        let store = Store::sqlite();
        let (file, mut service) = (store.file(), serve(&store.url()));
        let (copy, mut trial) = (service.setup.path("copy.db"), Trial::new(&service).await);
        let db = || rusqlite::Connection::open(&file).unwrap();
        match way {
            "VACUUM INTO" => drop(db().execute("VACUUM INTO ?", [copy.to_str()]).unwrap()),
            "the file, when running" => db().execute_batch("PRAGMA wal_checkpoint(FULL)").unwrap(),
            _ => {
                service.process.signal("INT");
                service.process.wait();
            }
        }
        if way != "VACUUM INTO" {
            fs::copy(&file, &copy).unwrap();
        }
        let folder = service
            .process
            .has_ended()
            .then(|| Backup::of(file.parent().unwrap()));
        if service.process.has_ended() {
            service.restart();
        }
        trial.send(&service).await;

        service.process.kill();
        for log in ["db-wal", "db-shm"] {
            fs::remove_file(file.with_extension(log)).unwrap();
        }
        match way {
            "the folder" => folder.unwrap().restore(),
            "the folder, in place" => folder.unwrap().copy_over(),
            _ => drop(fs::copy(&copy, &file).unwrap()),
        }
        service.restart();
        trial.send(&service).await;
        assert_eq!(service.metric("store_losses_total").await, 1.0, "{way}");
        trial
            .matches_row(&service, "SQLite", "is restored from a backup")
            .await;
    }
}

#[tokio::test]
async fn sqlites_own_restore_runs_under_the_service() {
    let store = Store::sqlite();
    let service = serve(&store.url());
    let mut trial = Trial::new(&service).await;
    let sqlite3 = |command: &str| {
        let mut sqlite3 = std::process::Command::new("sqlite3");
        sqlite3
            .current_dir(service.setup.path(""))
            .args(["-cmd", ".timeout 10000"]);
        succeeds(sqlite3.arg(store.file()).arg(command));
    };
    sqlite3(".backup copy.db");
    trial.send(&service).await;
    sqlite3(".restore copy.db");
    trial.send(&service).await;
    trial
        .matches_row(&service, "SQLite", "`.restore` under the running service")
        .await;
}

#[tokio::test]
async fn the_volume_of_a_sqlite_file_is_rolled_back() {
    for is_stopped_for_the_snapshot in [false, true] {
        let store = Store::sqlite();
        let mut service = serve(&store.url());
        let mut trial = Trial::new(&service).await;
        service.process.signal(if is_stopped_for_the_snapshot {
            "KILL"
        } else {
            "STOP"
        });
        let snapshot = Backup::of(store.file().parent().unwrap());
        if is_stopped_for_the_snapshot {
            service.restart();
        }
        service.process.signal("CONT");
        trial.send(&service).await;
        service.process.kill();
        snapshot.copy_over();
        service.restart();
        trial.send(&service).await;
        trial
            .matches_row(
                &service,
                "SQLite",
                "all its files go back in place, as with a volume's snapshot",
            )
            .await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_postgres_database_is_copied_back_from_a_template() {
    let server = Postgres::start("");
    let mut service = serve(&server.url());
    let mut trial = Trial::new(&service).await;
    service.process.kill();
    server.copy_database("shop", "snapshot");
    service.restart();
    trial.send(&service).await;
    service.process.kill();
    server.copy_database("snapshot", "shop");
    service.restart();
    trial.send(&service).await;
    trial
        .matches_row(&service, "PostgreSQL", "is copied back from a template")
        .await;
}

#[tokio::test]
async fn the_target_of_a_migration_is_used_emptied_and_filled_again() {
    let (source, target) = (Store::sqlite(), Redis::start(DURABLE));
    let old = serve(&source.url());
    old.key("k")
        .call("grant", json!({}))
        .await
        .is(200, "granted");
    let migration = old
        .setup
        .clone()
        .arg("migrate")
        .arg("--to")
        .arg(&target.url());
    drop(old);
    assert_has(&migration.finish().1, "\nok:");
    let mut service = serve(&target.url());
    let mut trial = Trial::new(&service).await;
    trial.send(&service).await;
    service.process.kill();
    target.run("FLUSHALL");
    assert_has(&migration.finish().1, "\nok:");
    service.restart();
    trial.send(&service).await;
    trial
        .matches_row(
            &service,
            "any durable store",
            "is emptied, and filled again by `migrate`",
        )
        .await;
}

on_every_store!(the_store_is_emptied_under_two_instances);

async fn the_store_is_emptied_under_two_instances(store: Store) {
    let store = store.durable();
    let instances = Instances::start(|| Setup::with_only(&store.url()));
    let (service, idle) = (&instances[0], &instances[1]);
    let mut trial = Trial::new(service).await;
    trial.send(service).await;
    store.empty();
    trial.send(idle).await;
    trial.send(service).await;
    trial
        .matches_row(
            service,
            "any durable store",
            "is emptied while an instance runs",
        )
        .await;
}

#[tokio::test]
async fn a_durable_redis_is_restored_to_a_second_ago_under_an_instance() {
    let mut redis = Redis::start(DURABLE);
    let service = serve(&redis.url());
    let mut trial = Trial::new(&service).await;
    // The first of its kind writes the metadata, which would show the restore by itself.
    service
        .key("plain")
        .call("grant", json!({}))
        .await
        .is(200, "granted");
    let backup = redis.back_up();
    trial.send(&service).await;
    redis.restore(&backup);
    trial.send(&service).await;
    trial
        .matches_row(
            &service,
            "durable Redis",
            "is restored while an instance runs",
        )
        .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_is_restored_under_an_instance() {
    let mut server = Postgres::start("");
    let service = serve(&server.url());
    service.until_ready().await;
    let backup = server.back_up();
    let mut trial = Trial::new(&service).await;
    trial.send(&service).await;
    server.restore(&backup);
    trial.send(&service).await;
    trial
        .matches_row(&service, "PostgreSQL", "is restored while an instance runs")
        .await;
}

#[tokio::test]
async fn a_sqlite_file_from_before_a_reboot_is_restored() {
    let mut store = Store::sqlite();
    let mut service = serve(&store.url());
    service.process.kill();
    let backup = Backup::of(store.file().parent().unwrap());
    store.restart_cleanly();
    service.restart();
    let mut trial = Trial::new(&service).await;
    trial.send(&service).await;
    service.process.kill();
    backup.copy_over();
    service.restart();
    trial.send(&service).await;
    trial
        .matches_row(
            &service,
            "SQLite",
            "is restored, with a reboot since the backup",
        )
        .await;
}
