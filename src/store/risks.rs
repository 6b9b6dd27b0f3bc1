//! What on a server would break the promise, and what follows from it. Redis and PostgreSQL each say what they look for.

use std::sync::Arc;

use parking_lot::Mutex;
use tracing::warn;

use super::{Durability, Replicas, StoreError};
use crate::{
    settings,
    telemetry::{Counted, Metrics},
};

pub struct Risk {
    /// In `idemtoken_store_risk`. The same risk has the same one on every store.
    pub label: &'static str,
    /// It follows the server's name, and says what was seen and the fix.
    pub advice: &'static str,
    /// If it can lose confirmed writes: what a caller is told that was seen.
    pub loses_writes: Option<&'static str>,
    pub fails_require_durable: bool,
    /// Whether some kind of call gets 503 for it.
    pub refuses_calls: bool,
    /// Whether `store.assume_durable` leaves it standing.
    pub outlasts_vouching: bool,
}

/// A risk on one server.
#[derive(Clone, PartialEq)]
pub struct Warning {
    pub risk: &'static str,
    pub text: String,
    pub refuses_calls: bool,
}

/// What an inspection of one server has found, and what the settings make of it.
#[derive(Clone, Default)]
pub struct Assessment {
    pub warnings: Vec<Warning>,
    pub durability: Durability,
    /// Present if the settings do not allow serving from this server.
    pub refusal: Option<StoreError>,
}

impl Risk {
    /// One that is only warned of.
    pub const fn new(label: &'static str, advice: &'static str) -> Self {
        Self {
            label,
            advice,
            loses_writes: None,
            fails_require_durable: false,
            refuses_calls: false,
            outlasts_vouching: false,
        }
    }

    pub fn warning(&self, server: &str) -> Warning {
        Warning {
            risk: self.label,
            text: format!("{server} {}", self.advice),
            refuses_calls: self.refuses_calls,
        }
    }
}

impl Assessment {
    /// A URL that plans for a failover makes a replica that is not waited for a way to lose writes.
    pub fn of(
        server: &str,
        mut risks: Vec<&Risk>,
        replicas: Replicas,
        plans_failover: bool,
        settings: &settings::Store,
    ) -> Self {
        risks.retain(|risk| !settings.assume_durable || risk.outlasts_vouching);
        let loses_by_failover =
            plans_failover && replicas == Replicas::NotAwaited && !settings.assume_durable;
        let loses_writes = risks.iter().find_map(|risk| risk.loses_writes);
        let refused = risks
            .iter()
            .find(|risk| settings.require_durable && risk.fails_require_durable);
        Self {
            warnings: risks.iter().map(|risk| risk.warning(server)).collect(),
            durability: Durability {
                loses_writes: loses_writes.or(loses_by_failover.then_some(Replicas::NOT_AWAITED)),
                replicas,
            },
            refusal: refused.map(|risk| {
                StoreError::Refused(format!(
                    "store.require_durable is set, and {}",
                    risk.warning(server).text
                ))
            }),
        }
    }
}

/// The warnings that stand for one server. Each is logged when it appears, and counted while it lasts.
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

    pub fn replace(&self, found: &[Warning]) {
        self.current
            .lock()
            .retain(|(known, _)| found.contains(known));
        for warning in found {
            self.add(warning);
        }
    }

    pub fn add(&self, warning: &Warning) {
        let mut current = self.current.lock();
        if current.iter().all(|(known, _)| known != warning) {
            warn!(risk = warning.risk, "{}", warning.text);
            let counted = Counted::new(&self.metrics.store_risk(warning.risk));
            current.push((warning.clone(), counted));
        }
    }

    pub fn list(&self) -> Vec<Warning> {
        let current = self.current.lock();
        current.iter().map(|(warning, _)| warning.clone()).collect()
    }
}
