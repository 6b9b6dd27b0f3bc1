//! An instance that has not yet noticed what became of its Redis.

use crate::harness::*;

#[tokio::test]
async fn a_writable_replica_grants_none_of_its_primarys_tokens() {
    let (primary, demoted) = (Redis::start(""), Redis::start("replica-read-only no"));
    let on_primary = Setup::with_only(&primary.url()).start();
    let on_demoted = Setup::with_only(&demoted.url()).start();
    demoted.run(&format!("REPLICAOF 127.0.0.1 {}", primary.port));
    wait_until("it is in step", || {
        demoted.info("master_link_status") == "up"
    });
    let token = on_primary.token(json!({})).await;
    wait_until("the replica has the token", || {
        demoted.record_keys().len() == 1
    });
    assert_eq!(demoted.info("master_replid"), primary.info("master_replid"));

    // The token is void there, or the instance has seen the role by now and refuses every call.
    let refusal = token.via(&on_demoted).grant("on the replica").await;
    assert!(
        matches!(refusal.outcome(), "token_invalid" | "store_unavailable"),
        "{}",
        refusal.text
    );
    token.grant("on the primary").await.is(200, "granted");
}

#[tokio::test]
async fn the_first_token_after_an_unseen_restart_can_be_consumed() {
    let mut redis = Redis::start("");
    let proxy = Proxy::start(redis.port);
    let service = Setup::with_only(&proxy.url()).start();
    service.token(json!({})).await;

    // The instance cannot learn the new history until it has drawn a token for the old one.
    proxy.set(Mode::HoldConnections);
    redis.restart();
    let mut issue = Raw::open(service.port).post("/tokens", "{}");
    // By the time that a later request is answered, the first has been read.
    assert_eq!(service.get("/healthz").await.status, 200);
    proxy.set(Mode::Pass);

    let token = &issue.reply().is(201, "").json["token"];
    let consume = service.post("/tokens/consume", json!({"token": token}));
    consume.await.is(200, "granted");
}
