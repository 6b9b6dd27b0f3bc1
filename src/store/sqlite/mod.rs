//! The embedded store: one file, and one thread that owns it.

mod commit_marker;
mod file;
mod location;
mod open_files;
mod reader;
mod server_lock;
mod tables;
mod worker;

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
    thread::JoinHandle,
};

use anyhow::Context as _;
use async_trait::async_trait;
use parking_lot::Mutex;
use rusqlite::ErrorCode;

use self::{
    file::Unusable,
    reader::Reader,
    server_lock::ServerLock,
    tables::ROOM_FOR_A_RECORD,
    worker::{Access, Delivery, SqliteWorker},
};
use super::{
    Action, Address, Backend, Content, Export, History, IndexEntry, Op, OpResult, Shard,
    StoreError, Wanted, Warning,
    queue::Queue,
    risks::{DISK_FULL, Warnings},
};
use crate::{
    background,
    settings::{self, Settings},
    telemetry::Metrics,
};

const NAME: &str = "SQLite";

pub struct Sqlite {
    path: PathBuf,
    is_read_only: bool,
    history: Arc<Mutex<Option<History>>>,
    warnings: Warnings,
    // Dropped in this order: the queue's end stops the worker, which closes the file last and is waited for.
    reader: Reader,
    queue: Queue<(), Delivery>,
    _worker: Joined,
}

impl Sqlite {
    pub async fn open(
        location: &str,
        settings: &Settings,
        metrics: Arc<Metrics>,
    ) -> anyhow::Result<Self> {
        let path = location::path(location)?;
        let unusable = || format!("cannot use {} as the store", path.display());
        let is_read_only = settings.store.is_read_only;
        let access = access(&path, &settings.store)
            .await
            .with_context(unusable)?;
        metrics.store_risk(DISK_FULL.label).set(0);
        let db = match file::open(&path, is_read_only) {
            Err(Unusable::Store(error)) => return Err(error).with_context(unusable),
            opened => opened.with_context(unusable)?,
        };
        let mut worker = SqliteWorker::new(db, &path, access).with_context(unusable)?;
        let history = worker.history.clone();
        let reader = Reader::open(&path).with_context(unusable)?;
        let (queue, inbox) = Queue::new(settings.limits.queued);
        let worker = background::spawn_thread("the SQLite worker", move || worker.work(&inbox));
        Ok(Self {
            path,
            is_read_only,
            history,
            warnings: Warnings::new(metrics),
            reader,
            queue,
            _worker: Joined(Some(worker)),
        })
    }

    /// Tells without writing whether a probe or a start would fail.
    async fn is_disk_full(&self) -> bool {
        let has_room_in_file = |bytes| bytes >= ROOM_FOR_A_RECORD.into();
        // A start also needs room for the log.
        !file::has_room_beside(&self.path)
            && (!ServerLock::is_held(&self.path)
                || !self.reader.free_bytes().await.is_ok_and(has_room_in_file))
    }
}

async fn access(path: &Path, store: &settings::Store) -> Result<Access, Unusable> {
    if store.is_read_only {
        return Ok(Access::Read);
    }
    if store.is_server {
        return Ok(Access::Write(ServerLock::wait_for(path).await?));
    }
    match ServerLock::take_if_free(path)? {
        Some(lock) => Ok(Access::Write(lock)),
        None if store.is_guest => Ok(Access::Guest),
        None => Err(Unusable::InUse),
    }
}

#[async_trait]
impl Backend for Sqlite {
    async fn apply(&self, op: &Arc<Op>) -> Result<OpResult, StoreError> {
        if self.is_read_only && matches!(op.action, Action::Probe) {
            let refused =
                |why| StoreError::Refused(format!("cannot use {}: {why}", self.path.display()));
            file::check_writable(&self.path).map_err(refused)?;
            return self
                .apply(&Arc::new(Op::new(op.address, Action::Peek)))
                .await;
        }
        let answer = self.queue.submit(op, ()).await?.answer;
        match &answer {
            Err(StoreError::Full) => self.warnings.add_for_a_while(&DISK_FULL.warning(NAME)),
            Ok(_) if matches!(op.action, Action::Probe) => self.warnings.replace(&[]),
            _ => {}
        }
        answer
    }

    fn shard_of(&self, _: &Address) -> Shard {
        Shard {
            id: 0,
            history: *self.history.lock(),
        }
    }

    async fn check(&self) -> Vec<Warning> {
        Vec::from_iter(self.is_disk_full().await.then(|| DISK_FULL.warning(NAME)))
    }

    async fn list_open(
        &self,
        after: Option<&IndexEntry>,
        limit: usize,
        _: Wanted<'_>,
    ) -> Result<Vec<IndexEntry>, StoreError> {
        self.reader.list_open(after, limit).await
    }

    async fn count_open(&self) -> Result<u64, StoreError> {
        self.reader.count_open().await
    }

    async fn export(&self, export: &mut Export) -> Result<Vec<Content>, StoreError> {
        self.reader.export(export).await
    }
}

impl fmt::Display for Sqlite {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let limit =
            "SQLite is for one instance; set store.url to a Redis or a PostgreSQL to run several";
        write!(out, "sqlite:{} ({limit})", self.path.display())
    }
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => Self::Full,
            _ => Self::Unavailable(format!("SQLite failed: {error}")),
        }
    }
}

struct Joined(Option<JoinHandle<()>>);

impl Drop for Joined {
    fn drop(&mut self) {
        if let Some(worker) = self.0.take() {
            worker.join().ok();
        }
    }
}
