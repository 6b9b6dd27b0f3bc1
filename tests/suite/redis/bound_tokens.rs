//! A token names the Redis history that issued it, and is void under any other.

use crate::harness::*;

async fn issues_bound_tokens(service: &Service) -> bool {
    let token = service.token(json!({})).await;
    uuid::Uuid::parse_str(token.identity["token"].as_str().unwrap())
        .unwrap()
        .get_version_num()
        == 8
}

async fn is_void(token: &Operation) {
    for reply in [token.grant("new").await, token.cancel().await] {
        assert_eq!(reply.is(410, "token_invalid").json["reason"], "void");
    }
    assert_eq!(token.status().await.json, json!({"state": "unknown"}));
}

fn unwaited(redis: &Redis) -> Setup {
    Setup::on(&redis.url())
}

#[tokio::test]
async fn after_a_restart_from_a_snapshot_nothing_new_starts_and_what_survived_answers() {
    let mut redis = Redis::start("");
    // With a replica, the snapshot also holds the old replication id.
    drop(redis.replica(""));
    let mut service = unwaited(&redis).start();
    let mut tokens = Vec::new();
    for page in [json!({}), json!({"subject": 42})].iter().cycle().take(7) {
        tokens.push(service.token(page.clone()).await);
    }
    let [used, unused, released, done, finishing, failing, cancelled] = &tokens[..] else {
        unreachable!()
    };
    for token in [released, done, finishing, failing] {
        token.lease("a", 1).await.is(200, "granted");
    }
    released.release("a").await.is(200, "released");
    done.complete("a", json!(7)).await.is(200, "completed");
    cancelled.cancel().await.is(200, "cancelled");
    redis.run("SAVE");
    used.grant("a").await.is(200, "granted");
    released.grant("b").await.is(200, "granted");
    redis.restart();
    service.restart();
    service.until_ready().await;

    for token in [used, unused, released] {
        is_void(&token.via(&service)).await;
    }
    assert_eq!(service.metric("tokens_voided_total").await, 6.0);
    assert_eq!(
        done.grant("b").await.is(409, "already_completed").json["result"],
        7
    );
    cancelled.grant("b").await.is(409, "cancelled");
    pause(1100).await;
    finishing.grant("b").await.is(409, "already_granted");
    finishing.lease("a", 60).await.is(200, "granted");
    finishing.complete("a", json!(1)).await.is(200, "completed");
    failing.release("a").await.is(200, "released");
    is_void(failing).await;
    service
        .token(json!({}))
        .await
        .grant("a")
        .await
        .is(200, "granted");
}

#[tokio::test]
async fn of_two_primaries_only_the_issuer_grants() {
    let old = Redis::start("");
    let new = old.replica("");
    let on_old = unwaited(&old).start();
    let token = on_old.token(json!({})).await;
    wait_until("the replica has it", || new.record_keys().len() == 1);
    new.run("REPLICAOF NO ONE");
    let on_new = unwaited(&new).start();
    is_void(&token.via(&on_new)).await;
    token.grant("a").await.is(200, "granted");
}

#[tokio::test]
async fn a_node_that_is_demoted_resynced_and_promoted_under_an_open_connection_voids() {
    let node = Redis::start("");
    let stale = node.replica("");
    let service = unwaited(&node).start();
    let token = service.token(json!({})).await;
    wait_until("the replica has it", || stale.record_keys().len() == 1);
    stale.run("REPLICAOF NO ONE");
    token.grant("a").await.is(200, "granted");

    // Frozen, the service sees nothing of what follows.
    service.process.signal("STOP");
    node.run(&format!("REPLICAOF 127.0.0.1 {}", stale.port));
    wait_until("it has resynced", || {
        node.info("master_link_status") == "up"
    });
    node.run("REPLICAOF NO ONE");
    service.process.signal("CONT");
    is_void(&token).await;
    service
        .token(json!({}))
        .await
        .grant("a")
        .await
        .is(200, "granted");
}

#[tokio::test]
async fn a_new_connection_a_new_instance_and_script_flush_void_nothing() {
    let redis = Redis::start("");
    let service = unwaited(&redis).start();
    assert!(issues_bound_tokens(&service).await);
    let token = service.token(json!({})).await;
    redis.run("SCRIPT FLUSH");
    redis.run("CLIENT KILL TYPE normal");
    token.status().await.is(200, "issued");
    token
        .via(&unwaited(&redis).start())
        .grant("a")
        .await
        .is(200, "granted");
}

#[tokio::test]
async fn only_the_settings_decide_whether_tokens_are_bound() {
    let hidden_config = format!("{DURABLE}\nrename-command CONFIG \"\"");
    for (config, setting, value, binds) in [
        ("", "bind_tokens", "auto", true),
        ("appendonly yes", "bind_tokens", "auto", true),
        (&hidden_config, "bind_tokens", "auto", true),
        (DURABLE, "bind_tokens", "auto", true),
        (DURABLE, "bind_tokens", "always", true),
        ("", "bind_tokens", "never", false),
        ("", "assume_durable", "true", false),
    ] {
        let redis = Redis::start(config);
        let service = unwaited(&redis)
            .set(&format!("store.{setting}"), value)
            .start();
        assert_eq!(
            issues_bound_tokens(&service).await,
            binds,
            "{config} with {setting}={value}"
        );
        assert_eq!(service.metric("tokens_bound").await, f64::from(binds));
    }
}

#[tokio::test]
async fn a_hidden_history_stops_the_start_unless_the_operator_answers_for_it() {
    let (without_info, redis) = (
        Redis::start("rename-command INFO \"\""),
        Redis::start(DURABLE),
    );
    let not_in_scripts = Proxy::start(redis.port);
    not_in_scripts.set(Mode::RefuseInfoInScripts);
    for url in [without_info.url(), not_in_scripts.url()] {
        let setup = || Setup::with_only(&url);
        assert_has(
            &setup().refusal(),
            "allow +info, or set store.assume_durable",
        );
        let key = async |service: &Service| {
            assert!(!issues_bound_tokens(service).await);
            service
                .key(service.port)
                .first_sent_at(&now().await)
                .call("grant", json!({}))
                .await
        };
        let unbound = setup().set("store.bind_tokens", "never").start();
        assert_has(
            &key(&unbound).await.is(503, "store_unavailable").text,
            "hides INFO",
        );
        assert_eq!(
            unbound.metric("store_risk{risk=\"history_hidden\"}").await,
            1.0
        );
        key(&setup().set("store.assume_durable", true).start())
            .await
            .is(200, "granted");
    }
}
