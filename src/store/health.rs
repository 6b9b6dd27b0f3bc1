//! Follows whether the store works, and keeps an outage to a few log lines.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use tracing::{info, warn};

use super::{Millis, Reply, StoreError};
use crate::telemetry::{Metrics, Throttle};

pub struct Health {
    metrics: Arc<Metrics>,
    outages: Throttle,
    recovery_owed: AtomicBool,
    latest_moment: AtomicU64,
}

impl Health {
    pub fn new(metrics: Arc<Metrics>) -> Self {
        Self { metrics, outages: Throttle::default(), recovery_owed: false.into(), latest_moment: 0.into() }
    }

    pub fn is_up(&self) -> bool {
        self.metrics.store_up.get() == 1
    }

    /// The latest time since which any shard has said that it remembers.
    pub fn latest_moment(&self) -> Millis {
        self.latest_moment.load(Relaxed)
    }

    pub fn record_moment(&self, answer: &Result<Reply, StoreError>) {
        if let Ok(Reply { remembers_since: Some(moment), .. }) = *answer {
            let latest = self.latest_moment.fetch_max(moment, Relaxed).max(moment);
            self.metrics.store_remembers_since.set(latest as f64 / 1000.0);
        }
    }

    pub fn record_shards_down(&self, count: usize) {
        self.metrics.store_shards_down.set(count as i64);
    }

    pub fn record(&self, error: Option<&StoreError>, took: Duration) {
        self.metrics.store_seconds.observe(took.as_secs_f64());
        match error {
            None if !self.is_up() => {
                self.metrics.store_up.set(1);
                if self.recovery_owed.swap(false, Relaxed) {
                    info!("the store works again");
                }
            }
            Some(StoreError::Unavailable(reason) | StoreError::Refused(reason)) => {
                self.metrics.store_up.set(0);
                if self.outages.is_due() {
                    self.recovery_owed.store(true, Relaxed);
                    warn!(reason, "the store is unavailable, so calls get 503");
                }
            }
            _ => {}
        }
    }
}
