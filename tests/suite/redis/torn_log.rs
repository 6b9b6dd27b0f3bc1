//! A power cut tears the append-only file inside a batch, which Redis had not confirmed.

use std::{fs, path::PathBuf};

use futures_util::future::join_all;

use crate::harness::*;

const KEYS: u32 = 6;
const TEARS: usize = 16;

fn log_of(redis: &Redis) -> PathBuf {
    let files = fs::read_dir(redis.path("appendonlydir")).unwrap();
    let mut paths = files.map(|file| file.unwrap().path());
    paths
        .find(|path| path.to_str().unwrap().ends_with("incr.aof"))
        .unwrap()
}

/// The claims are queued while Redis is frozen, so most of them share a batch. Returns where that is in the log.
async fn write_a_batch(redis: &Redis) -> std::ops::Range<usize> {
    let service = Setup::with_only(&redis.url())
        .set("store.timeout", "20s")
        .start();
    let claim = async |key| service.key(key).grant("never-confirmed").await;
    claim(1000).await.is(200, "granted");
    redis.process.signal("STOP");
    // By then an inspection waits for Redis, and no batch goes.
    pause(1200).await;
    let thaw = async {
        pause(300).await;
        redis.process.signal("CONT");
    };
    tokio::join!(join_all((0..KEYS).map(claim)), thaw);

    let log = fs::read(log_of(redis)).unwrap();
    let places = |word: &'static [u8]| {
        let windows = log.windows(word.len()).enumerate();
        windows.filter_map(move |(at, bytes)| (bytes == word).then_some(at))
    };
    let batches = places(b"*1\r\n$5\r\nMULTI\r\n").zip(places(b"$4\r\nEXEC\r\n"));
    let (start, end) = batches.max_by_key(|(start, end)| end - start).unwrap();
    assert!(end - start > 500, "no claims have shared a batch");
    start..end + 8
}

#[tokio::test]
async fn wherever_a_batch_is_torn_what_is_granted_afterwards_outlasts_the_next_restart() {
    let mut redis = Redis::start(DURABLE);
    // As in docker-compose.yml. Only such a Redis starts from a log that ends in zeros.
    let takes_zeros = redis
        .try_query::<()>(&["CONFIG", "SET", "aof-load-corrupt-tail-max-size", "5000000"])
        .is_ok();
    redis.run("CONFIG REWRITE");
    let batch = write_a_batch(&redis).await;
    redis.process.kill();
    let whole = fs::read(log_of(&redis)).unwrap();

    let step = batch.len() / TEARS;
    for (number, tear) in batch.rev().step_by(step).enumerate() {
        redis.process.kill();
        let zeros = if takes_zeros { number % 2 * 600 } else { 0 };
        fs::write(log_of(&redis), [&whole[..tear], &vec![0; zeros]].concat()).unwrap();
        // It starts first, since a start's probe would close the log by itself. So would /readyz.
        let service = Setup::with_only(&redis.url()).start();
        redis.restart();
        wait_until("Redis has loaded", || redis.info("loading") == "0");
        let mut granted = Vec::new();
        for key in 0..KEYS {
            // With no attempt of its own, a claim is a single write.
            let reply = service.key(key).call("grant", json!({})).await;
            if reply.status == 200 {
                granted.push((service.key(key), reply.json["attempt"].clone()));
            }
        }
        assert!(granted.len() > 1, "the batch was not lost, at {tear}");

        redis.restart();
        service.until_ready().await;
        for (key, attempt) in granted {
            let repeat = key.grant("never-confirmed").await;
            assert_eq!(repeat.outcome(), "already_granted", "torn at {tear}");
            let holder = attempt.as_str().unwrap();
            key.complete(holder, json!(1)).await.is(200, "completed");
        }
    }
}
