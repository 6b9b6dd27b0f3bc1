//! The one thread that owns the file. It commits each batch with one fsync, and sweeps in between.

use std::{
    convert::Infallible,
    io::{self, ErrorKind},
    path::Path,
    sync::Arc,
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use flume::RecvTimeoutError;
use parking_lot::Mutex;
use rusqlite::{Connection, TransactionBehavior};

use super::{
    commit_marker::{CommitMarker, Progress},
    file::Unusable,
    open_files::OpenFiles,
    server_lock::ServerLock,
    tables::{Failure, Tables},
};
use crate::{
    background::Failures,
    store::{
        History, Millis, OpResult, Origin, StoreError,
        queue::{self, Inbox, MAX_BATCH_BYTES},
    },
};

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// The first is more than a batch can add, so the sweep keeps up with any load. On a full disk, the log may have room
/// only for fewer.
const SWEEP_ROWS: [usize; 3] = [512, 16, 1];
/// Before their answers go out, each of which can be large.
const MOST_COMMITS_ON_A_FULL_DISK: usize = 8;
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
    role: Role,
    /// As of the last batch.
    pub history: Arc<Mutex<Option<History>>>,
}

pub enum Access {
    Read,
    Write(ServerLock),
    /// It writes beside a running service, whose commit marker may be out of reach in another container. So it
    /// leaves the history and the count of commits to that service.
    Guest,
}

enum Role {
    Writes(Writer),
    /// It shows the history that a start would serve.
    OnlyReads(History, Origin),
    Guest,
}

struct Writer {
    files: OpenFiles,
    commit_marker: CommitMarker,
    /// How the last history that this process began came about.
    origin: Origin,
    lock: ServerLock,
}

impl SqliteWorker {
    pub fn new(db: Connection, path: &Path, access: Access) -> Result<Self, Unusable> {
        let role = match access {
            Access::Read => {
                let (commit_marker, progress) =
                    (CommitMarker::as_it_stands(path), Progress::of(&db)?);
                let is_whole = commit_marker.agrees_with(progress);
                let history = match is_whole {
                    true => progress.history,
                    false => History(rand::random()),
                };
                Role::OnlyReads(history, commit_marker.origin_of_next_history(progress))
            }
            Access::Guest => Role::Guest,
            Access::Write(lock) => Role::Writes(Writer {
                files: OpenFiles::of(path)?,
                commit_marker: CommitMarker::of(path, lock.handed_over),
                origin: Origin::NoPromotion,
                lock,
            }),
        };
        Ok(Self {
            db,
            role,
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
        queue::take_first(jobs.len(), &mut jobs);
        while !jobs.is_empty() {
            let answers = match self.commit_in_place(&jobs) {
                Err(StoreError::Full) => self.commit_one_by_one(&jobs),
                committed => committed.unwrap_or_else(|error| queue::all_failed(&jobs, &error)),
            };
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

    /// It may have been only the log that had no room, and an op that needs a new page must not fail those that fit.
    fn commit_one_by_one(&mut self, jobs: &[Job]) -> Vec<Output> {
        let first = jobs.chunks(1).take(MOST_COMMITS_ON_A_FULL_DISK);
        first
            .map(|job| self.commit_in_place(job)?.remove(0))
            .collect()
    }

    fn commit_in_place(&mut self, jobs: &[Job]) -> Result<Vec<Output>, StoreError> {
        let writer = match &mut self.role {
            Role::Writes(writer) => writer,
            Role::Guest => return commit_as_guest(&mut self.db, jobs),
            Role::OnlyReads(history, origin) => {
                return apply_all(&*self.db.transaction()?, jobs, *history, *origin);
            }
        };
        // The first check keeps writes out of a stranger's file. The second keeps a lost write from being confirmed.
        writer.files.check()?;
        let committed = writer.commit(&mut self.db, jobs);
        let (answers, history) = committed.inspect_err(|_| restart_the_log(&self.db))?;
        writer.files.check()?;
        *self.history.lock() = Some(history);
        Ok(answers)
    }

    /// Says whether expired rows may be left. A sweep that fails can wait, as every read filters by expiry.
    fn sweep(&mut self) -> Result<bool, Failure> {
        let Role::Writes(writer) = &mut self.role else {
            return Ok(false);
        };
        writer.files.check()?;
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
            restart_the_log(&self.db);
        }
        has_more
    }
}

impl Writer {
    fn commit(
        &mut self,
        db: &mut Connection,
        jobs: &[Job],
    ) -> Result<(Vec<Output>, History), StoreError> {
        let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let mut progress = Progress::of(&transaction)?;
        let may_have_gone_back = !self.commit_marker.agrees_with(progress);
        if may_have_gone_back {
            self.origin = self.commit_marker.origin_of_next_history(progress);
            progress.history = History(rand::random());
        }
        let changes_before = transaction.total_changes();
        let answers = apply_all(&transaction, jobs, progress.history, self.origin)?;
        if may_have_gone_back || transaction.total_changes() > changes_before {
            progress.count_commit(&transaction)?;
            self.make_room_for(&transaction)?;
        }
        transaction.commit()?;
        self.commit_marker
            .note(progress)
            .map_err(no_commit_marker)?;
        Ok((answers, progress.history))
    }

    fn make_room_for(&self, db: &Connection) -> Result<(), StoreError> {
        let number = |name| db.pragma_query_value(None, name, |row| row.get::<_, u32>(0));
        let bytes = u64::from(number("page_count")?) * u64::from(number("page_size")?);
        self.files
            .make_room_for(bytes)
            .map_err(|why| match why.kind() {
                ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => {
                    StoreError::Full
                }
                _ => StoreError::Unavailable(format!("the SQLite file cannot grow: {why}")),
            })
    }
}

impl Drop for Writer {
    /// If either write fails, the next server begins a new history, which is safe.
    fn drop(&mut self) {
        if let Some(progress) = self.commit_marker.last_seen {
            self.commit_marker.note(progress).ok();
            self.lock.hand_over(progress).ok();
        }
    }
}

fn commit_as_guest(db: &mut Connection, jobs: &[Job]) -> Result<Vec<Output>, StoreError> {
    let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let history = Progress::of(&transaction)?.history;
    let answers = apply_all(&transaction, jobs, history, Origin::NoPromotion)?;
    transaction.commit()?;
    Ok(answers)
}

/// Answers the first jobs: at least one.
fn apply_all(
    db: &Connection,
    jobs: &[Job],
    history: History,
    origin: Origin,
) -> Result<Vec<Output>, StoreError> {
    let tables = Tables { db, now: now() };
    let mut answers = Vec::with_capacity(jobs.len());
    let mut bytes_read = 0;
    for job in jobs {
        let answer = match tables.apply(&job.op, history, origin) {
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
    Ok(answers)
}

/// After this, the next write uses the room that the log already has.
fn restart_the_log(db: &Connection) {
    // The failure that led here is the one to report.
    db.execute_batch("PRAGMA wal_checkpoint(PASSIVE)").ok();
}

fn no_commit_marker(why: io::Error) -> StoreError {
    StoreError::Unavailable(format!(
        "cannot write the commit marker of the SQLite file: {why}"
    ))
}

fn now() -> Millis {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_millis() as Millis
}
