//! Follows whether the store works, and keeps an outage to a few log lines.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use tracing::{info, warn};

use super::StoreError;
use crate::telemetry::{Metrics, Throttle};

pub struct Health {
    metrics: Arc<Metrics>,
    outages: Throttle,
    recovery_owed: AtomicBool,
}

impl Health {
    pub fn new(metrics: Arc<Metrics>) -> Self {
        Self { metrics, outages: Throttle::default(), recovery_owed: AtomicBool::new(false) }
    }

    pub fn is_up(&self) -> bool {
        self.metrics.store_up.get() == 1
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
