//! A part that fails must not take the rest with it.

use crate::harness::*;

#[tokio::test(flavor = "multi_thread")]
async fn one_shard_without_its_replica_leaves_the_instance_ready() {
    let mut cluster = Cluster::start(1, "");
    let setup = Setup::new()
        .set("store.url", cluster.url())
        .set("store.min_replicas", 1);
    let service = setup.clone().start();
    eventually("every shard serves", async || {
        service.metric("store_shards_down").await == 0.0
    })
    .await;
    let replica = cluster.replica_of(0);
    cluster.nodes[replica].process.kill();
    assert_eq!(service.metric("store_shards_down").await, 1.0);
    service.get("/readyz").await.is(200, "ready");
    assert_has(&setup.arg("check").refusal(), "1 of 3 shards");
}

#[tokio::test]
async fn a_full_redis_refuses_only_new_tokens_and_records() {
    let redis = Redis::start("");
    let mut service = Setup::on(&redis.url()).start();
    let unused = service.token(json!({})).await;
    let (done, failed) = (service.token_and_key().await, service.token_and_key().await);
    for operation in done.iter().chain(&failed) {
        operation.lease("a", 60).await.is(200, "granted");
    }
    redis.run("CONFIG SET maxmemory 1");
    service.restart();

    let new = service.key("new");
    for refused in [
        service.post("/tokens", "{}").await,
        unused.via(&service).grant("a").await,
        new.grant("a").await,
        new.cancel().await,
    ] {
        assert_has(&refused.is(503, "store_unavailable").text, "is full");
    }
    for (done, failed) in done.iter().zip(&failed) {
        let (done, failed) = (done.via(&service), failed.via(&service));
        done.lease("a", 90).await.is(200, "granted");
        done.complete("a", json!(7)).await.is(200, "completed");
        assert_eq!(
            done.grant("b").await.is(409, "already_completed").json["result"],
            7
        );
        done.status().await.is(200, "completed");
        failed.release("a").await.is(200, "released");
    }
    service.get("/readyz").await.is(200, "ready");
    assert_eq!(
        service.metric("store_risk{risk=\"memory_full\"}").await,
        1.0
    );

    redis.run("CONFIG SET maxmemory 0");
    unused.via(&service).grant("a").await.is(200, "granted");
    eventually("the risk ends", async || {
        service.metric("store_risk{risk=\"memory_full\"}").await == 0.0
    })
    .await;
}

#[tokio::test]
async fn a_log_pipe_that_nobody_reads_costs_only_log_lines() {
    // The service holds the pipe's reading end itself, and never reads it.
    let setup = Setup::new()
        .set("log.requests", true)
        .after_shell("mkfifo pipe; echo listening; exec 2<>pipe");
    let mut service = setup.start();
    wait_until("it listens", || {
        std::net::TcpStream::connect(("127.0.0.1", service.port)).is_ok()
    });
    let mut connection = Raw::open(service.port);
    for _ in 0..12_000 {
        connection = connection.send("GET /healthz HTTP/1.1\r\nhost: test\r\n\r\n");
        connection.reply().is(200, "alive");
    }
    service.key("k").grant("a").await.is(200, "granted");
    assert!(service.metric("log_lines_dropped_total").await > 0.0);
    service.process.signal("TERM");
    assert!(service.process.wait().success());
}

#[tokio::test]
async fn a_command_that_redis_refuses_inside_the_script_is_named() {
    let without_time = Redis::start("rename-command TIME \"\"");
    assert_has(
        &Setup::on(&without_time.url()).refusal(),
        "the command TIME",
    );

    let redis = Redis::start("");
    let service = Setup::on(&redis.url()).start();
    redis.run("ACL SETUSER default -zadd");
    service
        .key("k")
        .grant("a")
        .await
        .is(503, "store_unavailable");
    service.process.logs("the command ZADD");
}
