use crate::harness::*;

fn strict(url: &str) -> Setup {
    Setup::on(url).set("store.require_durable", true)
}

#[tokio::test]
async fn each_risk_is_a_warning_with_its_fix_and_a_refusal_if_durability_is_required() {
    for (config, risk, fix) in [
        (format!("{DURABLE}\nmaxmemory-policy volatile-lru"), "eviction", "noeviction"),
        (String::new(), "no_persistence", "appendonly yes"),
        ("appendonly yes\nappendfsync everysec".into(), "lazy_fsync", "appendfsync always"),
    ] {
        let redis = Redis::start(&config);
        let service = Setup::on(&redis.url()).start();
        assert_has(&service.process.log(), fix);
        assert_eq!(service.metric(&format!("store_risk{{risk=\"{risk}\"}}")).await, 1.0);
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
    eventually("it refuses", async || service.post("/tokens", "{}").await.status == 503).await;
    service.key("k").grant("a").await.is(503, "store_unavailable");
    redis.run("CONFIG SET maxmemory-policy noeviction");
    service.until_ready().await;
    service.key("k").grant("b").await.is(200, "granted");
    assert_eq!(service.metric("store_risk{risk=\"eviction\"}").await, 0.0);
}

#[test]
fn what_cannot_be_seen_is_only_a_warning() {
    let redis = Redis::start(&format!("{DURABLE}\nrename-command CONFIG \"\""));
    assert_has(&strict(&redis.url()).start().process.log(), "does not show all its settings");
}

#[test]
fn replicas_that_are_not_waited_for_are_a_warning() {
    let primary = Redis::start(DURABLE);
    let _replica = primary.replica("");
    assert_has(&strict(&primary.url()).start().process.log(), "store.min_replicas");
    let (passed, findings) = strict(&primary.url()).set("store.min_replicas", 1).arg("check").finish();
    assert!(passed && !findings.contains("warning"), "{findings}");
    let too_many = Setup::new().set("store.url", primary.url()).set("store.min_replicas", 2);
    assert_has(&too_many.arg("check").refusal(), "fewer replicas");
}

#[test]
fn an_old_server_is_refused() {
    let redis = Redis::start("");
    let proxy = Proxy::start(redis.port);
    proxy.set(Mode::FeignRedis6);
    assert_has(&Setup::on(&proxy.url()).refusal(), "needs Redis 7.0 or later");
}

#[test]
fn check_fails_where_redis_is_absent() {
    assert_has(&Setup::on(&format!("redis://127.0.0.1:{}", free_port())).arg("check").refusal(), "cannot be reached");
}
