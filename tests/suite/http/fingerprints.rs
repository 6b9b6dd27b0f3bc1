use crate::harness::*;

async fn claim(api: &Api, key: usize, fingerprint: &str) -> Reply {
    api.post(
        "/keys/claim",
        format!(r#"{{"scope":"s","subject":1,"key":{key},"fingerprint":{fingerprint}}}"#),
    )
    .await
}

fn asking(attempt: &str, fingerprint: impl Into<Value>) -> Value {
    json!({"attempt": attempt, "fingerprint": fingerprint.into()})
}

on_every_store!(
    only_the_meaning_counts,
    completing_keeps_the_fingerprint,
    a_release_takes_any_fingerprint_but_a_takeover_keeps_it
);

async fn only_the_meaning_counts(store: Store) {
    let service = store.serve();
    let deepest = "[".repeat(128) + &"]".repeat(128);
    let same = [
        (
            r#"{"a":1,"b":[true,null,{"x":"","y":-2}]}"#,
            "{ \"b\" : [ true ,\r\n null, {\"y\":-2,\"x\":\"\"} ] , \"a\":1 }",
        ),
        (r#"{"é/":"😀"}"#, r#"{"\u00e9\/":"\ud83d\ude00"}"#),
        (r#""\ud83d""#, r#""\uD83D""#),
        ("[1,100,0,0.5,-7]", "[1.0,1E+2,-0.0,5e-1,-70e-1]"),
        ("9007199254740993", "9007199254740993.0"),
        ("1e400", "10e399"),
        (&deepest, &deepest),
    ];
    for (key, (first, second)) in same.into_iter().enumerate() {
        claim(&service, key, first).await.is(200, "granted");
        claim(&service, key, second)
            .await
            .is(409, "already_granted");
    }
    let different = [
        ("9007199254740993", "9007199254740992"),
        ("18446744073709551615", "18446744073709551614"),
        ("1", "\"1\""),
        ("1", "-1"),
        ("10", "1"),
        ("true", "\"true\""),
        ("[]", "{}"),
        ("[1,2]", "[2,1]"),
        ("[[1],2]", "[[1,2]]"),
        (r#"{"a":"b"}"#, r#"{"b":"a"}"#),
        (r#"{"a":null}"#, "{}"),
        (r#"["a,b"]"#, r#"["a","b"]"#),
        (r#"" a""#, r#""a""#),
    ];
    for (key, (first, second)) in different.into_iter().enumerate() {
        claim(&service, 100 + key, first).await.is(200, "granted");
        claim(&service, 100 + key, second)
            .await
            .is(422, "fingerprint_mismatch");
    }
}

async fn completing_keeps_the_fingerprint(store: Store) {
    let service = store.serve();
    for operation in service.token_and_key().await {
        operation
            .call("grant", asking("a", "mug"))
            .await
            .is(200, "granted");
        operation.grant("a").await.is(200, "granted");
        operation
            .call("grant", asking("a", "cap"))
            .await
            .is(422, "fingerprint_mismatch");
        operation.complete("a", json!(1)).await.is(200, "completed");
        operation
            .call("grant", asking("b", "mug"))
            .await
            .is(409, "already_completed");
        operation.grant("b").await.is(409, "already_completed");
        operation
            .call("grant", asking("b", "cap"))
            .await
            .is(422, "fingerprint_mismatch");
    }
}

async fn a_release_takes_any_fingerprint_but_a_takeover_keeps_it(store: Store) {
    let service = store.serve();
    let operation = service.key("k");
    operation
        .call("grant", asking("a", "typo"))
        .await
        .is(200, "granted");
    operation.release("a").await.is(200, "released");
    operation
        .call(
            "grant",
            json!({"attempt": "b", "fingerprint": "mug", "lease_seconds": 1}),
        )
        .await
        .is(200, "granted");
    pause(1100).await;
    operation
        .call("grant", asking("c", "cap"))
        .await
        .is(422, "fingerprint_mismatch");
    operation.grant("c").await.is(200, "granted");
    operation
        .call("grant", asking("a", "typo"))
        .await
        .is(422, "fingerprint_mismatch");
}
