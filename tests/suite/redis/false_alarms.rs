//! Ordinary events that lose nothing. A call may get 503 while they last, and nothing is refused after them.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::Duration,
};

use futures_util::future::join_all;
use tokio::task::block_in_place;

use crate::harness::*;

/// Longer than two of an instance's inspections.
const BUSY_FOR: Duration = Duration::from_millis(2500);

async fn claim_a_new_plain_key(service: &Service) -> Reply {
    let key = service.key(rand::random::<u64>());
    key.call("grant", json!({})).await
}

/// Each instance gets new plain keys for as long as the event lasts.
async fn under_traffic(services: &[Service], event: impl FnOnce() + Send) {
    let is_over = AtomicBool::new(false);
    let caller = async |service| {
        while !is_over.load(Relaxed) {
            let reply = claim_a_new_plain_key(service).await;
            assert!(
                matches!(
                    reply.outcome(),
                    "granted" | "store_unavailable" | "overloaded"
                ),
                "{}",
                reply.text
            );
        }
    };
    let callers = join_all(services.iter().chain(services).map(caller));
    let runtime = tokio::runtime::Handle::current();
    block_in_place(|| {
        thread::scope(|scope| {
            let event = scope.spawn(event);
            let end = async {
                eventually("the event is over", async || event.is_finished()).await;
                is_over.store(true, Relaxed);
            };
            runtime.block_on(async { tokio::join!(callers, end) });
        })
    });
}

async fn grants_plain_keys_without_an_alarm(service: &Service) {
    // Enough to reach every shard.
    for _ in 0..20 {
        claim_a_new_plain_key(service).await.is(200, "granted");
    }
    assert_eq!(service.metric("store_unguarded_losses_total").await, 0.0);
}

fn redirects_from(node: &Redis) -> u64 {
    let count = node.info("errorstat_MOVED").replace("count=", "");
    count.parse().unwrap_or(0)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_fails_over_with_every_replica_waited_for() {
    let cluster = Cluster::start(1, DURABLE);
    let services = [(); 3].map(|()| {
        Setup::with_only(&cluster.url())
            .set("store.min_replicas", 1)
            .start()
    });
    for service in &services {
        service.until_ready().await;
        grants_plain_keys_without_an_alarm(service).await;
    }

    let on_every_node = |line| cluster.nodes.iter().for_each(|node| node.run(line));
    under_traffic(&services, || {
        let (old, new) = (&cluster.nodes[0], &cluster.nodes[cluster.replica_of(0)]);
        // The routes lag for up to half a second. This keeps them back until many calls have met that.
        on_every_node("ACL SETUSER default -cluster|slots");
        new.run("CLUSTER FAILOVER");
        wait_until("the replica takes over", || new.info("role") == "master");
        cluster.settle();
        let before = redirects_from(old);
        wait_until("calls are redirected", || redirects_from(old) > before + 50);
        on_every_node("ACL SETUSER default +cluster|slots");
        for service in &services {
            service.process.logs("Redis has a new primary");
        }
    })
    .await;

    for node in &cluster.nodes {
        assert_eq!(node.query::<Vec<String>>("KEYS idem:since"), [""; 0]);
    }
    for service in &services {
        grants_plain_keys_without_an_alarm(service).await;
    }
}

/// Runs another application's endless script until `meanwhile` has returned.
fn while_busy(redis: &Redis, meanwhile: impl FnOnce()) {
    redis.run("CONFIG SET busy-reply-threshold 10");
    let port = redis.port;
    let script = thread::spawn(move || ask::<()>(port, ("EVAL", "while true do end", 0)));
    wait_until("Redis is busy", || {
        redis
            .try_query::<()>("PING")
            .is_err_and(|error| error.code() == Some("BUSY"))
    });
    meanwhile();
    redis.run("SCRIPT KILL");
    script.join().unwrap().unwrap_err();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_busy_redis_is_an_outage_and_hides_no_setting() {
    let redis = Redis::start(DURABLE);
    let services = [(); 2].map(|()| Setup::with_only(&redis.url()).start());
    under_traffic(&services, || while_busy(&redis, || thread::sleep(BUSY_FOR))).await;

    for service in &services {
        grants_plain_keys_without_an_alarm(service).await;
        let log = service.process.log();
        assert!(!log.contains("assume_durable"), "{log}");
        assert_has(&log, "is busy with another client's script");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_busy_redis_does_not_stop_a_start_on_another_database() {
    let redis = Redis::start(DURABLE);
    let mut service = None;
    while_busy(&redis, || {
        service = Some(Setup::with_only(&format!("{}/1", redis.url())).start());
    });
    grants_plain_keys_without_an_alarm(&service.unwrap()).await;
}

#[test]
fn check_does_not_say_that_a_busy_replica_hides_its_settings() {
    let primary = Redis::start(DURABLE);
    let replica = primary.replica(DURABLE);
    let check = Setup::with_only(&primary.url()).arg("check");
    while_busy(&replica, || {
        let (_, findings) = check.finish();
        assert!(!findings.contains("does not show all"), "{findings}");
        assert_has(&findings, "is busy with another client's script");
    });
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shard_loses_its_lowest_slot_and_then_its_highest() {
    /// An instance sees the new routes in this time, and seldom has another reason to write the metadata.
    const A_STEP: Duration = Duration::from_millis(1200);
    let cluster = Cluster::start(0, DURABLE);
    let services = [(); 2].map(|()| Setup::with_only(&cluster.url()).start());
    under_traffic(&services, || {
        for (lowest, highest) in [(5461, 10922), (5462, 10921), (5463, 10920)] {
            cluster.reshard(lowest..lowest + 1, || {});
            thread::sleep(A_STEP);
            cluster.reshard(highest..highest + 1, || thread::sleep(A_STEP));
            thread::sleep(A_STEP);
        }
    })
    .await;
    for service in &services {
        grants_plain_keys_without_an_alarm(service).await;
        assert_eq!(service.metric("store_losses_total").await, 0.0);
    }
}
