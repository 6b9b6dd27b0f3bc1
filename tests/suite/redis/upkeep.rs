//! What an instance asks of Redis by itself, and what it does when that fails.

use std::time::Instant;

use futures_util::future::join_all;

use crate::harness::*;

/// To each server, in a second.
const MOST_IDLE_BYTES: f64 = 750.0;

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

/// The least of a few tries, since one may have the rare rounds of all the upkeep in it.
async fn assert_few_idle_bytes(what: &str, nodes: &[Redis]) {
    let received = |node: &Redis| node.info("total_net_input_bytes").parse::<f64>().unwrap();
    let mut least = f64::MAX;
    for _ in 0..3 {
        let (started, before) = (Instant::now(), Vec::from_iter(nodes.iter().map(received)));
        pause(10_000).await;
        let each = nodes
            .iter()
            .zip(before)
            .map(|(node, before)| received(node) - before);
        least = least.min(each.fold(0.0, f64::max) / started.elapsed().as_secs_f64());
        if least < MOST_IDLE_BYTES {
            return println!("RESULT idle {what}: {least:.0} bytes a second");
        }
    }
    panic!("{what}: {least}");
}

#[tokio::test]
async fn an_idle_instance_sends_little_whatever_redis_hides_and_however_many_grants_are_open() {
    let on_one_redis = async |what, open_grants| {
        let nodes = [Redis::start(DURABLE)];
        let service = Setup::with_only(&nodes[0].url()).start();
        for key in 0..open_grants {
            service
                .key(key)
                .grant("stays-at-work")
                .await
                .is(200, "granted");
        }
        assert_few_idle_bytes(what, &nodes).await;
    };
    let on_a_cluster = async {
        let cluster = Cluster::start(0, "");
        let _service = Setup::with_only(&cluster.url()).start();
        assert_few_idle_bytes("on a Cluster", &cluster.nodes).await;
    };
    let with_info_hidden = async {
        let nodes = [Redis::start("user metered on >secret ~* +@all -@dangerous")];
        let url = nodes[0].url().replace("//", "//metered:secret@");
        let _service = Setup::with_only(&url)
            .set("store.bind_tokens", "never")
            .start();
        assert_few_idle_bytes("with INFO hidden", &nodes).await;
    };
    let on_a_sentinel = async {
        let primary = Redis::start("");
        let config = format!("sentinel monitor shop 127.0.0.1 {} 1", primary.port);
        let nodes = [Redis::start(&config)];
        let url = format!("redis+sentinel://127.0.0.1:{}/shop", nodes[0].port);
        let _service = Setup::with_only(&url).start();
        assert_few_idle_bytes("on a Sentinel", &nodes).await;
    };
    tokio::join!(
        on_a_sentinel,
        on_one_redis("on one Redis", 0),
        on_one_redis("with 500 open grants", 500),
        with_info_hidden,
        on_a_cluster
    );
}

#[tokio::test]
async fn on_a_cluster_an_idle_instance_follows_the_oldest_of_many_open_grants_cheaply() {
    let cluster = Cluster::start(0, DURABLE);
    let start = || Setup::with_only(&cluster.url()).start();
    let (idle, busy) = (start(), start());
    let key = |number| busy.key(number);
    let attempt = "stays-at-work";
    let time = now().await;
    for number in 0..500 {
        let key = key(number).first_sent_at(&time);
        eventually("it is granted", async || {
            key.grant(attempt).await.status == 200
        })
        .await;
    }
    let until_it_counts = async |count| {
        eventually("the count follows", async || {
            idle.metric("open_grants").await == count
        })
        .await
    };
    until_it_counts(500.0).await;
    drop(busy);
    let received = |node: &Redis| node.info("total_net_input_bytes").parse::<f64>().unwrap();
    // One more count shows that nothing changes. The time that is measured after it is longer than a round.
    pause(17_000).await;
    let (started, before) = (Instant::now(), received(&cluster.nodes[0]));
    let age_before = idle.metric("oldest_open_grant_age_seconds").await;
    pause(20_000).await;
    let rate = (received(&cluster.nodes[0]) - before) / started.elapsed().as_secs_f64();
    println!("RESULT idle on a Cluster with 500 open grants: {rate:.0} bytes a second");
    assert!(rate < MOST_IDLE_BYTES, "{rate}");
    assert!(idle.metric("oldest_open_grant_age_seconds").await > age_before);

    let another = start();
    let oldest = another.key(0);
    oldest
        .complete(attempt, json!(1))
        .await
        .is(200, "completed");
    until_it_counts(499.0).await;
}

/// With the index in several pages, each page would ask every slot again.
#[tokio::test]
async fn a_filtered_list_on_a_cluster_reads_each_slot_once() {
    let cluster = Cluster::start(0, "");
    let service = Setup::on(&cluster.url()).start();
    for wave in 0..50 {
        let claim = async |key| {
            service
                .key(wave * 250 + key)
                .grant("a")
                .await
                .is(200, "granted")
        };
        join_all((0..250).map(claim)).await;
    }
    let wanted = json!({"subject": "another", "attempt": "a"});
    service
        .key("last")
        .call("grant", wanted)
        .await
        .is(200, "granted");

    // The upkeep reads the slots too, so this takes a list during which it rests.
    eventually("a list asks no slot twice", async || {
        let before = commands_run(&cluster.nodes);
        let listed = service.open_grants(json!({"subject": "another"})).await;
        assert_eq!(listed.len(), 1);
        commands_run(&cluster.nodes) - before < 12_500
    })
    .await;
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
