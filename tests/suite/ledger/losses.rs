//! When the store loses what it confirmed, the operator is told.

use std::fs;

use crate::harness::*;

/// Returns the start and the end of the window in the log line.
async fn told(service: &Service) -> (Value, i64) {
    eventually("the loss is counted", async || {
        service.metric("store_losses_total").await > 0.0
    })
    .await;
    let log = service.process.logs("has lost");
    let line: Value =
        serde_json::from_str(log.lines().find(|line| line.contains("has lost")).unwrap()).unwrap();
    assert_eq!(line["level"], "ERROR");
    (line["from"].clone(), millis(&line["until"]))
}

fn watching(redis: &Redis) -> Service {
    Setup::on(&redis.url()).set("log.format", "json").start()
}

async fn granted_at(key: &Operation) -> i64 {
    key.grant("a").await.is(200, "granted");
    millis(&key.status().await.json["granted_at"])
}

#[tokio::test]
async fn a_flush_is_told_once_even_if_writes_go_on() {
    let redis = Redis::start("");
    let service = watching(&redis);
    let lost_at = granted_at(&service.key("lost")).await;
    redis.run("FLUSHALL");
    granted_at(&service.key("later")).await;
    let (from, until) = told(&service).await;
    assert!(from == "any earlier time" && until > lost_at);
    pause(2500).await;
    assert_eq!(service.metric("store_losses_total").await, 1.0);
}

#[tokio::test]
async fn an_older_snapshot_is_told_with_the_last_write_that_survived() {
    let mut redis = Redis::start("");
    let service = watching(&redis);
    let key = service.key("k");
    let kept_at = granted_at(&key).await;
    redis.run("SAVE");
    key.complete("a", json!(1)).await.is(200, "completed");
    redis.restart();
    let (from, until) = told(&service).await;
    assert!(millis(&from) == kept_at && until > kept_at);
}

#[tokio::test]
async fn a_newest_record_that_has_expired_hides_no_loss() {
    let mut redis = Redis::start("");
    let service = Setup::on(&redis.url())
        .set("log.format", "json")
        .set("records.scopes.brief.retention", "2s")
        .start();
    let kept_at = granted_at(&service.key("kept")).await;
    redis.run("SAVE");
    granted_at(&service.key("lost")).await;
    for key in 0..200 {
        service
            .key(key)
            .call("grant", json!({"scope": "brief"}))
            .await
            .is(200, "granted");
    }
    pause(4000).await;
    redis.restart();
    assert_eq!(millis(&told(&service).await.0), kept_at);
}

#[tokio::test]
async fn a_newest_record_that_is_written_again_hides_no_loss() {
    for verb in ["grant", "complete", "cancel"] {
        let mut redis = Redis::start("");
        let (service, other) = (watching(&redis), watching(&redis));
        let (newest, fields) = (
            service.key("newest"),
            if verb == "cancel" {
                json!({})
            } else {
                json!({"attempt": "a"})
            },
        );
        granted_at(&if verb == "complete" {
            newest.clone()
        } else {
            service.key("kept")
        })
        .await;
        redis.run("SAVE");
        granted_at(&service.key("lost")).await;
        assert_eq!(newest.call(verb, fields.clone()).await.status, 200);
        pause(2500).await;

        service.process.signal("STOP");
        redis.restart();
        other.until_ready().await;
        assert_eq!(newest.via(&other).call(verb, fields).await.status, 200);
        service.process.signal("CONT");
        told(&service).await;
    }
}

#[tokio::test]
async fn an_empty_primary_is_told_while_its_replica_is_still_away() {
    let mut redis = Redis::start("");
    let replica = redis.replica("");
    let setup = Setup::new()
        .set("store.url", redis.url())
        .set("store.min_replicas", 1)
        .set("log.format", "json");
    let service = setup.start();
    service.until_ready().await;
    granted_at(&service.key("k")).await;
    drop(replica);
    redis.restart();
    told(&service).await;
}

#[tokio::test]
async fn evictions_are_told() {
    let redis = Redis::start("maxmemory 4mb\nmaxmemory-policy volatile-ttl");
    let service = watching(&redis);
    for key in 0..60 {
        service.key(key).grant("a").await.is(200, "granted");
        service
            .key(key)
            .complete("a", json!("x".repeat(100_000)))
            .await;
    }
    told(&service).await;
    eventually("the cause is named", async || {
        service.process.log().contains("evicted")
    })
    .await;
}

on_every_store! {
    async fn a_record_that_moves_on_or_expires_is_no_loss(store: Store) {
        let (service, other) = (store.setup().set("records.retention", "2s").start(), store.setup().set("records.retention", "2s").start());
        let key = service.key("k");
        key.grant("a").await.is(200, "granted");
        key.via(&other).release("a").await.is(200, "released");
        key.via(&other).grant("b").await.is(200, "granted");
        pause(3500).await;
        key.status().await.is(200, "unknown");
        assert_eq!(service.metric("store_losses_total").await + other.metric("store_losses_total").await, 0.0);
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
