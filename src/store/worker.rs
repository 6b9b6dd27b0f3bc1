//! The loop that drains a queue to a server: it sends batches, and inspects the server every second.

use std::{panic::AssertUnwindSafe, time::Duration};

use futures_util::FutureExt;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use super::queue::{self, Inbox, Job};

pub const INSPECTION_INTERVAL: Duration = Duration::from_secs(1);

/// The store's side of the loop. A call that outlasts the loop's patience is dropped half way.
pub trait Worker {
    type Note;
    type Answer;

    async fn inspect(&mut self);

    /// Answers at least the first job.
    async fn send(&mut self, jobs: &[Job<Self::Note, Self::Answer>]) -> Vec<Self::Answer>;

    /// Called after a timeout, before the connection would be used again.
    fn hang_up(&mut self);

    fn timed_out() -> Self::Answer;
}

/// Ends when the queue is dropped. A panic drops the batch in hand, which tells its callers, and the
/// work starts again.
pub async fn work<W: Worker>(mut worker: W, inbox: Inbox<W::Note, W::Answer>, patience: Duration) {
    while AssertUnwindSafe(serve(&mut worker, &inbox, patience)).catch_unwind().await.is_err() {
        worker.hang_up();
        sleep(queue::PAUSE_AFTER_PANIC).await;
    }
}

async fn serve<W: Worker>(worker: &mut W, inbox: &Inbox<W::Note, W::Answer>, patience: Duration) {
    let mut inspections = interval(INSPECTION_INTERVAL);
    inspections.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut mail = Mail::new();
    loop {
        if inbox.is_empty() {
            deliver(&mut mail);
        }
        tokio::select! {
            biased;
            _ = inspections.tick() => {
                deliver(&mut mail);
                if timeout(patience, worker.inspect()).await.is_err() {
                    worker.hang_up();
                }
                inspections.reset();
            }
            first = inbox.recv_async() => match first {
                Ok(first) => run(worker, queue::batch(first, inbox), &mut mail, patience).await,
                Err(_queue_dropped) => return,
            },
        }
    }
}

/// Answers that have come from the server, and have not yet gone to their callers.
type Mail<Note, Answer> = Vec<(Job<Note, Answer>, Answer)>;

/// Sends the jobs first, and only then delivers the last batch's answers. So the server works on this
/// batch while the service writes those replies.
async fn run<W: Worker>(
    worker: &mut W,
    mut jobs: Vec<Job<W::Note, W::Answer>>,
    mail: &mut Mail<W::Note, W::Answer>,
    patience: Duration,
) {
    while !jobs.is_empty() {
        let (sent, ()) = tokio::join!(biased; timeout(patience, worker.send(&jobs)), async { deliver(mail) });
        let answers = sent.unwrap_or_else(|_| {
            worker.hang_up();
            jobs.iter().map(|_| W::timed_out()).collect()
        });
        mail.extend(jobs.drain(..answers.len()).zip(answers));
    }
}

fn deliver<Note, Answer>(mail: &mut Mail<Note, Answer>) {
    for (job, answer) in mail.drain(..) {
        job.answer(answer);
    }
}
