use crate::harness::*;

fn strict(url: &str) -> Setup {
    Setup::on(url).set("store.require_durable", true)
}

#[tokio::test]
async fn each_risk_is_a_warning_with_its_fix_and_a_refusal_if_durability_is_required() {
    for (config, risk, fix) in [
        (
            format!("{DURABLE}\nmaxmemory-policy volatile-lru"),
            "eviction",
            "noeviction",
        ),
        (String::new(), "no_persistence", "appendonly yes"),
        (
            "appendonly yes\nappendfsync everysec".into(),
            "lazy_fsync",
            "appendfsync always",
        ),
    ] {
        let redis = Redis::start(&config);
        let service = Setup::on(&redis.url()).start();
        service.process.logs(fix);
        assert_eq!(
            service
                .metric(&format!("store_risk{{risk=\"{risk}\"}}"))
                .await,
            1.0
        );
        let (passed, findings) = Setup::on(&redis.url()).arg("check").finish();
        assert!(passed && findings.contains(fix), "{findings}");

        assert_has(&strict(&redis.url()).refusal(), fix);
        assert_has(&strict(&redis.url()).arg("check").refusal(), fix);
    }
}

#[tokio::test]
async fn a_redis_that_turns_unsafe_gets_503_until_it_is_mended() {
    let redis = Redis::start(DURABLE);
    let service = strict(&redis.url()).start();
    assert!(!service.process.log().contains("WARN"));
    redis.run("CONFIG SET maxmemory-policy allkeys-lru");
    eventually("it refuses", async || {
        service.post("/tokens", "{}").await.status == 503
    })
    .await;
    service
        .key("k")
        .grant("a")
        .await
        .is(503, "store_unavailable");
    redis.run("CONFIG SET maxmemory-policy noeviction");
    service.until_ready().await;
    service.key("k").grant("b").await.is(200, "granted");
    assert_eq!(service.metric("store_risk{risk=\"eviction\"}").await, 0.0);
}

#[tokio::test]
async fn a_redis_that_is_loading_its_log_is_not_taken_for_one_without_a_log() {
    let redis = Redis::start(DURABLE);
    let service = Setup::on(&redis.url()).start();
    redis
        .try_query::<()>(&[
            "EVAL",
            "for key = 1, 3000 do redis.call('SET', key, 'filler') end",
            "0",
        ])
        .unwrap();
    // A millisecond for each write makes the load outlast two of the service's inspections.
    redis.run("CONFIG SET key-load-delay 1000 loading-process-events-interval-bytes 1024");
    redis.run("DEBUG LOADAOF");
    service.until_ready().await;
    assert!(
        !service.process.log().contains("appendonly"),
        "{}",
        service.process.log()
    );
}

#[test]
fn require_durable_does_not_pass_what_it_cannot_see() {
    let redis = Redis::start(&format!("{DURABLE}\nrename-command CONFIG \"\""));
    assert_has(
        &strict(&redis.url()).refusal(),
        "does not show all its settings",
    );
    strict(&redis.url())
        .set("store.assume_durable", true)
        .start();
}

#[test]
fn replicas_that_are_not_waited_for_are_a_warning() {
    let primary = Redis::start(DURABLE);
    let replica = primary.replica(DURABLE);
    wait_until("both settle", || {
        primary.is_settled(1) && replica.is_settled(0)
    });
    strict(&primary.url())
        .start()
        .process
        .logs("store.min_replicas");
    let (passed, findings) = strict(&primary.url())
        .set("store.min_replicas", 1)
        .arg("check")
        .finish();
    assert!(passed && !findings.contains("warning"), "{findings}");
    let too_many = Setup::new()
        .set("store.url", primary.url())
        .set("store.min_replicas", 2);
    assert_has(&too_many.arg("check").refusal(), "fewer replicas");
}

#[test]
fn an_old_server_is_refused() {
    let redis = Redis::start("");
    let proxy = Proxy::start(redis.port);
    proxy.set(Mode::FeignRedis6);
    assert_has(
        &Setup::on(&proxy.url()).refusal(),
        "needs Redis 7.0 or later",
    );
}

#[test]
fn check_fails_where_redis_is_absent() {
    assert_has(
        &Setup::on(&format!("redis://127.0.0.1:{}", free_port()))
            .arg("check")
            .refusal(),
        "cannot be reached",
    );
}

