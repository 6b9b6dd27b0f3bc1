use crate::harness::*;

#[tokio::test]
async fn metrics_count_calls_by_route_and_outcome() {
    let service = Setup::new().start();
    for attempt in ["a", "b", "c"] {
        service.key("k").grant(attempt).await;
    }
    service.get("/no/such/route").await;
    for (series, value) in [
        (r#"calls_total{route="/keys/claim",outcome="granted"}"#, 1.0),
        (
            r#"calls_total{route="/keys/claim",outcome="already_granted"}"#,
            2.0,
        ),
        (r#"calls_total{route="other",outcome="not_found"}"#, 1.0),
        (
            r#"request_duration_seconds_count{route="/keys/claim"}"#,
            3.0,
        ),
        ("store_up", 1.0),
    ] {
        assert_eq!(service.metric(series).await, value, "{series}");
    }
    assert!(service.metric("store_duration_seconds_count").await >= 3.0);
    assert_eq!(
        service.process.log().lines().count(),
        1,
        "requests are logged only when asked for"
    );
}

#[tokio::test]
async fn a_request_id_comes_back_and_stays_text_in_the_log() {
    let id = r#"id-1" status=500 \n"#;
    for format in ["text", "json"] {
        let service = Setup::new()
            .set("log.requests", true)
            .set("log.format", format)
            .start();
        for path in [
            "/tokens",
            "/tokens/consume",
            "/nowhere",
            "/healthz",
            "/metrics",
        ] {
            assert_eq!(
                Reply::of(service.request(path).header("x-request-id", id))
                    .await
                    .headers["x-request-id"],
                id
            );
        }
        let page = Raw::open(service.port)
            .send("GET /metrics HTTP/1.1\r\nhost: test\r\nx-request-id: 7\r\n\r\n")
            .reply();
        assert_eq!(page.headers["x-request-id"], "7");
        let log = service.process.logs("/tokens/consume");
        let line = log.lines().nth(1).unwrap();
        if format == "json" {
            let line: Value = serde_json::from_str(line).unwrap();
            assert!(
                line["request_id"] == id && line["route"] == "/tokens" && line["status"] == 201,
                "{line}"
            );
        } else {
            assert_has(line, &format!("request_id={id:?}"));
        }
    }
}

#[tokio::test]
async fn nothing_private_reaches_a_log_or_a_metric_at_any_level() {
    let mut redis = Redis::start("user shop on >private-password ~* +@all");
    let url = redis.url().replace("//", "//shop:private-password@");
    let api_key = "private-api-key-0123456789";
    let service = Setup::on(&url)
        .set("auth.clients.a.key", api_key)
        .set("log.level", "trace")
        .set("log.requests", true)
        .start();
    let api = service.with_key(api_key);
    let token = api
        .token(json!({"scope": "private-scope", "subject": "private-subject"}))
        .await;
    for operation in [&token, &api.key("private-key")] {
        operation
            .call(
                "grant",
                json!({"attempt": "private-attempt", "fingerprint": "private"}),
            )
            .await
            .is(200, "granted");
        operation
            .complete("private-attempt", json!("private-result"))
            .await
            .is(200, "completed");
        operation
            .call("grant", json!({"private-field": 1}))
            .await
            .is(400, "invalid_request");
    }
    service
        .with_key("private-wrong-key")
        .post("/tokens?private", "{}")
        .await
        .is(401, "unauthorized");
    api.get("/private-path").await.is(404, "not_found");
    redis.run("ACL SETUSER shop resetkeys");
    token.status().await.is(503, "store_unavailable");
    redis.process.kill();
    token.status().await.is(503, "store_unavailable");

    let told =
        service.process.logs("the store is unavailable") + &service.get("/metrics").await.text;
    for private in [
        "private",
        "idem:{",
        token.identity["token"].as_str().unwrap(),
    ] {
        assert!(!told.contains(private), "{private} in {told}");
    }
}

const TRACE_ID: &str = "0af7651916cd43dd8448eb211c80319c";

on_every_store!(debug_shows_what_the_store_did_under_the_ids_of_its_request);

async fn debug_shows_what_the_store_did_under_the_ids_of_its_request(store: Store) {
    let service = store
        .setup()
        .set("log.level", "debug")
        .set("log.format", "json")
        .start();
    for id in ["first", "duplicate"] {
        let claim = service
            .request("/keys/claim")
            .header("content-type", "application/json");
        let traced = claim
            .header("x-request-id", id)
            .header("traceparent", format!("00-{TRACE_ID}-b7ad6b7169203331-01"));
        Reply::of(traced.body(r#"{"scope": "s", "subject": 1, "key": "k"}"#)).await;
    }
    let log = service.process.logs("already_granted");
    let lines = log
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    let told: Vec<_> = lines
        .filter(|line| line["span"]["trace_id"] == TRACE_ID)
        .map(|line| {
            json!([
                line["span"]["request_id"],
                line["message"],
                line["action"],
                line["outcome"]
            ])
        })
        .collect();
    let expected = json!([
        ["first", "store", "insert", "written"],
        ["first", "request", null, "granted"],
        ["duplicate", "store", "insert", "found a record"],
        ["duplicate", "request", null, "already_granted"],
    ]);
    assert_eq!(json!(told), expected);
}

#[tokio::test]
async fn the_request_line_has_the_trace_id_only_if_it_is_one() {
    let service = Setup::new().set("log.requests", true).start();
    for id in [
        TRACE_ID,
        &"0".repeat(32),
        &TRACE_ID[1..],
        &format!("+{}", &TRACE_ID[1..]),
        "private",
    ] {
        let request = service
            .request("/tokens")
            .header("traceparent", format!("00-{id}-b7ad6b7169203331-01"));
        assert_eq!(Reply::of(request).await.status, 201);
    }
    service.get("/healthz").await;
    let log = service.process.logs("/healthz");
    assert_eq!(log.matches("trace_id").count(), 1);
    assert_has(&log, &format!("trace_id={TRACE_ID:?}"));
}

#[tokio::test]
async fn a_warning_about_a_call_has_its_request_id() {
    let mut redis = Redis::start(DURABLE);
    let service = Setup::with_only(&redis.url())
        .set("auth.anonymous_admin", true)
        .start();
    let attempt = "an-attempt\nwith a line";
    let send = async |id: &str, key: &Operation, verb: &str, fields: Value| {
        Reply::of(key.request(verb, fields).header("x-request-id", id)).await
    };
    let key = service.key("k").first_sent_at(&now().await);
    key.grant(attempt).await.is(200, "granted");
    let restamped = key.clone().first_sent_at(&now().await);
    send("restamped", &restamped, "grant", json!({})).await;
    let correction = json!({"attempt": attempt, "state": "released"});
    send("corrected", &key, "override", correction).await;
    redis.process.kill();
    send("unserved", &key, "status", json!({})).await;

    let log = service.process.logs("the store is unavailable");
    for (id, warning) in [
        ("restamped", "a later first_sent_at"),
        ("corrected", &format!("attempt={attempt:?}")),
        ("unserved", "the store is unavailable"),
    ] {
        let line = log.lines().find(|line| line.contains(warning)).expect(&log);
        assert_has(line, &format!("request_id={id:?}"));
    }
}
