//! The one connection to a primary. It is taken out of its pool: a checkout costs a round trip, and
//! WAIT speaks only for the connection that wrote.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use deadpool_redis::redis::{self, Cmd, Pipeline, Value, aio::MultiplexedConnection};

use super::{
    failure::{Failure, Routing},
    keys,
    primary::Primary,
    script::{self, Hashes, Options},
};
use crate::store::{
    Action, Listing, Op, OpResult, StoreError,
    queue::{self, ops},
};

/// Where each op has a script call of its own, this is what bounds the size of the replies.
const MAX_CLUSTER_CALLS: usize = 64;

pub type Output = Result<OpResult, Failure>;
pub type Job = queue::Job<Routing, Output>;

pub struct RedisConnection {
    pub client: MultiplexedConnection,
    hashes: Hashes,
    primary: Arc<Primary>,
    /// Readers can use the connection for as long as this lives.
    _lent: Arc<MultiplexedConnection>,
}

impl RedisConnection {
    pub fn new(connection: MultiplexedConnection, hashes: Hashes, primary: Arc<Primary>) -> Self {
        // The last connection may have broken between a batch and its note in the directory.
        primary.directory_doubts.fetch_add(1, Relaxed);
        Self {
            _lent: primary.lend(&connection),
            client: connection,
            hashes,
            primary,
        }
    }

    /// Answers at least the first job. After an error, the connection is of no more use.
    pub async fn send(&mut self, jobs: &[Job]) -> Result<Vec<Output>, Failure> {
        if let Err(refusal) = self.primary.seen.verdict() {
            return Ok(queue::all_failed(jobs, &refusal.into()));
        }
        let answers = self.exchange(jobs, false).await?;
        let did_not_run = |answer: &Output| matches!(answer, Err(Failure::OutOfMemory));
        if !answers.iter().any(did_not_run) {
            return Ok(answers);
        }
        // Work that has begun must be able to end, or its lease lapses and it runs again.
        self.primary.seen.saw_it_full();
        let both = answers.into_iter().zip(self.exchange(jobs, true).await?);
        Ok(both
            .map(|(first, second)| if did_not_run(&first) { second } else { first })
            .collect())
    }

    /// One round trip, with one WAIT.
    async fn exchange(&mut self, jobs: &[Job], is_full: bool) -> Result<Vec<Output>, Failure> {
        let context = &self.primary.context;
        let wait_follows = context.settings.min_replicas > 0 && jobs.iter().any(needs_replicas);
        let options = Options {
            hash: if is_full {
                &self.hashes.for_full
            } else {
                &self.hashes.usual
            },
            durability: self.primary.seen.durability(),
            is_cross_slot: context.is_cluster && jobs.iter().all(|job| job.note == Routing::Direct),
            wait_follows,
        };
        let ops_in_a_call = if !context.is_cluster || options.is_cross_slot {
            jobs.len()
        } else {
            1
        };
        let calls: Vec<_> = jobs.chunks(ops_in_a_call).take(MAX_CLUSTER_CALLS).collect();

        let pipeline = self.encode(&calls, options);
        let mut replies = self
            .client
            .send_packed_commands(&pipeline, 0, pipeline.len())
            .await?;
        let wait_reply = if options.wait_follows {
            replies.pop()
        } else {
            None
        };
        let mut answers = self.decode(&calls, replies, options);

        if options.is_cross_slot {
            for answer in &mut answers {
                if answer
                    .as_ref()
                    .is_err_and(|failure| !matches!(failure, Failure::OutOfMemory))
                {
                    *answer = Err(Failure::InSharedCall);
                }
            }
        }
        if let Some(Err(unconfirmed)) = wait_reply.map(|reply| self.confirmation(reply)) {
            for (job, answer) in jobs.iter().zip(&mut answers) {
                if needs_replicas(job) && answer.is_ok() {
                    *answer = Err(unconfirmed.clone());
                }
            }
        }
        match answers.iter().find_map(|answer| {
            answer
                .as_ref()
                .err()
                .filter(|failure| failure.needs_new_connection())
        }) {
            Some(failure) => Err(failure.clone()),
            None => Ok(answers),
        }
    }

    fn encode(&self, calls: &[&[Job]], options: Options<'_>) -> Pipeline {
        let context = &self.primary.context;
        let mut pipeline = redis::pipe();
        for call in calls {
            if call[0].note == Routing::Asking {
                pipeline.cmd("ASKING");
            }
            pipeline.add_command(script::call(ops(call), &self.primary, options));
        }
        if let Some(note) = directory_note(&self.primary, calls.iter().flat_map(|call| ops(call))) {
            pipeline.add_command(note);
        }
        if options.wait_follows {
            // Zero would wait for ever.
            let patience = (context.settings.timeout.as_millis() as u64 / 2).max(1);
            pipeline
                .cmd("WAIT")
                .arg(context.settings.min_replicas)
                .arg(patience);
        }
        pipeline
    }

    fn decode(&self, calls: &[&[Job]], replies: Vec<Value>, options: Options<'_>) -> Vec<Output> {
        let mut replies = replies.into_iter();
        let mut answers = Vec::new();
        for call in calls {
            if call[0].note == Routing::Asking {
                replies.next();
            }
            match script::Returned::parse(replies.next().unwrap_or_default()) {
                Ok(returned) => {
                    if returned.has_read_history {
                        *self.primary.history.lock() = returned.history;
                    }
                    answers.extend(returned.answers(ops(call), &self.primary, options));
                }
                Err(failure) => answers.extend(queue::all_failed(call, &failure)),
            }
        }
        // What is left is the reply to the note in the directory.
        if let Some(Value::ServerError(_)) = replies.next() {
            self.primary.directory_doubts.fetch_add(1, Relaxed);
        }
        answers
    }

    fn confirmation(&self, wait_reply: Value) -> Result<(), Failure> {
        let wanted = self.primary.context.settings.min_replicas;
        match wait_reply {
            Value::Int(count) if count >= wanted.into() => Ok(()),
            Value::Int(count) => {
                let shortfall =
                    format!("{count} of the {wanted} replicas in store.min_replicas confirmed");
                Err(StoreError::Unavailable(shortfall).into())
            }
            Value::ServerError(error) => Err(Failure::of_wait(&error.into())),
            _ => Err(StoreError::Unreadable.into()),
        }
    }
}

fn needs_replicas(job: &Job) -> bool {
    !matches!(job.op.action, Action::Peek)
}

/// See topology/directory.rs. This must come after the script, or the tidying could see the slot
/// still empty and remove it.
fn directory_note<'a>(primary: &Primary, ops: impl Iterator<Item = &'a Op>) -> Option<Cmd> {
    if !primary.context.is_cluster {
        return None;
    }
    let home_slot = primary.home_slot()?;
    let opening = ops.filter(|op| matches!(op.listing, Some(Listing::Open { .. })));
    let entries: Vec<_> = opening
        .map(|op| (keys::slot(&op.address), rand::random::<u64>()))
        .collect();
    let key = || keys::directory_key(&primary.context.settings.key_prefix, home_slot);
    (!entries.is_empty()).then(|| Cmd::hset_multiple(key(), &entries))
}
