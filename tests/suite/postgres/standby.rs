use crate::harness::*;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn no_answer_rests_on_a_row_that_the_synchronous_standby_lacks() {
    let mut primary = Postgres::start("");
    let mut standby = primary.standby();
    let service = Setup::new().set("store.url", primary.url()).set("store.timeout", "1s").start();
    service.until_ready().await;
    eventually("the risk is seen", async || service.metric("store_risk{risk=\"replicas_not_awaited\"}").await == 1.0)
        .await;
    // The service must wait even where the database's default is not to.
    primary.query("ALTER USER shop SET synchronous_commit = local");
    primary.set("synchronous_standby_names", "*");
    primary.query("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'shop'");
    service.until_ready().await;
    let key = service.key("k");

    standby.kill();
    key.grant("a").await.is(503, "store_unavailable");
    wait_until("the row shows, unreplicated", || primary.query("SELECT count(*) FROM idemtoken.ledger") == "1");
    for after_a_restart in [false, true] {
        if after_a_restart {
            primary.restart();
        }
        for read in [key.grant("a").await, key.grant("b").await, key.status().await, service.get("/readyz").await] {
            read.is(503, "store_unavailable");
        }
        wait_until("no connection is left behind", || {
            primary.query("SELECT count(*) <= 2 FROM pg_stat_activity WHERE usename = 'shop'") == "t"
        });
    }
    assert_has(&service.setup.clone().arg("check").refusal(), "fewer standbys");

    standby.restart();
    service.until_ready().await;
    key.grant("a").await.is(200, "granted");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_commit_whose_wait_someone_cancels_is_not_confirmed() {
    let primary = Postgres::start("");
    let service = Setup::on(&primary.url()).start();
    primary.set("synchronous_standby_names", "absent");
    let claim = tokio::spawn(Reply::of(service.key("k").request("grant", json!({}))));
    wait_until("it is answered", || {
        primary.query("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'");
        claim.is_finished()
    });
    claim.await.unwrap().is(503, "store_unavailable");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn fsync_and_synchronous_commit_are_risks_that_require_durable_refuses() {
    let server = Postgres::start("");
    let strict = || Setup::on(&server.url()).set("store.require_durable", true);
    assert_has(&strict().arg("check").finish().1, "\nok:");
    for setting in ["fsync", "synchronous_commit"] {
        server.set(setting, "off");
        let (passed, findings) = Setup::on(&server.url()).arg("check").finish();
        assert!(passed && findings.contains(&format!("set {setting} = on")), "{findings}");
        assert_has(&strict().refusal(), setting);
        server.set(setting, "on");
    }
}
