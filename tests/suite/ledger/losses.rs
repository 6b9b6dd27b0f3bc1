//! When the moment starts again, the operator and the callers are told why.

use std::fs;

use crate::harness::*;

async fn losses(service: &Service) -> f64 {
    service.metric("store_losses_total").await
}

#[tokio::test]
async fn a_flush_a_restart_and_an_eviction_are_each_counted_once_by_each_instance() {
    let mut redis = Redis::start("maxmemory-policy volatile-lru");
    let instances = [(); 2].map(|()| Setup::on(&redis.url()).start());
    for (count, fault) in [(1.0, "flush"), (2.0, "restart"), (3.0, "eviction")] {
        instances[0].key(fault).grant("a").await.is(200, "granted");
        match fault {
            "flush" => redis.run("FLUSHALL"),
            "restart" => redis.restart(),
            _ => redis.evict_all(),
        }
        for instance in &instances {
            eventually(fault, async || losses(instance).await >= count).await;
        }
    }
    // Each instance looks twice more, and must count nothing again.
    pause(2500).await;
    for instance in &instances {
        assert_eq!(losses(instance).await, 3.0);
    }
    instances[1].process.logs("the store may have lost records");
}

#[tokio::test]
async fn on_a_redis_that_never_stops_evicting_a_new_key_is_told_so() {
    let redis = Redis::start("maxmemory-policy volatile-lru");
    let service = Setup::on(&redis.url()).start();
    let key = service.key("cart").first_sent_at(&now().await);
    for _ in 0..3 {
        service.token(json!({})).await;
        redis.evict_all();
        let waits = key.lease("a", 1).await.is(409, "already_granted");
        assert_eq!(waits.json["reason"], "forgotten");
        assert_has(&waits.text, "evicted keys");
        assert_has(
            &key.grant("a").await.is(410, "key_forgotten").text,
            "noeviction",
        );
        pause(1100).await;
    }
    assert_eq!(
        key.lease("a", 1).await.is(200, "granted").json["reason"],
        "forgotten"
    );
}

on_every_store!(a_new_store_a_new_instance_and_an_expiry_are_no_loss);

async fn a_new_store_a_new_instance_and_an_expiry_are_no_loss(store: Store) {
    let instances = Instances::start(|| store.setup().set("records.retention", "2s"));
    assert_has(
        &instances[0].process.log(),
        "store_is_new=true api_keys=\"off\"",
    );
    for later in instances.iter().skip(1) {
        assert_has(&later.process.log(), "store_is_new=false");
    }
    let key = instances[0].key("k");
    key.grant("a").await.is(200, "granted");
    pause(2500).await;
    key.status().await.is(200, "unknown");
    for instance in instances.iter() {
        assert_eq!(losses(instance).await, 0.0);
    }
}

#[tokio::test]
async fn a_new_cluster_is_no_loss() {
    let cluster = Cluster::start(0, "");
    let instances = [(); 2].map(|()| Setup::on(&cluster.url()).start());
    pause(2500).await;
    for instance in &instances {
        assert_eq!(losses(instance).await, 0.0);
    }
}

#[tokio::test]
async fn a_sqlite_file_that_is_deleted_or_replaced_means_503() {
    let harms: [fn(&Setup) -> std::io::Result<()>; 4] = [
        |setup| fs::remove_file(setup.path("idemtoken.db")),
        |setup| fs::remove_file(setup.path("idemtoken.db-wal")),
        |setup| fs::rename(setup.path("backup.db"), setup.path("idemtoken.db")),
        |setup| fs::copy(setup.path("backup.db"), setup.path("idemtoken.db")).map(drop),
    ];
    for harm in harms {
        let service = Setup::new().start();
        let db = rusqlite::Connection::open(service.setup.path("idemtoken.db")).unwrap();
        db.execute("VACUUM INTO ?", [service.setup.path("backup.db").to_str()])
            .unwrap();
        drop(db);
        service.key("before").grant("a").await.is(200, "granted");
        harm(&service.setup).unwrap();
        service
            .key("after")
            .grant("a")
            .await
            .is(503, "store_unavailable");
        service.get("/readyz").await.is(503, "store_unavailable");
        service.process.logs("deleted or replaced");
    }
}
