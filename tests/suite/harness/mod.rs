//! Starts services, Redis servers and proxies on loopback, and ends them when they are dropped.

mod certificates;
mod cluster;
mod http;
mod postgres;
mod process;
mod proxy;
mod redis;
mod sentinel;
mod service;

use std::time::{Duration, Instant};

pub use serde_json::{Value, json};

pub use self::{
    certificates::Certificates,
    cluster::Cluster,
    http::{Api, Operation, Raw, Reply},
    postgres::{Pooler, Postgres, end_backends, succeeds},
    process::{Backup, Process, TIMEOUT, free_port, wait_until},
    proxy::{Mode, Proxy},
    redis::{DURABLE, INSIDER, Redis, ask, cut_connections},
    sentinel::Sentinels,
    service::{Instances, Service, Setup, Store},
};

/// Makes a test for each store out of each `async fn name(store: Store)` that is named.
macro_rules! on_every_store {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            use super::$name as case;
            use crate::harness::Store;

            #[tokio::test]
            async fn on_sqlite() {
                case(Store::sqlite()).await;
            }

            #[tokio::test]
            async fn on_redis() {
                case(Store::redis()).await;
            }

            #[tokio::test]
            #[ignore = "needs PostgreSQL"]
            async fn on_postgres() {
                case(Store::postgres()).await;
            }
        }
    )*};
}

pub async fn pause(millis: u64) {
    tokio::time::sleep(Duration::from_millis(millis)).await;
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let started = Instant::now();
    while !holds().await {
        assert!(started.elapsed() < TIMEOUT, "gave up waiting until {what}");
        pause(25).await;
    }
}

/// A time from a reply, in milliseconds since 1970.
pub fn millis(time: &Value) -> i64 {
    let text = time.as_str().expect("a time");
    assert_eq!(text.len(), "2027-01-15T08:00:00.000Z".len(), "{text}");
    humantime::parse_rfc3339(text)
        .unwrap()
        .duration_since(std::time::UNIX_EPOCH)
        .unwrap()
        .as_millis() as i64
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in: {text}");
}

/// The block of code in a page that has this text.
pub fn documented(page: &str, text: &str) -> String {
    let page = std::fs::read_to_string(page).unwrap();
    let block = page
        .split("```")
        .skip(1)
        .step_by(2)
        .find(|block| block.contains(text))
        .expect("such a block");
    block.split_once('\n').unwrap().1.to_owned()
}

/// The time now, as a caller sends it. It waits out the millisecond in which the store may have just forgotten.
pub async fn now() -> String {
    pause(3).await;
    humantime::format_rfc3339_millis(std::time::SystemTime::now()).to_string()
}

/// A time that is this far ahead.
pub fn in_millis(ahead: u64) -> String {
    humantime::format_rfc3339_millis(std::time::SystemTime::now() + Duration::from_millis(ahead))
        .to_string()
}
