use futures_util::{future::join_all, join};

use crate::harness::*;

fn patient(attempt: &str) -> Value {
    json!({"attempt": attempt, "wait_ms": 30_000})
}

pub async fn until_waiting(api: &Api, count: u32) {
    eventually("the callers wait", async || {
        api.metric("waiters").await == f64::from(count)
    })
    .await;
}

on_every_store!(
    a_waiter_gets_the_result_from_another_instance,
    a_waiter_is_granted_after_a_release_or_a_lapse,
    a_wait_runs_out,
    a_waiter_that_hangs_up_is_not_granted,
    a_waiter_that_closes_its_sending_half_gets_the_result,
    a_thousand_waiters_do_not_starve_other_calls
);

async fn a_waiter_gets_the_result_from_another_instance(store: Store) {
    let (one, other) = (store.serve(), store.serve());
    for operation in one.token_and_key().await {
        operation.grant("a").await.is(200, "granted");
        let finish = async {
            until_waiting(&one, 1).await;
            operation
                .via(&other)
                .complete("a", json!({"order": 1}))
                .await
                .is(200, "completed")
        };
        let (waited, _) = join!(operation.call("grant", patient("b")), finish);
        assert_eq!(
            waited.is(409, "already_completed").json["result"],
            json!({"order": 1})
        );
    }
}

async fn a_waiter_is_granted_after_a_release_or_a_lapse(store: Store) {
    let service = store.serve();
    let operation = service.key("k");
    operation.grant("a").await.is(200, "granted");
    let fail = async {
        until_waiting(&service, 1).await;
        operation.release("a").await
    };
    let (second, _) = join!(
        operation.call("grant", json!({"wait_ms": 30_000, "lease_seconds": 1})),
        fail
    );
    assert_eq!(second.is(200, "granted").json["takeover"], false);
    assert_eq!(
        operation
            .call("grant", patient("c"))
            .await
            .is(200, "granted")
            .json["takeover"],
        true
    );
}

async fn a_wait_runs_out(store: Store) {
    let service = store.serve();
    let operation = service.key("k");
    operation.grant("a").await.is(200, "granted");
    let started = std::time::Instant::now();
    operation
        .call("grant", json!({"wait_ms": 300}))
        .await
        .is(409, "already_granted");
    assert!(started.elapsed().as_millis() >= 300);
}

async fn raw_waiter(service: &Service, wait_ms: u32) -> Raw {
    let claim = json!({"scope": "pay", "subject": 42, "key": "k", "wait_ms": wait_ms});
    let waiter = Raw::open(service.port)
        .post("/keys/claim", &claim.to_string())
        .close_sending_half();
    until_waiting(service, 1).await;
    waiter
}

async fn a_waiter_that_hangs_up_is_not_granted(store: Store) {
    let service = store.serve();
    let operation = service.key("k");
    operation.grant("a").await.is(200, "granted");
    drop(raw_waiter(&service, 1500).await);
    operation.release("a").await.is(200, "released");
    until_waiting(&service, 0).await;
    operation.status().await.is(200, "released");
}

async fn a_waiter_that_closes_its_sending_half_gets_the_result(store: Store) {
    let service = store.serve();
    let operation = service.key("k");
    operation.grant("a").await.is(200, "granted");
    let mut waiter = raw_waiter(&service, 30_000).await;
    operation.complete("a", json!(7)).await.is(200, "completed");
    assert_eq!(
        waiter.reply().is(409, "already_completed").json["result"],
        7
    );
}

async fn a_thousand_waiters_do_not_starve_other_calls(store: Store) {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    // A queue that could not hold them all at once.
    let service = store.setup().set("limits.queued", 200).start();
    let operation = service.key("hot");
    operation.grant("a").await.is(200, "granted");
    let mut waiters = Vec::new();
    for count in (50..=1000).step_by(50) {
        waiters.extend(
            (0..50).map(|_| tokio::spawn(Reply::of(operation.request("grant", patient("b"))))),
        );
        until_waiting(&service, count).await;
    }
    for key in 0..20 {
        service.key(key).grant("a").await.is(200, "granted");
    }
    operation.complete("a", json!(1)).await.is(200, "completed");
    for waiter in join_all(waiters).await {
        waiter.unwrap().is(409, "already_completed");
    }
}
