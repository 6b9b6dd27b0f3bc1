//! The loop that drains a queue to a server: it sends batches, and inspects the server every second.

use std::time::Duration;

use tokio::time::{MissedTickBehavior, interval, timeout};

use super::queue::{self, Inbox, Job};

const INSPECTION_INTERVAL: Duration = Duration::from_secs(1);

/// The store's side of the loop. A call that outlasts the loop's patience is dropped half way,
/// and its connection with it.
pub trait Worker {
    type Note;
    type Answer;

    async fn inspect(&mut self);

    /// Answers at least the first job.
    async fn send(&mut self, jobs: &[Job<Self::Note, Self::Answer>]) -> Vec<Self::Answer>;

    fn timed_out() -> Self::Answer;
}

/// Ends when the queue is dropped. A panic drops the batch in hand, which tells its callers.
pub async fn work<W: Worker>(mut worker: W, inbox: Inbox<W::Note, W::Answer>, patience: Duration) {
    let mut inspections = interval(INSPECTION_INTERVAL);
    inspections.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut undelivered = Undelivered::new();
    loop {
        if inbox.is_empty() {
            deliver(&mut undelivered);
        }
        tokio::select! {
            biased;
            _ = inspections.tick() => {
                deliver(&mut undelivered);
                timeout(patience, worker.inspect()).await.ok();
                inspections.reset();
            }
            first = inbox.recv_async() => match first {
                Ok(first) => run(&mut worker, queue::batch(first, &inbox), &mut undelivered, patience).await,
                Err(_queue_dropped) => return,
            },
        }
    }
}

/// Answers that have come from the server, and have not yet gone to their callers.
type Undelivered<Note, Answer> = Vec<(Job<Note, Answer>, Answer)>;

/// Sends the jobs first, and only then delivers the last batch's answers. So the server works on this
/// batch while the service writes those replies.
async fn run<W: Worker>(
    worker: &mut W,
    mut jobs: Vec<Job<W::Note, W::Answer>>,
    undelivered: &mut Undelivered<W::Note, W::Answer>,
    patience: Duration,
) {
    while !jobs.is_empty() {
        let (sent, ()) = tokio::join!(biased; timeout(patience, worker.send(&jobs)), async { deliver(undelivered) });
        let answers = sent.unwrap_or_else(|_| jobs.iter().map(|_| W::timed_out()).collect());
        undelivered.extend(jobs.drain(..answers.len()).zip(answers));
    }
}

fn deliver<Note, Answer>(undelivered: &mut Undelivered<Note, Answer>) {
    for (job, answer) in undelivered.drain(..) {
        job.answer(answer);
    }
}
