//! What is known of one server. Discovery and the server's connection each tell it what they learn.

use std::{
    sync::{Arc, Weak},
    time::Instant,
};

use deadpool_redis::redis::aio::MultiplexedConnection;
use parking_lot::Mutex;

use super::{
    config::Config,
    discovery::{Layout, MAJORITY_LASTS},
    info::Info,
    risks,
    slots::Slots,
    url::Endpoint,
};
use crate::store::{
    History, Replicas, Shard, Warning,
    risks::{Assessment, Warnings},
};

pub struct Status {
    endpoint: Endpoint,
    config: Arc<Config>,
    state: Mutex<State>,
    warnings: Warnings,
}

#[derive(Default)]
struct State {
    slots: Option<Arc<Slots>>,
    /// When a majority of the Sentinels, or of the Cluster's primaries, last named it as a primary.
    named_at: Option<Instant>,
    /// How many replicas the Sentinels know, attached or not.
    sentinels_replicas: u64,
    slot_index_doubts: u64,
    /// As the script last showed it. None while it is hidden.
    history: Option<History>,
    client: Weak<MultiplexedConnection>,
    /// None until it has been inspected.
    assessment: Option<Assessment>,
    replicas: Vec<Endpoint>,
}

impl Status {
    pub fn new(endpoint: Endpoint, config: Arc<Config>) -> Self {
        Self {
            endpoint,
            state: Mutex::default(),
            warnings: Warnings::new(config.metrics.clone()),
            config,
        }
    }

    /// Takes its own part of a layout in which it is a primary.
    pub fn follow(&self, layout: &Layout) {
        let own = layout
            .shards
            .iter()
            .filter(|(_, primary)| *primary == self.endpoint);
        let ranges: Vec<_> = own.map(|(slots, _)| slots.clone()).collect();
        let mut state = self.state.lock();
        if state.slots.as_ref().is_none_or(|old| old.ranges != ranges) {
            state.slots = Some(Arc::new(Slots::new(ranges)));
            state.slot_index_doubts += 1;
        }
        state.named_at = state
            .named_at
            .max(layout.named_at.get(&self.endpoint).copied());
        state.sentinels_replicas = layout.sentinels_replicas;
    }

    /// None for a server that only a redirect has named.
    pub fn slots(&self) -> Option<Arc<Slots>> {
        self.state.lock().slots.clone()
    }

    /// A former primary confirms nothing if it must wait for the replica that has replaced it.
    pub fn is_surely_the_primary(&self) -> bool {
        let state = self.state.lock();
        let awaits_all =
            |assessment: &Assessment| assessment.durability.replicas == Replicas::AllAwaited;
        state
            .named_at
            .is_some_and(|at| at.elapsed() < MAJORITY_LASTS)
            || state.assessment.as_ref().is_some_and(awaits_all)
    }

    pub fn note_history(&self, history: Option<History>) {
        self.state.lock().history = history;
    }

    pub fn shard(&self) -> Shard {
        let state = self.state.lock();
        Shard {
            id: state.slots.as_ref().map_or(0, |slots| slots.home_slot()),
            history: state.history,
        }
    }

    pub fn note_new_connection(&self, client: &Arc<MultiplexedConnection>) {
        let mut state = self.state.lock();
        state.client = Arc::downgrade(client);
        // The last connection may have broken between a batch and its note in the slot index.
        state.slot_index_doubts += 1;
    }

    /// The worker's connection, while it has one. A second connection could still lead to a former primary.
    pub fn client(&self) -> Option<MultiplexedConnection> {
        self.state.lock().client.upgrade().as_deref().cloned()
    }

    /// Notes what an inspection has found.
    pub fn assess(&self, mut info: Info) -> Assessment {
        let mut state = self.state.lock();
        info.sentinels_replicas = state.sentinels_replicas;
        info.hides_history = state.history.is_none();
        let assessment = risks::assess(&self.endpoint, &info, &self.config);
        self.warnings.replace(&assessment.warnings);
        state.replicas = info
            .replicas()
            .into_iter()
            .map(|replica| replica.endpoint)
            .collect();
        state.assessment.insert(assessment).clone()
    }

    pub fn has_been_inspected(&self) -> bool {
        self.state.lock().assessment.is_some()
    }

    pub fn replicas(&self) -> Vec<Endpoint> {
        self.state.lock().replicas.clone()
    }

    pub fn note_that_it_is_full(&self) {
        let warning = risks::MEMORY_FULL.warning(&risks::name(&self.endpoint));
        self.warnings.add_for_a_while(&warning);
    }

    pub fn warnings(&self) -> Vec<Warning> {
        self.warnings.list()
    }

    /// How many things have happened that could leave a slot out of the shard's slot index of open grants.
    pub fn slot_index_doubts(&self) -> u64 {
        self.state.lock().slot_index_doubts
    }

    pub fn doubt_slot_index(&self) {
        self.state.lock().slot_index_doubts += 1;
    }

    pub fn end_slot_index_doubts(&self, count: u64) {
        self.state.lock().slot_index_doubts -= count;
    }
}
