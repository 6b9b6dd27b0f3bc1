//! Clients race and retry while faults strike, and their history is checked against the promise.
//!
//! A short run by default. `scripts/faults` sets FAULTS and CALLS, each per scenario, for a long one.

mod checker;
mod clients;
mod on_postgres;
mod overlap;
mod scenarios;

use std::{
    env,
    time::{Duration, Instant},
};

use rand::{SeedableRng, rngs::StdRng};

use self::{
    checker::Violation,
    clients::{Clients, Story},
    on_postgres::PostgresFaults,
    scenarios::{
        Care, ClusterFaults, OneRedis, Scenario, SentinelFaults, SnapshotsOnly, SqliteFaults,
    },
};
use crate::harness::*;

fn number(name: &str) -> Option<u64> {
    env::var(name).ok().map(|text| {
        text.parse()
            .unwrap_or_else(|_| panic!("{name} must be a number"))
    })
}

struct Run {
    violations: Vec<(Violation, Story)>,
    has_moved_the_moment: bool,
    /// Keys that were granted twice with no `takeover`.
    silently_doubled: Vec<Story>,
}

impl Run {
    fn finds(&self, kind: Violation, of_token: bool) -> usize {
        self.violations
            .iter()
            .filter(|(found, story)| *found == kind && story.is_token() == of_token)
            .count()
    }
}

async fn run(
    name: &str,
    mut scenario: impl Scenario,
    faults: Option<u64>,
    calls: Option<u64>,
) -> Run {
    let seed = number("SEED").unwrap_or(1);
    let mut random = StdRng::seed_from_u64(seed);
    let mut instances = scenario.instances();
    instances[0].until_ready().await;
    let first_moment = instances[0].metric("store_remembers_since_seconds").await;
    let clients = Clients::start(
        instances
            .iter()
            .map(|instance| instance.api.clone())
            .collect(),
        seed,
        calls.unwrap_or(2000),
    );
    let kinds = scenario.faults();
    let faults = faults.unwrap_or(kinds.len() as u64);
    let (mut slowest_order, mut overlapping) = (Duration::ZERO, 0);
    for fault in kinds.iter().cycle().take(faults as usize) {
        clients.until_more_are_served().await;
        overlapping +=
            tokio::task::block_in_place(|| scenario.strike(*fault, &mut instances, &mut random));
        if scenario.care() != Care::Full {
            slowest_order = slowest_order.max(time_to_an_order(&instances).await);
        }
        tokio::task::block_in_place(|| scenario.mend());
    }
    let (history, calls) = clients.finish().await;
    assert_lists_the_open_grants(&instances[0], &history).await;
    let has_moved_the_moment = instances[instances.len() - 1]
        .metric("store_remembers_since_seconds")
        .await
        > first_moment;

    let judged = |story: &Story| {
        Vec::from_iter(
            checker::check(story, scenario.may_void())
                .into_iter()
                .map(|kind| (kind, story.clone())),
        )
    };
    let silently_doubled = history
        .iter()
        .filter(|story| !story.is_token() && checker::is_doubled_in_silence(story));
    let run = Run {
        violations: history.iter().flat_map(judged).collect(),
        has_moved_the_moment,
        silently_doubled: silently_doubled.cloned().collect(),
    };
    let timed = history.iter().filter_map(Story::first_sent_at).count();
    let timed_twice = run
        .silently_doubled
        .iter()
        .filter_map(Story::first_sent_at)
        .count();
    let tokens = history.iter().filter(|story| story.is_token()).count();
    let takeovers = history
        .iter()
        .filter(|story| story.events.iter().any(|event| event.takeover))
        .count();
    assert!(
        takeovers > 0,
        "no lease was taken over, so that was not checked"
    );
    println!(
        "RESULT {name}: seed={seed} calls={calls} faults={faults} overlapping={overlapping} takeovers={takeovers} \
         violations={} tokens_twice={}/{tokens} plain_keys_twice={}/{} timed_keys_twice={timed_twice}/{timed} \
         moment_moved={has_moved_the_moment} slowest_order={slowest_order:.1?}",
        run.violations.len(),
        run.finds(Violation::GrantedTwice, true),
        run.silently_doubled.len() - timed_twice,
        history.len() - tokens - timed,
    );
    run
}

