//! The table of docs/guarantees.md, a test for each row. The service has only `store.url` set.

mod replicas;
mod restores;
mod rules;
mod trial;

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
    let without_spacing = |text: &str| text.split_whitespace().collect::<String>();
    let tests = without_spacing(concat!(
        include_str!("mod.rs"),
        include_str!("replicas.rs"),
        include_str!("restores.rs"),
        include_str!("rules.rs")
    ));
    let rows = trial::rows();
    assert!(rows.len() > 15);
    for row in rows {
        let store_and_fault = without_spacing(&format!("{:?}, {:?}", row[0], row[1]));
        assert!(tests.contains(&store_and_fault), "{row:?}");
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
