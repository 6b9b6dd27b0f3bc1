use crate::harness::*;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn no_answer_rests_on_a_row_that_the_synchronous_standby_lacks() {
    let mut primary = Postgres::start("");
    let mut standby = primary.standby();
    let service = Setup::new()
        .set("store.url", primary.url())
        .set("store.timeout", "1s")
        .start();
    service.until_ready().await;
    eventually("the risk is seen", async || {
        service
            .metric("store_risk{risk=\"replicas_not_awaited\"}")
            .await
            == 1.0
    })
    .await;
    // The service must wait even where the database's default is not to.
    primary.query("ALTER USER shop SET synchronous_commit = local");
    primary.set("synchronous_standby_names", "*");
    primary.query("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'shop'");
    service.until_ready().await;
    let key = service.key("k");

    standby.kill();
    key.grant("a").await.is(503, "store_unavailable");
    wait_until("the row shows, unreplicated", || {
        primary.query("SELECT count(*) FROM idemtoken.ledger") == "1"
    });
    for after_a_restart in [false, true] {
        if after_a_restart {
            primary.restart();
        }
        for read in [
            key.grant("a").await,
            key.grant("b").await,
            key.status().await,
            service.get("/readyz").await,
        ] {
            read.is(503, "store_unavailable");
        }
        wait_until("no connection is left behind", || {
            primary.query("SELECT count(*) <= 2 FROM pg_stat_activity WHERE usename = 'shop'")
                == "t"
        });
    }
    assert_has(
        &service.setup.clone().arg("check").refusal(),
        "fewer standbys",
    );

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
        primary.query(
            "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'",
        );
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
        assert!(
            passed && findings.contains(&format!("set {setting} = on")),
            "{findings}"
        );
        assert_has(&strict().refusal(), setting);
        server.set(setting, "on");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn check_says_ok_only_for_a_standby_that_is_waited_for_by_its_name() {
    let primary = Postgres::start("wal_level = logical");
    let findings = || {
        Setup::new()
            .set("store.url", primary.url())
            .arg("check")
            .finish()
            .1
    };
    findings();
    let _standby = primary.standby();
    let follow = [
        "-d",
        "dbname=shop application_name=feed",
        "--slot=feed",
        "--create-slot",
        "--start",
        "-f",
        "/dev/null",
    ];
    let _subscriber = Process::start(
        primary.tool("pg_recvlogical", "postgres", &follow),
        &primary.path("feed.log"),
    );
    wait_until("both stream", || {
        primary.query("SELECT count(*) FROM pg_stat_replication") == "2"
    });
    for (names, is_ok) in [
        ("walreceiver", true),
        ("FIRST 1 (absent, \"WalReceiver\")", true),
        ("feed", false),
        ("*", false),
        ("any 1 (feed, walreceiver)", false),
        ("walreceiver2", false),
    ] {
        primary.set("synchronous_standby_names", names);
        let findings = findings();
        assert_eq!(
            (
                findings.contains("\nok:"),
                findings.contains("are not waited for")
            ),
            (is_ok, !is_ok),
            "{names}: {findings}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_promotion_voids_the_tokens_and_a_vacuum_does_not() {
    let mut primary = Postgres::start("");
    let mut standby = primary.standby();
    let proxy = Proxy::start(primary.port);
    let service = Setup::on(&primary.url_via(proxy.port)).start();
    let (kept, used) = (
        service.token(json!({})).await,
        service.token(json!({})).await,
    );
    primary.query("VACUUM FULL");
    kept.grant("a").await.is(200, "granted");
    wait_until("the standby has it", || {
        standby.query("SELECT count(*) FROM idemtoken.ledger") == "1"
    });

    standby.kill();
    used.grant("a").await.is(200, "granted");
    primary.kill();
    standby.restart();
    standby.query("SELECT pg_promote()");
    proxy.point_at(standby.port);
    assert_has(
        &used.grant("b").await.is(410, "token_invalid").text,
        r#""reason":"void""#,
    );
    kept.grant("b").await.is(409, "already_granted");
    service
        .token(json!({}))
        .await
        .grant("a")
        .await
        .is(200, "granted");

    let vouched = Setup::on(&standby.url())
        .set("store.assume_durable", true)
        .start();
    let unbound = vouched.token(json!({})).await;
    standby.restart();
    unbound.grant("a").await.is(200, "granted");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_copy_of_the_folder_that_is_restored_voids_the_tokens_in_it() {
    let mut server = Postgres::start("");
    let service = Setup::on(&server.url()).start();
    let token = service.token(json!({})).await;
    let backup = server.back_up();
    server.restore(&backup);
    service.until_ready().await;
    assert_eq!(
        token.grant("a").await.is(410, "token_invalid").json["reason"],
        "void"
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn two_addresses_of_one_server_are_not_two_primaries() {
    let server = Postgres::start("");
    let url = server.url().replace(
        "@127.0.0.1",
        &format!("@localhost:{},127.0.0.1", server.port),
    );
    Setup::on(&url)
        .start()
        .get("/readyz")
        .await
        .is(200, "ready");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn stuck_commits_are_ended_for_a_login_that_sets_a_role() {
    let primary = Postgres::start("");
    primary.query("CREATE USER app PASSWORD 'secret' IN ROLE shop; ALTER USER app SET role = shop");
    let url = format!("postgres://app:secret@127.0.0.1:{}/shop", primary.port);
    let service = Setup::on(&url).set("store.timeout", "1s").start();
    service.until_ready().await;
    primary.set("synchronous_standby_names", "absent");
    let waiting = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep' LIMIT 1";
    let claim = tokio::spawn(Reply::of(service.key("k").request("grant", json!({}))));
    let mut stuck = String::new();
    wait_until("a commit is stuck", || {
        stuck = primary.query(waiting);
        !stuck.is_empty()
    });
    claim.await.unwrap().is(503, "store_unavailable");
    let still = format!(
        "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND pid = {stuck}"
    );
    wait_until("it is ended", || primary.query(&still) == "0");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn fsync_off_is_no_risk_where_each_commit_waits_for_neons_walproposer() {
    let primary = Postgres::start("fsync = off");
    let standby = primary.standby();
    let streaming = format!(
        "host=127.0.0.1 port={} user=postgres application_name=walproposer",
        primary.port
    );
    standby.set("primary_conninfo", &streaming);
    primary.set("synchronous_standby_names", "walproposer");
    wait_until("it is waited for", || {
        primary.query("SELECT sync_state FROM pg_stat_replication") == "sync"
    });
    let service = Setup::with_only(&primary.url())
        .set("store.require_durable", true)
        .start();
    service
        .key("k")
        .grant("a long attempt")
        .await
        .is(200, "granted");
}
