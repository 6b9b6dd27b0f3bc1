//! The loop that drains a queue to a server: it sends batches, inspects the server every second, and replaces a
//! broken connection.

use std::time::Duration;

use tokio::time::{self, MissedTickBehavior, interval};

use super::{
    Op,
    queue::{self, Inbox, Job, all_failed, ops},
};

const INSPECTION_INTERVAL: Duration = Duration::from_secs(1);

/// The store's side of the loop. A call that fails, or outlasts the loop's timeout, loses its connection.
pub trait Worker {
    type Connection;
    type Note;
    type Done;
    type Error: Clone;

    /// Whether a batch's answers wait until the next batch is sent, so that the server works while the replies are
    /// written. That pays only where the server is slower than we are. Elsewhere it just shrinks the batches.
    const SENDS_BEFORE_ANSWERING: bool;

    /// Looks at the server, over this connection or a new one.
    async fn inspect(
        &mut self,
        connection: Option<Self::Connection>,
    ) -> Result<Self::Connection, Self::Error>;

    /// How many of the first jobs go together. The others can still be withdrawn.
    fn jobs_in_a_trip(jobs: &[JobOf<Self>]) -> usize;

    /// Answers at least the first job.
    async fn send(
        &self,
        connection: &mut Self::Connection,
        jobs: &[JobOf<Self>],
    ) -> Result<Vec<OutputOf<Self>>, Self::Error>;

    fn timed_out() -> Self::Error;
}

type OutputOf<W> = Result<<W as Worker>::Done, <W as Worker>::Error>;
type JobOf<W> = Job<<W as Worker>::Note, OutputOf<W>>;

/// Ends when the queue is dropped. A panic drops the batch in hand, which tells its callers.
pub async fn work<W: Worker>(mut worker: W, inbox: Inbox<W::Note, OutputOf<W>>, timeout: Duration) {
    let mut inspections = interval(INSPECTION_INTERVAL);
    inspections.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut connection, mut undelivered) = (None, Vec::new());
    loop {
        if inbox.is_empty() || !W::SENDS_BEFORE_ANSWERING {
            deliver(&mut undelivered);
        }
        let mut jobs = tokio::select! {
            biased;
            _ = inspections.tick() => {
                deliver(&mut undelivered);
                connection = time::timeout(timeout, worker.inspect(connection)).await.ok().and_then(Result::ok);
                inspections.reset();
                continue;
            }
            first = inbox.recv_async() => match first {
                Ok(first) => queue::batch(first, &inbox),
                Err(_queue_dropped) => return,
            },
        };
        while !jobs.is_empty() {
            let sending = time::timeout(timeout, send(&mut worker, &mut connection, &mut jobs));
            // The first poll puts the batch on its way. The answers of the one before go out while the server works.
            let (sent, ()) = tokio::join!(biased; sending, async { deliver(&mut undelivered) });
            let answers = sent
                .unwrap_or_else(|_| Err(W::timed_out()))
                .unwrap_or_else(|error| all_failed(&jobs, &error));
            undelivered.extend(jobs.drain(..answers.len()).zip(answers));
        }
    }
}

/// A connection that went stale costs no call, since its batch goes again on a new one.
async fn send<W: Worker>(
    worker: &mut W,
    kept: &mut Option<W::Connection>,
    jobs: &mut Vec<JobOf<W>>,
) -> Result<Vec<OutputOf<W>>, W::Error> {
    loop {
        let (mut connection, may_be_stale) = match kept.take() {
            Some(connection) => (connection, true),
            // Boxed, so that each batch does not carry its state.
            None => (Box::pin(worker.inspect(None)).await?, false),
        };
        let count = queue::take_first(W::jobs_in_a_trip(jobs), jobs);
        if count == 0 {
            *kept = Some(connection);
            return Ok(Vec::new());
        }
        match worker.send(&mut connection, &jobs[..count]).await {
            Err(_) if may_be_stale && ops(&jobs[..count]).all(Op::may_be_sent_again) => {}
            sent => return sent.inspect(|_| *kept = Some(connection)),
        }
    }
}

fn deliver<Note, Output>(undelivered: &mut Vec<(Job<Note, Output>, Output)>) {
    for (job, answer) in undelivered.drain(..) {
        job.answer(answer);
    }
}
