//! The table of docs/guarantees.md, a test for each row. The service has only `store.url` set.

mod trial;

use std::fs;

use tokio::task::block_in_place;

use self::trial::Trial;
use crate::harness::*;

/// Longer than a former primary is used after the last majority for it.
const TWO_PRIMARIES_MILLIS: u64 = 7000;

fn serve(url: &str) -> Service {
    Setup::with_only(url).start()
}

#[test]
fn every_row_has_a_test() {
    let (page, tests) = (
        fs::read_to_string("docs/guarantees.md").unwrap(),
        include_str!("mod.rs"),
    );
    let rows: Vec<Vec<_>> = page
        .lines()
        .filter(|line| line.contains("| once |"))
        .map(|line| line.split(" | ").collect())
        .collect();
    assert!(rows.len() > 15);
    for row in rows {
        let (store, fault) = (row[0].trim_start_matches("| "), row[1]);
        assert!(
            tests.contains(&format!("{store:?}")) && tests.contains(&format!("{fault:?}")),
            "{row:?}"
        );
    }
}

#[tokio::test]
async fn an_ordinary_redis_restarts_from_a_snapshot() {
    let mut redis = Redis::start("");
    let service = serve(&redis.url());
    let mut trial = Trial::new(&service).await;
    redis.run("SAVE");
    trial.send(&service).await;
    redis.restart();
    trial.send(&service).await;
    trial
        .matches_row(&service, "Redis with no fsync", "restarts from a snapshot")
        .await;
}

#[tokio::test]
async fn redis_evicts_just_before_a_retry_on_a_new_instance() {
    let redis = Redis::start(&format!("{DURABLE}\nmaxmemory-policy volatile-lru"));
    let mut service = serve(&redis.url());
    let mut trial = Trial::new(&service).await;
    trial.send(&service).await;
    redis.evict_all();
    trial.send(&service).await;
    service.restart();
    trial.send(&service).await;
    trial
        .matches_row(&service, "Redis with an eviction policy", "evicts")
        .await;
}

#[tokio::test]
async fn a_durable_redis_crashes() {
    let mut redis = Redis::start(DURABLE);
    let service = serve(&redis.url());
    let mut trial = Trial::new(&service).await;
    trial.send(&service).await;
    redis.restart();
    trial.send(&service).await;
    trial
        .matches_row(&service, "durable Redis", "crashes")
        .await;
}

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
        .matches_row(&service, "durable Redis", "is restored from a backup")
        .await;
}