#[test]
fn check_says_ok_only_about_what_it_saw() {
    let verdict = |setup: Setup| {
        let (passed, findings) = setup.arg("check").finish();
        assert!(passed, "{findings}");
        findings.lines().last().unwrap().to_owned()
    };
    let (sound, plain) = (Redis::start(DURABLE), Redis::start(""));
    let hidden = Redis::start(&format!("{DURABLE}\nrename-command CONFIG \"\""));
    assert!(verdict(strict(&sound.url())).starts_with("ok:"));
    assert!(verdict(Setup::on(&hidden.url())).starts_with("usable, with the risks above"));
    assert!(
        verdict(strict(&plain.url()).set("store.assume_durable", true))
            .starts_with("usable, on your word")
    );
}

#[test]
fn vouching_for_a_store_does_not_cover_eviction() {
    let redis = Redis::start("maxmemory-policy volatile-lru");
    assert_has(
        &strict(&redis.url())
            .set("store.assume_durable", true)
            .refusal(),
        "noeviction",
    );
}

#[test]
fn a_blocked_wait_is_named() {
    for config in [
        "rename-command WAIT \"\"",
        "user default on nopass ~* +@all -wait",
    ] {
        let redis = Redis::start(config);
        let setup = Setup::on(&redis.url()).set("store.min_replicas", 1);
        assert_has(&setup.refusal(), "blocks WAIT");
        assert_has(&setup.arg("check").refusal(), "blocks WAIT");
    }
}

/// A Cluster node with every slot and no INFO answers as such an endpoint does.
#[test]
fn an_endpoint_that_hides_shards_is_named() {
    let node = Redis::start(&format!(
        "cluster-enabled yes\ncluster-port {}\nrename-command INFO \"\"",
        free_port()
    ));
    node.run("CLUSTER ADDSLOTSRANGE 0 16383");
    wait_until("it is up", || {
        node.query::<String>("CLUSTER INFO")
            .contains("cluster_state:ok")
    });
    assert_has(
        &Setup::on(&node.url()).arg("check").refusal(),
        "shards that this endpoint hides",
    );
}

async fn shows(service: &Service, risk: &str) {
    eventually(risk, async || {
        service
            .metric(&format!("store_risk{{risk=\"{risk}\"}}"))
            .await
            > 0.0
    })
    .await;
}

#[tokio::test]
async fn replicas_that_are_unsynced_rewriting_or_chained_are_named() {
    let primary = Redis::start(DURABLE);
    let replica = primary.replica(DURABLE);
    let service = Setup::new()
        .set("store.url", primary.url())
        .set("store.min_replicas", 1)
        .start();
    service.until_ready().await;
    service.key("k").grant("a").await.is(200, "granted");

    let check = || service.setup.clone().arg("check").finish().1;
    let chained = replica.replica("");
    assert_has(
        &check(),
        &format!("{} has replicas that are not waited for", replica.port),
    );
    drop(chained);

    replica.run("CONFIG SET rdb-key-save-delay 8000000");
    replica.run("BGREWRITEAOF");
    assert_has(&check(), &format!("{} is rewriting its log", replica.port));

    primary.run("CONFIG SET repl-diskless-sync-delay 60");
    let _new = Redis::start(&format!("replicaof 127.0.0.1 {}", primary.port));
    shows(&service, "replica_unsynced").await;
}

#[tokio::test]
async fn a_half_moved_slot_is_named() {
    let cluster = Cluster::start(0, DURABLE);
    let service = Setup::on(&cluster.url()).start();
    let to: String = cluster.nodes[1].query("CLUSTER MYID");
    cluster.nodes[0].run(&format!("CLUSTER SETSLOT 7 MIGRATING {to}"));
    shows(&service, "slot_half_moved").await;
}

#[tokio::test]
async fn io_threads_are_named_on_redis_8_alone() {
    let redis = Redis::start(&format!("{DURABLE}\nio-threads 4"));
    let is_redis_8 = !redis.info("redis_version").starts_with("7.");
    assert_eq!(
        Setup::on(&redis.url())
            .start()
            .metric("store_risk{risk=\"io_threads\"}")
            .await,
        f64::from(is_redis_8)
    );
}

#[tokio::test]
async fn the_advice_on_persistence_keeps_the_records() {
    let mut redis = Redis::start("");
    let service = Setup::on(&redis.url()).start();
    service.key("k").grant("a").await.is(200, "granted");
    for step in ["CONFIG SET appendonly yes", "CONFIG SET appendfsync always"] {
        service.process.logs(step);
        redis.run(step);
    }
    wait_until("the log is written", || redis.is_settled(0));
    redis.run("CONFIG REWRITE");
    redis.restart();
    service.until_ready().await;
    service.key("k").grant("b").await.is(409, "already_granted");
}
