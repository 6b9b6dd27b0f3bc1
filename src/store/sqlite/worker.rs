//! The one thread that owns the file. It commits each batch with one fsync, and sweeps in between.

use std::{
    convert::Infallible,
    path::Path,
    sync::Arc,
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use flume::RecvTimeoutError;
use parking_lot::Mutex;
use rusqlite::{Connection, TransactionBehavior};

use super::{
    file::Unusable,
    history::Counter,
    place::Place,
    tables::{Failure, Tables},
};
use crate::{
    background::Failures,
    store::{
        History, Millis, OpResult, StoreError,
        queue::{self, Inbox, MAX_BATCH_BYTES},
    },
};

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// The first is more than a batch can add, so the sweep keeps up with any load. On a full disk, the log may have room
/// only for fewer.
const SWEEP_ROWS: [usize; 3] = [512, 16, 1];
/// Answers larger than this in all are taken by their callers before more are read.
const MAX_UNTAKEN_BYTES: usize = 64 * 1024;

type Output = Result<OpResult, StoreError>;
type Job = queue::Job<(), Delivery>;

pub struct Delivery {
    pub answer: Output,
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

pub struct SqliteWorker {
    // Dropped in this order.
    db: Connection,
    /// None if the file is only read.
    place: Option<Place>,
    counter: Counter,
    /// A restored file that is only read cannot be given its new history, so it shows none.
    shows_history: bool,
    /// As of the last batch.
    pub history: Arc<Mutex<Option<History>>>,
}

impl SqliteWorker {
    pub fn new(db: Connection, path: &Path, is_read_only: bool) -> Result<Self, Unusable> {
        let counter = Counter::of(path)?;
        Ok(Self {
            shows_history: !is_read_only || counter.agrees_with(&db)?,
            db,
            place: (!is_read_only).then(|| Place::of(path)).transpose()?,
            counter,
            history: Arc::default(),
        })
    }

    /// Ends when the queue is dropped. A panic drops the batch in hand, which tells its callers.
    pub fn work(&mut self, inbox: &Inbox<(), Delivery>) {
        let (mut next_sweep, mut failures) = (Instant::now(), Failures::default());
        loop {
            match inbox.recv_deadline(next_sweep) {
                Ok(first) => self.answer(queue::batch(first, inbox)),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            if Instant::now() < next_sweep {
                continue;
            }
            let has_more = self.sweep();
            // A sweep that left rows behind goes on after the next batch.
            if !matches!(has_more, Ok(true)) {
                next_sweep = Instant::now() + SWEEP_INTERVAL;
            }
            failures.note("the sweep of expired rows", has_more.err());
        }
    }

    fn answer(&mut self, mut jobs: Vec<Job>) {
        while !jobs.is_empty() {
            let committed = self.commit_in_place(&jobs);
            let answers = committed.unwrap_or_else(|error| queue::all_failed(&jobs, &error));
            let is_large =
                answers.iter().flatten().map(OpResult::size).sum::<usize>() > MAX_UNTAKEN_BYTES;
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
    fn commit_in_place(&mut self, jobs: &[Job]) -> Result<Vec<Output>, StoreError> {
        self.place.as_mut().map_or(Ok(()), Place::check)?;
        let answers = self.commit(jobs).inspect_err(|_| self.restart_the_log())?;
        self.place.as_mut().map_or(Ok(()), Place::check)?;
        Ok(answers)
    }

    fn commit(&mut self, jobs: &[Job]) -> Result<Vec<Output>, StoreError> {
        let behavior = if self.place.is_some() {
            TransactionBehavior::Immediate
        } else {
            TransactionBehavior::Deferred
        };
        let transaction = self.db.transaction_with_behavior(behavior)?;
        let changes_before = transaction.total_changes();
        let tables = Tables {
            db: &transaction,
            now: now(),
        };
        let history = Some(tables.history()?).filter(|_| self.shows_history);
        let mut answers = Vec::with_capacity(jobs.len());
        let mut bytes_read = 0;
        for job in jobs {
            let answer = match tables.apply(&job.op, history) {
                Ok(reply) => Ok(reply),
                Err(Failure::Op(error)) => Err(error),
                Err(Failure::Sql(error)) => return Err(error.into()),
            };
            bytes_read += answer.as_ref().map_or(0, OpResult::size);
            answers.push(answer);
            if bytes_read >= MAX_BATCH_BYTES {
                break;
            }
        }
        let has_written = transaction.total_changes() > changes_before;
        let commits = has_written
            .then(|| Counter::next(&transaction))
            .transpose()?;
        if let Some(place) = self.place.as_ref().filter(|_| has_written) {
            let number =
                |name| transaction.pragma_query_value(None, name, |row| row.get::<_, u32>(0));
            let bytes = u64::from(number("page_count")?) * u64::from(number("page_size")?);
            let no_room =
                |why| StoreError::Unavailable(format!("the SQLite file cannot grow: {why}"));
            place.make_room_for(bytes).map_err(no_room)?;
        }
        transaction.commit()?;
        if let Some(commits) = commits {
            let unwritable = |why| {
                StoreError::Unavailable(format!("cannot write SQLite's -commits file: {why}"))
            };
            self.counter.write(commits).map_err(unwritable)?;
        }
        *self.history.lock() = history;
        Ok(answers)
    }

    /// Says whether expired rows may be left. A sweep that fails can wait, as every read filters by expiry.
    fn sweep(&mut self) -> Result<bool, Failure> {
        let Some(place) = &mut self.place else {
            return Ok(false);
        };
        place.check()?;
        let tables = Tables {
            db: &self.db,
            now: now(),
        };
        let mut has_more = Ok(false);
        for rows in SWEEP_ROWS {
            has_more = tables.sweep(rows);
            if has_more.is_ok() {
                break;
            }
            self.restart_the_log();
        }
        has_more
    }

    /// After this, the next write uses the room that the log already has.
    fn restart_the_log(&self) {
        // The failure that led here is the one to report.
        self.db.execute_batch("PRAGMA wal_checkpoint(PASSIVE)").ok();
    }
}

fn now() -> Millis {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_millis() as Millis
}
