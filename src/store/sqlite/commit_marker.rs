//! Tells a restart from a restore, which begins a new history.
//!
//! The database counts its commits, so one that has gone back has too few. But whatever lies beside it can go back
//! with it. So its mark and its count are also kept where no backup reaches: in this process, and in a small file that
//! does not outlast a boot. If that *commit marker* is missing, or has seen more than the database has, a new history begins.

use std::{
    env,
    fs::{self, File, OpenOptions},
    io,
    os::unix::{
        ffi::OsStrExt,
        fs::{FileExt, MetadataExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
};

use rusqlite::Connection;
use sha2::{Digest, Sha256};
use tracing::warn;

use super::file::{NO_LINK, PRIVATE, give_to_owner_of};
use crate::store::{History, Origin};

/// It is in memory, a container gets an empty one with each start, and it stays writable with a read-only root.
const SHARED_MEMORY: &str = "/dev/shm";

/// How far the database has come. The commit marker has these two, big-endian.
#[derive(Clone, Copy)]
pub struct Progress {
    pub history: History,
    commits: i64,
}

pub struct CommitMarker {
    database: PathBuf,
    /// None where no such file can be had. Then each start begins a new history.
    file: Option<File>,
    pub last_seen: Option<Progress>,
}

impl Progress {
    pub fn of(db: &Connection) -> rusqlite::Result<Self> {
        let mut select = db.prepare_cached("SELECT mark, commits FROM history")?;
        select.query_row([], |row| {
            Ok(Self {
                history: History(row.get(0)?),
                commits: row.get(1)?,
            })
        })
    }

    /// Counts the transaction that is under way.
    pub fn count_commit(&mut self, db: &Connection) -> rusqlite::Result<()> {
        self.commits += 1;
        let mut update = db.prepare_cached("UPDATE history SET mark = ?, commits = ?")?;
        update.execute((self.history.0, self.commits)).map(drop)
    }

    pub fn read(file: &File) -> Option<Self> {
        let mut bytes = [0; 13];
        file.read_exact_at(&mut bytes, 0).ok()?;
        let (mark, commits) = bytes.split_first_chunk()?;
        Some(Self {
            history: History(*mark),
            commits: i64::from_be_bytes(commits.try_into().ok()?),
        })
    }

    pub fn write(self, file: &File) -> io::Result<()> {
        let bytes = [&self.history.0[..], &self.commits.to_be_bytes()].concat();
        file.write_all_at(&bytes, 0)
    }
}

impl CommitMarker {
    pub fn of(database: &Path, handed_over: Option<Progress>) -> Self {
        let file = open_or_warn(database);
        Self {
            database: database.into(),
            last_seen: handed_over.or_else(|| file.as_ref().and_then(Progress::read)),
            file,
        }
    }

    /// What it says now, for a look that changes nothing. A running service writes it after the database.
    pub fn as_it_stands(database: &Path) -> Self {
        let file = open(database, OpenOptions::new().read(true)).ok();
        Self {
            database: database.into(),
            file: None,
            last_seen: file.as_ref().and_then(Progress::read),
        }
    }

    /// Whether the database has all that it ever confirmed here.
    pub fn agrees_with(&self, database: Progress) -> bool {
        self.last_seen.is_some_and(|seen| {
            seen.history == database.history && seen.commits <= database.commits
        })
    }

    /// Only too few commits are sure to show a restore. Another mark may be that of a start in another container.
    pub fn origin_of_next_history(&self, database: Progress) -> Origin {
        match self.last_seen {
            Some(seen) if seen.history == database.history && seen.commits > database.commits => {
                Origin::Restore
            }
            _ => Origin::NoPromotion,
        }
    }

    /// Follows each commit. It needs no fsync, since no commit marker is believed after a reboot.
    pub fn note(&mut self, progress: Progress) -> io::Result<()> {
        self.last_seen = Some(progress);
        // systemd deletes a user's files in /dev/shm when that user logs out.
        if let Some(file) = &self.file
            && file.metadata()?.nlink() == 0
        {
            self.file = open_or_warn(&self.database);
        }
        self.file
            .as_ref()
            .map_or(Ok(()), |file| progress.write(file))
    }
}

fn open_or_warn(database: &Path) -> Option<File> {
    let file = open_or_make(database).inspect_err(|error| {
        warn!(%error, "no commit marker of the SQLite file can be kept in {}, so each start voids open forms", folder().display());
    });
    file.ok()
}

fn open_or_make(database: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.read(true).write(true).mode(PRIVATE);
    match options.clone().create_new(true).open(path_for(database)?) {
        Ok(file) => {
            give_to_owner_of(database, &file)?;
            Ok(file)
        }
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => open(database, &mut options),
        Err(error) => Err(error),
    }
}

/// Anyone can write to that folder, so only a file of ours or of the database's user is believed.
fn open(database: &Path, options: &mut OpenOptions) -> io::Result<File> {
    let file = options.custom_flags(NO_LINK).open(path_for(database)?)?;
    let believed = [
        fs::metadata(database)?.uid(),
        rustix::process::geteuid().as_raw(),
    ];
    if !believed.contains(&file.metadata()?.uid()) {
        return Err(io::Error::other(
            "another user has made a file with its name",
        ));
    }
    Ok(file)
}

fn path_for(database: &Path) -> io::Result<PathBuf> {
    let name = Sha256::new()
        .chain_update(boot_id()?)
        .chain_update(database.canonicalize()?.as_os_str().as_bytes());
    Ok(folder().join(format!("idemtoken-{}", hex::encode(&name.finalize()[..16]))))
}

fn folder() -> PathBuf {
    match Path::new(SHARED_MEMORY) {
        shared if shared.is_dir() => shared.into(),
        _ => env::temp_dir(),
    }
}

#[cfg(target_os = "linux")]
fn boot_id() -> io::Result<Vec<u8>> {
    fs::read("/proc/sys/kernel/random/boot_id")
}

#[cfg(not(target_os = "linux"))]
fn boot_id() -> io::Result<Vec<u8>> {
    let (sysctl, name) = match cfg!(target_os = "macos") {
        true => ("/usr/sbin/sysctl", "kern.bootsessionuuid"),
        false => ("/sbin/sysctl", "kern.boottime"),
    };
    Ok(std::process::Command::new(sysctl)
        .args(["-n", name])
        .output()?
        .stdout)
}
