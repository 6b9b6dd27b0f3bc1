//! What an instance asks of Redis by itself, and what it does when that fails.

use std::time::Instant;

use futures_util::future::join_all;

use crate::harness::*;

fn commands_run(nodes: &[Redis]) -> u64 {
    nodes.iter().map(Redis::commands_run).sum()
}

/// A slow machine only makes this lower.
async fn idle_commands_a_second(nodes: &[Redis]) -> f64 {
    pause(2500).await;
    let (started, before) = (Instant::now(), commands_run(nodes));
    pause(6000).await;
    (commands_run(nodes) - before) as f64 / started.elapsed().as_secs_f64()
}

#[tokio::test]
async fn an_idle_instance_is_quiet_on_one_redis_even_after_many_reconnects() {
    let nodes = [Redis::start("")];
    let service = Setup::on(&nodes[0].url()).start();
    service.key("open").grant("a").await.is(200, "granted");
    for key in 0..30 {
        nodes[0].run("CLIENT KILL TYPE normal");
        service.key(key).cancel().await.is(200, "cancelled");
    }
    let rate = idle_commands_a_second(&nodes).await;
    println!("RESULT idle on one Redis: {rate:.0} commands a second");
    assert!(rate < 30.0, "{rate}");
}

#[tokio::test]
async fn on_a_cluster_idling_and_listing_cost_what_the_open_grants_do() {
    let cluster = Cluster::start(0, "");
    let service = Setup::on(&cluster.url()).start();
    service.key("open").grant("a").await.is(200, "granted");
    for wave in 0..8 {
        let settled = (0..250)
            .map(|key| service.key(wave * 250 + key))
            .map(async |key| {
                key.grant("a").await.is(200, "granted");
                key.complete("a", json!(1)).await.is(200, "completed");
            });
        join_all(settled).await;
    }
    let entries = |node: &Redis| -> u64 {
        node.query::<Vec<String>>("KEYS idem:slots*")
            .iter()
            .map(|key| node.query::<u64>(&format!("HLEN {key}")))
            .sum()
    };
    wait_until("one slot is left", || {
        cluster.nodes.iter().map(entries).sum::<u64>() == 1
    });

    let rate = idle_commands_a_second(&cluster.nodes).await;
    let before = commands_run(&cluster.nodes);
    assert_eq!(service.open_grants(json!({})).await.len(), 1);
    let for_a_list = commands_run(&cluster.nodes) - before;
    println!("RESULT idle on a Cluster: {rate:.0} commands a second, and {for_a_list} for a list");
    assert!(rate < 200.0 && for_a_list < 1000, "{rate}, {for_a_list}");
}

#[tokio::test]
async fn a_half_moved_slot_does_not_freeze_the_gauges_and_is_logged() {
    let cluster = Cluster::start(0, "");
    let service = Setup::new().set("store.url", cluster.url()).start();
    service.until_ready().await;
    service
        .token(json!({"subject": 1}))
        .await
        .grant("a")
        .await
        .is(200, "granted");
    let record = cluster
        .nodes
        .iter()
        .find_map(|node| node.record_keys().pop())
        .unwrap();
    let moving = cluster.start_moving(cluster.nodes[0].query(&format!("CLUSTER KEYSLOT {record}")));
    moving.move_keys(&[record]);
    for key in 0..20 {
        eventually("it is granted", async || {
            service.key(key).grant("a").await.status == 200
        })
        .await;
    }
    eventually("the count follows", async || {
        service.metric("open_grants").await == 21.0
    })
    .await;
    eventually("the age follows", async || {
        service.metric("oldest_open_grant_age_seconds").await >= 3.0
    })
    .await;
    service
        .process
        .logs("the count of open grants keeps failing");
}

#[tokio::test]
async fn a_list_comes_from_the_present_primary() {
    let old = Redis::start("");
    let new = old.replica("");
    let proxy = Proxy::start(old.port);
    let service = Setup::on(&proxy.url()).start();
    assert!(service.open_grants(json!({})).await.is_empty());
    new.run("REPLICAOF NO ONE");
    proxy.point_at(new.port);
    old.run(&format!("REPLICAOF 127.0.0.1 {}", free_port()));
    service.key("k").grant("a").await.is(200, "granted");
    assert_eq!(service.open_grants(json!({})).await.len(), 1);
}
