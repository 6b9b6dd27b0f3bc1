//! What was last seen of one primary and its replicas: their risks, and so whether new tokens are bound.

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use super::{
    context::Context,
    info::Info,
    risks::{self, Risk},
    url::Endpoint,
};
use crate::{
    settings::BindTokens,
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
    risks: Option<Vec<Risk>>,
    /// None while it is hidden.
    history: Option<History>,
    attached: Vec<Endpoint>,
    has_had_replicas: bool,
    found_full_at: Option<Instant>,
    /// How many replicas Sentinel or the Cluster knows of, those that are away included.
    listed_replicas: Option<u32>,
    inspected_replicas: Vec<InspectedReplica>,
    /// Present while new tokens are bound.
    binding: Option<Counted>,
}

pub struct InspectedReplica {
    pub endpoint: Endpoint,
    pub risks: Vec<Risk>,
}

impl Conditions {
    pub fn new(primary: Endpoint, context: Arc<Context>) -> Self {
        Self { primary, seen: Mutex::default(), warnings: Warnings::new(context.metrics.clone()), context }
    }

    /// The history that new tokens must name, if they are bound.
    pub fn binding(&self) -> Option<History> {
        let seen = self.seen();
        seen.binding.as_ref().and(seen.history)
    }

    pub fn was_seen(&self) -> bool {
        self.seen().risks.is_some()
    }

    pub fn warnings(&self) -> Vec<Warning> {
        self.warnings.list()
    }

    /// Whether the settings allow serving from this primary.
    pub fn verdict(&self) -> Result<(), StoreError> {
        let (seen, settings) = (self.seen(), &self.context.settings);
        let refuse = |setting, risk: Risk| {
            Err(StoreError::Refused(format!("{setting}, and {}", risk.warning(&self.primary).text)))
        };
        match seen.risks.iter().flatten().find(|risk| risk.is_loss_of_durability()) {
            Some(risk) if settings.require_durable => refuse("store.require_durable is set", *risk),
            _ if settings.bind_tokens == BindTokens::Always && seen.history.is_none() => {
                refuse("store.bind_tokens is always", Risk::HistoryHidden)
            }
            _ => Ok(()),
        }
    }

    /// Replicas are worth a connection only where nothing else already stands against the promise.
    pub fn replicas_to_inspect(&self) -> Vec<Endpoint> {
        let seen = self.seen();
        let is_durable =
            seen.risks.iter().flatten().all(|risk| !risk.is_loss_of_durability() && *risk != Risk::Unknown);
        if is_durable && !self.context.settings.assume_durable { seen.attached.clone() } else { Vec::new() }
    }

    pub fn saw_history(&self, history: Option<History>) {
        if self.seen().history != history {
            self.update(|seen| seen.history = history);
        }
    }

    pub fn saw_primary(&self, info: &Info) {
        self.update(|seen| {
            seen.risks = Some(risks::of(info, &self.context.settings));
            seen.attached = info.replicas().into_iter().map(|replica| replica.endpoint).collect();
            seen.has_had_replicas |= info.shows_replication();
            if self.context.is_cluster {
                seen.listed_replicas = info.replicas_known_to_cluster();
            }
        });
    }

    pub fn saw_it_full(&self) {
        self.update(|seen| seen.found_full_at = Some(Instant::now()));
    }

    pub fn saw_replicas(&self, replicas: Vec<InspectedReplica>) {
        self.update(|seen| seen.inspected_replicas = replicas);
    }

    pub fn sentinel_lists(&self, replicas: u32) {
        self.update(|seen| seen.listed_replicas = Some(replicas));
    }

    fn update(&self, change: impl FnOnce(&mut Seen)) {
        let settings = &self.context.settings;
        let mut seen = self.seen();
        change(&mut seen);
        let Some(mut risks) = seen.risks.clone() else { return };

        let wants_binding = match settings.bind_tokens {
            BindTokens::Always => true,
            BindTokens::Never => false,
            BindTokens::Auto => !settings.assume_durable && !seen.shows_every_condition(settings.min_replicas),
        };
        if wants_binding && seen.history.is_none() {
            risks.push(Risk::HistoryHidden);
        }
        if seen.found_full_at.is_some_and(|at| at.elapsed() < FULL_LINGERS) {
            risks.push(Risk::MemoryFull);
        }
        let binds = wants_binding && seen.history.is_some();
        seen.binding = binds.then(|| Counted::new(&self.context.metrics.tokens_bound));

        let mut warnings: Vec<_> = risks.iter().map(|risk| risk.warning(&self.primary)).collect();
        for replica in &seen.inspected_replicas {
            warnings.extend(replica.risks.iter().map(|risk| risk.warning(&replica.endpoint)));
        }
        self.warnings.replace(warnings);
    }

    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().expect("nothing panics under this lock")
    }
}

impl Seen {
    fn shows_every_condition(&self, min_replicas: u32) -> bool {
        let is_sound = |endpoint: &Endpoint| {
            self.inspected_replicas.iter().any(|replica| replica.endpoint == *endpoint && replica.risks.is_empty())
        };
        // A primary shows only the replicas that are attached. Without a list, another may be away.
        let waits_for_every_replica = match self.listed_replicas {
            Some(0) | None => min_replicas == 0 && !self.has_had_replicas,
            Some(listed) => listed == min_replicas && self.attached.len() == listed as usize,
        };
        self.risks.as_ref().is_some_and(Vec::is_empty) && waits_for_every_replica && self.attached.iter().all(is_sound)
    }
}
