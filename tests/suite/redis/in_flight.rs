//! Several batches are in flight on one connection.

use tokio::task::JoinHandle;

use crate::harness::*;

const CALLS: usize = 4;
const ATTEMPT: &str = "the-first-attempt";

type Claim = (Operation, JoinHandle<Reply>);

/// Each has run in a batch of its own, and none has its reply yet. An inspection waits for the batches, and nothing
/// passes it. So where one comes between them, this tries again.
async fn claims_in_flight(service: &Service, proxy: &Proxy, redis: &Redis) -> Vec<Claim> {
    for round in 0..20 {
        service.key("warm").grant(ATTEMPT).await.is(200, "granted");
        proxy.set(Mode::HoldReplies);
        let mut claims = Vec::new();
        while let Some(claim) = claim_that_runs(service, redis, round * CALLS + claims.len()).await
        {
            claims.push(claim);
            if claims.len() == CALLS {
                return claims;
            }
        }
        proxy.set(Mode::Pass);
        service.until_ready().await;
    }
    panic!("a call always waited for the reply to another");
}

async fn claim_that_runs(service: &Service, redis: &Redis, key: usize) -> Option<Claim> {
    let (operation, before) = (service.key(key), redis.record_keys().len());
    let reply = tokio::spawn(Reply::of(
        operation.request("grant", json!({"attempt": ATTEMPT})),
    ));
    for _ in 0..50 {
        pause(10).await;
        if redis.record_keys().len() > before {
            return Some((operation, reply));
        }
    }
    None
}

async fn each_is_granted_once(lose_replies: bool) {
    let redis = Redis::start(DURABLE);
    let proxy = Proxy::start(redis.port);
    let service = Setup::with_only(&proxy.url())
        .set("store.timeout", "30s")
        .start();
    let other = Setup::with_only(&redis.url()).start();
    let claims = claims_in_flight(&service, &proxy, &redis).await;

    if lose_replies {
        let connections = || redis.info("connected_clients").parse::<u32>().unwrap();
        let before = connections();
        proxy.set(Mode::HoldConnections);
        wait_until("the connection is gone", || connections() < before);
    }
    proxy.set(Mode::Pass);
    for (operation, reply) in claims {
        assert_eq!(reply.await.unwrap().is(200, "granted").json["fence"], 1);
        operation
            .via(&other)
            .grant("another-attempt")
            .await
            .is(409, "already_granted");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_does_not_wait_for_the_round_trip_of_another() {
    each_is_granted_once(false).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn every_batch_of_a_broken_connection_goes_again() {
    each_is_granted_once(true).await;
}
