use futures_util::future::join_all;

use crate::{harness::*, ledger::waiting::until_waiting};

const MIB: usize = 1 << 20;

fn large_completion(key: usize) -> String {
    json!({"scope": "pay", "subject": 42, "key": key, "attempt": "a", "result": "x".repeat(MIB - 200)}).to_string()
}

#[tokio::test]
async fn slow_headers_and_bodies_get_408_while_an_idle_connection_lives_on() {
    let service = Setup::new()
        .set("limits.header_timeout", "300ms")
        .set("limits.body_timeout", "300ms")
        .start();
    let mut idle = Raw::open(service.port).post("/tokens", "{}");
    idle.reply().is(201, "");
    Raw::open(service.port)
        .send("POST /tokens HTTP/1.1\r\nhost: te")
        .reply()
        .is(408, "request_timeout");
    Raw::open(service.port)
        .send(Raw::head("/tokens", 10) + "{")
        .reply()
        .is(408, "request_timeout");

    let mut idle = idle.post("/tokens", "{}");
    idle.reply().is(201, "");
    idle.send("POST /tok").reply().is(408, "request_timeout");
}

#[test]
fn an_idle_connection_is_closed_in_the_end_but_a_waiting_one_is_not() {
    let service = Setup::new().set("limits.idle_timeout", "500ms").start();
    let claim = r#"{"scope":"s","subject":1,"key":1,"wait_ms":1200}"#;
    Raw::open(service.port)
        .post("/keys/claim", claim)
        .reply()
        .is(200, "granted");
    let mut waiter = Raw::open(service.port).post("/keys/claim", claim);
    waiter.reply().is(409, "already_granted");
    assert_eq!(waiter.until_closed(), "");
}

#[test]
fn an_oversized_body_is_refused_whether_announced_or_chunked() {
    let service = Setup::new().set("limits.body_bytes", 100).start();
    Raw::open(service.port)
        .send(Raw::head("/tokens", 101))
        .reply()
        .is(413, "too_large");
    let head = "POST /tokens HTTP/1.1\r\nhost: test\r\ncontent-type: application/json\r\ntransfer-encoding: chunked\r\n\r\n";
    Raw::open(service.port)
        .send(format!("{head}65\r\n{}\r\n", " ".repeat(101)))
        .reply()
        .is(413, "too_large");
    Raw::open(service.port)
        .post("/tokens", &" ".repeat(8 * MIB))
        .reply()
        .is(413, "too_large");
}

#[test]
fn a_reply_says_that_the_connection_ends_exactly_when_the_body_was_left_unread() {
    let service = Setup::new()
        .set("limits.body_bytes", 100)
        .set("limits.body_timeout", "200ms")
        .start();
    let unread = [
        (Raw::head("/tokens", 101), 413),
        (Raw::head("/tokens", 10), 408),
        (
            Raw::head("/tokens", 10).replace("application/json", "text/plain") + "{",
            415,
        ),
        (Raw::head("/tokens?subject=42", 10), 400),
        (Raw::head("/nowhere", 10), 404),
        (Raw::head("/healthz", 10), 405),
        (Raw::head("/healthz", 10).replace("POST", "GET"), 200),
    ];
    for (request, status) in unread {
        let mut connection = Raw::open(service.port).send(&request);
        let reply = connection.reply();
        assert_eq!(reply.status, status, "{request}");
        assert_eq!(reply.headers["connection"], "close", "{request}");
        assert_eq!(connection.until_closed(), "");
    }

    let mut connection = Raw::open(service.port);
    for (path, body, status) in [
        ("/tokens", "{", 400),
        ("/nowhere", "", 404),
        ("/tokens", "", 201),
        ("/tokens", "{}", 201),
    ] {
        connection = connection.post(path, body);
        let reply = connection.reply();
        assert_eq!(
            (reply.status, reply.headers.get("connection")),
            (status, None)
        );
    }
}

