//! A file has one server at a time. Two of them in different containers would each take the other's commits for a restore.
//!
//! The lock is a file beside the database. A server that stops writes its commit marker into it, so that one which was
//! waiting goes on in the same history, even in another container.

use std::{
    fs::{File, OpenOptions, TryLockError},
    io,
    os::unix::fs::OpenOptionsExt,
    path::Path,
    time::{Duration, Instant},
};

use tokio::time::sleep;
use tracing::info;

use super::{
    commit_marker::Progress,
    file::{self, PRIVATE, Unusable},
};

const SUFFIX: &str = "-lock";
/// With the defaults, a server that has been told to stop has done so well within this time.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_millis(10);

pub struct ServerLock {
    file: File,
    /// How far the server that this one has waited for had come.
    pub handed_over: Option<Progress>,
}

impl ServerLock {
    /// None if a server has it.
    pub fn take_if_free(database: &Path) -> Result<Option<Self>, Unusable> {
        let file = open(database)?;
        Ok(try_lock(&file)?.then_some(Self {
            file,
            handed_over: None,
        }))
    }

    /// For a look that makes no file.
    pub fn is_held(database: &Path) -> bool {
        let file = file::beside(database, SUFFIX).and_then(File::open);
        file.is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    pub async fn wait_for(database: &Path) -> Result<Self, Unusable> {
        let (file, started) = (open(database)?, Instant::now());
        // What is in it now may have come back with a restore. Only what a server writes from now on is believed.
        file.set_len(0)?;
        if !try_lock(&file)? {
            info!("another server has the SQLite file; waiting for it to stop");
            while !try_lock(&file)? {
                if started.elapsed() > LONGEST_WAIT {
                    return Err(Unusable::InUse);
                }
                sleep(PAUSE).await;
            }
        }
        let handed_over = Progress::read(&file);
        // It would be out of date for a third server that is waiting too.
        file.set_len(0)?;
        Ok(Self { file, handed_over })
    }

    pub fn hand_over(&self, progress: Progress) -> io::Result<()> {
        progress.write(&self.file)
    }
}

fn open(database: &Path) -> io::Result<File> {
    file::make_if_missing(database)?;
    let mut options = OpenOptions::new();
    options.read(true).write(true).create(true).mode(PRIVATE);
    let lock = options
        .custom_flags(file::NO_LINK)
        .open(file::beside(database, SUFFIX)?)?;
    file::give_to_owner_of(database, &lock)?;
    Ok(lock)
}

fn try_lock(file: &File) -> io::Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}
