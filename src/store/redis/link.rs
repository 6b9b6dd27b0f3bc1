//! The one connection to a primary. It is kept out of its pool: a checkout costs a round trip, and
//! WAIT speaks only for the connection that wrote.

use std::sync::Arc;

use deadpool_redis::{
    Connection,
    redis::{self, Pipeline, RedisResult, Value},
};

use super::{
    conditions::Conditions,
    context::Context,
    failure::{Failure, Routing},
    risks::TOO_OLD,
    script::{self, Options, Variant},
};
use crate::store::{Action, Reply, Source, StoreError, queue};

/// Where each op has a script call of its own, this is what bounds the size of the replies.
const MAX_CLUSTER_CALLS: usize = 64;

pub type Answer = Result<Reply, Failure>;
pub type Job = queue::Job<Routing, Answer>;

pub struct Link {
    /// None only while it is being dropped.
    connection: Option<Connection>,
    source: Source,
    context: Arc<Context>,
    conditions: Arc<Conditions>,
    /// Whether INFO could be read when the server was last greeted.
    pub showed_info: bool,
    /// Whether this is a Cluster node that took [`Variant::CrossSlot`].
    crosses_slots: bool,
}

impl Link {
    pub fn new(connection: Connection, context: Arc<Context>, conditions: Arc<Conditions>) -> Self {
        Self {
            connection: Some(connection),
            source: rand::random(),
            context,
            conditions,
            showed_info: false,
            crosses_slots: false,
        }
    }

    pub fn connection(&mut self) -> &mut Connection {
        self.connection.as_mut().expect("it is taken only on drop")
    }

    /// Loads the script, and runs it on an empty batch to learn the history.
    pub async fn greet(&mut self) -> Result<(), Failure> {
        for variant in [Variant::Normal, Variant::WhenFull] {
            let loaded = self.load(variant).await;
            // With INFO hidden, the script's first line is what gives an old server away.
            if loaded.as_ref().is_err_and(|error| error.to_string().contains("compiling")) {
                return Err(StoreError::Refused(TOO_OLD.into()).into());
            }
            loaded?;
        }
        self.crosses_slots = self.context.is_cluster && self.load(Variant::CrossSlot).await.is_ok();
        let greeting = script::greeting(&self.context);
        let reply = script::Returned::parse(self.connection().send_packed_command(&greeting).await?)?;
        self.conditions.saw_history(reply.history.known());
        Ok(())
    }

    async fn load(&mut self, variant: Variant) -> RedisResult<()> {
        redis::cmd("SCRIPT").arg("LOAD").arg(variant.source()).exec_async(self.connection()).await
    }

    /// Answers at least the first job.
    pub async fn send(&mut self, jobs: &[Job]) -> Result<Vec<Answer>, Failure> {
        self.conditions.verdict()?;
        if self.crosses_slots && jobs.iter().all(|job| job.note == Routing::Direct) {
            return self.exchange(jobs, Variant::CrossSlot).await;
        }
        let answers = self.exchange(jobs, Variant::Normal).await?;
        if !answers.iter().any(|answer| matches!(answer, Err(Failure::OutOfMemory))) {
            return Ok(answers);
        }
        // Work that has begun must be able to end, or its lease lapses and it runs again.
        self.conditions.saw_it_full();
        self.exchange(jobs, Variant::WhenFull).await
    }

    /// One round trip, with one WAIT.
    async fn exchange(&mut self, jobs: &[Job], variant: Variant) -> Result<Vec<Answer>, Failure> {
        let is_one_call = !self.context.is_cluster || variant == Variant::CrossSlot;
        let ops_in_a_call = if is_one_call { jobs.len() } else { 1 };
        let calls: Vec<_> = jobs.chunks(ops_in_a_call).take(MAX_CLUSTER_CALLS).collect();
        let waits = self.context.settings.min_replicas > 0 && jobs.iter().any(needs_replicas);

        let pipeline = self.encode(&calls, variant, waits);
        let mut replies = self.connection().send_packed_commands(&pipeline, 0, pipeline.len()).await?;
        let confirmed = if waits { self.confirmation(replies.pop().unwrap_or_default()) } else { Ok(()) };
        let mut answers = self.decode(&calls, replies);

        if variant == Variant::CrossSlot {
            for failed in answers.iter_mut().filter(|answer| answer.is_err()) {
                *failed = Err(Failure::InSharedCall);
            }
        }
        if let Err(unconfirmed) = confirmed {
            for (job, answer) in jobs.iter().zip(&mut answers) {
                if needs_replicas(job) && answer.is_ok() {
                    *answer = Err(unconfirmed.clone());
                }
            }
        }
        Ok(answers)
    }

    fn encode(&self, calls: &[&[Job]], variant: Variant, waits: bool) -> Pipeline {
        let settings = &self.context.settings;
        let options = Options { variant, wait_follows: waits, binds_tokens: self.conditions.binding().is_some() };
        let mut pipeline = redis::pipe();
        for call in calls {
            if call[0].note == Routing::Asking {
                pipeline.cmd("ASKING");
            }
            pipeline.add_command(script::call(call.iter().map(|job| &*job.op), &self.context, options));
        }
        if waits {
            // Zero would wait for ever.
            let patience = (settings.timeout.as_millis() as u64 / 2).max(1);
            pipeline.cmd("WAIT").arg(settings.min_replicas).arg(patience);
        }
        pipeline
    }

    fn decode(&self, calls: &[&[Job]], replies: Vec<Value>) -> Vec<Answer> {
        let mut replies = replies.into_iter();
        let mut answers = Vec::new();
        for call in calls {
            if call[0].note == Routing::Asking {
                replies.next();
            }
            match script::Returned::parse(replies.next().unwrap_or_default()) {
                Ok(returned) => {
                    if returned.history.was_read() {
                        self.conditions.saw_history(returned.history.known());
                    }
                    answers.extend(returned.answers(call.iter().map(|job| &*job.op), self.source));
                }
                Err(failure) => answers.extend(queue::all_failed(call, &failure)),
            }
        }
        answers
    }

    fn confirmation(&self, wait_reply: Value) -> Result<(), Failure> {
        let wanted = self.context.settings.min_replicas;
        match wait_reply {
            Value::Int(count) if count >= wanted.into() => Ok(()),
            Value::Int(count) => {
                let shortfall = format!("{count} of the {wanted} replicas in store.min_replicas confirmed");
                Err(StoreError::Unavailable(shortfall).into())
            }
            Value::ServerError(error) => Err(Failure::of_wait(&error.into())),
            _ => Err(StoreError::Unreadable.into()),
        }
    }
}

impl Drop for Link {
    /// The connection may be broken or owed a reply, so it must not go back into its pool.
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take() {
            drop(Connection::take(connection));
        }
    }
}

fn needs_replicas(job: &Job) -> bool {
    !matches!(job.op.action, Action::Peek)
}
