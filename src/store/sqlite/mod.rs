//! The embedded store: one thread owns the file, and commits each batch with one fsync.

mod file;
mod tables;

use std::{
    convert::Infallible,
    panic::{AssertUnwindSafe, catch_unwind},
    path::{self, Path, PathBuf},
    sync::Arc,
    thread::{self, JoinHandle},
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use flume::RecvTimeoutError;
use rusqlite::{Connection, TransactionBehavior};

use self::tables::{Failure, Tables};
use super::{
    Millis, Op, Outcome, Reply, Snapshot, StoreError,
    queue::{self, Inbox, Job, MAX_BATCH_BYTES, Queue},
};
use crate::settings::Settings;

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// Answers larger than this in all are taken by their callers before more are read.
const MAX_UNTAKEN_BYTES: usize = 64 * 1024;

type Answer = Result<Reply, StoreError>;
/// Dropped by the caller as it takes its answer.
type Receipt = Option<flume::Sender<Infallible>>;

pub struct Sqlite {
    path: PathBuf,
    // Dropped in this order: the queue's end stops the worker, which is then waited for.
    queue: Queue<(), (Answer, Receipt)>,
    _worker: Joined,
}

impl Sqlite {
    pub fn open(location: &str, settings: &Settings) -> Result<Self, String> {
        if settings.store.min_replicas > 0 {
            return Err("store.min_replicas needs Redis, but store.url names a SQLite file".into());
        }
        let location = location.strip_prefix("//").unwrap_or(location);
        let path = path::absolute(location).ok().filter(|_| location != ":memory:");
        let path = path.ok_or("store.url needs a file, as in sqlite:idemtoken.db")?;
        let db = file::open(&path).map_err(|why| format!("cannot use {} as the store: {why}", path.display()))?;
        let (queue, inbox) = Queue::new(settings.limits.queued);
        let worker = thread::spawn(move || work(db, &inbox));
        Ok(Self { path, queue, _worker: Joined(Some(worker)) })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub async fn run(&self, op: &Arc<Op>) -> Answer {
        self.queue.submit(op, ()).await?.0
    }
}

struct Joined(Option<JoinHandle<()>>);

impl Drop for Joined {
    fn drop(&mut self) {
        self.0.take().map(JoinHandle::join);
    }
}

fn work(mut db: Connection, inbox: &Inbox<(), (Answer, Receipt)>) {
    let mut next_sweep = Instant::now();
    loop {
        let mut jobs = match inbox.recv_deadline(next_sweep) {
            Ok(first) => queue::batch(first, inbox),
            Err(RecvTimeoutError::Timeout) => Vec::new(),
            Err(RecvTimeoutError::Disconnected) => return,
        };
        while !jobs.is_empty() {
            let Ok(committed) = catch_unwind(AssertUnwindSafe(|| commit(&mut db, &jobs))) else { break };
            let answers = committed.unwrap_or_else(|error| {
                let error = StoreError::Unavailable(format!("SQLite failed: {error}"));
                jobs.iter().map(|_| Err(error.clone())).collect()
            });
            let is_large = answers.iter().map(size).sum::<usize>() > MAX_UNTAKEN_BYTES;
            let (receipt, all_taken) = is_large.then(flume::unbounded).unzip();
            queue::answer(&mut jobs, answers.into_iter().map(move |answer| (answer, receipt.clone())).collect());
            all_taken.map(|receipts| receipts.recv());
        }
        // A sweep that left rows behind goes on after the next batch. One that fails can wait,
        // as every read filters by expiry.
        if Instant::now() >= next_sweep && !(Tables { db: &db, now: now() }).sweep().unwrap_or(false) {
            next_sweep = Instant::now() + SWEEP_INTERVAL;
        }
    }
}

fn commit(db: &mut Connection, jobs: &[Job<(), (Answer, Receipt)>]) -> rusqlite::Result<Vec<Answer>> {
    let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let tables = Tables { db: &transaction, now: now() };
    let mut answers = Vec::with_capacity(jobs.len());
    let mut bytes_read = 0;
    for job in jobs {
        let answer = match tables.apply(job.op()) {
            Ok(outcome) => Ok(Reply { now: tables.now, outcome }),
            Err(Failure::Op(error)) => Err(error),
            Err(Failure::Sql(error)) => return Err(error),
        };
        bytes_read += size(&answer);
        answers.push(answer);
        if bytes_read >= MAX_BATCH_BYTES {
            break;
        }
    }
    transaction.commit()?;
    Ok(answers)
}

fn size(answer: &Answer) -> usize {
    match answer {
        Ok(Reply { outcome: Outcome::Found(Snapshot::Record { entry, .. }), .. }) => entry.body.len(),
        _ => 0,
    }
}

fn now() -> Millis {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as Millis
}
