use crate::harness::*;

const NOT_HOLDER: &str = "409 not_holder";
const HELD: &str = "409 already_granted";
const DONE: &str = "409 already_completed";
const INVALID: &str = "410 token_invalid";

/// The record found, the calling attempt, and the replies to grant, complete, release and cancel.
/// Attempt `a` made each record.
const TABLE: [(&str, &str, [&str; 4]); 10] = [
    ("no token", "a", [INVALID, NOT_HOLDER, NOT_HOLDER, INVALID]),
    (
        "unused",
        "a",
        ["200 granted", NOT_HOLDER, NOT_HOLDER, "200 cancelled"],
    ),
    (
        "granted",
        "a",
        ["200 granted", "200 completed", "200 released", HELD],
    ),
    ("granted", "b", [HELD, NOT_HOLDER, NOT_HOLDER, HELD]),
    (
        "released",
        "a",
        [NOT_HOLDER, NOT_HOLDER, "200 released", "200 cancelled"],
    ),
    (
        "released",
        "b",
        ["200 granted", NOT_HOLDER, NOT_HOLDER, "200 cancelled"],
    ),
    ("completed", "a", [DONE, "200 completed", DONE, DONE]),
    ("completed", "b", [DONE, NOT_HOLDER, NOT_HOLDER, DONE]),
    (
        "cancelled",
        "a",
        ["409 cancelled", NOT_HOLDER, NOT_HOLDER, "200 cancelled"],
    ),
    (
        "cancelled",
        "b",
        ["409 cancelled", NOT_HOLDER, NOT_HOLDER, "200 cancelled"],
    ),
];

async fn bring_to(state: &str, operation: &mut Operation) {
    if matches!(state, "granted" | "released" | "completed") {
        operation.grant("a").await.is(200, "granted");
    }
    match state {
        "no token" => operation.identity = json!({"token": "f".repeat(32)}),
        "released" => drop(operation.release("a").await.is(200, state)),
        "completed" => drop(operation.complete("a", json!(7)).await.is(200, state)),
        "cancelled" => drop(operation.cancel().await.is(200, state)),
        _ => {}
    }
}

on_every_store!(
    every_cell_holds_and_a_refusal_changes_nothing,
    the_first_result_is_replayed_byte_for_byte,
    a_null_result_is_left_out,
    a_failed_handler_allows_a_retry_that_its_old_release_does_not_free,
    the_last_16_retired_attempts_are_remembered,
    a_rollback_that_overtakes_its_request_stops_it,
    a_reconciler_finishes_with_the_attempt_from_status
);

async fn every_cell_holds_and_a_refusal_changes_nothing(store: Store) {
    let service = store.serve();
    for (state, attempt, replies) in TABLE {
        for (verb, expected) in ["grant", "complete", "release", "cancel"]
            .into_iter()
            .zip(replies)
        {
            for mut operation in service.token_and_key().await {
                bring_to(state, &mut operation).await;
                let before = operation.status().await.json;
                let fields = if verb == "cancel" {
                    json!({})
                } else {
                    json!({"attempt": attempt})
                };
                let reply = operation.call(verb, fields).await;
                assert_eq!(
                    format!("{} {}", reply.status, reply.outcome()),
                    expected,
                    "{verb} by {attempt} on {state}"
                );
                let after = operation.status().await.json;
                match reply.status {
                    200 => assert_eq!(after["state"], reply.outcome()),
                    _ => assert_eq!(after, before),
                }
            }
        }
    }
}

async fn the_first_result_is_replayed_byte_for_byte(store: Store) {
    let service = store.serve();
    let deep = "[".repeat(5000) + &"]".repeat(5000);
    let large = format!("\"{}\"", "x".repeat(1_000_000));
    let odd = r#"{ "b":[ ], "a" : 1.0, "a": 18446744073709551617, "s":"\u00e9é\ud83d\u0000" }"#;
    for (key, result) in [odd, "false", "\"\"", &deep, &large]
        .into_iter()
        .enumerate()
    {
        let operation = service.key(key);
        operation.grant("a").await.is(200, "granted");
        let body = format!(
            r#"{{"scope":"pay","subject":42,"key":{key},"attempt":"a","result": {result} }}"#
        );
        service
            .post("/keys/complete", body)
            .await
            .is(200, "completed");
        operation
            .complete("a", json!("second"))
            .await
            .is(200, "completed");
        for reply in [
            operation.grant("b").await,
            operation.status().await,
            operation.cancel().await,
            operation.release("a").await,
        ] {
            assert!(reply.text.ends_with(&format!(r#""result":{result}}}"#)));
        }
    }
}

async fn a_null_result_is_left_out(store: Store) {
    let service = store.serve();
    let operation = service.key("k");
    operation.grant("a").await.is(200, "granted");
    operation
        .complete("a", Value::Null)
        .await
        .is(200, "completed");
    assert_eq!(
        operation
            .grant("b")
            .await
            .is(409, "already_completed")
            .json
            .get("result"),
        None
    );
}

async fn a_failed_handler_allows_a_retry_that_its_old_release_does_not_free(store: Store) {
    let service = store.serve();
    for operation in service.token_and_key().await {
        operation.grant("a").await.is(200, "granted");
        operation.release("a").await.is(200, "released");
        let grant = operation.grant("b").await.is(200, "granted").json;
        assert!(grant["fence"] == 2 && grant["takeover"] == false);
        operation.release("a").await.is(409, "not_holder");
        operation.grant("a").await.is(409, "not_holder");
        operation.grant("c").await.is(409, "already_granted");
    }
}

async fn the_last_16_retired_attempts_are_remembered(store: Store) {
    let service = store.serve();
    let operation = service.key("k");
    for attempt in 0..17 {
        operation
            .grant(&attempt.to_string())
            .await
            .is(200, "granted");
        operation
            .release(&attempt.to_string())
            .await
            .is(200, "released");
    }
    for attempt in 1..17 {
        operation
            .grant(&attempt.to_string())
            .await
            .is(409, "not_holder");
    }
    assert_eq!(operation.grant("0").await.json["fence"], 18);
}

async fn a_rollback_that_overtakes_its_request_stops_it(store: Store) {
    let service = store.serve();
    let operation = service.key("k");
    operation.cancel().await.is(200, "cancelled");
    operation.cancel().await.is(200, "cancelled");
    operation.grant("late").await.is(409, "cancelled");
}

async fn a_reconciler_finishes_with_the_attempt_from_status(store: Store) {
    let service = store.serve();
    for operation in service.token_and_key().await {
        let grant = operation
            .call("grant", json!({"lease_seconds": 60}))
            .await
            .json;
        let held = operation.status().await.is(200, "granted").json;
        assert!(
            held["attempt"] == grant["attempt"]
                && held["lease_expires_at"] == grant["lease_expires_at"]
        );
        assert_eq!(
            millis(&held["lease_expires_at"]) - millis(&held["granted_at"]),
            60_000
        );
        assert_eq!(
            millis(&held["expires_at"]) - millis(&held["lease_expires_at"]),
            7 * 86_400_000
        );
        let refused = operation.grant("b").await.json;
        assert!(
            refused["granted_at"] == held["granted_at"]
                && refused["lease_expires_at"] == held["lease_expires_at"]
        );

        operation
            .complete(held["attempt"].as_str().unwrap(), json!([1]))
            .await
            .is(200, "completed");
        let done = operation.status().await.is(200, "completed").json;
        assert!(
            done["granted_at"] == held["granted_at"]
                && done["result"] == json!([1])
                && done["fence"] == 1
        );
        assert_eq!(done.get("lease_expires_at"), None);
    }
}
