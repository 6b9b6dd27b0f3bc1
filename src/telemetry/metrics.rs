//! No label takes a caller's text: each is a `&'static str`.

use std::{sync::atomic::AtomicU64, time::Duration};

use parking_lot::Mutex;
use prometheus_client::{
    encoding::text,
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::{Metric, Registry},
};
use tracing_appender::non_blocking::ErrorCounter;

type Labels<const N: usize> = [(&'static str, &'static str); N];

pub struct Metrics {
    registry: Registry,
    calls: Family<Labels<2>, Counter>,
    request_seconds: Family<Labels<1>, Histogram>,
    /// The series of those two that are in use. They are few, so a search costs less than hashing their labels.
    series_in_use: Mutex<Vec<Series>>,
    pub store_seconds: Histogram,
    pub store_up: Gauge,
    store_risks: Family<Labels<1>, Gauge>,
    pub store_shards_down: Gauge,
    log_lines_dropped: Counter,
    dropped_by_the_log: Mutex<Option<ErrorCounter>>,
    pub store_losses: Counter,
    pub store_unguarded_losses: Counter,
    pub plain_keys_served: Gauge,
    pub plain_keys_paused: Gauge,
    pub store_remembers_since: Gauge<f64, AtomicU64>,
    pub open_grants: Gauge,
    pub oldest_open_grant_age: Gauge,
    pub takeovers: Counter,
    pub forgotten_takeovers: Counter,
    pub admin_acts: Counter,
    pub keys_stamped_anew: Counter,
    pub tokens_bound: Gauge,
    pub tokens_voided: Counter,
    pub tokens_pushed_out: Counter,
    pub waiters: Gauge,
    pub connections: Gauge,
}

struct Series {
    route_and_outcome: (&'static str, &'static str),
    calls: Counter,
    seconds: Histogram,
}

impl Default for Metrics {
    fn default() -> Self {
        let mut registry = Registry::with_prefix("idemtoken");
        let all = &mut registry;
        let by_route = Family::new_with_constructor(latency as fn() -> Histogram);
        Self {
            calls: add(
                all,
                "calls",
                "Calls by route and outcome",
                Family::default(),
            ),
            request_seconds: add(
                all,
                "request_duration_seconds",
                "Time to answer, waits included",
                by_route,
            ),
            store_seconds: add(
                all,
                "store_duration_seconds",
                "Time of a store call, queue included",
                latency(),
            ),
            store_up: add(
                all,
                "store_up",
                "1 if the last store call worked",
                Gauge::default(),
            ),
            store_risks: add(
                all,
                "store_risk",
                "Store nodes with this risk",
                Family::default(),
            ),
            store_shards_down: add(
                all,
                "store_shards_down",
                "Shards that took no write just now",
                Gauge::default(),
            ),
            log_lines_dropped: add(
                all,
                "log_lines_dropped",
                "Log lines that nobody read in time",
                Counter::default(),
            ),
            store_losses: add(
                all,
                "store_losses",
                "Times that the store may have lost records",
                Counter::default(),
            ),
            store_unguarded_losses: add(
                all,
                "store_unguarded_losses",
                "Times that the store lost records whose orders can be granted again",
                Counter::default(),
            ),
            plain_keys_served: add(
                all,
                "plain_keys_served",
                "1 if the store has taken keys without first_sent_at",
                Gauge::default(),
            ),
            plain_keys_paused: add(
                all,
                "plain_keys_paused",
                "1 while new keys without first_sent_at wait for `idemtoken resume`",
                Gauge::default(),
            ),
            store_remembers_since: add(
                all,
                "store_remembers_since_seconds",
                "The Unix time since which the store has lost nothing",
                Gauge::default(),
            ),
            keys_stamped_anew: add(
                all,
                "keys_stamped_anew",
                "Duplicates whose first_sent_at was later than their key's first use",
                Counter::default(),
            ),
            tokens_bound: add(
                all,
                "tokens_bound",
                "1 if a restart, a failover or a restore of the store ends the unused tokens",
                Gauge::default(),
            ),
            tokens_voided: add(
                all,
                "tokens_voided",
                "Calls refused because the token was issued before such an event",
                Counter::default(),
            ),
            open_grants: add(
                all,
                "open_grants",
                "Listed grants that are not settled, in the whole store; up to 15 seconds late",
                Gauge::default(),
            ),
            oldest_open_grant_age: add(
                all,
                "oldest_open_grant_age_seconds",
                "Age of the oldest open grant",
                Gauge::default(),
            ),
            takeovers: add(
                all,
                "takeovers",
                "Grants taken over after a lease lapsed",
                Counter::default(),
            ),
            forgotten_takeovers: add(
                all,
                "forgotten_takeovers",
                "Forgotten keys that were taken over, such as carts from before a restart",
                Counter::default(),
            ),
            admin_acts: add(
                all,
                "admin_acts",
                "Overrides, and grants that an admin asked to settle",
                Counter::default(),
            ),
            tokens_pushed_out: add(
                all,
                "tokens_pushed_out",
                "Tokens dropped by max_live",
                Counter::default(),
            ),
            waiters: add(
                all,
                "waiters",
                "Calls waiting because of wait_ms",
                Gauge::default(),
            ),
            connections: add(
                all,
                "connections",
                "Open HTTP connections",
                Gauge::default(),
            ),
            series_in_use: Mutex::default(),
            dropped_by_the_log: Mutex::default(),
            registry,
        }
    }
}

impl Metrics {
    pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

    pub fn answered(&self, route: &'static str, outcome: &'static str, took: Duration) {
        let mut in_use = self.series_in_use.lock();
        let found = in_use
            .iter()
            .position(|series| series.route_and_outcome == (route, outcome));
        let index = found.unwrap_or_else(|| {
            in_use.push(self.new_series(route, outcome));
            in_use.len() - 1
        });
        in_use[index].calls.inc();
        in_use[index].seconds.observe(took.as_secs_f64());
    }

    fn new_series(&self, route: &'static str, outcome: &'static str) -> Series {
        Series {
            route_and_outcome: (route, outcome),
            calls: self
                .calls
                .get_or_create(&[("route", route), ("outcome", outcome)])
                .clone(),
            seconds: self
                .request_seconds
                .get_or_create(&[("route", route)])
                .clone(),
        }
    }

    pub fn store_risk(&self, risk: &'static str) -> Gauge {
        self.store_risks.get_or_create(&[("risk", risk)]).clone()
    }

    pub fn count_dropped_lines_by(&self, counter: ErrorCounter) {
        *self.dropped_by_the_log.lock() = Some(counter);
    }

    pub fn render(&self) -> String {
        if let Some(dropped) = &*self.dropped_by_the_log.lock() {
            let counted = &self.log_lines_dropped;
            counted.inc_by(dropped.dropped_lines() as u64 - counted.get());
        }
        let mut page = String::new();
        text::encode(&mut page, &self.registry).expect("a String takes any write");
        page.shrink_to_fit();
        page
    }
}

/// Adds one to a gauge for as long as it lives.
pub struct Counted(Gauge);

impl Counted {
    pub fn new(gauge: &Gauge) -> Self {
        gauge.inc();
        Self(gauge.clone())
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.dec();
    }
}

fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

fn latency() -> Histogram {
    Histogram::new([
        0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0,
        30.0,
    ])
}
