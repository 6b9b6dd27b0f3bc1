//! The embedded store: one file, and one thread that owns it.

mod file;
mod history;
mod location;
mod place;
mod reader;
mod tables;
mod worker;

use std::{
    fmt::Display,
    path::{Path, PathBuf},
    sync::Arc,
    thread::JoinHandle,
};

use parking_lot::Mutex;

use self::{
    reader::Reader,
    worker::{Delivery, Worker},
};
use super::{History, Op, Reply, StoreError, queue::Queue};
use crate::{background, settings::Settings};

pub struct Sqlite {
    path: PathBuf,
    history: Arc<Mutex<Option<History>>>,
    // Dropped in this order: the queue's end stops the worker, which closes the file last and is waited for.
    pub reader: Reader,
    queue: Queue<(), Delivery>,
    _worker: Joined,
}

impl Sqlite {
    pub fn open(location: &str, settings: &Settings) -> Result<Self, String> {
        let path = location::path(location)?;
        let unusable =
            |why: &dyn Display| format!("cannot use {} as the store: {why}", path.display());
        let is_read_only = settings.store.is_read_only;
        let db = file::open(&path, is_read_only).map_err(|why| unusable(&why))?;
        let mut worker = Worker::new(db, &path, is_read_only).map_err(|why| unusable(&why))?;
        let history = worker.history.clone();
        let reader = Reader::open(&path).map_err(|why| unusable(&why))?;
        let (queue, inbox) = Queue::new(settings.limits.queued);
        let worker = background::spawn_thread("the SQLite worker", move || worker.work(&inbox));
        Ok(Self {
            path,
            history,
            reader,
            queue,
            _worker: Joined(Some(worker)),
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn history(&self) -> Option<History> {
        *self.history.lock()
    }

    pub async fn run(&self, op: &Arc<Op>) -> Result<Reply, StoreError> {
        self.queue.submit(op, ()).await?.answer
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
