//! Makes sure that the file under the service is still the one that it opened. SQLite writes on to a
//! file that was deleted or replaced, and all that it then confirms is gone at the next start.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
};

use rustix::{
    fs::{FallocateFlags, fallocate},
    io::Errno,
};

use super::file::beside;
use crate::store::StoreError;

/// Offsets in the header of a SQLite file.
const WRITE_VERSION: usize = 18;
const CHANGE_COUNTER: usize = 24;
const WAL_MODE: u8 = 2;

pub struct OpenFiles {
    /// The database and its write-ahead log, each with its device and inode.
    files: [(PathBuf, (u64, u64)); 2],
    /// Must outlive the connection: closing any descriptor of a file drops the process's locks on it.
    database: File,
    highest_change: u32,
}

impl OpenFiles {
    pub fn of(path: &Path) -> io::Result<Self> {
        let with_inode = |path: PathBuf| inode(&path).map(|inode| (path, inode));
        let files = [with_inode(path.into())?, with_inode(beside(path, "-wal")?)?];
        Ok(Self {
            files,
            database: File::options().read(true).write(true).open(path)?,
            highest_change: 0,
        })
    }

    pub fn check(&mut self) -> Result<(), StoreError> {
        let is_in_place = self
            .files
            .iter()
            .all(|(path, opened)| inode(path).is_ok_and(|now| now == *opened));
        if is_in_place && !self.was_overwritten() {
            return Ok(());
        }
        let why = "the SQLite file or its -wal was deleted or replaced under the service; \
                   stop the service, put the right file in place, and start it again";
        Err(StoreError::Unavailable(why.into()))
    }

    /// Gives the file its room before a commit. Otherwise a full disk could leave pages in the log that have no place
    /// in the file. The log could then never start again, and no sweep could write to it.
    pub fn make_room_for(&self, bytes: u64) -> io::Result<()> {
        let present = self.database.metadata()?.len();
        // On macOS each such call takes room for the whole file again, and APFS copies on write anyway.
        if bytes <= present || cfg!(target_vendor = "apple") {
            return Ok(());
        }
        match fallocate(
            &self.database,
            FallocateFlags::empty(),
            present,
            bytes - present,
        ) {
            // A file system that copies on write, such as ZFS, cannot promise room.
            Err(Errno::OPNOTSUPP) => Ok(()),
            allocated => Ok(allocated?),
        }
    }

    /// `cp` keeps the inode. What it leaves is a backup, which is not in WAL mode, or an earlier copy,
    /// whose change counter is lower.
    fn was_overwritten(&mut self) -> bool {
        let mut header = [0; CHANGE_COUNTER + 4];
        if self.database.read_exact_at(&mut header, 0).is_err() {
            return true;
        }
        let change = u32::from_be_bytes(
            *header
                .last_chunk()
                .expect("the header ends with the counter"),
        );
        self.highest_change = self.highest_change.max(change);
        header[WRITE_VERSION] != WAL_MODE || change < self.highest_change
    }
}

fn inode(path: &Path) -> io::Result<(u64, u64)> {
    fs::metadata(path).map(|file| (file.dev(), file.ino()))
}
