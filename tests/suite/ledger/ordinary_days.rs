//! What loses nothing pauses no key, with several instances on default settings.

use crate::harness::*;

fn instances(url: &str) -> [Service; 3] {
    [(); 3].map(|()| Setup::with_only(url).start())
}

async fn all_take_plain_keys(instances: &[Service]) {
    for instance in instances {
        instance.until_ready().await;
        let key = instance.key(rand::random::<u64>());
        key.call("grant", json!({})).await.is(200, "granted");
    }
}

#[tokio::test]
async fn redis_restarts_beside_a_replica_and_one_instance_misses_the_first_replication_id() {
    let mut primary = Redis::start(DURABLE);
    let replica = primary.replica(DURABLE);
    let instances = instances(&primary.url());
    let before = now().await;
    all_take_plain_keys(&instances).await;

    for process in [&instances[0].process, &replica.process] {
        process.signal("STOP");
    }
    primary.restart();
    all_take_plain_keys(&instances[1..]).await;
    let first_id = primary.info("master_replid");
    for instance in &instances[1..] {
        instance.process.signal("STOP");
    }
    replica.process.signal("CONT");
    wait_until("the replica is back", || primary.is_settled(1));
    assert_ne!(primary.info("master_replid"), first_id);
    instances[0].process.signal("CONT");
    all_take_plain_keys(&instances[..1]).await;
    for instance in &instances[1..] {
        instance.process.signal("CONT");
    }
    all_take_plain_keys(&instances).await;

    // The two ids are one event, so one answer undoes it.
    let answer = Setup::with_only(&primary.url())
        .arg("resume")
        .arg("--nothing-was-lost");
    assert_has(&answer.finish().1, "undone: the doubt");
    let cart = instances[0].key("cart").first_sent_at(&before);
    cart.call("grant", json!({})).await.is(200, "granted");
}

#[tokio::test]
async fn a_first_replica_forgets_no_key() {
    let primary = Redis::start(DURABLE);
    let instances = instances(&primary.url());
    let (before, first_id) = (now().await, primary.info("master_replid"));
    let _replica = primary.replica(DURABLE);
    assert_ne!(primary.info("master_replid"), first_id);
    all_take_plain_keys(&instances).await;
    for instance in &instances {
        let cart = instance.key(instance.port).first_sent_at(&before);
        cart.call("grant", json!({})).await.is(200, "granted");
        assert_eq!(instance.metric("store_losses_total").await, 0.0);
    }
}

/// The other side of the last test: the same process is not enough.
#[tokio::test]
async fn a_primary_that_has_been_a_replica_in_between_is_in_doubt() {
    let primary = Redis::start(&format!("{DURABLE}\nrepl-backlog-ttl 1"));
    let mut service = Setup::with_only(&primary.url()).start();
    let stale = primary.replica(DURABLE);
    stale.run("REPLICAOF NO ONE");
    let key = service.key("k").first_sent_at(&now().await);
    key.call("grant", json!({})).await.is(200, "granted");
    service.process.kill();

    primary.run(&format!("REPLICAOF 127.0.0.1 {}", stale.port));
    wait_until("it has synced", || {
        primary.info("master_link_status") == "up"
    });
    primary.run("REPLICAOF NO ONE");
    wait_until("the promotion shows no more", || {
        primary.info("second_repl_offset") == "-1"
    });
    service.restart();
    key.via(&service)
        .call("grant", json!({}))
        .await
        .is(410, "key_forgotten");
}

#[tokio::test]
async fn redis_is_backed_up_restarted_from_its_snapshot_and_then_made_durable() {
    let mut redis = Redis::start("");
    let instances = instances(&redis.url());
    // This is what `redis-cli --rdb` sends. It leaves a replication id in each later snapshot.
    let backup = Raw::open(redis.port).send("SYNC\r\n");
    wait_until("it has been sent", || {
        redis.is_settled(1) && redis.info("rdb_bgsave_in_progress") == "0"
    });
    drop(backup);
    instances
        .iter()
        .for_each(|instance| instance.process.signal("STOP"));
    redis.run("SAVE");
    redis.restart();
    wait_until("it has loaded", || redis.info("loading") == "0");
    assert_ne!(redis.info("second_repl_offset"), "-1");
    redis.run("CONFIG SET appendonly yes appendfsync always");
    instances
        .iter()
        .for_each(|instance| instance.process.signal("CONT"));
    all_take_plain_keys(&instances).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_lone_postgres_starts_in_recovery_and_is_promoted_as_under_patroni() {
    let mut server = Postgres::start("");
    let instances = instances(&server.url());
    all_take_plain_keys(&instances).await;
    server.query("COPY (SELECT) TO PROGRAM 'cat > standby.signal'");
    server.restart_cleanly();
    server.query("SELECT pg_promote()");
    assert_has(
        &server.query("SELECT pg_walfile_name(pg_current_wal_lsn())"),
        "00000002",
    );
    all_take_plain_keys(&instances).await;
}

#[tokio::test]
async fn damaged_metadata_is_replaced_beside_a_replica_and_redis_then_restarts() {
    let mut primary = Redis::start(DURABLE);
    let _replica = primary.replica(DURABLE);
    let instances = instances(&primary.url());
    all_take_plain_keys(&instances).await;
    primary.run("SET idem:since damaged");
    let repair = Setup::with_only(&primary.url()).arg("resume");
    assert_has(&repair.finish().1, "replaced");
    primary.restart();
    all_take_plain_keys(&instances).await;
}
