//! The embedded store: one file, and one thread that owns it.

mod commit_marker;
mod file;
mod location;
mod open_files;
mod reader;
mod tables;
mod worker;

use std::{fmt, path::PathBuf, sync::Arc, thread::JoinHandle};

use anyhow::Context as _;
use async_trait::async_trait;
use parking_lot::Mutex;

use self::{
    file::Unusable,
    reader::Reader,
    worker::{Access, Delivery, SqliteWorker},
};
use super::{
    Action, Address, Backend, Content, Export, History, IndexEntry, Op, OpResult, Shard,
    StoreError, Warning, queue::Queue,
};
use crate::{background, settings::Settings};

pub struct Sqlite {
    path: PathBuf,
    is_read_only: bool,
    history: Arc<Mutex<Option<History>>>,
    // Dropped in this order: the queue's end stops the worker, which closes the file last and is waited for.
    reader: Reader,
    queue: Queue<(), Delivery>,
    _worker: Joined,
}

impl Sqlite {
    pub fn open(location: &str, settings: &Settings) -> anyhow::Result<Self> {
        let path = location::path(location)?;
        let unusable = || format!("cannot use {} as the store", path.display());
        let is_read_only = settings.store.is_read_only;
        let access = match is_read_only {
            true => Access::Read,
            false if settings.store.is_guest && file::is_in_use(&path) => Access::Guest,
            false => Access::Write,
        };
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
            reader,
            queue,
            _worker: Joined(Some(worker)),
        })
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
        self.queue.submit(op, ()).await?.answer
    }

    fn shard_of(&self, _: &Address) -> Shard {
        Shard {
            id: 0,
            history: *self.history.lock(),
        }
    }

    async fn check(&self) -> Vec<Warning> {
        Vec::new()
    }

    async fn list_open(
        &self,
        after: Option<&IndexEntry>,
        limit: usize,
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
        Self::Unavailable(format!("SQLite failed: {error}"))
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
