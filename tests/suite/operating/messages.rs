//! The log and the metrics name the real cause, and stay quiet when nothing is wrong.

use std::{io::Write, net::TcpListener, thread};

use crate::harness::*;

const ATTEMPT: &str = "a-long-enough-attempt";

/// Redis takes every loopback caller for a local one, so this says what it says to the others.
#[test]
fn protected_mode_is_named() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("redis://{}", server.local_addr().unwrap());
    thread::spawn(move || {
        for mut caller in server.incoming().flatten().take(50) {
            caller
                .write_all(b"-DENIED Redis is running in protected mode\r\n")
                .ok();
        }
    });
    assert_has(
        &Setup::with_only(&url).arg("check").refusal(),
        "protected-mode no",
    );
}

#[tokio::test]
async fn only_a_loss_that_can_double_an_order_is_counted_as_one_and_an_old_cart_is_no_takeover() {
    let mut redis = Redis::start(DURABLE);
    let service = Setup::with_only(&redis.url()).start();
    let careless = Setup::with_only(&redis.url())
        .set("store.allow_key_loss", true)
        .start();
    let unguarded = async |instance: &Service, losses: f64| {
        eventually("the loss is seen", async || {
            instance.metric("store_losses_total").await == losses
        })
        .await;
        instance.metric("store_unguarded_losses_total").await
    };
    let (backup, cart) = (
        redis.back_up(),
        service.key("cart").first_sent_at(&now().await),
    );
    service.key("plain").grant(ATTEMPT).await.is(200, "granted");
    redis.restart();
    for instance in [&service, &careless] {
        assert_eq!(unguarded(instance, 1.0).await, 0.0);
    }

    let patient = json!({"lease_seconds": 1, "wait_ms": 20_000});
    cart.call("grant", patient).await.is(200, "granted");
    assert_eq!(service.metric("takeovers_total").await, 0.0);
    assert_eq!(service.metric("forgotten_takeovers_total").await, 1.0);

    redis.restore(&backup);
    assert_eq!(unguarded(&careless, 2.0).await, 1.0);
    careless.process.logs("may be granted again");
    assert_eq!(unguarded(&service, 2.0).await, 0.0);
    service.process.logs("idemtoken resume");
}

#[tokio::test]
async fn an_admins_act_is_logged_and_counted_though_its_caller_hangs_up() {
    let redis = Redis::start(DURABLE);
    let service = Setup::with_only(&redis.url())
        .set("auth.anonymous_admin", true)
        .start();
    let key = service.key("k");
    key.grant(ATTEMPT).await.is(200, "granted");
    key.complete(ATTEMPT, json!(1)).await.is(200, "completed");
    let body =
        json!({"scope": "pay", "subject": 42, "key": "k", "attempt": ATTEMPT, "state": "released"});
    redis.run("CLIENT PAUSE 300 WRITE");
    drop(Raw::open(service.port).post("/keys/override", &body.to_string()));
    assert_has(&service.process.logs("override"), "outcome=\"released\"");
    assert_eq!(service.metric("admin_acts_total").await, 1.0);
    key.status().await.is(200, "released");
}

#[tokio::test]
async fn a_record_with_a_damaged_time_spoils_no_list() {
    let redis = Redis::start(DURABLE);
    let service = Setup::with_only(&redis.url())
        .set("auth.anonymous_admin", true)
        .start();
    service
        .key("damaged")
        .grant(ATTEMPT)
        .await
        .is(200, "granted");
    let name = redis.record_keys().pop().unwrap();
    redis
        .try_query::<()>(("SETRANGE", name, 9, &[255_u8; 6][..]))
        .unwrap();
    service.key("whole").grant(ATTEMPT).await.is(200, "granted");
    let listed = service.open_grants(json!({})).await;
    assert!(listed.len() == 1 && listed[0]["key"] == "whole");
    service
        .key("damaged")
        .status()
        .await
        .is(503, "store_unavailable");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_idle_instance_is_quiet_on_a_cluster_that_hides_info() {
    let cluster = Cluster::start(0, "user shop on >secret ~* +@all -info");
    let url = cluster.url().replace("://", "://shop:secret@");
    let service = Setup::with_only(&url)
        .set("store.assume_durable", true)
        .start();
    service.until_ready().await;
    // A read of every slot would be over 5,000 commands, and came every two seconds.
    eventually("it is quiet for a while", async || {
        let before = cluster.nodes[0].commands_run();
        pause(4500).await;
        cluster.nodes[0].commands_run() - before < 1000
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_callers_own_lock_is_no_outage() {
    let server = Postgres::start("");
    let service = Setup::with_only(&server.url())
        .set("records.retention", "2s")
        .start();
    let key = service.key("k");
    let grant = key.call("grant", json!({})).await.is(200, "granted").json;
    let (shop, connection) = tokio_postgres::connect(&server.url(), tokio_postgres::NoTls)
        .await
        .unwrap();
    tokio::spawn(connection);
    let complete = format!(
        "BEGIN; SELECT idemtoken.complete('{}', '7')",
        grant["handle"].as_str().unwrap()
    );
    shop.batch_execute(&complete).await.unwrap();

    let repeat = key.grant(grant["attempt"].as_str().unwrap()).await;
    assert_has(&repeat.text, "idemtoken.complete is still open");
    eventually("it has expired", async || {
        key.status().await.outcome() == "unknown"
    })
    .await;
    assert_has(
        &key.grant(ATTEMPT).await.text,
        "idemtoken.complete is still open",
    );
    assert!(!service.process.log().contains("unavailable"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn it_works_whatever_a_database_sets_for_strings_dates_bytes_and_the_search_path() {
    let server = Postgres::start(
        "standard_conforming_strings = off\nbackslash_quote = off\nbytea_output = escape\ndatestyle = 'German, DMY'\n\
         intervalstyle = sql_standard\ntimezone = 'Asia/Kathmandu'\nsearch_path = 'public, pg_catalog'",
    );
    server.query("CREATE FUNCTION public.substr(bytea, integer, integer) RETURNS bytea LANGUAGE sql RETURN NULL::bytea");
    let service = Setup::with_only(&server.url()).start();
    let timed = service.key("timed").first_sent_at(&now().await);
    for operation in service.token_and_key().await.into_iter().chain([timed]) {
        let handle = operation.grant(ATTEMPT).await.is(200, "granted").json["handle"].clone();
        server.query(&format!(
            r#"SELECT idemtoken.complete('{}', $$"a\\b"$$)"#,
            handle.as_str().unwrap()
        ));
        let replay = operation
            .call("grant", json!({}))
            .await
            .is(409, "already_completed");
        assert_eq!(replay.json["result"], r"a\b");
    }
}
