//! A store that can lose writes takes no new key without `first_sent_at`.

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

    // Once it has a record, it needs no time.
    key.clone()
        .first_sent_at(&now().await)
        .grant(ATTEMPT)
        .await
        .is(200, "granted");
    key.call("grant", json!({}))
        .await
        .is(409, "already_granted");
    key.release(ATTEMPT).await.is(200, "released");
    key.call("grant", json!({})).await.is(200, "granted");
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
async fn a_replica_counts_until_it_is_waited_for_even_while_it_is_away() {
    let primary = Redis::start(DURABLE);
    let replica = primary.replica(DURABLE);
    let setup = || Setup::with_only(&primary.url());
    takes_new_keys(
        setup()
            .set("store.min_replicas", 1)
            .set("store.timeout", "20s"),
    )
    .await;
    refuses_new_keys(setup(), "replicas").await;
    drop(replica);
    wait_until("it is missed", || primary.info("connected_slaves") == "0");
    refuses_new_keys(setup(), "replicas").await;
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
        "replicas",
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
async fn on_postgres_fsync_and_a_standby_count_and_a_backup_does_not() {
    let server = Postgres::start("");
    let setup = || Setup::with_only(&server.url());
    let slowly = ["--pgdata=backup", "--checkpoint=fast", "--max-rate=32k"];
    let backup = Process::start(
        server.tool("pg_basebackup", "postgres", &slowly),
        &server.path("backup.log"),
    );
    wait_until("it streams", || {
        server.query("SELECT count(*) FROM pg_stat_replication") == "2"
    });
    takes_new_keys(setup()).await;
    backup.signal("INT");
    server.query("SELECT pg_terminate_backend(pid) FROM pg_stat_replication");

    server.set("fsync", "off");
    refuses_new_keys(setup(), "fsync off").await;
    server.set("fsync", "on");
    let _standby = server.standby();
    refuses_new_keys(setup(), "standbys").await;
    server.set("synchronous_standby_names", "*");
    takes_new_keys(setup()).await;
}
