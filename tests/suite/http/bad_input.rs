use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use crate::harness::*;

const ROUTES: [&str; 11] = [
    "/tokens",
    "/tokens/consume",
    "/tokens/complete",
    "/tokens/release",
    "/tokens/cancel",
    "/tokens/status",
    "/keys/claim",
    "/keys/complete",
    "/keys/release",
    "/keys/cancel",
    "/keys/status",
];

#[track_caller]
fn names(reply: Reply, cause: &str) {
    let reply = reply.is(400, "invalid_request");
    assert_has(reply.json["detail"].as_str().unwrap(), cause);
    assert!(reply.text.len() < 500, "a large value came back");
}

on_every_store!(
    a_bad_field_is_named_and_nothing_changes,
    requests_without_a_key_share_no_record,
    a_bad_request_is_refused_in_the_usual_form,
    input_as_people_send_it_is_the_same_as_clean_input,
    random_and_mutated_bodies_never_give_a_500
);

async fn a_bad_field_is_named_and_nothing_changes(store: Store) {
    let service = store.serve();
    let long = |chars| json!("é".repeat(chars));
    let too_deep = (0..129).fold(json!(1), |inner, _| json!([inner]));
    let wrong = [
        (
            "scope",
            vec![json!(""), json!(7), long(129), long(200_000), json!(["a"])],
        ),
        (
            "subject",
            vec![
                json!(""),
                json!(1.5),
                json!(1e20),
                json!(-1e19),
                json!(true),
                long(256),
                json!({}),
            ],
        ),
        ("attempt", vec![json!(""), json!(7), long(129)]),
        (
            "lease_seconds",
            vec![json!(0), json!(86_401), json!(-1), json!("30"), json!(1.5)],
        ),
        ("wait_ms", vec![json!(-1), json!(30_001), json!(false)]),
        ("fingerprint", vec![too_deep]),
        ("user_id", vec![json!(42), json!(null)]),
        ("result", vec![json!(1)]),
    ];
    for operation in service.token_and_key().await {
        for (field, values) in &wrong {
            for value in values {
                names(operation.call("grant", json!({*field: value})).await, field);
            }
        }
        let name = if operation.is_token() { "token" } else { "key" };
        names(
            operation
                .call("grant", json!({"attempt": operation.identity[name]}))
                .await,
            "attempt",
        );
        names(operation.call("grant", json!({name: null})).await, name);
        names(operation.call("grant", json!({name: [1]})).await, name);
        names(
            operation
                .call("grant", json!({"x".repeat(100_000): 1}))
                .await,
            "unknown field",
        );
        names(operation.call("complete", json!({})).await, "attempt");
        names(
            operation.call("release", json!({"attempt": null})).await,
            "attempt",
        );
        names(
            operation.call("cancel", json!({"attempt": "a"})).await,
            "attempt",
        );
        assert_eq!(
            operation.grant("a").await.is(200, "granted").json["fence"],
            1
        );
    }
    for (field, value) in [
        ("ttl_seconds", 0),
        ("ttl_seconds", 604_801),
        ("max_live", 0),
        ("max_live", 257),
        ("token", 1),
    ] {
        names(service.post("/tokens", json!({field: value})).await, field);
    }
    let token = service.token(json!({})).await;
    names(
        token
            .grant(&token.identity["token"].as_str().unwrap().to_uppercase())
            .await,
        "attempt",
    );
}

async fn requests_without_a_key_share_no_record(store: Store) {
    let service = store.serve();
    for _twice in 0..2 {
        names(
            service
                .post("/keys/claim", json!({"scope": "s", "subject": "u"}))
                .await,
            "`key`",
        );
        for field in ["key", "scope", "subject"] {
            for nothing in [json!(null), json!("")] {
                names(
                    service
                        .key("k")
                        .call("grant", json!({field: nothing}))
                        .await,
                    field,
                );
            }
        }
    }
    let stored: i64 = match &store {
            Store::Postgres(server) => server.query("SELECT (SELECT count(*) FROM idemtoken.ledger) + (SELECT count(*) FROM idemtoken.live_tokens)").parse().unwrap(),
            Store::Redis(redis) => redis.record_keys().len() as i64,
            Store::Sqlite(_) => rusqlite::Connection::open(store.file()).unwrap()
                .query_row("SELECT count(*) FROM ledger WHERE expires_at > 0", [], |row| row.get(0)).unwrap(),
        };
    assert_eq!(stored, 0);
}