async fn assert_lists_the_open_grants(instance: &Service, history: &[Story]) {
    let name = |identity: &Value| {
        identity
            .get("token")
            .unwrap_or(&identity["key"])
            .to_string()
    };
    let open = history.iter().filter_map(|story| {
        Some((
            name(&story.identity),
            json!(story.last_holder()?).to_string(),
        ))
    });
    let listed = instance.open_grants(json!({"limit": 1000})).await;
    let mut listed: Vec<_> = listed
        .iter()
        .map(|grant| (name(grant), grant["attempt"].to_string()))
        .collect();
    let mut open: Vec<_> = open.collect();
    listed.sort();
    open.sort();
    assert!(
        !open.is_empty() && listed == open,
        "{} are listed, and {} are open",
        listed.len(),
        open.len()
    );
}

/// Places orders on every instance, enough to reach every shard, while any dead node is still dead.
async fn time_to_an_order(instances: &[Service]) -> Duration {
    let started = Instant::now();
    for instance in instances.iter().cycle().take(32) {
        eventually("a new order is served", async || {
            let issued = instance.post("/tokens", "{}").await;
            let form = json!({"token": issued.json["token"]});
            issued.status == 201 && instance.post("/tokens/consume", form).await.status == 200
        })
        .await;
    }
    started.elapsed()
}

async fn holds(name: &str, scenario: impl Scenario) {
    let may_void = scenario.may_void();
    let run = run(name, scenario, number("FAULTS"), number("CALLS")).await;
    assert!(
        run.violations.is_empty(),
        "{:#?}",
        &run.violations[..run.violations.len().min(3)]
    );
    assert_eq!(run.has_moved_the_moment, may_void);
}

/// Such a store does lose records, so keys without `first_sent_at` are granted twice. That shows that the faults bite.
async fn holds_for_tokens_and_timed_keys(name: &str, scenario: impl Scenario) {
    let run = run(name, scenario, number("FAULTS"), number("CALLS")).await;
    let repeated = run
        .violations
        .iter()
        .find(|(kind, story)| story.is_token() && kind.repeats_work());
    assert!(repeated.is_none(), "{repeated:#?}");
    let timed = run
        .silently_doubled
        .iter()
        .find(|story| story.first_sent_at().is_some());
    assert!(timed.is_none(), "{timed:#?}");
    assert!(!run.silently_doubled.is_empty() && run.has_moved_the_moment);
}

async fn is_caught(name: &str, scenario: impl Scenario) -> Run {
    let run = run(name, scenario, Some(1), None).await;
    assert!(run.finds(Violation::GrantedTwice, true) > 0);
    run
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
    holds("sentinel", SentinelFaults::start(Care::Full)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_promise_holds_on_a_cluster() {
    holds("cluster", ClusterFaults::start(Care::Full)).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn the_promise_holds_on_postgres() {
    holds("postgres", PostgresFaults::start(Care::Full)).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn nothing_is_doubled_in_silence_when_an_asynchronous_standby_of_postgres_is_promoted() {
    holds_for_tokens_and_timed_keys("ordinary, postgres", PostgresFaults::start(Care::Ordinary))
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_doubled_in_silence_on_one_ordinary_redis() {
    holds_for_tokens_and_timed_keys(
        "ordinary, one redis",
        SnapshotsOnly(Redis::start(""), Care::Ordinary),
    )
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_doubled_in_silence_under_an_ordinary_sentinel() {
    holds_for_tokens_and_timed_keys("ordinary, sentinel", SentinelFaults::start(Care::Ordinary))
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_doubled_in_silence_on_an_ordinary_cluster() {
    holds_for_tokens_and_timed_keys("ordinary, cluster", ClusterFaults::start(Care::Ordinary))
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_doubled_in_silence_while_there_are_two_primaries() {
    holds_for_tokens_and_timed_keys(
        "ordinary, two primaries",
        SentinelFaults::with_two_primaries(),
    )
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_checker_finds_unbound_tokens_granted_twice_after_a_restart() {
    let run = is_caught(
        "unbound, one redis",
        SnapshotsOnly(Redis::start(""), Care::Unbound),
    )
    .await;
    for kind in [
        Violation::FenceReused,
        Violation::ResultLost,
        Violation::OrderLost,
    ] {
        assert!(
            run.finds(kind, true) + run.finds(kind, false) > 0,
            "no {kind:?}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_checker_finds_unbound_tokens_granted_twice_after_a_failover() {
    is_caught("unbound, sentinel", SentinelFaults::start(Care::Unbound)).await;
}
