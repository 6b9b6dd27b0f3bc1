//! What on a server would break the promise, and what follows from it. Redis and PostgreSQL each say what they look for.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tracing::warn;

use super::{Durability, Replicas, StoreError};
use crate::{
    settings,
    telemetry::{Counted, Metrics},
};

/// A store at its limit is full one moment and not the next, so such a warning stands this long.
const LINGERING: Duration = Duration::from_secs(5);

/// For the stores that keep their records on a disk.
pub const DISK_FULL: Risk = Risk {
    refuses_calls: true,
    outlasts_vouching: true,
    ..Risk::new(
        "disk_full",
        "has a full disk, so calls that need room get 503; give it more room, and delete none of its files",
    )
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
    current: Mutex<Vec<Standing>>,
}

struct Standing {
    warning: Warning,
    /// No inspection ends it before this.
    at_least_until: Instant,
    _counted: Counted,
}

impl Warnings {
    pub fn new(metrics: Arc<Metrics>) -> Self {
        Self {
            metrics,
            current: Mutex::default(),
        }
    }

    /// Takes what an inspection has found.
    pub fn replace(&self, found: &[Warning]) {
        let now = Instant::now();
        self.current
            .lock()
            .retain(|known| found.contains(&known.warning) || now < known.at_least_until);
        for warning in found {
            self.add(warning, now);
        }
    }

    /// For what only a failed write shows.
    pub fn add_for_a_while(&self, warning: &Warning) {
        self.add(warning, Instant::now() + LINGERING);
    }

    fn add(&self, warning: &Warning, at_least_until: Instant) {
        let mut current = self.current.lock();
        match current.iter_mut().find(|known| known.warning == *warning) {
            Some(known) => known.at_least_until = at_least_until,
            None => {
                warn!(risk = warning.risk, "{}", warning.text);
                current.push(Standing {
                    warning: warning.clone(),
                    at_least_until,
                    _counted: Counted::new(&self.metrics.store_risk(warning.risk)),
                });
            }
        }
    }

    pub fn list(&self) -> Vec<Warning> {
        let current = self.current.lock();
        current.iter().map(|known| known.warning.clone()).collect()
    }
}