async fn a_bad_request_is_refused_in_the_usual_form(store: Store) {
    let service = store.serve();
    for broken in [
        "{",
        r#"{"scope":"a",}"#,
        r#"{"scope":"a"} x"#,
        "[1]",
        "null",
        "scope=a",
    ] {
        names(service.post("/tokens", broken).await, "JSON");
    }
    names(
        service
            .post("/tokens", r#"{"subject":null,"\u0073ubject":"b"}"#)
            .await,
        "duplicate field `subject`",
    );
    names(
        service.post("/tokens?subject=42", "{}").await,
        "query string",
    );
    names(
        Reply::of(
            service
                .json_request("/tokens", "")
                .body(&b"{\"scope\":\"\xff\"}"[..]),
        )
        .await,
        "UTF-8",
    );
    names(
        Reply::of(service.request("/tokens/consume")).await,
        "`token`",
    );

    Reply::of(service.request("/tokens").body("{}"))
        .await
        .is(415, "unsupported_media_type");
    let form = service
        .request("/tokens")
        .header("content-type", "application/x-www-form-urlencoded");
    Reply::of(form.body(r#"{"subject":"42"}"#))
        .await
        .is(415, "unsupported_media_type");
    service
        .post("/tokens", " ".repeat((1 << 20) - 2) + "{}")
        .await
        .is(201, "");
    service
        .post("/tokens", " ".repeat((1 << 20) - 1) + "{}")
        .await
        .is(413, "too_large");
    service
        .post("/token/consume", "{}")
        .await
        .is(404, "not_found");
    assert_eq!(
        service
            .get("/tokens")
            .await
            .is(405, "method_not_allowed")
            .headers["allow"],
        "POST"
    );
    service
        .post("/metrics", "{}")
        .await
        .is(405, "method_not_allowed");
}

async fn input_as_people_send_it_is_the_same_as_clean_input(store: Store) {
    let service = store.serve();
    let claim = json!({"scope": "é".repeat(128), "subject": u64::MAX, "key": i64::MIN}).to_string();
    service.post("/keys/claim", &claim).await.is(200, "granted");
    let spelled = json!({
        "scope": "é".repeat(128), "subject": u64::MAX.to_string(), "key": i64::MIN.to_string(),
        "attempt": null, "fingerprint": null, "lease_seconds": 30.0, "wait_ms": null,
    });
    for body in [
        format!("\u{feff}{claim}"),
        format!("\r\n {claim}\r\n"),
        format!("{spelled:#}"),
    ] {
        service
            .post("/keys/claim", body)
            .await
            .is(409, "already_granted");
    }
    for label in [
        "application/json; charset=ISO-8859-1",
        "Application/JSON;charset=utf-8",
        "application/vnd.shop+json",
        "application/json, application/json",
        "application/json; charset=utf-8,application/json",
    ] {
        Reply::of(
            service
                .request("/keys/claim")
                .header("content-type", label)
                .body(claim.clone()),
        )
        .await
        .is(409, "already_granted");
    }
    for (header, value) in [
        ("content-encoding", "UTF-8"),
        ("content-encoding", "utf8"),
        ("content-encoding", "identity"),
        ("content-encoding", ""),
        ("content-type", "application/json"),
    ] {
        let request = service.json_request("/keys/claim", &claim);
        Reply::of(request.header(header, value))
            .await
            .is(409, "already_granted");
    }
    let chunks: String = claim
        .split_inclusive(',')
        .map(|chunk| format!("{:x}\r\n{chunk}\r\n", chunk.len()))
        .collect();
    let head = "POST /keys/claim HTTP/1.1\r\nhost: test\r\ncontent-type: application/json\r\ntransfer-encoding: chunked\r\n\r\n";
    Raw::open(service.port)
        .send(format!("{head}{chunks}0\r\n\r\n"))
        .reply()
        .is(409, "already_granted");
}

async fn random_and_mutated_bodies_never_give_a_500(store: Store) {
    let service = store.serve();
    let mut random = StdRng::seed_from_u64(1);
    let token = service
        .token(json!({"scope": "s", "subject": 1}))
        .await
        .identity["token"]
        .to_string();
    let scraps = [
        "null",
        "1e999999999999",
        "-0",
        "\"\\ud800\"",
        "[[{}]]",
        "\"\"",
        "1e-9",
        "0e99999999999",
        "{\"\":[1,\"]\"]}",
        "\\",
        ",",
        "\0",
    ];
    let mut statuses = std::collections::BTreeSet::new();
    for route in ROUTES.repeat(200) {
        let mut fields = vec![("scope", "\"s\""), ("subject", "1")];
        fields.extend(match route.rsplit_once('/').unwrap() {
            ("", _) => vec![("ttl_seconds", "60"), ("max_live", "256")],
            ("/keys", _) => vec![("key", *["1", "2", "3"].choose(&mut random).unwrap())],
            _ => vec![("token", &token[..])],
        });
        fields.extend(match route.rsplit('/').next().unwrap() {
            "claim" | "consume" => vec![
                ("attempt", "\"a\""),
                ("fingerprint", "{\"a\":[1.5]}"),
                ("lease_seconds", "5"),
            ],
            "complete" => vec![("attempt", "\"a\""), ("result", "[1]")],
            "release" => vec![("attempt", "\"a\"")],
            _ => vec![],
        });
        let mut members = Vec::new();
        for (name, value) in fields {
            let value = if random.random_bool(0.2) {
                scraps.choose(&mut random).unwrap()
            } else {
                value
            };
            members.push(format!("\"{name}\":{value}"));
        }
        let mut body = format!("{{{}}}", members.join(",")).into_bytes();
        let at = random.random_range(0..body.len());
        match random.random_range(0..8) {
            0 => body.truncate(at),
            1 => body[at] = random.random(),
            2 => body.insert(at, random.random_range(b' '..b'~')),
            3 => random.fill(&mut body[..]),
            _ => {}
        }
        let reply = Reply::of(service.json_request(route, "").body(body.clone())).await;
        assert!(
            reply.status < 500,
            "{route} {}: {}",
            String::from_utf8_lossy(&body),
            reply.text
        );
        statuses.insert(reply.status);
    }
    assert!(
        statuses.is_superset(&[200, 201, 400, 409, 410].into()),
        "{statuses:?}"
    );
}

#[tokio::test]
async fn an_attempt_too_short_to_be_random_gets_no_grant_but_can_settle_one() {
    let store = Store::redis().durable();
    let service = Setup::with_only(&store.url()).start();
    for operation in service.token_and_key().await {
        for attempt in ["1", "elevenchars"] {
            assert_has(
                &operation
                    .grant(attempt)
                    .await
                    .is(400, "invalid_request")
                    .text,
                "12 to 128 characters",
            );
        }
        operation
            .via(&store.serve())
            .grant("1")
            .await
            .is(200, "granted");
        operation.release("1").await.is(200, "released");
        operation.grant("twelve chars").await.is(200, "granted");
    }
}

#[tokio::test]
async fn what_real_programs_send_is_taken_or_refused_by_its_name() {
    let service = Setup::new().start();
    service.post("/tokens", "[]").await.is(201, "");
    names(service.post("/tokens/consume", "[]").await, "`token`");
    let quoted = service.post("/tokens", json!({"ttl_seconds": "600"})).await;
    names(
        quoted,
        "`ttl_seconds`: it must be an integer, and not a string",
    );
    let with_a_slash = service.post("/tokens/", "{}").await;
    assert_has(&with_a_slash.is(404, "not_found").text, "slash");

    let request = || service.json_request("/tokens", "");
    let gzip = request()
        .header("content-encoding", "gzip")
        .body(&b"\x1f\x8b"[..]);
    assert_has(
        &Reply::of(gzip).await.is(415, "unsupported_media_type").text,
        "uncompressed",
    );
    for utf_16 in [&b"\xff\xfe{\0}\0"[..], b"{\0}\0"] {
        names(Reply::of(request().body(utf_16)).await, "UTF-8");
    }
    let front = Raw::open(service.port)
        .send("GET / HTTP/1.1\r\nhost: test\r\n\r\n")
        .reply();
    assert_eq!(front.headers["location"], "docs/");
}

#[tokio::test]
async fn a_missing_value_or_a_rounded_id_begins_no_record() {
    let service = Setup::with_defaults().start();
    let claim = async |subject: &str, key: &str| {
        service
            .post(
                "/keys/claim",
                format!(r#"{{"scope":"pay","subject":{subject},"key":{key}}}"#),
            )
            .await
    };
    let rounded = [
        "1.87401234567890125E18",
        "1.8740123456789012e+18",
        "1e+18",
        "1874012345678901200.0",
    ];
    for id in rounded
        .iter()
        .flat_map(|id| [id.to_string(), format!("{id:?}")])
    {
        for refusal in [
            claim("42", &id).await,
            claim(&id, "1").await,
            service
                .post("/tokens", format!(r#"{{"subject":{id}}}"#))
                .await,
        ] {
            assert_has(&refusal.is(400, "invalid_request").text, "lost digits");
        }
    }
    for missing in [
        "undefined",
        "null",
        "None",
        "<nil>",
        "NaN",
        "[object Object]",
    ] {
        for refusal in [
            claim("42", &format!("{missing:?}")).await,
            service.key(missing).cancel().await,
        ] {
            assert_eq!(refusal.is(400, "invalid_request").json["reason"], "key");
        }
        service.key(missing).status().await.is(200, "unknown");
    }
    for good in [
        "1874012345678901249",
        "42.0",
        r#""1e5""#,
        r#""1234e567""#,
        r#""1.5""#,
        r#""nonetheless""#,
    ] {
        claim(r#""null""#, good).await.is(200, "granted");
    }
}
