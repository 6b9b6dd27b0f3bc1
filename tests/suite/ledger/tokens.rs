use crate::harness::*;

fn page() -> Value {
    json!({"scope": "checkout", "subject": "42"})
}

on_every_store!(
    a_token_is_consumed_once,
    a_wrong_subject_scope_or_guess_leaves_the_token_usable,
    every_spelling_of_a_token_and_a_subject_is_the_same,
    a_caller_whose_reply_was_lost_gets_the_same_grant,
    a_token_expires_but_its_neighbours_do_not,
    the_cap_pushes_out_the_oldest,
    with_max_live_1_a_new_page_replaces_the_old,
    there_is_no_cap_without_a_subject,
    the_parts_of_an_identity_never_run_together
);

async fn a_token_is_consumed_once(store: Store) {
    let service = store.serve();
    let issued = service.post("/tokens", page()).await.is(201, "").json;
    let token = issued["token"].as_str().unwrap();
    assert_eq!(uuid::Uuid::parse_str(token).unwrap().get_version_num(), 8);
    assert!(token.len() == 32 && token == token.to_lowercase());

    let form = json!({"scope": "checkout", "subject": "42", "token": token});
    assert_eq!(
        service.post("/tokens/status", &form).await.json,
        json!({"state": "issued", "expires_at": issued["expires_at"]})
    );
    let grant = service
        .post("/tokens/consume", &form)
        .await
        .is(200, "granted")
        .json;
    let mut expected = json!({"state": "granted", "attempt": grant["attempt"].as_str().unwrap(), "fence": 1, "takeover": false});
    if let Store::Postgres(_) = store {
        expected["handle"] = grant["handle"].as_str().unwrap().into();
    }
    assert_eq!(grant, expected);
    let duplicate = service
        .post("/tokens/consume", &form)
        .await
        .is(409, "already_granted")
        .json;
    let lifetime = millis(&issued["expires_at"]) - millis(&duplicate["granted_at"]);
    assert!((1_700_000..=1_800_000).contains(&lifetime), "{lifetime}");
}

async fn a_wrong_subject_scope_or_guess_leaves_the_token_usable(store: Store) {
    let service = store.serve();
    let token = service.token(page()).await;
    let text = token.identity["token"].as_str().unwrap();
    for wrong in [
        json!({"subject": "43"}),
        json!({"subject": null}),
        json!({"scope": "refund"}),
        json!({"scope": null}),
        json!({"token": "0".repeat(32)}),
        json!({"token": ""}),
        json!({"token": "undefined"}),
        json!({"token": &text[1..]}),
        json!({"token": format!("urn:uuid:{text}")}),
        json!({"token": "é".repeat(16)}),
    ] {
        token
            .call("grant", wrong.clone())
            .await
            .is(410, "token_invalid");
        token
            .call("cancel", wrong.clone())
            .await
            .is(410, "token_invalid");
        token.call("status", wrong).await.is(200, "unknown");
    }
    token.grant("a").await.is(200, "granted");
}

async fn every_spelling_of_a_token_and_a_subject_is_the_same(store: Store) {
    let service = store.serve();
    let token = service.token(json!({"subject": 42})).await;
    let dashed = uuid::Uuid::parse_str(token.identity["token"].as_str().unwrap())
        .unwrap()
        .to_string();
    let spelled = json!({"token": dashed.to_uppercase(), "subject": "42", "scope": "default"});
    token.call("grant", spelled).await.is(200, "granted");
    token
        .call("grant", json!({"subject": 42.0}))
        .await
        .is(409, "already_granted");
}

async fn a_caller_whose_reply_was_lost_gets_the_same_grant(store: Store) {
    let service = store.serve();
    for operation in service.token_and_key().await {
        let first = operation.grant("a").await.is(200, "granted");
        operation.grant("b").await.is(409, "already_granted");
        assert_eq!(operation.grant("a").await.json, first.json);
    }
}

async fn a_token_expires_but_its_neighbours_do_not(store: Store) {
    let service = store.serve();
    let older = service.token(page()).await;
    let brief = service
        .token(json!({"scope": "checkout", "subject": "42", "ttl_seconds": 1}))
        .await;
    pause(1100).await;
    brief.grant("a").await.is(410, "token_invalid");
    // An expired token takes no place under the cap.
    service
        .token(json!({"scope": "checkout", "subject": "42", "max_live": 2}))
        .await;
    older.grant("a").await.is(200, "granted");
}

async fn the_cap_pushes_out_the_oldest(store: Store) {
    let service = store.serve();
    let mut tabs = Vec::new();
    for _ in 0..34 {
        tabs.push(service.token(page()).await);
    }
    for index in [2, 33, 17].into_iter().chain(3..17).chain(18..33) {
        tabs[index].grant("a").await.is(200, "granted");
    }
    tabs[0].grant("a").await.is(410, "token_invalid");
    tabs[1].grant("a").await.is(410, "token_invalid");
    assert_eq!(service.metric("tokens_pushed_out_total").await, 2.0);
}

async fn with_max_live_1_a_new_page_replaces_the_old(store: Store) {
    let service = store.serve();
    let (used, old) = (service.token(page()).await, service.token(page()).await);
    let other_user = service
        .token(json!({"scope": "checkout", "subject": "43"}))
        .await;
    used.grant("a").await.is(200, "granted");
    let new = service
        .token(json!({"scope": "checkout", "subject": "42", "max_live": 1}))
        .await;
    old.grant("a").await.is(410, "token_invalid");
    used.grant("b").await.is(409, "already_granted");
    new.grant("a").await.is(200, "granted");
    other_user.grant("a").await.is(200, "granted");
}

async fn there_is_no_cap_without_a_subject(store: Store) {
    let service = store.serve();
    let first = service.token(json!({"max_live": 1})).await;
    Reply::of(service.request("/tokens")).await.is(201, "");
    service.token(json!({"max_live": 1})).await;
    first.grant("a").await.is(200, "granted");
}

async fn the_parts_of_an_identity_never_run_together(store: Store) {
    let service = store.serve();
    let token = service.token(json!({"scope": "a", "subject": "b"})).await;
    token.grant("a").await.is(200, "granted");
    for (scope, subject, key) in [
        ("a", "b", token.identity["token"].as_str().unwrap()),
        ("a:b", "c", "d"),
        ("a", "b:c", "d"),
        ("a", "b", "c:d"),
        ("ab", "c", "d"),
        ("a", "bc", "d"),
        ("a", "b", "cd"),
        ("a", "b", "CD"),
        ("a", "b", "cd "),
        ("a", "b", "cd\0"),
        ("{a}", "'; DROP TABLE ledger; --", "\r\nFLUSHALL\r\n"),
    ] {
        let claim = json!({"scope": scope, "subject": subject, "key": key});
        service.post("/keys/claim", &claim).await.is(200, "granted");
        service
            .post("/keys/claim", &claim)
            .await
            .is(409, "already_granted");
    }
}