#[tokio::test]
async fn a_durable_redis_gets_a_first_replica_that_stalls_and_is_promoted() {
    let primary = Redis::start(DURABLE);
    let address = Proxy::start(primary.port);
    let mut service = serve(&address.url());
    let replica = primary.replica(DURABLE);
    let mut trial = Trial::new(&service).await;
    primary.run("WAIT 1 10000");
    primary.stall([&replica]);
    // This instance has never seen the replica attached.
    service.restart();
    trial.send(&service).await;
    drop(primary);
    replica.process.signal("CONT");
    replica.run("REPLICAOF NO ONE");
    address.point_at(replica.port);
    trial.send(&service).await;
    trial
        .matches_row(
            &service,
            "durable Redis",
            "gets a first replica, which stalls and is promoted",
        )
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_planned_failover_with_a_frozen_sentinel_and_an_instance_that_never_hears() {
    let group = Sentinels::start("");
    let (near, remote) = (serve(&group.url()), serve(&group.remote_url()));
    let mut trial = Trial::new(&near).await;
    group.sentinels[2].process.signal("STOP");
    group.cut_off(true);
    block_in_place(|| group.fail_over(0));
    trial.spread(&[&near, &remote], TWO_PRIMARIES_MILLIS).await;
    trial.send(&near).await;
    trial
        .matches_row(
            &near,
            "Sentinel",
            "a planned failover, of which an instance hears late or never",
        )
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_partition_leaves_an_instance_with_the_former_primary_of_a_sentinel_group() {
    let group = Sentinels::start(DURABLE);
    let (near, remote) = (serve(&group.url()), serve(&group.remote_url()));
    let mut trial = Trial::new(&near).await;
    group.nodes[0].run("WAIT 2 10000");
    group.cut_off(true);
    group.nodes[0].isolate();
    block_in_place(|| group.until_replaced(0));
    trial.spread(&[&near, &remote], TWO_PRIMARIES_MILLIS).await;
    trial.matches_row(&near, "Sentinel", "a partition").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_planned_failover_on_a_cluster() {
    let cluster = Cluster::start(1, "");
    let (one, other) = (serve(&cluster.url()), serve(&cluster.url()));
    let mut trial = Trial::new(&one).await;
    let failover = async {
        pause(1000).await;
        cluster.nodes[cluster.replica_of(0)].run("CLUSTER FAILOVER");
    };
    let instances = [&one, &other];
    tokio::join!(trial.spread(&instances, TWO_PRIMARIES_MILLIS), failover);
    assert_eq!(cluster.nodes[0].info("role"), "slave");
    trial.send(&one).await;
    trial
        .matches_row(&one, "Cluster", "a planned failover")
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_partition_leaves_an_instance_with_the_former_primary_of_a_shard() {
    let cluster = Cluster::start(1, DURABLE);
    let (near, remote) = (
        serve(&cluster.url()),
        serve(&cluster.url().replace("://", INSIDER)),
    );
    let mut trial = Trial::new(&near).await;
    block_in_place(|| cluster.partition(0));
    trial.spread(&[&near, &remote], TWO_PRIMARIES_MILLIS).await;
    trial.matches_row(&near, "Cluster", "a partition").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_crashes() {
    let mut server = Postgres::start("");
    let service = serve(&server.url());
    let mut trial = Trial::new(&service).await;
    trial.send(&service).await;
    server.restart();
    trial.send(&service).await;
    trial.matches_row(&service, "PostgreSQL", "crashes").await;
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
        .matches_row(&service, "PostgreSQL", "is restored from a backup")
        .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_asynchronous_standby_is_promoted_and_the_former_primary_boots_again() {
    let mut primary = Postgres::start("");
    let mut standby = primary.standby();
    let hosts = primary.url().replace(
        &format!(":{}/", primary.port),
        &format!(":{},127.0.0.1:{}/", primary.port, standby.port),
    );
    let (service, mut restarted) = (serve(&hosts), serve(&hosts));
    let mut trial = Trial::new(&service).await;
    standby.kill();
    trial.send(&service).await;
    primary.kill();
    standby.restart();
    standby.query("SELECT pg_promote()");
    trial.send(&service).await;

    let mut later = Trial::new(&service).await;
    primary.restart();
    restarted.restart();
    later.spread(&[&service, &restarted], 0).await;
    restarted
        .process
        .logs("two of the hosts in store.url take writes");
    trial
        .matches_row(
            &service,
            "PostgreSQL with an asynchronous standby",
            "a promotion",
        )
        .await;
    later
        .matches_row(
            &service,
            "PostgreSQL with an asynchronous standby",
            "the former primary boots again, with both in the URL",
        )
        .await;
}

#[tokio::test]
async fn the_service_crashes_on_sqlite() {
    let store = Store::sqlite();
    let mut service = serve(&store.url());
    let mut trial = Trial::new(&service).await;
    service.restart();
    trial.send(&service).await;
    service.restart();
    trial.send(&service).await;
    trial.matches_row(&service, "SQLite", "crashes").await;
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

async fn the_retention_grows(url: &str) {
    for setting in ["records.retention", "records.scopes.pay.retention"] {
        let short = Setup::with_only(url).set(setting, "3s").start();
        let mut trial = Trial::new(&short).await;
        // The records are written while both run, and expire only after the change.
        let long = Setup::with_only(url).start();
        trial.send(&short).await;
        drop(short);
        pause(3100).await;
        trial.send(&long).await;
        trial
            .matches_row(
                &long,
                "any durable store",
                "records expire, and the retention is raised",
            )
            .await;
    }
}

#[tokio::test]
async fn the_retention_grows_on_redis() {
    the_retention_grows(&Redis::start(DURABLE).url()).await;
}

#[tokio::test]
async fn the_retention_grows_on_sqlite() {
    the_retention_grows(&Store::sqlite().url()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_retention_grows_on_postgres() {
    the_retention_grows(&Postgres::start("").url()).await;
}
