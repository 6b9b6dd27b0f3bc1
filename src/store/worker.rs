//! The loop that drains a queue to a server. It keeps several batches in flight, inspects the server every second,
//! and replaces a broken connection.

use std::{collections::VecDeque, future::ready, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::time::{self, Instant, Interval, interval};

use super::{
    Op,
    queue::{self, Inbox, Job, all_failed, ops},
};

const INSPECTION_INTERVAL: Duration = Duration::from_secs(1);
/// A server that is silent for this part of the timeout gets no further batch. Calls that wait in the queue can still
/// be withdrawn, and can go on the next connection.
const STALL_FRACTION: u32 = 20;

/// The store's side of the loop. A call that fails, or outlasts the loop's timeout, loses its connection.
pub trait Worker {
    type Connection;
    type Note;
    type Done;
    type Error: Clone;

    /// Looks at the server, over this connection or a new one. No batch is in flight meanwhile.
    async fn inspect(
        &mut self,
        connection: Option<Self::Connection>,
    ) -> Result<Self::Connection, Self::Error>;

    /// With this many in flight, calls wait in the queue, and then go together. With one, ops keep their order.
    fn most_batches_in_flight(&self, connection: &Self::Connection) -> usize;

    /// How many of the first jobs go together. The others can still be withdrawn.
    fn jobs_in_a_trip(jobs: &[JobOf<Self>]) -> usize;

    /// Answers at least the first job.
    async fn send(
        &self,
        connection: &Self::Connection,
        jobs: &[JobOf<Self>],
    ) -> Result<Vec<OutputOf<Self>>, Self::Error>;

    fn timed_out() -> Self::Error;
}

type OutputOf<W> = Result<<W as Worker>::Done, <W as Worker>::Error>;
type JobOf<W> = Job<<W as Worker>::Note, OutputOf<W>>;

struct Batch<W: Worker> {
    jobs: Vec<JobOf<W>>,
    /// Its connection was opened for it, so a failure does not mean that the connection had merely gone stale.
    is_last_try: bool,
}

/// Why no more batches go on a connection for now.
#[derive(PartialEq)]
enum Stop {
    InspectionDue,
    Broken,
    QueueDropped,
}

struct Loop<W: Worker> {
    worker: W,
    inbox: Inbox<W::Note, OutputOf<W>>,
    /// Those that have left the queue, and are not in flight.
    waiting: VecDeque<Batch<W>>,
    inspections: Interval,
    timeout: Duration,
}

/// Ends when the queue is dropped. A panic drops the batches in hand, which tells their callers.
pub async fn work<W: Worker>(worker: W, inbox: Inbox<W::Note, OutputOf<W>>, timeout: Duration) {
    let mut it = Loop {
        worker,
        inbox,
        waiting: VecDeque::new(),
        inspections: interval(INSPECTION_INTERVAL),
        timeout,
    };
    while let Some(mut connection) = it.connect().await {
        while it.send_batches(&connection).await == Stop::InspectionDue {
            match it.inspect(Some(connection)).await {
                Ok(inspected) => connection = inspected,
                Err(_) => break,
            }
        }
    }
}

impl<W: Worker> Loop<W> {
    /// Tries for each batch, and whenever an inspection is due. None once the queue is dropped.
    async fn connect(&mut self) -> Option<W::Connection> {
        loop {
            if self.waiting.is_empty() {
                tokio::select! {
                    biased;
                    first = self.inbox.recv_async() => {
                        self.waiting.push_back(Batch::new(queue::batch(first.ok()?, &self.inbox)));
                    }
                    _ = self.inspections.tick() => {}
                }
            }
            match self.inspect(None).await {
                Ok(connection) => {
                    for batch in &mut self.waiting {
                        batch.is_last_try = true;
                    }
                    return Some(connection);
                }
                Err(error) => self.waiting.drain(..).for_each(|batch| batch.fail(&error)),
            }
        }
    }

    async fn inspect(&mut self, kept: Option<W::Connection>) -> Result<W::Connection, W::Error> {
        let inspected = time::timeout(self.timeout, self.worker.inspect(kept)).await;
        self.inspections.reset();
        inspected.unwrap_or_else(|_| Err(W::timed_out()))
    }

    /// Returns once there is a reason to stop, and every batch has ended.
    async fn send_batches(&mut self, connection: &W::Connection) -> Stop {
        let (mut in_flight, mut answered, mut stop) = (FuturesUnordered::new(), Vec::new(), None);
        let mut silent_since = Instant::now();
        loop {
            if in_flight.is_empty() {
                silent_since = Instant::now();
            }
            let has_stalled =
                !in_flight.is_empty() && silent_since.elapsed() > self.timeout / STALL_FRACTION;
            let has_room =
                !has_stalled && in_flight.len() < self.worker.most_batches_in_flight(connection);
            if has_room
                && stop != Some(Stop::Broken)
                && let Some(batch) = next_trip(&mut self.waiting)
            {
                in_flight.push(trip(&self.worker, connection, batch, self.timeout));
                continue;
            }
            tokio::select! {
                biased;
                Some(end) = in_flight.next() => {
                    silent_since = Instant::now();
                    answered.extend(end.answered);
                    if let Some(batch) = end.unanswered {
                        self.waiting.push_front(batch);
                    }
                    if end.has_broken_connection {
                        stop = Some(Stop::Broken);
                    }
                }
                _ = self.inspections.tick(), if stop.is_none() => stop = Some(Stop::InspectionDue),
                first = self.inbox.recv_async(), if stop.is_none() && has_room => match first {
                    Ok(first) => self.waiting.push_back(Batch::new(queue::batch(first, &self.inbox))),
                    Err(_) => stop = Some(Stop::QueueDropped),
                },
                // This comes last, so that the server has its next batch while the replies are written.
                () = ready(()), if !answered.is_empty() => {
                    for (job, answer) in answered.drain(..) {
                        job.answer(answer);
                    }
                }
                else => return stop.expect("until there is one, the inspections are waited for"),
            }
        }
    }
}

impl<W: Worker> Batch<W> {
    fn new(jobs: Vec<JobOf<W>>) -> Self {
        Self {
            jobs,
            is_last_try: false,
        }
    }

    fn fail(self, error: &W::Error) {
        for job in self.jobs {
            job.answer(Err(error.clone()));
        }
    }
}

/// As many of the first jobs as go together. From here on, their callers cannot withdraw them.
fn next_trip<W: Worker>(waiting: &mut VecDeque<Batch<W>>) -> Option<Batch<W>> {
    loop {
        let mut batch = waiting.pop_front()?;
        let count = queue::take_first(W::jobs_in_a_trip(&batch.jobs), &mut batch.jobs);
        if count < batch.jobs.len() {
            waiting.push_front(Batch::new(batch.jobs.split_off(count)));
        }
        if count > 0 {
            return Some(batch);
        }
    }
}

struct TripEnd<W: Worker> {
    answered: Vec<(JobOf<W>, OutputOf<W>)>,
    unanswered: Option<Batch<W>>,
    has_broken_connection: bool,
}

async fn trip<W: Worker>(
    worker: &W,
    connection: &W::Connection,
    batch: Batch<W>,
    timeout: Duration,
) -> TripEnd<W> {
    let Batch {
        mut jobs,
        is_last_try,
    } = batch;
    let sent = time::timeout(timeout, worker.send(connection, &jobs)).await;
    let has_broken_connection = !matches!(sent, Ok(Ok(_)));
    let answers = match sent {
        Ok(Ok(answers)) => answers,
        // A connection that went stale costs no call, since its batch goes again on a new one.
        Ok(Err(_)) if !is_last_try && ops(&jobs).all(Op::may_be_sent_again) => Vec::new(),
        Ok(Err(error)) => all_failed(&jobs, &error),
        Err(_) => all_failed(&jobs, &W::timed_out()),
    };
    TripEnd {
        answered: jobs.drain(..answers.len()).zip(answers).collect(),
        unanswered: (!jobs.is_empty()).then(|| Batch::new(jobs)),
        has_broken_connection,
    }
}
