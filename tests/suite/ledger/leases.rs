//! Leases and retention: the rules that follow the clock.

use futures_util::future::join_all;

use crate::harness::*;

on_every_store!(
    exactly_one_of_many_retries_takes_over_from_a_dead_worker,
    with_no_lease_nobody_takes_over,
    a_lapsed_holder_can_complete_until_someone_takes_over,
    a_repeat_restarts_the_lease_and_keeps_its_length,
    takeover_stays_true_and_bars_cancel,
    a_released_token_works_until_its_original_expiry,
    a_record_is_kept_for_the_retention_of_its_scope,
    a_change_of_state_restarts_the_retention
);

async fn exactly_one_of_many_retries_takes_over_from_a_dead_worker(store: Store) {
    let service = store.serve();
    for operation in service.token_and_key().await {
        operation.lease("dead", 1).await.is(200, "granted");
        pause(1100).await;
        let retries = join_all((0..32).map(|_| operation.call("grant", json!({})))).await;
        let (won, lost): (Vec<_>, Vec<_>) =
            retries.into_iter().partition(|reply| reply.status == 200);
        assert!(won.len() == 1 && won[0].json["takeover"] == true && won[0].json["fence"] == 2);
        assert!(
            lost.iter()
                .all(|reply| reply.outcome() == "already_granted")
        );
        operation
            .complete("dead", json!(1))
            .await
            .is(409, "not_holder");
        operation.grant("dead").await.is(409, "not_holder");
    }
    assert_eq!(service.metric("takeovers_total").await, 2.0);
}

async fn with_no_lease_nobody_takes_over(store: Store) {
    let service = store.serve();
    let operation = service.key("withdrawal");
    operation.grant("slow").await.is(200, "granted");
    pause(1100).await;
    operation.lease("eager", 1).await.is(409, "already_granted");
}

async fn a_lapsed_holder_can_complete_until_someone_takes_over(store: Store) {
    let service = store.serve();
    let operation = service.key("k");
    operation.lease("slow", 1).await.is(200, "granted");
    pause(1100).await;
    operation.cancel().await.is(409, "already_granted");
    operation
        .complete("slow", json!(1))
        .await
        .is(200, "completed");
    operation.grant("b").await.is(409, "already_completed");
}

async fn a_repeat_restarts_the_lease_and_keeps_its_length(store: Store) {
    let service = store.serve();
    let operation = service.key("k");
    let first = operation.lease("a", 100).await.json;
    let granted_at = operation.status().await.json["granted_at"].clone();
    pause(200).await;
    for repeat in join_all((0..64).map(|_| operation.grant("a"))).await {
        let repeat = repeat.is(200, "granted").json;
        let later = millis(&repeat["lease_expires_at"]) - millis(&first["lease_expires_at"]);
        assert!(
            (200..90_000).contains(&later) && repeat["fence"] == 1,
            "{repeat}"
        );
    }
    assert_eq!(operation.status().await.json["granted_at"], granted_at);
}

async fn takeover_stays_true_and_bars_cancel(store: Store) {
    let service = store.serve();
    let operation = service.key("k");
    operation.lease("a", 1).await.is(200, "granted");
    pause(1100).await;
    assert_eq!(
        operation
            .grant("b")
            .await
            .is(200, "granted")
            .json
            .get("lease_expires_at"),
        None
    );
    operation.release("b").await.is(200, "released");
    operation.cancel().await.is(409, "already_granted");
    let third = operation.grant("c").await.json;
    assert!(third["takeover"] == true && third["fence"] == 3);
}

async fn a_released_token_works_until_its_original_expiry(store: Store) {
    let service = store.serve();
    let token = service.token(json!({"ttl_seconds": 3})).await;
    for attempt in ["a", "b"] {
        token.grant(attempt).await.is(200, "granted");
        token.release(attempt).await.is(200, "released");
    }
    pause(3100).await;
    token.grant("c").await.is(410, "token_invalid");
}

async fn a_record_is_kept_for_the_retention_of_its_scope(store: Store) {
    let service = store
        .setup()
        .config("[records.scopes.\"Brief.v2\"]\nretention = \"1s\"")
        .start();
    let brief = |key: &str| Operation {
        api: service.api.clone(),
        identity: json!({"scope": "Brief.v2", "subject": 1, "key": key}),
    };
    let (forgotten, leased, other_scope) = (brief("forgotten"), brief("leased"), service.key("k"));
    let long_token = service.token(json!({"scope": "Brief.v2"})).await;
    let short_token = service
        .token(json!({"scope": "Brief.v2", "ttl_seconds": 2}))
        .await;
    for operation in [&short_token, &forgotten, &other_scope, &long_token] {
        operation.grant("a").await.is(200, "granted");
    }
    long_token
        .complete("a", json!(1))
        .await
        .is(200, "completed");
    leased.lease("a", 60).await.is(200, "granted");
    pause(2200).await;

    assert_eq!(
        forgotten.grant("b").await.is(200, "granted").json["fence"],
        1
    );
    short_token.grant("b").await.is(410, "token_invalid");
    long_token.grant("b").await.is(409, "already_completed");
    leased.grant("b").await.is(409, "already_granted");
    other_scope.grant("b").await.is(409, "already_granted");
}

async fn a_change_of_state_restarts_the_retention(store: Store) {
    let service = store.serve();
    let operation = service.key("k");
    let mut last = 0;
    for (verb, attempt) in [
        ("grant", "a"),
        ("release", "a"),
        ("grant", "b"),
        ("complete", "b"),
    ] {
        assert_eq!(
            operation
                .call(verb, json!({"attempt": attempt}))
                .await
                .status,
            200
        );
        let expires_at = millis(&operation.status().await.json["expires_at"]);
        assert!(expires_at >= last + 50, "after {verb}");
        last = expires_at;
        pause(60).await;
    }
}
