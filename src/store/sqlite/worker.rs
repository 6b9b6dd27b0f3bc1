//! The one thread that owns the file. It commits each batch with one fsync, and sweeps in between.

use std::{
    convert::Infallible,
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use flume::RecvTimeoutError;
use rusqlite::{Connection, TransactionBehavior};

use super::{
    place::Place,
    tables::{Failure, Tables},
};
use crate::store::{
    Millis, Reply, StoreError,
    queue::{self, Inbox, MAX_BATCH_BYTES},
};

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// Answers larger than this in all are taken by their callers before more are read.
const MAX_UNTAKEN_BYTES: usize = 64 * 1024;

type Answer = Result<Reply, StoreError>;
type Job = queue::Job<(), Delivery>;

pub struct Delivery {
    pub answer: Answer,
    _receipt: Receipt,
}

/// Goes out with an answer, and is dropped when the caller takes that answer.
#[derive(Clone)]
struct Receipt {
    _open: flume::Sender<Infallible>,
}

struct Receipts(flume::Receiver<Infallible>);

impl Receipts {
    fn new() -> (Receipt, Self) {
        let (open, all_closed) = flume::bounded(0);
        (Receipt { _open: open }, Self(all_closed))
    }

    /// Returns once every receipt has been dropped.
    fn wait(self) {
        self.0.recv().ok();
    }
}

pub struct Worker {
    // Dropped in this order.
    pub db: Connection,
    /// None if the file is only read.
    pub place: Option<Place>,
}

impl Worker {
    /// Ends when the queue is dropped. A panic drops the batch in hand, which tells its callers.
    pub fn work(&mut self, inbox: &Inbox<(), Delivery>) {
        let mut next_sweep = Instant::now();
        loop {
            match inbox.recv_deadline(next_sweep) {
                Ok(first) => self.answer(queue::batch(first, inbox)),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            // A sweep that left rows behind goes on after the next batch.
            if Instant::now() >= next_sweep && !self.sweep() {
                next_sweep = Instant::now() + SWEEP_INTERVAL;
            }
        }
    }

    fn answer(&mut self, mut jobs: Vec<Job>) {
        while !jobs.is_empty() {
            let committed = self.commit_in_place(&jobs);
            let answers = committed.unwrap_or_else(|error| queue::all_failed(&jobs, &error));
            let is_large =
                answers.iter().flatten().map(Reply::size).sum::<usize>() > MAX_UNTAKEN_BYTES;
            let (receipt, receipts) = Receipts::new();
            for (job, answer) in jobs.drain(..answers.len()).zip(answers) {
                job.answer(Delivery {
                    answer,
                    _receipt: receipt.clone(),
                });
            }
            drop(receipt);
            if is_large {
                receipts.wait();
            }
        }
    }

    /// The first check keeps writes out of a stranger's file. The second keeps a lost write from being confirmed.
    fn commit_in_place(&mut self, jobs: &[Job]) -> Result<Vec<Answer>, StoreError> {
        self.place.as_mut().map_or(Ok(()), Place::check)?;
        let answers = self.commit(jobs)?;
        self.place.as_mut().map_or(Ok(()), Place::check)?;
        Ok(answers)
    }

    fn commit(&mut self, jobs: &[Job]) -> rusqlite::Result<Vec<Answer>> {
        let behavior = if self.place.is_some() {
            TransactionBehavior::Immediate
        } else {
            TransactionBehavior::Deferred
        };
        let transaction = self.db.transaction_with_behavior(behavior)?;
        let tables = Tables {
            db: &transaction,
            now: now(),
        };
        let mut answers = Vec::with_capacity(jobs.len());
        let mut bytes_read = 0;
        for job in jobs {
            let answer = match tables.apply(&job.op) {
                Ok(reply) => Ok(reply),
                Err(Failure::Op(error)) => Err(error),
                Err(Failure::Sql(error)) => return Err(error),
            };
            bytes_read += answer.as_ref().map_or(0, Reply::size);
            answers.push(answer);
            if bytes_read >= MAX_BATCH_BYTES {
                break;
            }
        }
        transaction.commit()?;
        Ok(answers)
    }

    /// Says whether expired rows may be left. A sweep that fails can wait, as every read filters by expiry.
    fn sweep(&mut self) -> bool {
        self.place
            .as_mut()
            .is_some_and(|place| place.check().is_ok())
            && Tables {
                db: &self.db,
                now: now(),
            }
            .sweep()
            .unwrap_or(false)
    }
}

fn now() -> Millis {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_millis() as Millis
}
