//! One primary, as its callers reach it: ops go through its queue, and other commands go beside them.

use std::{
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use deadpool_redis::redis::{self, Cmd, Value, aio::MultiplexedConnection};
use futures_util::future::join_all;
use parking_lot::{Mutex, MutexGuard};
use tokio::time::timeout;

use super::{
    connection::Output,
    dialer::Dialer,
    discovery::Layout,
    failure::{Failure, Routing},
    info::Info,
    risks,
    slots::Slots,
    url::{Endpoint, Topology, Url},
};
use crate::{
    background,
    settings::{self, Settings},
    store::{
        Action, Address, History, Millis, Op, Replicas, Shard, Warning,
        queue::Queue,
        risks::{Assessment, Warnings},
        worker::work,
    },
    telemetry::Metrics,
};

/// A former primary goes on confirming writes for a while. So a primary shows its metadata only while a majority has
/// named it within this time. Any two majorities share a voter. So once the new primary has been used, the former one
/// is done within this time, and the new one's moment starts [`OVERLAP`] ahead.
const MAJORITY_LASTS: Duration = Duration::from_secs(2);
/// A second longer, for clocks that differ.
pub const OVERLAP: Millis = MAJORITY_LASTS.as_millis() as Millis + 1000;

/// What the URL and the settings say of all the servers.
pub struct Config {
    /// The URL, without its credentials.
    pub name: String,
    pub settings: settings::Store,
    pub is_cluster: bool,
    /// With Sentinel, or on a Cluster.
    pub plans_failover: bool,
    pub dialer: Dialer,
    queue_capacity: u32,
    metrics: Arc<Metrics>,
}

/// It has one worker, since a second only halves the batches. The worker ends when this is dropped.
pub struct Server {
    pub endpoint: Endpoint,
    pub config: Arc<Config>,
    queue: Queue<Routing, Output>,
    state: Mutex<State>,
    warnings: Warnings,
}

#[derive(Default)]
pub struct State {
    /// None for a server that only a redirect has named.
    pub slots: Option<Arc<Slots>>,
    /// When a majority of the Sentinels, or of the Cluster's primaries, last named it as a primary.
    named_at: Option<Instant>,
    /// How many replicas the Sentinels know, attached or not.
    sentinels_replicas: u64,
    /// How many things have happened that could leave a slot out of the shard's slot index of open grants.
    pub slot_index_doubts: u64,
    /// As the script last showed it. None while it is hidden.
    pub history: Option<History>,
    /// The worker's own. A second connection could still lead to a former primary.
    pub client: Weak<MultiplexedConnection>,
    /// None until it has been inspected.
    assessment: Option<Assessment>,
    replicas: Vec<Endpoint>,
}

impl Config {
    pub fn new(url: &Url, settings: &Settings, metrics: Arc<Metrics>) -> anyhow::Result<Self> {
        Ok(Self {
            name: url.without_credentials.clone(),
            settings: settings.store.clone(),
            is_cluster: url.topology == Topology::Cluster,
            plans_failover: url.topology != Topology::Single,
            dialer: Dialer::new(url, &settings.store)?,
            queue_capacity: settings.limits.queued,
            metrics,
        })
    }
}

impl Server {
    pub fn start(endpoint: Endpoint, config: Arc<Config>) -> Arc<Self> {
        let (queue, inbox) = Queue::new(config.queue_capacity);
        let timeout = config.settings.timeout;
        let server = Arc::new(Self {
            endpoint,
            queue,
            state: Mutex::default(),
            warnings: Warnings::new(config.metrics.clone()),
            config,
        });
        let worker = Arc::downgrade(&server);
        background::spawn("a Redis worker", move || {
            work(worker.clone(), inbox.clone(), timeout)
        });
        server
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn shard(&self) -> Shard {
        let state = self.state();
        Shard {
            id: state.slots.as_ref().map_or(0, |slots| slots.home_slot()),
            history: state.history,
        }
    }

    pub async fn submit(&self, op: &Arc<Op>, routing: Routing) -> Output {
        let submitted = self.queue.submit(op, routing);
        let has_answered = self.state().assessment.is_some();
        if has_answered {
            return submitted.await?;
        }
        // Just before the caller's deadline, so that the error can say why a new server may be silent.
        let silent = |_| self.config.dialer.explain(Failure::silent());
        let in_time = timeout(self.config.settings.timeout * 9 / 10, submitted);
        // Boxed, so that other calls do not carry its state.
        Box::pin(in_time).await.map_err(silent)??
    }

    /// Returns a reply for each command, which may be an error.
    pub async fn ask(&self, commands: &[Cmd], routing: Routing) -> Result<Vec<Value>, Failure> {
        if commands.is_empty() {
            return Ok(Vec::new());
        }
        let mut pipeline = redis::pipe();
        if routing == Routing::Asking {
            pipeline.cmd("ASKING");
        }
        for command in commands {
            pipeline.add_command(command.clone());
        }
        let mut client = self.client().await?;
        let mut replies = client
            .send_packed_commands(&pipeline, 0, pipeline.len())
            .await?;
        Ok(replies.split_off(pipeline.len() - commands.len()))
    }

    async fn client(&self) -> Result<MultiplexedConnection, Failure> {
        let workers_own = || self.state().client.upgrade().as_deref().cloned();
        if let Some(client) = workers_own() {
            return Ok(client);
        }
        // Any op makes the worker connect, or say why it cannot.
        let peek = Arc::new(Op::new(Address::default(), Action::Peek));
        let failure = self.submit(&peek, Routing::Direct).await.err();
        workers_own().ok_or_else(|| failure.unwrap_or_else(Failure::timed_out))
    }

    /// Takes its own part of a layout in which it is a primary.
    pub fn follow(&self, layout: &Layout) {
        let own = layout
            .shards
            .iter()
            .filter(|(_, primary)| *primary == self.endpoint);
        let ranges: Vec<_> = own.map(|(slots, _)| slots.clone()).collect();
        let mut state = self.state();
        if state.slots.as_ref().is_none_or(|old| old.ranges != ranges) {
            state.slots = Some(Arc::new(Slots::new(ranges)));
            state.slot_index_doubts += 1;
        }
        state.named_at = state
            .named_at
            .max(layout.named_at.get(&self.endpoint).copied());
        state.sentinels_replicas = layout.sentinels_replicas;
    }

    /// A former primary confirms nothing if it must wait for the replica that has replaced it.
    pub fn is_surely_the_primary(&self) -> bool {
        let state = self.state();
        let awaits_all =
            |assessment: &Assessment| assessment.durability.replicas == Replicas::AllAwaited;
        state
            .named_at
            .is_some_and(|at| at.elapsed() < MAJORITY_LASTS)
            || state.assessment.as_ref().is_some_and(awaits_all)
    }

    /// Notes what an inspection has found.
    pub fn assess(&self, mut info: Info) -> Assessment {
        let mut state = self.state();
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

    pub fn note_that_it_is_full(&self) {
        let warning = risks::MEMORY_FULL.warning(&risks::name(&self.endpoint));
        self.warnings.add_for_a_while(&warning);
    }

    /// Its risks, and those of its replicas, since any of them may be the next primary.
    pub async fn check(&self) -> Vec<Warning> {
        let replicas = match self.config.settings.assume_durable {
            true => Vec::new(),
            false => self.state().replicas.clone(),
        };
        let of_replicas =
            join_all(replicas.iter().map(|replica| self.check_replica(replica))).await;
        [self.warnings.list(), of_replicas.concat()].concat()
    }

    async fn check_replica(&self, replica: &Endpoint) -> Vec<Warning> {
        let look = async {
            let mut client = self.config.dialer.connect(replica).await.ok()?;
            Some(Info::of(&mut client, false).await)
        };
        // One that cannot be reached shows none of its settings.
        let looked = timeout(self.config.settings.timeout, look).await;
        match looked.ok().flatten().unwrap_or_else(|| Ok(Info::default())) {
            Ok(info) => risks::assess(replica, &info, &self.config).warnings,
            Err(failure) => vec![risks::not_inspected(replica, failure.into())],
        }
    }
}