#[tokio::test]
async fn past_the_connection_limit_calls_get_503_and_probes_still_answer() {
    let service = Setup::new().set("limits.connections", 8).start();
    let mut seated: Vec<_> = (0..8)
        .map(|_| Raw::open(service.port).post("/tokens", "{}"))
        .collect();
    for connection in &mut seated {
        connection.reply().is(201, "");
    }
    service.post("/tokens", "{}").await.is(503, "overloaded");
    service.get("/healthz").await.is(200, "alive");
    service.get("/readyz").await.is(200, "ready");
    service.process.logs("limits.connections is reached");
    drop(seated);
    eventually("it serves again", async || {
        service.post("/tokens", "{}").await.status == 201
    })
    .await;
}

#[tokio::test]
async fn under_a_256_mib_cap_connections_with_no_key_give_way_to_callers() {
    const KEY: &str = "a-key-of-sixteen-characters";
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let setup = Setup::new()
        .set("auth.clients.a.key", KEY)
        .set("server.threads", 1)
        .set("limits.header_timeout", "80s");
    let service = setup.after_shell("ulimit -d 262144").start();
    let call =
        format!("POST /tokens HTTP/1.1\r\nhost: test\r\nauthorization: Bearer {KEY}\r\n\r\n");
    let mut early = Raw::open(service.port).send(&call);
    early.reply().is(201, "");

    let unread_pages = "GET /openapi.yaml HTTP/1.1\r\nhost: test\r\n\r\n".repeat(3);
    for opening in [
        String::new(),
        unread_pages,
        format!("POST /tokens HTTP/1.1\r\nx: {}", "x".repeat(15_000)),
    ] {
        let _keyless: Vec<_> = (0..4400)
            .map(|_| Raw::open(service.port).send(&opening))
            .collect();
        Raw::open(service.port).send(&call).reply().is(201, "");
        early = early.send(&call);
        early.reply().is(201, "");
    }
    service.process.logs("closing the oldest");
}

#[tokio::test]
async fn past_the_waiter_limit_a_duplicate_gets_its_409_without_waiting() {
    let service = Setup::new()
        .set("limits.waiters", 1)
        .set("fields.wait_ms.max", 600_000)
        .start();
    let operation = service.key("k");
    operation.grant("a").await.is(200, "granted");
    let _waiter = tokio::spawn(Reply::try_of(
        operation.request("grant", json!({"wait_ms": 600_000})),
    ));
    until_waiting(&service, 1).await;
    operation
        .call("grant", json!({"wait_ms": 600_000}))
        .await
        .is(409, "already_granted");
}

#[tokio::test]
async fn stalled_readers_of_a_large_result_hold_up_no_complete_and_no_modest_replay() {
    let service = Setup::new().start();
    for key in 0..3 {
        service.key(key).grant("a").await.is(200, "granted");
    }
    service
        .post("/keys/complete", large_completion(0))
        .await
        .is(200, "completed");
    let status = r#"{"scope":"pay","subject":42,"key":0}"#;
    // More than the kernel's buffers take.
    let requests = (Raw::head("/keys/status", status.len()) + status).repeat(12);
    let _stalled: Vec<_> = (0..40)
        .map(|_| Raw::open(service.port).send(&requests))
        .collect();
    eventually("they fill their part", async || {
        service.key(0).status().await.status == 503
    })
    .await;

    service
        .key(1)
        .complete("a", json!("x".repeat(20_000)))
        .await
        .is(200, "completed");
    service.key(1).grant("b").await.is(409, "already_completed");
    service
        .post("/keys/complete", large_completion(2))
        .await
        .is(200, "completed");
}

