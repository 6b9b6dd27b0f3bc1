//! Tells a restart from a restore, which begins a new history.
//!
//! A small file beside the database, the *counter*, has the number of its commits. A database with fewer is an
//! earlier copy. A copy of the whole folder has a counter that agrees. So each start makes the counter as a new
//! file, and the database keeps that file's identity.

use std::{
    fs::{self, File, OpenOptions},
    io::{self, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
    time::UNIX_EPOCH,
};

use rusqlite::Connection;

use super::file::{PRIVATE, Unusable, beside};

const SUFFIX: &str = "-commits";

pub struct Counter(PathBuf);

impl Counter {
    pub fn of(database: &Path) -> io::Result<Self> {
        beside(database, SUFFIX).map(Self)
    }

    /// Whether the database has all that it ever confirmed here.
    pub fn agrees_with(&self, db: &Connection) -> rusqlite::Result<bool> {
        // It is read first, since a running service writes it after the database.
        let counted = fs::read(&self.0)
            .ok()
            .and_then(|bytes| bytes.try_into().ok())
            .map(i64::from_be_bytes);
        let (commits, counter_id): (i64, Option<String>) =
            db.query_row("SELECT commits, counter_id FROM history", [], |row| {
                row.try_into()
            })?;
        Ok(counter_id == self.id().ok() && counted.unwrap_or(0) <= commits)
    }

    /// Must run in a transaction that writes, so that two starts take turns.
    pub fn start(&self, db: &Connection, is_backup: bool) -> Result<(), Unusable> {
        if is_backup || !self.agrees_with(db)? {
            db.execute("UPDATE history SET mark = randomblob(5)", [])?;
        }
        let commits = db.query_row("SELECT commits FROM history", [], |row| row.get(0))?;
        // Made while the old one is still there, so that it cannot get the same inode.
        let new = Self(self.0.with_added_extension("new"));
        new.write(commits)?.sync_all()?;
        fs::rename(&new.0, &self.0)?;
        db.execute("UPDATE history SET counter_id = ?", [self.id()?])?;
        Ok(())
    }

    /// Counts the transaction that is under way. After its commit, the number must be written.
    pub fn next(db: &Connection) -> rusqlite::Result<i64> {
        db.prepare_cached("UPDATE history SET commits = commits + 1 RETURNING commits")?
            .query_row([], |row| row.get(0))
    }

    /// It needs no fsync: a counter that a power cut leaves behind does not look like a restore.
    pub fn write(&self, commits: i64) -> io::Result<File> {
        let mut file = OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(false)
            .mode(PRIVATE)
            .open(&self.0)?;
        file.write_all(&commits.to_be_bytes())?;
        Ok(file)
    }

    /// A deleted file's inode is soon used again, so this has the time of its birth too, where that is kept.
    fn id(&self) -> io::Result<String> {
        let file = fs::metadata(&self.0)?;
        let born = file
            .created()
            .ok()
            .and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        Ok(format!(
            "{} {}",
            file.ino(),
            born.unwrap_or_default().as_nanos()
        ))
    }
}
