//! The one connection to a primary. It is taken out of its pool: a checkout costs a round trip, and
//! WAIT speaks only for the connection that wrote.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use deadpool_redis::redis::{self, Pipeline, Value, aio::MultiplexedConnection};

use super::{
    directory,
    failure::{Failure, Routing},
    primary::Primary,
    script::{self, Options, Script},
};
use crate::store::{
    Action, Reply, StoreError,
    queue::{self, ops},
};

/// Where each op has a script call of its own, this is what bounds the size of the replies.
const MAX_CLUSTER_CALLS: usize = 64;

pub type Answer = Result<Reply, Failure>;
pub type Job = queue::Job<Routing, Answer>;

pub struct Link {
    pub connection: MultiplexedConnection,
    /// In the order of [`Script::ALL`].
    hashes: Vec<String>,
    primary: Arc<Primary>,
    /// Readers can use the connection for as long as this lives.
    _lent: Arc<MultiplexedConnection>,
}

impl Link {
    pub fn new(
        connection: MultiplexedConnection,
        hashes: Vec<String>,
        primary: Arc<Primary>,
    ) -> Self {
        // The last link may have broken between a batch and its note in the directory.
        primary.directory_doubts.fetch_add(1, Relaxed);
        Self {
            _lent: primary.lend(&connection),
            connection,
            hashes,
            primary,
        }
    }

    /// Answers at least the first job. After an error, the link is of no more use.
    pub async fn send(&mut self, jobs: &[Job]) -> Result<Vec<Answer>, Failure> {
        if let Err(refusal) = self.primary.seen.verdict() {
            return Ok(queue::all_failed(jobs, &refusal.into()));
        }
        let answers = self.exchange(jobs, false).await?;
        let did_not_run = |answer: &Answer| matches!(answer, Err(Failure::OutOfMemory));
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
    async fn exchange(&mut self, jobs: &[Job], is_full: bool) -> Result<Vec<Answer>, Failure> {
        let context = &self.primary.context;
        let wait_follows = context.settings.min_replicas > 0 && jobs.iter().any(needs_replicas);
        let script = if is_full {
            Script::ForFull
        } else {
            Script::cheapest_for(ops(jobs), wait_follows)
        };
        let options = Options {
            hash: &self.hashes[script as usize],
            loses_writes: self.primary.seen.loses_writes(),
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
            .connection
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
                .filter(|failure| failure.needs_new_link())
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
        if let Some(note) = directory::note(&self.primary, calls.iter().flat_map(|call| ops(call)))
        {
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

    fn decode(&self, calls: &[&[Job]], replies: Vec<Value>, options: Options<'_>) -> Vec<Answer> {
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
