//! Group commit: calls queue up, and a worker takes whatever is waiting, with no timer.

use std::sync::{Arc, Weak};

use flume::TrySendError;
use tokio::sync::oneshot;

use super::{Op, StoreError};

const MAX_BATCH_JOBS: usize = 256;
/// Bounds a batch's writes, and the records that it reads before it answers, when results are large.
pub const MAX_BATCH_BYTES: usize = 4 << 20;

/// `Note` is whatever a store sends along with an op. `Output` is what its worker sends back.
pub struct Queue<Note, Output>(flume::Sender<Waiting<Note, Output>>);

pub type Inbox<Note, Output> = flume::Receiver<Waiting<Note, Output>>;

pub struct Waiting<Note, Output> {
    /// Held weakly: once the caller gives up, the op is freed and never runs.
    op: Weak<Op>,
    note: Note,
    caller: oneshot::Sender<Output>,
}

pub struct Job<Note, Output> {
    pub op: Arc<Op>,
    pub note: Note,
    caller: oneshot::Sender<Output>,
}

impl<Note, Output> Queue<Note, Output> {
    pub fn new(capacity: u32) -> (Self, Inbox<Note, Output>) {
        let (sender, inbox) = flume::bounded(capacity as usize);
        (Self(sender), inbox)
    }

    pub async fn submit(&self, op: &Arc<Op>, note: Note) -> Result<Output, StoreError> {
        let (caller, answer) = oneshot::channel();
        self.0
            .try_send(Waiting {
                op: Arc::downgrade(op),
                note,
                caller,
            })
            .map_err(|error| match error {
                TrySendError::Full(_) => StoreError::Overloaded,
                TrySendError::Disconnected(_) => StoreError::Unavailable(
                    "the store's worker has died; restart the service".into(),
                ),
            })?;
        // A worker answers every job that it takes, unless it panics.
        answer.await.map_err(|_| StoreError::Panicked)
    }
}

impl<Note, Output> Job<Note, Output> {
    pub fn answer(self, answer: Output) {
        // The caller may have given up.
        self.caller.send(answer).ok();
    }
}

pub fn batch<Note, Output>(
    first: Waiting<Note, Output>,
    inbox: &Inbox<Note, Output>,
) -> Vec<Job<Note, Output>> {
    let mut jobs = Vec::with_capacity(MAX_BATCH_JOBS.min(1 + inbox.len()));
    let mut bytes = 0;
    for Waiting { op, note, caller } in [first].into_iter().chain(inbox.try_iter()) {
        let Some(op) = op.upgrade() else { continue };
        bytes += op.weight();
        jobs.push(Job { op, note, caller });
        if jobs.len() == MAX_BATCH_JOBS || bytes >= MAX_BATCH_BYTES {
            break;
        }
    }
    jobs
}

/// The last step before the first `count` jobs go to the store. It drops those that their callers have withdrawn or
/// given up, and returns how many are left.
pub fn take_first<Note, Output>(count: usize, jobs: &mut Vec<Job<Note, Output>>) -> usize {
    let is_unwanted = |job: &mut Job<_, _>| job.caller.is_closed() || !job.op.take();
    count - jobs.extract_if(..count, is_unwanted).count()
}

/// How many of the first ops it takes to write this much: at least one.
pub fn count_within<'a>(most_bytes: usize, ops: impl Iterator<Item = &'a Op>) -> usize {
    let mut bytes = 0;
    let has_room = |op: &&Op| {
        let had_room = bytes < most_bytes;
        bytes += op.bytes_written();
        had_room
    };
    ops.take_while(has_room).count()
}

pub fn ops<Note, Output>(jobs: &[Job<Note, Output>]) -> impl Iterator<Item = &Op> + Clone {
    jobs.iter().map(|job| &*job.op)
}

/// The answers of a batch that failed as a whole.
pub fn all_failed<AnyJob, Done, Error: Clone>(
    jobs: &[AnyJob],
    error: &Error,
) -> Vec<Result<Done, Error>> {
    jobs.iter().map(|_| Err(error.clone())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::{Action, Address};

    #[tokio::test]
    async fn a_panic_and_a_dead_worker_are_each_called_by_their_name() {
        let op = Arc::new(Op::new(
            Address {
                owner: [0; 16],
                token: None,
            },
            Action::Read,
        ));
        let (queue, inbox) = Queue::<(), ()>::new(1);
        let worker = std::thread::spawn(move || {
            panic!(
                "with {} job in hand",
                batch(inbox.recv().unwrap(), &inbox).len()
            )
        });
        assert!(matches!(
            queue.submit(&op, ()).await,
            Err(StoreError::Panicked)
        ));
        worker.join().unwrap_err();
        assert!(matches!(
            queue.submit(&op, ()).await,
            Err(StoreError::Unavailable(_))
        ));
    }
}
