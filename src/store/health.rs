//! Follows whether the store works, and keeps an outage to a few log lines.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use tracing::{debug, info};

use super::{Op, OpResult, Outcome, Snapshot, StoreError};
use crate::telemetry::{Metrics, Throttle, warn_of_call};

pub struct Health {
    metrics: Arc<Metrics>,
    outages: Throttle,
    recovery_owed: AtomicBool,
    has_changed_grants: AtomicBool,
}

impl Health {
    pub fn new(metrics: Arc<Metrics>) -> Self {
        Self {
            metrics,
            outages: Throttle::default(),
            recovery_owed: false.into(),
            has_changed_grants: false.into(),
        }
    }

    pub fn is_up(&self) -> bool {
        self.metrics.store_up.get() == 1
    }

    pub fn take_has_changed_grants(&self) -> bool {
        self.has_changed_grants.swap(false, Relaxed)
    }

    pub fn record_shards_down(&self, count: usize) {
        self.metrics.store_shards_down.set(count as i64);
    }

    pub fn record(&self, op: &Op, answer: &Result<OpResult, StoreError>, took: Duration) {
        log(op.action.name(), answer, took.as_micros() as u64);
        self.metrics.store_seconds.observe(took.as_secs_f64());
        if op.index_update.is_some() {
            self.has_changed_grants.store(true, Relaxed);
        }
        match answer {
            Ok(_) if !self.is_up() => {
                self.metrics.store_up.set(1);
                if self.recovery_owed.swap(false, Relaxed) {
                    info!("the store works again");
                }
            }
            Err(StoreError::Unavailable(reason) | StoreError::Refused(reason)) => {
                self.metrics.store_up.set(0);
                if self.outages.is_due() {
                    self.recovery_owed.store(true, Relaxed);
                    warn_of_call!(reason, "the store is unavailable, so calls get 503");
                }
            }
            _ => {}
        }
    }
}

/// Names kinds and sizes, and never an address or a body.
fn log(action: &str, answer: &Result<OpResult, StoreError>, micros: u64) {
    let reply = match answer {
        Ok(reply) => reply,
        Err(error) => return debug!(action, %error, micros, "store"),
    };
    let outcome = match reply.outcome {
        Outcome::Applied { .. } | Outcome::Edited { .. } => "written",
        Outcome::Found(Snapshot::Nothing) => "found nothing",
        Outcome::Found(Snapshot::LiveToken { .. }) => "found a live token",
        Outcome::Found(Snapshot::Record { .. }) => "found a record",
    };
    debug!(
        action,
        outcome,
        bytes_read = reply.size(),
        other_history = reply.has_other_history,
        micros,
        "store"
    );
}
