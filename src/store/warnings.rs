//! The risks that were last seen on a store. Each is logged when it appears, and counted while it lasts.

use std::sync::Arc;

use parking_lot::Mutex;
use tracing::warn;

use crate::telemetry::{Counted, Metrics};

#[derive(Clone, PartialEq)]
pub struct Warning {
    /// The label in `idemtoken_store_risk`.
    pub risk: &'static str,
    /// What was seen, and the fix.
    pub text: String,
    /// Whether some kind of call gets 503 for it.
    pub refuses_calls: bool,
}

pub struct Warnings {
    metrics: Arc<Metrics>,
    current: Mutex<Vec<(Warning, Counted)>>,
}

impl Warnings {
    pub fn new(metrics: Arc<Metrics>) -> Self {
        Self {
            metrics,
            current: Mutex::default(),
        }
    }

    pub fn replace(&self, seen: Vec<Warning>) {
        let mut current = self.current.lock();
        current.retain(|(known, _)| seen.contains(known));
        for warning in seen {
            if current.iter().all(|(known, _)| *known != warning) {
                warn!(risk = warning.risk, "{}", warning.text);
                let counted = Counted::new(&self.metrics.store_risk(warning.risk));
                current.push((warning, counted));
            }
        }
    }

    pub fn list(&self) -> Vec<Warning> {
        self.current
            .lock()
            .iter()
            .map(|(warning, _)| warning.clone())
            .collect()
    }
}
