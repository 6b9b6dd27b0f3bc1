//! Follows whether the store works, and keeps an outage to a few log lines.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use tracing::{info, warn};

use super::StoreError;
use crate::telemetry::Metrics;

const QUIET_PERIOD: Duration = Duration::from_secs(15);

pub struct Health {
    metrics: Arc<Metrics>,
    log: Mutex<Logged>,
}

#[derive(Default)]
struct Logged {
    warned_at: Option<Instant>,
    recovery_owed: bool,
}

impl Health {
    pub fn new(metrics: Arc<Metrics>) -> Self {
        Self { metrics, log: Mutex::default() }
    }

    pub fn is_up(&self) -> bool {
        self.metrics.store_up.get() == 1
    }

    pub fn record(&self, error: Option<&StoreError>, took: Duration) {
        self.metrics.store_seconds.observe(took.as_secs_f64());
        let log = || self.log.lock().expect("nothing panics under this lock");
        match error {
            None if !self.is_up() => {
                self.metrics.store_up.set(1);
                if std::mem::take(&mut log().recovery_owed) {
                    info!("the store works again");
                }
            }
            Some(StoreError::Unavailable(reason) | StoreError::Refused(reason)) => {
                self.metrics.store_up.set(0);
                let mut log = log();
                if log.warned_at.is_none_or(|at| at.elapsed() > QUIET_PERIOD) {
                    *log = Logged { warned_at: Some(Instant::now()), recovery_owed: true };
                    warn!(reason, "the store is unavailable, so calls get 503");
                }
            }
            _ => {}
        }
    }
}
