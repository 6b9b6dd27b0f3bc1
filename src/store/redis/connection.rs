//! A server's worker, and its one connection. That is taken out of its pool: a checkout costs a round trip, and
//! WAIT speaks only for the connection that wrote.

use std::sync::{Arc, Weak};

use deadpool_redis::redis::{self, Cmd, Pipeline, Value, aio::MultiplexedConnection};

use super::{
    failure::{Failure, Routing, unless_hidden},
    info::Info,
    keys, risks,
    script::{self, Batch, Hashes, Reply},
    server::Server,
    slot_index,
};
use crate::store::{
    Action, Op, OpResult, StoreError,
    queue::{self, all_failed, ops},
    risks::Assessment,
    worker::Worker,
};

/// Where each op has a script call of its own, this is what bounds the size of the replies.
const MAX_CLUSTER_CALLS: usize = 64;

pub type Output = Result<OpResult, Failure>;
type Job = queue::Job<Routing, Output>;

pub struct Connection {
    client: MultiplexedConnection,
    /// Other commands can use the connection for as long as this lives.
    _lent: Arc<MultiplexedConnection>,
    hashes: Hashes,
    /// These two are of the last inspection.
    assessment: Assessment,
    has_started_from_own_log: bool,
    /// A Redis that starts from a log which is torn inside a batch can leave that batch's MULTI open in the file. At
    /// its next start, it then drops each lone write that has followed. A script with two writes gets an EXEC of its
    /// own, which closes it.
    may_have_open_multi: bool,
}

/// It is weak, so that a server ends when the deployment drops it.
impl Worker for Weak<Server> {
    type Connection = Connection;
    type Note = Routing;
    type Done = OpResult;
    type Error = Failure;

    const SENDS_BEFORE_ANSWERING: bool = false;

    async fn inspect(&mut self, kept: Option<Connection>) -> Result<Connection, Failure> {
        let server = self.upgrade().ok_or_else(Failure::timed_out)?;
        match Connection::inspected(kept, &server).await {
            Err(failure) => Err(server
                .config
                .dialer
                .diagnose(&server.endpoint, failure)
                .await),
            connection => connection,
        }
    }

    fn jobs_in_a_trip(jobs: &[Job]) -> usize {
        match share_a_call(jobs) {
            true => jobs.len(),
            false => jobs.len().min(MAX_CLUSTER_CALLS),
        }
    }

    async fn send(
        &self,
        connection: &mut Connection,
        jobs: &[Job],
    ) -> Result<Vec<Output>, Failure> {
        let server = self.upgrade().ok_or_else(Failure::timed_out)?;
        connection.send(&server, jobs).await
    }

    fn timed_out() -> Failure {
        Failure::timed_out()
    }
}

impl Connection {
    async fn inspected(kept: Option<Self>, server: &Server) -> Result<Self, Failure> {
        let config = &server.config;
        let mut client = match &kept {
            Some(kept) => kept.client.clone(),
            None => config.dialer.connect(&server.endpoint).await?,
        };
        let info = Info::of(&mut client, config.is_cluster).await?;
        risks::check_kind(&info, config.is_cluster)?;

        let mut connection = match kept {
            Some(kept) => kept,
            None => Self::new(script::load(&mut client, server).await?, &client, server),
        };
        // No op runs on a server that is refused, so only this shows that its history is no longer hidden.
        if connection.assessment.refusal.is_some() {
            script::learn_history(&mut client, server, &connection.hashes).await?;
        }
        // See lua/metadata.lua. A Cluster has no such key, and would answer with a redirect.
        let own_log = Cmd::get(keys::own_log_key(&config.settings.key_prefix));
        connection.has_started_from_own_log =
            !config.plans_failover && unless_hidden(own_log.query_async(&mut client).await)?;
        connection.assessment = server.assess(info);
        Ok(connection)
    }

    fn new(hashes: Hashes, client: &MultiplexedConnection, server: &Server) -> Self {
        let lent = Arc::new(client.clone());
        let mut state = server.state();
        state.client = Arc::downgrade(&lent);
        // The last connection may have broken between a batch and its note in the slot index.
        state.slot_index_doubts += 1;
        Self {
            client: client.clone(),
            _lent: lent,
            hashes,
            assessment: Assessment::default(),
            has_started_from_own_log: false,
            may_have_open_multi: !server.config.settings.is_read_only,
        }
    }

    /// Answers at least the first job. After an error, the connection is of no more use.
    async fn send(&mut self, server: &Server, jobs: &[Job]) -> Result<Vec<Output>, Failure> {
        if let Some(refusal) = &self.assessment.refusal {
            return Ok(all_failed(jobs, &refusal.clone().into()));
        }
        let answers = self.exchange(server, jobs, false).await?;
        let did_not_run = |answer: &Output| matches!(answer, Err(Failure::OutOfMemory));
        if !answers.iter().any(did_not_run) {
            return Ok(answers);
        }
        // Work that has begun must be able to end, or its lease lapses and it runs again.
        server.note_that_it_is_full();
        let both = answers
            .into_iter()
            .zip(self.exchange(server, jobs, true).await?);
        Ok(both
            .map(|(first, second)| if did_not_run(&first) { second } else { first })
            .collect())
    }

