//! One round trip of a batch: its script calls, then on a Cluster a note in the slot index, then its WAIT.

use std::slice::Chunks;

use deadpool_redis::redis::{self, Cmd, Pipeline, Value};

use super::{
    failure::{Failure, Routing},
    keys,
    script::{Batch, Output, Reply},
};
use crate::store::{
    Action, History, IndexUpdate, Op, StoreError,
    queue::{self, all_failed, ops},
};

pub type Job = queue::Job<Routing, Output>;

#[derive(Default)]
pub struct Replies {
    /// For the first jobs: at least one.
    pub answers: Vec<Output>,
    /// Present if the script has read it. The inner one is None if it is hidden.
    pub history: Option<Option<History>>,
    pub has_refused_slot_note: bool,
}

pub fn encode(batch: &Batch<'_>, jobs: &[Job]) -> Pipeline {
    let mut pipeline = redis::pipe();
    for call in calls(batch, jobs) {
        if call[0].note == Routing::Asking {
            pipeline.cmd("ASKING");
        }
        pipeline.add_command(batch.call(ops(call)));
    }
    if let Some(note) = slot_note(batch, jobs) {
        pipeline.add_command(note);
    }
    if batch.wait_follows {
        let settings = &batch.config.settings;
        // Zero would wait for ever.
        let timeout = (settings.timeout.as_millis() as u64 / 2).max(1);
        pipeline.cmd("WAIT").arg(settings.min_replicas).arg(timeout);
    }
    pipeline
}

pub fn decode(batch: &Batch<'_>, jobs: &[Job], replies: Vec<Value>) -> Replies {
    let mut replies = replies.into_iter();
    let unconfirmed = match batch.wait_follows {
        true => shortfall(replies.next_back(), batch.config.settings.min_replicas),
        false => None,
    };
    let mut decoded = Replies::default();
    for call in calls(batch, jobs) {
        if call[0].note == Routing::Asking {
            replies.next();
        }
        let mut unconfirmed = unconfirmed.clone();
        let answers = match Reply::parse(replies.next().unwrap_or_default(), batch) {
            Ok(reply) => {
                if reply.has_read_history {
                    decoded.history = Some(reply.history);
                }
                unconfirmed = reply.unconfirmed().or(unconfirmed);
                reply.answers(ops(call))
            }
            Err(failure) => all_failed(call, &failure),
        };
        let checked = |(op, answer)| match (answer, &unconfirmed) {
            (Ok(_), Some(failure)) if is_relied_on(op) => Err(failure.clone()),
            (Err(failure), _)
                if batch.is_cross_slot && !matches!(failure, Failure::OutOfMemory) =>
            {
                Err(Failure::InSharedCall)
            }
            (answer, _) => answer,
        };
        decoded.answers.extend(ops(call).zip(answers).map(checked));
    }
    // What is left is the reply to the note in the slot index.
    decoded.has_refused_slot_note = matches!(replies.next(), Some(Value::ServerError(_)));
    decoded
}

/// The jobs of each script call.
fn calls<'a>(batch: &Batch<'_>, jobs: &'a [Job]) -> Chunks<'a, Job> {
    match batch.config.is_cluster && !batch.is_cross_slot {
        true => jobs.chunks(1),
        false => jobs.chunks(jobs.len()),
    }
}

/// Notes the slots in which these jobs may list a grant: see slot_index.rs. It must come after their script, or a
/// count could see a slot still empty and remove it.
fn slot_note(batch: &Batch<'_>, jobs: &[Job]) -> Option<Cmd> {
    let home_slot = batch.slots.filter(|_| batch.config.is_cluster)?.home_slot();
    let opening = ops(jobs).filter(|op| matches!(op.index_update, Some(IndexUpdate::Open { .. })));
    let entries: Vec<_> = opening
        .map(|op| (keys::slot(&op.address), rand::random::<u64>()))
        .collect();
    let key = || keys::slot_index_key(&batch.config.settings.key_prefix, home_slot);
    (!entries.is_empty()).then(|| Cmd::hset_multiple(key(), &entries))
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

/// Whether an answer to a caller may rest on it.
pub fn is_relied_on(op: &Op) -> bool {
    !matches!(op.action, Action::Peek)
}
