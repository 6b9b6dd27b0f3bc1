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
    a_thousand_waiters_do_not_starve_other_calls
);

async fn a_waiter_gets_the_result_from_another_instance(store: Store) {
    let instances = Instances::start(|| store.setup());
    let (one, other) = (&instances[0], &instances[1]);
    for operation in one.token_and_key().await {
        operation.grant("a").await.is(200, "granted");
        let finish = async {
            until_waiting(one, 1).await;
            operation
                .via(other)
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