    /// One round trip, with one WAIT.
    async fn exchange(
        &mut self,
        server: &Server,
        jobs: &[Job],
        is_full: bool,
    ) -> Result<Vec<Output>, Failure> {
        let config = &server.config;
        let must_last = ops(jobs).any(is_relied_on);
        let wait_follows = config.settings.min_replicas > 0 && must_last;
        let batch = Batch {
            server,
            hash: if is_full {
                &self.hashes.for_full
            } else {
                &self.hashes.usual
            },
            durability: self.assessment.durability,
            has_started_from_own_log: self.has_started_from_own_log,
            is_cross_slot: config.is_cluster && share_a_call(jobs),
            wait_follows,
            ends_with_writes: wait_follows || self.may_have_open_multi && must_last,
        };
        let ops_in_a_call = if config.is_cluster && !batch.is_cross_slot {
            1
        } else {
            jobs.len()
        };
        let calls = jobs.chunks(ops_in_a_call);

        let pipeline = encode(&batch, calls.clone());
        let replies = self
            .client
            .send_packed_commands(&pipeline, 0, pipeline.len())
            .await?;
        let answers = decode(&batch, calls, replies);
        if self.may_have_open_multi {
            let has_written = |(op, answer): (&Op, &Output)| is_relied_on(op) && answer.is_ok();
            self.may_have_open_multi = !ops(jobs).zip(&answers).any(has_written);
        }
        let mut failures = answers.iter().filter_map(|answer| answer.as_ref().err());
        match failures.find(|failure| failure.needs_new_connection()) {
            Some(failure) => Err(failure.clone()),
            None => Ok(answers),
        }
    }
}

/// The script calls, then on a Cluster the note in the slot index, then the WAIT.
fn encode<'a>(batch: &Batch<'_>, calls: impl Iterator<Item = &'a [Job]> + Clone) -> Pipeline {
    let mut pipeline = redis::pipe();
    for call in calls.clone() {
        if call[0].note == Routing::Asking {
            pipeline.cmd("ASKING");
        }
        pipeline.add_command(batch.call(ops(call)));
    }
    if let Some(note) = slot_index::note(batch.server, calls.flat_map(ops)) {
        pipeline.add_command(note);
    }
    if batch.wait_follows {
        let settings = &batch.server.config.settings;
        // Zero would wait for ever.
        let timeout = (settings.timeout.as_millis() as u64 / 2).max(1);
        pipeline.cmd("WAIT").arg(settings.min_replicas).arg(timeout);
    }
    pipeline
}

fn decode<'a>(
    batch: &Batch<'_>,
    calls: impl Iterator<Item = &'a [Job]>,
    replies: Vec<Value>,
) -> Vec<Output> {
    let mut replies = replies.into_iter();
    let unconfirmed = match batch.wait_follows {
        true => shortfall(
            replies.next_back(),
            batch.server.config.settings.min_replicas,
        ),
        false => None,
    };
    let mut answers = Vec::new();
    for call in calls {
        if call[0].note == Routing::Asking {
            replies.next();
        }
        let reply = Reply::parse(replies.next().unwrap_or_default(), batch);
        let unconfirmed = reply
            .as_ref()
            .ok()
            .and_then(Reply::unconfirmed)
            .or(unconfirmed.clone());
        let of_the_call = match reply {
            Ok(reply) => reply.answers(ops(call)),
            Err(failure) => all_failed(call, &failure),
        };
        answers.extend(ops(call).zip(of_the_call).map(|(op, answer)| {
            match (answer, &unconfirmed) {
                (Ok(_), Some(failure)) if is_relied_on(op) => Err(failure.clone()),
                (Err(failure), _)
                    if batch.is_cross_slot && !matches!(failure, Failure::OutOfMemory) =>
                {
                    Err(Failure::InSharedCall)
                }
                (answer, _) => answer,
            }
        }));
    }
    // What is left is the reply to the note in the slot index.
    if let Some(Value::ServerError(_)) = replies.next() {
        batch.server.state().slot_index_doubts += 1;
    }
    answers
}

/// None if enough replicas have confirmed.
fn shortfall(wait_reply: Option<Value>, wanted: u32) -> Option<Failure> {
    match wait_reply {
        Some(Value::Int(count)) if count >= wanted.into() => None,
        Some(Value::Int(count)) => {
            let why = format!("{count} of the {wanted} replicas in store.min_replicas confirmed");
            Some(StoreError::Unavailable(why).into())
        }
        Some(Value::ServerError(error)) => Some(Failure::of_wait(&error.into())),
        _ => Some(StoreError::Unreadable.into()),
    }
}

fn share_a_call(jobs: &[Job]) -> bool {
    jobs.iter().all(|job| job.note == Routing::Direct)
}

/// Whether an answer to a caller may rest on it.
fn is_relied_on(op: &Op) -> bool {
    !matches!(op.action, Action::Peek)
}