#[tokio::test]
async fn past_the_queue_limit_a_call_gets_503() {
    let redis = Redis::start("");
    let service = Setup::on(&redis.url()).set("limits.queued", 4).start();
    redis.process.signal("STOP");
    let calls: Vec<_> = (0..40)
        .map(|_| tokio::spawn(Reply::of(service.request("/tokens"))))
        .collect();
    eventually("some are refused", async || {
        calls.iter().any(|call| call.is_finished())
    })
    .await;
    service.get("/healthz").await.is(200, "alive");
    redis.process.signal("CONT");
    let outcomes: std::collections::BTreeSet<_> = join_all(calls)
        .await
        .into_iter()
        .map(|reply| reply.unwrap().outcome().to_owned())
        .collect();
    assert_eq!(Vec::from_iter(outcomes), ["", "overloaded"]);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn running_out_of_descriptors_neither_stops_nor_spins_it() {
    let service = Setup::new().after_shell("ulimit -n 32").start();
    let silent: Vec<_> = (0..100)
        .map(|_| Raw::open(service.port).post("/tokens", "{}"))
        .collect();
    wait_until("descriptors run out", || {
        service.process.log().contains("cannot accept connections")
    });
    let is_running = || {
        std::fs::read_to_string(format!("/proc/{}/stat", service.process.id()))
            .unwrap()
            .contains(") R ")
    };
    let mut seen_running = 0;
    for _ in 0..50 {
        seen_running += u32::from(is_running());
        pause(7).await;
    }
    assert!(seen_running < 45, "a spinning process is never asleep");
    drop(silent);
    eventually("it serves again", async || {
        service.post("/tokens", "{}").await.status == 201
    })
    .await;
    assert!(service.process.log().lines().count() < 6);
}

on_every_store!(under_a_256_mib_cap_it_survives_slow_connections_and_floods);

async fn under_a_256_mib_cap_it_survives_slow_connections_and_floods(store: Store) {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let service = store
        .setup()
        .set("server.threads", 1)
        .set("store.timeout", "80s")
        // On a busy machine, 400 large bodies take longer than the default allows.
        .set("limits.body_timeout", "80s")
        .after_shell("ulimit -d 262144")
        .start();
    for key in 0..400 {
        service.key(key).grant("a").await.is(200, "granted");
    }
    let openings = [
        String::new(),
        format!("POST /tokens HTTP/1.1\r\nx: {}", "x".repeat(12_000)),
        Raw::head("/tokens", MIB) + &" ".repeat(8000),
    ];
    let slow: Vec<_> = (0..2000)
        .map(|index| Raw::open(service.port).send(&openings[index % 3]))
        .collect();

    let body = large_completion(0);
    let mut replies = join_all((0..400).map(|key| {
        service.post(
            "/keys/complete",
            body.replace("\"key\":0", &format!("\"key\":{key}")),
        )
    }))
    .await;
    eventually("a large result is kept", async || {
        service.post("/keys/complete", &body).await.status == 200
    })
    .await;
    replies.extend(
        join_all((0..400).map(|_| Reply::of(service.key(0).request("status", json!({}))))).await,
    );
    for reply in replies {
        assert!(
            matches!(reply.outcome(), "completed" | "overloaded"),
            "{}\n{}",
            reply.outcome(),
            service.process.log()
        );
    }

    service
        .token(json!({}))
        .await
        .grant("a")
        .await
        .is(200, "granted");
    drop(slow);
    eventually("large bodies pass again", async || {
        service
            .post("/keys/complete", large_completion(1))
            .await
            .status
            == 200
    })
    .await;
}

#[tokio::test]
async fn large_bodies_past_the_budget_get_503_while_small_ones_pass() {
    let service = Setup::new()
        .set("limits.buffered_bytes", 2 * MIB)
        .set("limits.body_timeout", "80s")
        .start();
    let unfinished =
        || Raw::open(service.port).send(Raw::head("/tokens", MIB) + &" ".repeat(MIB - 1));
    let hogs = [unfinished(), unfinished()];
    pause(500).await;
    service
        .post("/keys/complete", large_completion(0))
        .await
        .is(503, "overloaded");
    service.post("/tokens", "{}").await.is(201, "");
    drop(hogs);
    eventually("the budget is free", async || {
        service
            .post("/keys/complete", large_completion(0))
            .await
            .status
            == 409
    })
    .await;
}
