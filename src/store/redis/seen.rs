//! The risks that were last seen on one primary, and what follows from them.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{
    context::Context,
    info::Info,
    risks::{self, Risk},
    url::Endpoint,
};
use crate::store::{Durability, Replicas, StoreError, Warning, warnings::Warnings};

/// A Redis at its limit is full one moment and not the next, so the risk stands this long.
const FULL_LINGERS: Duration = Duration::from_secs(5);

pub struct Seen {
    primary: Endpoint,
    context: Arc<Context>,
    last: Mutex<Look>,
    warnings: Warnings,
}

#[derive(Default)]
struct Look {
    /// None until the primary has been looked at.
    risks: Option<Vec<&'static Risk>>,
    replicas: Vec<Endpoint>,
    durability: Durability,
    has_started_from_own_log: bool,
    found_full_at: Option<Instant>,
}

impl Look {
    fn is_full(&self) -> bool {
        self.found_full_at
            .is_some_and(|at| at.elapsed() < FULL_LINGERS)
    }
}

impl Seen {
    pub fn new(primary: Endpoint, context: Arc<Context>) -> Self {
        Self {
            primary,
            last: Mutex::default(),
            warnings: Warnings::new(context.metrics.clone()),
            context,
        }
    }

    pub fn has_answered(&self) -> bool {
        self.last.lock().risks.is_some()
    }

    pub fn warnings(&self) -> Vec<Warning> {
        let mut warnings = self.warnings.list();
        let full = risks::MEMORY_FULL.warning(&self.primary);
        if self.last.lock().is_full() && !warnings.contains(&full) {
            warnings.push(full);
        }
        warnings
    }

    /// The replicas that were attached to the primary.
    pub fn replicas(&self) -> Vec<Endpoint> {
        self.last.lock().replicas.clone()
    }

    pub fn durability(&self) -> Durability {
        self.last.lock().durability
    }

    pub fn has_started_from_own_log(&self) -> bool {
        self.last.lock().has_started_from_own_log
    }

    /// Whether the settings allow serving from this primary.
    pub fn verdict(&self) -> Result<(), StoreError> {
        let settings = &self.context.settings;
        let advice = |risk: &Risk| risk.warning(&self.primary).text;
        if settings.binds_tokens()
            && let Some(risk) = self.find(|risk| risk.label == risks::HISTORY_HIDDEN.label)
        {
            return Err(StoreError::Refused(advice(risk)));
        }
        if settings.require_durable
            && let Some(risk) = self.find(|risk| risk.fails_require_durable)
        {
            let why = format!("store.require_durable is set, and {}", advice(risk));
            return Err(StoreError::Refused(why));
        }
        Ok(())
    }

    pub fn saw_primary(&self, info: &Info, shows_history: bool, has_started_from_own_log: bool) {
        let settings = &self.context.settings;
        let mut risks = risks::of(info, settings);
        if !shows_history && (settings.binds_tokens() || !settings.assume_durable) {
            risks.push(&risks::HISTORY_HIDDEN);
        }
        let mut last = self.last.lock();
        if last.is_full() {
            risks.push(&risks::MEMORY_FULL);
        }
        self.warnings.replace(
            risks
                .iter()
                .map(|risk| risk.warning(&self.primary))
                .collect(),
        );
        let awaited = settings.min_replicas.into();
        last.durability = Durability::new(
            risks.iter().find_map(|risk| risk.loses_writes),
            Replicas::of(info.known_replicas() > awaited, awaited > 0),
            self.context.has_failovers && !settings.assume_durable,
        );
        last.has_started_from_own_log = has_started_from_own_log;
        last.risks = Some(risks);
        last.replicas = info
            .replicas()
            .into_iter()
            .map(|replica| replica.endpoint)
            .collect();
    }

    pub fn saw_it_full(&self) {
        self.last.lock().found_full_at = Some(Instant::now());
    }

    fn find(&self, is_wanted: impl Fn(&Risk) -> bool) -> Option<&'static Risk> {
        self.last
            .lock()
            .risks
            .iter()
            .flatten()
            .copied()
            .find(|risk| is_wanted(risk))
    }
}
