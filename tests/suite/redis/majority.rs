//! A key with `first_sent_at` needs a primary that a majority has just named.

use crate::harness::*;

async fn new_key(service: &Service) -> Reply {
    let key = service
        .key(rand::random::<u64>())
        .first_sent_at(&now().await);
    key.grant("a long attempt").await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dead_replica_and_a_frozen_sentinel_stop_no_order_and_two_sentinels_stop_only_keys() {
    let mut group = Sentinels::start("");
    let service = Setup::on(&group.url()).start();
    group.nodes[2].process.kill();
    group.sentinels[0].process.signal("STOP");
    let connections = || {
        group.sentinels[1]
            .info("total_connections_received")
            .parse::<u32>()
            .unwrap()
    };
    let before = connections();
    for _ in 0..40 {
        new_key(&service).await.is(200, "granted");
        pause(100).await;
    }
    assert!(
        connections() - before < 4,
        "a Sentinel is asked over one connection"
    );

    group.sentinels[1].process.signal("STOP");
    pause(2100).await;
    assert_has(
        &new_key(&service).await.is(503, "store_unavailable").text,
        "majority of the Sentinels",
    );
    service
        .token(json!({}))
        .await
        .grant("a")
        .await
        .is(200, "granted");
    service.get("/readyz").await.is(200, "ready");

    group.sentinels[0].process.signal("CONT");
    eventually("keys are granted again", async || {
        new_key(&service).await.status == 200
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sentinel_that_the_url_leaves_out_still_has_a_vote() {
    let group = Sentinels::start("");
    let setup = Setup::on(&format!(
        "redis+sentinel://127.0.0.1:{}/shop",
        group.sentinels[0].port
    ));
    assert_has(
        &setup.clone().arg("check").refusal(),
        "must list every Sentinel",
    );
    new_key(&setup.start()).await.is(503, "store_unavailable");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sentinel_under_two_names_has_one_vote() {
    let group = Sentinels::start("");
    let port = group.sentinels[0].port;
    let url = format!("redis+sentinel://127.0.0.1:{port},localhost:{port}/shop");
    new_key(&Setup::with_only(&url).start())
        .await
        .is(503, "store_unavailable");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dead_replica_of_a_cluster_stops_no_order() {
    let mut cluster = Cluster::start(1, "");
    let service = Setup::on(&cluster.url()).start();
    let replica = cluster.replica_of(0);
    cluster.nodes[replica].process.kill();
    for _ in 0..40 {
        new_key(&service).await.is(200, "granted");
        pause(100).await;
    }
}
