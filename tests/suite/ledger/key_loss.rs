//! A store that can lose writes takes no new key without `first_sent_at`. A replica is no such cause until it is promoted.

use crate::harness::*;

const ATTEMPT: &str = "a-long-enough-attempt";

async fn refuses_new_keys(setup: Setup, seen: &str) {
    let service = setup.clone().start();
    let key = service.key(rand::random::<u64>());
    for reply in [key.grant(ATTEMPT).await, key.cancel().await] {
        let detail = reply.is(400, "first_sent_at_required").text;
        for part in [
            seen,
            "`first_sent_at`",
            "the same with every try",
            "durable store",
            "store.allow_key_loss",
        ] {
            assert_has(&detail, part);
        }
    }
    key.status().await.is(200, "unknown");
    assert_has(&service.process.logs("first_sent_at_required"), seen);
    assert_has(&setup.arg("check").finish().1, "first_sent_at_required");
    service
        .token(json!({}))
        .await
        .grant(ATTEMPT)
        .await
        .is(200, "granted");

    // A duplicate needs no time. After a release, the next grant could be the one that is lost.
    key.clone()
        .first_sent_at(&now().await)
        .grant(ATTEMPT)
        .await
        .is(200, "granted");
    key.call("grant", json!({}))
        .await
        .is(409, "already_granted");
    key.release(ATTEMPT).await.is(200, "released");
    key.call("grant", json!({}))
        .await
        .is(400, "first_sent_at_required");
}

async fn takes_new_keys(setup: Setup) {
    let service = setup.start();
    service
        .key(rand::random::<u64>())
        .grant(ATTEMPT)
        .await
        .is(200, "granted");
    assert!(!service.process.log().contains("first_sent_at_required"));
}

#[tokio::test]
async fn each_way_in_which_redis_can_lose_writes_is_named_with_the_cures() {
    for (config, seen) in [
        (String::new(), "appendonly off"),
        ("appendonly yes".into(), "does not fsync"),
        (
            format!("{DURABLE}\nmaxmemory-policy volatile-lru"),
            "eviction policy",
        ),
        (
            format!("{DURABLE}\nrename-command CONFIG \"\""),
            "hides its settings",
        ),
    ] {
        let redis = Redis::start(&config);
        let setup = || Setup::with_only(&redis.url());
        refuses_new_keys(setup(), seen).await;
        takes_new_keys(setup().set("store.allow_key_loss", true)).await;
        if seen != "eviction policy" {
            takes_new_keys(setup().set("store.assume_durable", true)).await;
        }
    }
}

#[tokio::test]
async fn a_first_start_beside_a_replica_serves_keys_and_shows_the_risk() {
    let primary = Redis::start(DURABLE);
    let _replica = primary.replica(DURABLE);
    let setup = || Setup::with_only(&primary.url());
    takes_new_keys(setup()).await;
    let service = setup().start();
    for series in [
        "store_risk{risk=\"replicas_not_awaited\"}",
        "plain_keys_served",
    ] {
        assert_eq!(service.metric(series).await, 1.0);
    }
}

#[tokio::test]
async fn a_restart_of_a_primary_beside_its_replica_refuses_nothing_and_a_promotion_by_a_restart_does()
 {
    let mut primary = Redis::start(DURABLE);
    takes_new_keys(Setup::with_only(&primary.url())).await;
    let mut replica = primary.replica(DURABLE);
    takes_new_keys(Setup::with_only(&primary.url())).await;
    primary.restart();
    wait_until("it has loaded", || primary.info("loading") == "0");
    takes_new_keys(Setup::with_only(&primary.url())).await;

    wait_until("it is in step", || {
        primary.is_settled(1) && replica.is_settled(0)
    });
    takes_new_keys(Setup::with_only(&primary.url()).set("records.retention", "1d")).await;
    let metadata = |redis: &Redis| redis.query::<Vec<u8>>("GET idem:since");
    wait_until("it has the note", || {
        metadata(&replica) == metadata(&primary)
    });
    replica.run("REPLICAOF NO ONE");
    replica.run("CONFIG REWRITE");
    replica.restart();
    wait_until("it has loaded", || replica.info("loading") == "0");
    let promoted = Setup::with_only(&replica.url())
        .set("records.retention", "2s")
        .start();
    let refusal = promoted
        .key("k")
        .grant(ATTEMPT)
        .await
        .is(503, "keys_paused");
    for part in ["promoted", "ends at 20", "`idemtoken resume`"] {
        assert_has(&refusal.text, part);
    }
    eventually("one retention has passed", async || {
        promoted.key("k").grant(ATTEMPT).await.status == 200
    })
    .await;
}

#[tokio::test]
async fn the_promotion_of_a_replica_that_was_waited_for_refuses_nothing() {
    let primary = Redis::start(DURABLE);
    let replica = primary.replica(DURABLE);
    takes_new_keys(
        Setup::with_only(&primary.url())
            .set("store.min_replicas", 1)
            .set("store.timeout", "20s"),
    )
    .await;
    replica.run("REPLICAOF NO ONE");
    takes_new_keys(Setup::with_only(&replica.url())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn one_awaited_replica_of_two_is_too_few_even_while_the_other_is_away() {
    let mut group = Sentinels::start(DURABLE);
    group.nodes[2].process.kill();
    wait_until("it is missed", || {
        group.nodes[0].info("connected_slaves") == "1"
    });
    refuses_new_keys(
        Setup::with_only(&group.url()).set("store.min_replicas", 1),
        "a replica that is away",
    )
    .await;
}

#[tokio::test]
async fn a_backup_or_a_log_rewrite_of_a_durable_redis_refuses_nothing() {
    let redis = Redis::start(&format!("{DURABLE}\nrdb-key-save-delay 20000000"));
    let setup = Setup::with_only(&redis.url());
    takes_new_keys(setup.clone()).await;
    // This is what `redis-cli --rdb` sends.
    let _backup = Raw::open(redis.port).send("SYNC\r\n");
    wait_until("it is attached", || redis.info("connected_slaves") == "1");
    redis.run("BGREWRITEAOF");
    takes_new_keys(setup).await;
    redis.run("CLIENT KILL TYPE replica");
    redis.try_query::<()>(&["SHUTDOWN", "NOSAVE", "FORCE"]).ok();
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn on_postgres_fsync_counts_and_a_standby_does_not() {
    let server = Postgres::start("");
    let setup = || Setup::with_only(&server.url());
    server.set("fsync", "off");
    refuses_new_keys(setup(), "fsync off").await;
    server.set("fsync", "on");
    let _standby = server.standby();
    takes_new_keys(setup()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_backup_under_any_name_and_a_subscriber_without_a_slot_are_no_standbys() {
    let server = Postgres::start("");
    let slowly = ["--pgdata=backup", "--checkpoint=fast", "--max-rate=32k"];
    let mut backup = server.tool("pg_basebackup", "postgres", &slowly);
    backup.env("PGAPPNAME", "nightly");
    let backup = Process::start(backup, &server.path("backup.log"));
    let subscriber = server.tool(
        "psql",
        "postgres",
        &[
            "dbname=shop replication=database",
            "-c",
            "SELECT pg_sleep(60)",
        ],
    );
    let _subscriber = Process::start(subscriber, &server.path("subscriber.log"));
    wait_until("they stream", || {
        server.query("SELECT count(*) FROM pg_stat_replication") == "3"
    });
    takes_new_keys(Setup::with_only(&server.url())).await;
    backup.signal("INT");
    server.query("SELECT pg_terminate_backend(pid) FROM pg_stat_replication");
}
