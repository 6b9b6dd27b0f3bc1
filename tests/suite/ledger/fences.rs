//! A key's fence never goes down, though the store does not remember the highest one.

use crate::harness::*;

fn attempt(number: u32) -> String {
    format!("a-long-enough-attempt-{number}")
}

async fn fence(key: &Operation, number: u32) -> u64 {
    let claim = json!({"attempt": attempt(number), "lease_seconds": 1, "wait_ms": 20_000});
    let grant = key.call("grant", claim).await.is(200, "granted");
    grant.json["fence"].as_u64().unwrap()
}

/// Three holders come one after another, and the last fence is returned.
async fn highest_of_three(key: &Operation, first: u32) -> u64 {
    let mut fences = Vec::new();
    for number in first..first + 3 {
        fences.push(fence(key, number).await);
        key.release(&attempt(number)).await.is(200, "released");
    }
    assert_eq!(fences[1..], [fences[0] + 1, fences[0] + 2]);
    fences[2]
}

on_every_store!(after_each_loss_of_its_record);

async fn after_each_loss_of_its_record(store: Store) {
    let service = Setup::with_only(&store.url()).start();
    let key = service.key("k").first_sent_at(&now().await);
    let mut highest = highest_of_three(&key, 0).await;
    assert_eq!(highest, 3);
    for first in [10, 20] {
        store.empty();
        let later = highest_of_three(&key, first).await;
        assert!(later - 2 > highest);
        highest = later;
    }
}

#[tokio::test]
async fn after_a_restore_to_an_earlier_holder() {
    for is_released in [false, true] {
        let mut redis = Redis::start(DURABLE);
        let mut service = Setup::with_only(&redis.url()).start();
        let keys = [
            service.key("plain"),
            service.key("timed").first_sent_at(&now().await),
        ];
        for key in &keys {
            assert_eq!(fence(key, 0).await, 1);
            if is_released {
                key.release(&attempt(0)).await.is(200, "released");
            }
        }
        let backup = redis.back_up();
        for key in &keys {
            assert_eq!(highest_of_three(key, 1).await, 4);
        }
        service.process.kill();
        redis.restore(&backup);
        service.restart();
        service.until_ready().await;
        for key in &keys {
            assert!(fence(key, 10).await > 4);
        }
    }
}

#[tokio::test]
async fn after_its_record_has_expired() {
    let service = Setup::with_defaults()
        .set("records.retention", "1s")
        .start();
    let key = service.key("k").first_sent_at(&now().await);
    let highest = highest_of_three(&key, 0).await;
    eventually("it has expired", async || {
        service.key("k").status().await.outcome() == "unknown"
    })
    .await;
    assert!(fence(&key, 10).await > highest);
}
