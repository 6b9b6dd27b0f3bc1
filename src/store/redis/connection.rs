//! A server's worker, and its one connection. Several batches are in flight on it. With one connection, an
//! inspection speaks for every batch, and no spare one is left at a former primary.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use deadpool_redis::redis::{Cmd, aio::MultiplexedConnection};

use super::{
    config::Config,
    failure::{Failure, Routing, unless_hidden},
    info::Info,
    keys,
    pipeline::{self, Job, is_relied_on},
    risks,
    script::{self, Batch, Hashes, Output},
    status::Status,
    url::Endpoint,
};
use crate::store::{
    Op, OpResult,
    queue::{all_failed, count_within, ops},
    risks::Assessment,
    worker::Worker,
};

/// With fewer, a handful of callers wait for each other's round trips. More gain nothing.
const MOST_BATCHES_IN_FLIGHT: usize = 8;
/// Where each op has a script call of its own, this is what bounds the size of a batch's replies.
const MAX_CLUSTER_CALLS: usize = 64;

#[derive(Clone)]
pub struct RedisWorker {
    endpoint: Endpoint,
    config: Arc<Config>,
    status: Arc<Status>,
}

pub struct Connection {
    /// Other commands can use it too, for as long as this lives.
    client: Arc<MultiplexedConnection>,
    hashes: Hashes,
    /// These two are of the last inspection.
    assessment: Assessment,
    has_started_from_own_log: bool,
    /// A Redis that starts from a log which is torn inside a batch can leave that batch's MULTI open in the file. At
    /// its next start, it then drops each lone write that has followed. A script with two writes gets an EXEC of its
    /// own, which closes it.
    may_have_open_multi: AtomicBool,
}

impl Worker for RedisWorker {
    type Connection = Connection;
    type Note = Routing;
    type Done = OpResult;
    type Error = Failure;

    async fn inspect(&mut self, kept: Option<Connection>) -> Result<Connection, Failure> {
        match self.inspected(kept).await {
            Err(failure) => Err(self.config.dialer.diagnose(&self.endpoint, failure).await),
            connection => connection,
        }
    }

    fn most_batches_in_flight(&self, _: &Connection) -> usize {
        let settings = &self.config.settings;
        // A WAIT holds up all that follows it on its connection, so small batches would wait for the replicas in turn.
        match settings.min_replicas > 0 || settings.needs_ops_in_order() {
            true => 1,
            false => MOST_BATCHES_IN_FLIGHT,
        }
    }

    fn jobs_in_a_trip(jobs: &[Job]) -> usize {
        let count = count_within(script::MAX_BATCH_BYTES, ops(jobs));
        match share_a_call(jobs) {
            true => count,
            false => count.min(MAX_CLUSTER_CALLS),
        }
    }

    async fn send(&self, connection: &Connection, jobs: &[Job]) -> Result<Vec<Output>, Failure> {
        if let Some(refusal) = &connection.assessment.refusal {
            return Ok(all_failed(jobs, &refusal.clone().into()));
        }
        let answers = self.exchange(connection, jobs, false).await?;
        let did_not_run = |answer: &Output| matches!(answer, Err(Failure::OutOfMemory));
        if !answers.iter().any(did_not_run) {
            return Ok(answers);
        }
        // Work that has begun must be able to end, or its lease lapses and it runs again.
        self.status.note_that_it_is_full();
        let both = answers
            .into_iter()
            .zip(self.exchange(connection, jobs, true).await?);
        Ok(both
            .map(|(first, second)| if did_not_run(&first) { second } else { first })
            .collect())
    }

    fn timed_out() -> Failure {
        Failure::timed_out()
    }
}

impl RedisWorker {
    pub fn new(endpoint: Endpoint, config: Arc<Config>, status: Arc<Status>) -> Self {
        Self {
            endpoint,
            config,
            status,
        }
    }

    async fn inspected(&self, kept: Option<Connection>) -> Result<Connection, Failure> {
        let config = &*self.config;
        let mut client = match &kept {
            Some(kept) => (*kept.client).clone(),
            None => config.dialer.connect(&self.endpoint).await?,
        };
        let info = Info::of(&mut client, config.is_cluster).await?;
        risks::check_kind(&info, config.is_cluster)?;

        let mut connection = match kept {
            Some(kept) => kept,
            None => self.prepare(client.clone()).await?,
        };
        // No op runs on a server that is refused, so only this shows that its history is no longer hidden.
        if connection.assessment.refusal.is_some() {
            let history = script::history(&mut client, config, &connection.hashes).await?;
            self.status.note_history(history);
        }
        // See lua/metadata.lua. A Cluster has no such key, and would answer with a redirect.
        let own_log = Cmd::get(keys::own_log_key(&config.settings.key_prefix));
        connection.has_started_from_own_log =
            !config.plans_failover && unless_hidden(own_log.query_async(&mut client).await)?;
        connection.assessment = self.status.assess(info);
        Ok(connection)
    }

    async fn prepare(&self, mut client: MultiplexedConnection) -> Result<Connection, Failure> {
        let (hashes, history) = script::load(&mut client, &self.config).await?;
        let client = Arc::new(client);
        self.status.note_history(history);
        self.status.note_new_connection(&client);
        Ok(Connection {
            client,
            hashes,
            assessment: Assessment::default(),
            has_started_from_own_log: false,
            may_have_open_multi: (!self.config.settings.is_read_only).into(),
        })
    }

    /// One round trip, with one WAIT. After an error, the connection is of no more use.
    async fn exchange(
        &self,
        connection: &Connection,
        jobs: &[Job],
        is_full: bool,
    ) -> Result<Vec<Output>, Failure> {
        let (config, slots) = (&*self.config, self.status.slots());
        let must_last = ops(jobs).any(is_relied_on);
        let wait_follows = config.settings.min_replicas > 0 && must_last;
        let closes_multi = must_last && connection.may_have_open_multi.load(Relaxed);
        let batch = Batch {
            config,
            slots: slots.as_deref(),
            hash: match is_full {
                true => &connection.hashes.for_full,
                false => &connection.hashes.usual,
            },
            durability: connection.assessment.durability,
            has_started_from_own_log: connection.has_started_from_own_log,
            is_cross_slot: config.is_cluster && share_a_call(jobs),
            wait_follows,
            ends_with_writes: wait_follows || closes_multi,
        };
        let commands = pipeline::encode(&batch, jobs);
        let mut client = (*connection.client).clone();
        let replies = client.send_packed_commands(&commands, 0, commands.len());
        let replies = pipeline::decode(&batch, jobs, replies.await?);

        if let Some(history) = replies.history {
            self.status.note_history(history);
        }
        if replies.has_refused_slot_note {
            self.status.doubt_slot_index();
        }
        let answers = replies.answers;
        let has_written = |(op, answer): (&Op, &Output)| is_relied_on(op) && answer.is_ok();
        if closes_multi && ops(jobs).zip(&answers).any(has_written) {
            connection.may_have_open_multi.store(false, Relaxed);
        }
        let mut failures = answers.iter().filter_map(|answer| answer.as_ref().err());
        match failures.find(|failure| failure.needs_new_connection()) {
            Some(failure) => Err(failure.clone()),
            None => Ok(answers),
        }
    }
}

fn share_a_call(jobs: &[Job]) -> bool {
    jobs.iter().all(|job| job.note == Routing::Direct)
}
