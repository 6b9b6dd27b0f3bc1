//! Group commit: calls queue up, and a worker takes whatever is waiting, with no timer.

use std::sync::{Arc, Weak};

use tokio::sync::oneshot;

use super::{Op, StoreError};

const MAX_BATCH_JOBS: usize = 256;
/// Bounds a batch's writes, and the records that it reads before it answers, when results are large.
pub const MAX_BATCH_BYTES: usize = 4 << 20;

/// `Note` is whatever a store sends along with an op. `Answer` is what its worker sends back.
pub struct Queue<Note, Answer>(flume::Sender<Waiting<Note, Answer>>);

pub type Inbox<Note, Answer> = flume::Receiver<Waiting<Note, Answer>>;

pub struct Waiting<Note, Answer> {
    /// Held weakly: once the caller gives up, the op is freed and never runs.
    op: Weak<Op>,
    note: Note,
    caller: oneshot::Sender<Answer>,
}

pub struct Job<Note, Answer> {
    pub op: Arc<Op>,
    pub note: Note,
    caller: oneshot::Sender<Answer>,
}

impl<Note, Answer> Queue<Note, Answer> {
    pub fn new(capacity: u32) -> (Self, Inbox<Note, Answer>) {
        let (sender, inbox) = flume::bounded(capacity as usize);
        (Self(sender), inbox)
    }

    pub async fn submit(&self, op: &Arc<Op>, note: Note) -> Result<Answer, StoreError> {
        let (caller, answer) = oneshot::channel();
        self.0.try_send(Waiting { op: Arc::downgrade(op), note, caller }).map_err(|_| StoreError::Overloaded)?;
        answer.await.map_err(|_| StoreError::Unavailable("the store's worker dropped a batch".into()))
    }
}

pub fn batch<Note, Answer>(first: Waiting<Note, Answer>, inbox: &Inbox<Note, Answer>) -> Vec<Job<Note, Answer>> {
    let mut jobs = Vec::with_capacity(MAX_BATCH_JOBS.min(1 + inbox.len()));
    let mut bytes = 0;
    for Waiting { op, note, caller } in [first].into_iter().chain(inbox.try_iter()) {
        let Some(op) = op.upgrade() else { continue };
        bytes += op.size();
        jobs.push(Job { op, note, caller });
        if jobs.len() == MAX_BATCH_JOBS || bytes >= MAX_BATCH_BYTES {
            break;
        }
    }
    jobs
}

/// Answers the first jobs, and leaves those for which there is no answer yet.
pub fn answer<Note, Answer>(jobs: &mut Vec<Job<Note, Answer>>, answers: Vec<Answer>) {
    for (job, answer) in jobs.drain(..answers.len()).zip(answers) {
        job.caller.send(answer).ok();
    }
}
