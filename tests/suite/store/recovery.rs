//! Each trouble gives 503 and fails /readyz but not /healthz, and then passes with no restart.

use crate::harness::*;

async fn is_out(service: &Service) {
    for key in 0..3 {
        service
            .key(key)
            .grant("a")
            .await
            .is(503, "store_unavailable");
    }
    service.get("/readyz").await.is(503, "store_unavailable");
    service.get("/healthz").await.is(200, "alive");
    assert_eq!(service.metric("store_up").await, 0.0);
}

async fn recovers_from(trouble: impl FnOnce(&mut Redis), cure: impl FnOnce(&mut Redis)) -> String {
    let mut redis = Redis::start(DURABLE);
    let service = Setup::new().set("store.url", redis.url()).start();
    let [token, key] = service.token_and_key().await;
    key.grant("a").await.is(200, "granted");
    trouble(&mut redis);
    is_out(&service).await;
    cure(&mut redis);
    service.until_ready().await;
    key.grant("b").await.is(409, "already_granted");
    let reply = token.grant("a").await;
    assert!(
        reply.status == 200 || reply.json["reason"] == "void",
        "{reply:?}"
    );
    service.key(0).grant("a").await.is(200, "granted");
    assert!(
        !service.setup.path("idemtoken.db").exists(),
        "it never falls back on another store"
    );
    service.process.log()
}

#[tokio::test]
async fn from_a_redis_that_is_absent_at_the_start() {
    let port = free_port();
    let service = Setup::on(&format!("redis://127.0.0.1:{port}")).start();
    for _ in 0..30 {
        is_out(&service).await;
    }
    let _redis = Redis::start_on(port, DURABLE);
    service.key(0).grant("a").await.is(200, "granted");
    let log = service.process.logs("works again");
    assert!(log.lines().count() <= 5, "{log}");
}

#[tokio::test]
async fn from_a_crash() {
    recovers_from(|redis| redis.process.kill(), Redis::restart).await;
}

#[tokio::test]
async fn from_a_freeze() {
    recovers_from(
        |redis| redis.process.signal("STOP"),
        |redis| redis.process.signal("CONT"),
    )
    .await;
}

#[tokio::test]
async fn from_a_demotion() {
    let demote = |redis: &mut Redis| redis.run(&format!("REPLICAOF 127.0.0.1 {}", free_port()));
    assert_has(
        &recovers_from(demote, |redis| redis.run("REPLICAOF NO ONE")).await,
        "is a replica",
    );
}

#[tokio::test]
async fn from_loading() {
    let slow_load =
        "key-load-delay 20000\nloading-process-events-interval-bytes 1024\nrdbcompression no";
    let mut redis = Redis::start(slow_load);
    let service = Setup::on(&redis.url()).start();
    redis
        .try_query::<()>(&[
            "EVAL",
            "for n = 1, 2000 do redis.call('SET', n, string.rep('x', 1024)) end",
            "0",
        ])
        .unwrap();
    service.key("k").grant("a").await.is(200, "granted");
    redis.run("SAVE");
    redis.restart();
    is_out(&service).await;
    service.process.logs("is loading");
    redis.run("CONFIG SET key-load-delay 0");
    service.until_ready().await;
    service.key("k").grant("b").await.is(409, "already_granted");
}

#[tokio::test]
async fn flushed_scripts_and_closed_connections_cost_no_call() {
    let redis = Redis::start("");
    let service = Setup::on(&redis.url()).start();
    for (key, trouble) in ["SCRIPT FLUSH", "CLIENT KILL TYPE normal"]
        .repeat(10)
        .into_iter()
        .enumerate()
    {
        redis.run(trouble);
        service.key(key).grant("a").await.is(200, "granted");
    }
}
