//! What was last seen of one primary: its risks, and so whether new tokens are bound.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{
    Context,
    info::Info,
    risks::{self, Risk},
    url::Endpoint,
};
use crate::{
    settings::{self, BindTokens},
    store::{History, StoreError, Warning, warnings::Warnings},
    telemetry::Counted,
};

/// A Redis at its limit is full one moment and not the next, so the risk stands this long.
const FULL_LINGERS: Duration = Duration::from_secs(5);

pub struct Conditions {
    primary: Endpoint,
    context: Arc<Context>,
    seen: Mutex<Seen>,
    warnings: Warnings,
}

#[derive(Default)]
struct Seen {
    /// None until the primary has been looked at.
    risks: Option<Vec<&'static Risk>>,
    /// None while it is hidden.
    history: Option<History>,
    replicas: Vec<Endpoint>,
    has_had_replicas: bool,
    found_full_at: Option<Instant>,
    /// Present while new tokens are bound.
    binding: Option<Counted>,
}

impl Conditions {
    pub fn new(primary: Endpoint, context: Arc<Context>) -> Self {
        Self {
            primary,
            seen: Mutex::default(),
            warnings: Warnings::new(context.metrics.clone()),
            context,
        }
    }

    /// The history that new tokens must name, if they are bound.
    pub fn binding(&self) -> Option<History> {
        let seen = self.seen.lock();
        seen.binding.as_ref().and(seen.history)
    }

    pub fn may_go_back(&self) -> bool {
        self.seen.lock().may_go_back(&self.context.settings)
    }

    pub fn was_seen(&self) -> bool {
        self.seen.lock().risks.is_some()
    }

    pub fn warnings(&self) -> Vec<Warning> {
        self.warnings.list()
    }

    /// Whether the settings allow serving from this primary.
    pub fn verdict(&self) -> Result<(), StoreError> {
        let (seen, settings) = (self.seen.lock(), &self.context.settings);
        let refuse = |setting, risk: &Risk| {
            Err(StoreError::Refused(format!(
                "{setting}, and {}",
                risk.warning(&self.primary).text
            )))
        };
        match seen
            .risks
            .iter()
            .flatten()
            .find(|risk| risk.is_loss_of_durability)
        {
            Some(risk) if settings.require_durable => refuse("store.require_durable is set", risk),
            _ if settings.bind_tokens == BindTokens::Always && seen.history.is_none() => {
                refuse("store.bind_tokens is always", &risks::HISTORY_HIDDEN)
            }
            _ => Ok(()),
        }
    }

    /// The replicas that were attached to the primary.
    pub fn replicas(&self) -> Vec<Endpoint> {
        self.seen.lock().replicas.clone()
    }

    pub fn saw_history(&self, history: Option<History>) {
        if self.seen.lock().history != history {
            self.update(|seen| seen.history = history);
        }
    }

    pub fn saw_primary(&self, info: &Info, has_had_replicas: bool) {
        self.update(|seen| {
            seen.risks = Some(risks::of(info, &self.context.settings));
            seen.replicas = info
                .replicas()
                .into_iter()
                .map(|replica| replica.endpoint)
                .collect();
            seen.has_had_replicas |= has_had_replicas || self.context.expects_replicas;
        });
    }

    pub fn saw_it_full(&self) {
        self.update(|seen| seen.found_full_at = Some(Instant::now()));
    }

    fn update(&self, change: impl FnOnce(&mut Seen)) {
        let settings = &self.context.settings;
        let mut seen = self.seen.lock();
        change(&mut seen);
        let Some(mut risks) = seen.risks.clone() else {
            return;
        };

        let wants_binding = match settings.bind_tokens {
            BindTokens::Always => true,
            BindTokens::Never => false,
            BindTokens::Auto => seen.may_go_back(settings),
        };
        if wants_binding && seen.history.is_none() {
            risks.push(&risks::HISTORY_HIDDEN);
        }
        if seen
            .found_full_at
            .is_some_and(|at| at.elapsed() < FULL_LINGERS)
        {
            risks.push(&risks::MEMORY_FULL);
        }
        let binds = wants_binding && seen.history.is_some();
        seen.binding = binds.then(|| Counted::new(&self.context.metrics.tokens_bound));

        self.warnings.replace(
            risks
                .iter()
                .map(|risk| risk.warning(&self.primary))
                .collect(),
        );
    }
}

impl Seen {
    /// Whether a restart or a failover may undo confirmed writes. No primary shows which replica will be
    /// promoted, or when, so any replica counts.
    fn may_go_back(&self, settings: &settings::Store) -> bool {
        !settings.assume_durable
            && (self.has_had_replicas || self.risks.as_ref().is_none_or(|risks| !risks.is_empty()))
    }
}
