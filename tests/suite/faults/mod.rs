//! Clients race and retry while faults strike, and their history is checked against the promise.
//!
//! A short run by default. `scripts/faults` sets FAULTS and CALLS, each per scenario, for a long one.

mod checker;
mod clients;
mod scenarios;

use std::env;

use rand::{SeedableRng, rngs::StdRng};

use self::{
    checker::Violation,
    clients::Clients,
    scenarios::{ClusterFaults, OneRedis, Scenario, SentinelFaults, SnapshotsOnly, SqliteFaults},
};
use crate::harness::*;

fn number(name: &str) -> Option<u64> {
    env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

async fn run(name: &str, mut scenario: impl Scenario, faults: Option<u64>, calls: Option<u64>) -> Vec<Violation> {
    let seed = number("SEED").unwrap_or(1);
    let mut random = StdRng::seed_from_u64(seed);
    let mut instances = scenario.instances();
    let clients =
        Clients::start(instances.iter().map(|instance| instance.api.clone()).collect(), seed, calls.unwrap_or(2000));
    let kinds = scenario.faults();
    let faults = faults.unwrap_or(kinds.len() as u64);
    for fault in kinds.iter().cycle().take(faults as usize) {
        clients.until_more_are_served().await;
        tokio::task::block_in_place(|| scenario.strike(*fault, &mut instances, &mut random));
    }
    let (history, calls) = clients.finish().await;
    let violations = checker::check(&history);
    let double = violations.iter().filter(|violation| matches!(violation, Violation::GrantedTwice(_))).count();
    let (operations, count) = (history.len(), violations.len());
    println!(
        "RESULT {name}: seed={seed} calls={calls} faults={faults} operations={operations} violations={count} granted_twice={double}"
    );
    violations
}

async fn holds(name: &str, scenario: impl Scenario) {
    let violations = run(name, scenario, number("FAULTS"), number("CALLS")).await;
    assert!(violations.is_empty(), "{:#?}", &violations[..violations.len().min(3)]);
}

async fn is_caught(name: &str, scenario: impl Scenario) {
    let violations = run(name, scenario, Some(1), None).await;
    assert!(violations.iter().any(|violation| matches!(violation, Violation::GrantedTwice(_))));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_promise_holds_on_sqlite() {
    holds("sqlite", SqliteFaults).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_promise_holds_on_one_redis() {
    holds("one redis", OneRedis::start()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_promise_holds_under_sentinel() {
    holds("sentinel", SentinelFaults { group: Sentinels::start(), min_replicas: 2 }).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_promise_holds_on_a_cluster() {
    holds("cluster", ClusterFaults(Cluster::start(1))).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_checker_finds_double_grants_with_snapshots_only() {
    is_caught("unprotected, snapshots only", SnapshotsOnly(Redis::start(""))).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_checker_finds_double_grants_with_no_wait() {
    is_caught("unprotected, no WAIT", SentinelFaults { group: Sentinels::start(), min_replicas: 0 }).await;
}
