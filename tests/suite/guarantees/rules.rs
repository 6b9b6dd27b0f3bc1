//! The rows about clocks, retentions and settings, which are alike on every store.

use std::time::Duration;

use super::{serve, trial::Trial};
use crate::harness::*;

#[tokio::test]
async fn redis_goes_back_to_a_grant_whose_release_is_then_repeated() {
    let mut redis = Redis::start("");
    let service = serve(&redis.url());
    let mut trial = Trial::new(&service).await;
    trial.send_from_a_failing_attempt(&service, "grant").await;
    redis.run("SAVE");
    trial.send_from_a_failing_attempt(&service, "release").await;
    trial.send(&service).await;
    redis.restart();
    trial.send_from_a_failing_attempt(&service, "release").await;
    trial.send(&service).await;
    trial
        .matches_row(
            &service,
            "Redis with no fsync",
            "goes back to an earlier grant, whose release is then repeated",
        )
        .await;
}

#[tokio::test]
async fn redis_restarts_empty_while_the_callers_clock_is_ahead() {
    let mut redis = Redis::start("");
    let service = serve(&redis.url());
    let mut trial = Trial::new(&service).await;
    trial.ahead_millis = 3000;
    trial.send(&service).await;
    redis.restart();
    trial.send(&service).await;
    trial
        .matches_row(
            &service,
            "Redis with no fsync",
            "restarts empty, and the caller's clock is 3 seconds ahead",
        )
        .await;
}

#[tokio::test]
async fn the_clock_of_redis_was_a_day_ahead_at_its_first_start() {
    let redis = Redis::start(DURABLE);
    let metadata = json!({
        "version": 2, "since": millis(&json!(in_millis(86_400_000))), "cause": "new",
        "history": redis.info("master_replid")[..10], "evictions": 0, "retentions": [],
    });
    redis
        .try_query::<()>(("SET", "idem:since", metadata.to_string()))
        .unwrap();
    let service = serve(&redis.url());
    let mut trial = Trial::new(&service).await;
    trial.send(&service).await;
    trial.send(&service).await;
    trial
        .matches_row(
            &service,
            "durable Redis",
            "its clock was a day ahead, and is set right",
        )
        .await;
}

#[tokio::test]
async fn an_instance_that_trusts_the_store_is_the_first_to_see_a_restore() {
    let mut redis = Redis::start(DURABLE);
    let mut service = serve(&redis.url());
    let mut trial = Trial::new(&service).await;
    let backup = redis.back_up();
    trial.send(&service).await;
    service.process.kill();
    redis.restore(&backup);
    let trusting = Setup::with_only(&redis.url())
        .set("store.assume_durable", true)
        .start();
    Trial::new(&trusting).await;
    service.restart();
    trial.send(&service).await;
    trial
        .matches_row(
            &service,
            "durable Redis",
            "is restored, and an instance with `assume_durable` sees that first",
        )
        .await;
}

on_every_store!(a_repeat_comes_in_the_last_millisecond_of_the_retention);

async fn a_repeat_comes_in_the_last_millisecond_of_the_retention(store: Store) {
    let store = store.durable();
    let service = Setup::with_only(&store.url())
        .set("records.retention", "100ms")
        .start();
    let mut trial = Trial::new(&service).await;
    // The call waits for this time, so the write comes in its very millisecond.
    trial.ahead_millis = 10;
    trial
        .send_through_the_end_of(Duration::from_millis(100), &service)
        .await;
    trial
        .matches_row(
            &service,
            "any durable store",
            "a repeat comes in the millisecond in which the record expires",
        )
        .await;
}

async fn the_retention_grows(url: &str) {
    for setting in ["records.retention", "records.scopes.pay.retention"] {
        let short = Setup::with_only(url).set(setting, "3s").start();
        let mut trial = Trial::new(&short).await;
        // The records are written while both run, where two can, and expire only after the change.
        let start_long = || Setup::with_only(url).start();
        let long = (!url.starts_with("sqlite:")).then(start_long);
        trial.send(&short).await;
        drop(short);
        let long = long.unwrap_or_else(start_long);
        pause(3100).await;
        trial.send(&long).await;
        trial
            .matches_row(
                &long,
                "any durable store",
                "records expire, and the retention is raised",
            )
            .await;
    }
}

#[tokio::test]
async fn the_retention_grows_on_redis() {
    the_retention_grows(&Redis::start(DURABLE).url()).await;
}

#[tokio::test]
async fn the_retention_grows_on_sqlite() {
    the_retention_grows(&Store::sqlite().url()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_retention_grows_on_postgres() {
    the_retention_grows(&Postgres::start("").url()).await;
}
