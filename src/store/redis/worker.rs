//! Sends batches over one pooled connection, which it keeps: a checkout costs a round trip, and
//! WAIT speaks only for the connection that wrote.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use deadpool_redis::{
    Connection,
    redis::{self, Value},
};
use futures_util::FutureExt;
use tokio::time::{MissedTickBehavior, interval, timeout};

use super::{
    failure::Failure,
    node::{Answer, Asking, Primary},
    risks::{self, TOO_OLD},
    script,
};
use crate::store::{
    StoreError,
    queue::{self, Inbox},
};

const INSPECTION_INTERVAL: Duration = Duration::from_secs(1);
/// A Cluster takes a script call for each op, so this is what bounds the size of its replies.
const MAX_CLUSTER_CALLS: usize = 64;

type Job = queue::Job<Asking, Answer>;

pub async fn work(primary: Arc<Primary>, inbox: Inbox<Asking, Answer>) {
    let patience = primary.context.settings.timeout;
    let mut worker = Worker { primary, link: None };
    let mut inspections = interval(INSPECTION_INTERVAL);
    inspections.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let mut jobs = tokio::select! {
            biased;
            _ = inspections.tick() => {
                if !matches!(timeout(patience, worker.inspect()).await, Ok(Ok(()))) {
                    worker.hang_up();
                }
                inspections.reset();
                continue;
            }
            first = inbox.recv_async() => match first {
                Ok(first) => queue::batch(first, &inbox),
                Err(_node_dropped) => return,
            },
        };
        while !jobs.is_empty() {
            let answers = timeout(patience, AssertUnwindSafe(worker.send_or_resend(&jobs)).catch_unwind()).await;
            let answers = answers.ok().and_then(Result::ok).unwrap_or_else(|| {
                worker.hang_up();
                all_failed(&jobs, &Failure::timed_out())
            });
            queue::answer(&mut jobs, answers);
        }
    }
}

struct Worker {
    primary: Arc<Primary>,
    link: Option<Link>,
}

struct Link {
    connection: Connection,
    /// None until this connection's Redis has been looked at and has the script.
    verdict: Option<Result<(), StoreError>>,
}

impl Worker {
    fn hang_up(&mut self) {
        drop(self.link.take().map(|link| Connection::take(link.connection)));
    }

    async fn inspect(&mut self) -> Result<(), Failure> {
        let Primary { pool, context, .. } = &*self.primary;
        let link = match &mut self.link {
            Some(link) => link,
            none => none.insert(Link { connection: pool.get().await?, verdict: None }),
        };
        let risks = risks::inspect(&mut link.connection, context.settings.min_replicas, context.is_cluster).await?;
        if link.verdict.is_none() {
            let loaded = redis::cmd("SCRIPT").arg("LOAD").arg(script::SOURCE).exec_async(&mut link.connection).await;
            // With INFO hidden, the script's first line is what gives an old server away.
            if loaded.as_ref().is_err_and(|error| error.to_string().contains("compiling")) {
                return Err(StoreError::Refused(TOO_OLD.into()).into());
            }
            loaded?;
        }
        self.primary.report(&risks);
        let refused = risks.into_iter().find(|risk| context.settings.require_durable && risk.is_loss_of_durability());
        link.verdict = Some(refused.map_or(Ok(()), |risk| {
            Err(StoreError::Refused(format!("store.require_durable is set, and {}", self.primary.warning(risk))))
        }));
        Ok(())
    }

    /// Every op is safe to run twice, so a connection that went stale need cost no call.
    async fn send_or_resend(&mut self, jobs: &[Job]) -> Vec<Answer> {
        let mut answers = Vec::new();
        for _ in 0..2 {
            answers = self.send(jobs).await.unwrap_or_else(|failure| all_failed(jobs, &failure));
            if !answers.iter().any(|answer| matches!(answer, Err(Failure::Reconnect(_)))) {
                break;
            }
            self.hang_up();
        }
        answers
    }

    /// One round trip, with one WAIT. Answers at least the first job.
    async fn send(&mut self, jobs: &[Job]) -> Result<Vec<Answer>, Failure> {
        let connection = loop {
            match &mut self.link {
                Some(Link { connection, verdict: Some(verdict) }) => break verdict.clone().map(|()| connection)?,
                _ => self.inspect().await?,
            }
        };
        let context = &self.primary.context;
        let settings = &context.settings;
        let waits = settings.min_replicas > 0;
        let calls = jobs.chunks(if context.is_cluster { 1 } else { jobs.len() }).take(MAX_CLUSTER_CALLS);

        let mut pipeline = redis::pipe();
        for call in calls.clone() {
            if call[0].note.0 {
                pipeline.cmd("ASKING");
            }
            pipeline.add_command(script::call(call.iter().map(Job::op), &settings.key_prefix, waits));
        }
        if waits {
            // Zero would wait for ever.
            let patience = (settings.timeout.as_millis() as u64 / 2).max(1);
            pipeline.cmd("WAIT").arg(settings.min_replicas).arg(patience);
        }
        let mut replies = connection.send_packed_commands(&pipeline, 0, pipeline.len()).await?;

        let confirmed = if waits { confirmation(replies.pop(), settings.min_replicas) } else { Ok(()) };
        let mut replies = replies.into_iter();
        let answers = calls.flat_map(|call| {
            let after_asking = replies.nth(call[0].note.0.into());
            script::answers(after_asking.unwrap_or_default(), call.len())
        });
        Ok(answers.map(|answer| answer.and_then(|reply| confirmed.clone().map(|()| reply))).collect())
    }
}

fn all_failed(jobs: &[Job], failure: &Failure) -> Vec<Answer> {
    jobs.iter().map(|_| Err(failure.clone())).collect()
}

fn confirmation(wait_reply: Option<Value>, wanted: u32) -> Result<(), Failure> {
    match wait_reply.unwrap_or_default() {
        Value::Int(count) if count >= wanted.into() => Ok(()),
        Value::Int(count) => {
            Err(StoreError::Unavailable(format!("{count} of the {wanted} replicas in store.min_replicas confirmed"))
                .into())
        }
        other => Err(script::unexpected(other)),
    }
}
