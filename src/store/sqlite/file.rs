//! Opens the file and brings it up to date. It writes nothing to it until it is known to be ours, whole and not newer.

use std::{
    fs::{self, File, OpenOptions, Permissions},
    io,
    os::unix::{
        ffi::OsStrExt,
        fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown},
    },
    path::{Path, PathBuf},
};

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::{
    Connection, OpenFlags, TransactionBehavior, config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE,
};
use rustix::fs::{Access, OFlags, access, statvfs};

use crate::store::StoreError;

const APPLICATION_ID: i32 = i32::from_be_bytes(*b"idem");
/// Each is applied once. `user_version` counts them.
const STEPS: [&str; 3] = [
    include_str!("step_1.sql"),
    include_str!("step_2.sql"),
    include_str!("step_3.sql"),
];
const VERSION: i32 = STEPS.len() as i32;
/// The `-shm` file, and one small commit.
const ROOM_FOR_A_LOG: u64 = 96 * 1024;
/// The files hold live tokens and results.
pub const PRIVATE: u32 = 0o600;
/// Root must not be led to write to another file.
pub const NO_LINK: i32 = OFlags::NOFOLLOW.bits() as i32;

#[derive(Debug, thiserror::Error)]
pub enum Unusable {
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("this user may not write to it, or its folder is missing or read-only")]
    NotWritable,
    #[error("its disk is full; give it more room, and delete none of its files")]
    DiskFull,
    #[error("it is damaged, and was left untouched; restore it from a backup")]
    Damaged,
    #[error("it belongs to another program, and was left untouched")]
    Foreign,
    #[error("it has format version {0}, from a newer release, and was left untouched")]
    Newer(i32),
    #[error(
        "another server has it; SQLite takes one at a time, so stop that one first, or set store.url \
         to a Redis or a PostgreSQL to run several"
    )]
    InUse,
}

pub fn open(path: &Path, is_read_only: bool) -> Result<Connection, Unusable> {
    let opened = if is_read_only {
        open_to_read(path)
    } else {
        open_checked(path)
    };
    opened.map_err(|error| match error {
        Unusable::Sqlite(cause) if is_damage(&cause) => Unusable::Damaged,
        Unusable::Sqlite(_) if !has_room_beside(path) => Unusable::DiskFull,
        other => other,
    })
}

fn open_to_read(path: &Path) -> Result<Connection, Unusable> {
    let db = match path.exists() {
        true => connect_to_read(path)?,
        false => Connection::open_in_memory()?,
    };
    let version = version_if_whole(&db)?;
    if version == VERSION {
        return Ok(db);
    }
    check_writable(path)?;
    Err(if version == 0 {
        StoreError::Absent
    } else {
        StoreError::EarlierFormat
    }
    .into())
}

/// Even a reader makes the log's files if they are missing. Then no service is running, so it can do without them.
pub fn connect_to_read(path: &Path) -> Result<Connection, Unusable> {
    let name = percent_encode(path.as_os_str().as_bytes(), NON_ALPHANUMERIC);
    let is_at_rest = !beside(path, "-wal")?.exists();
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
    Ok(Connection::open_with_flags(
        format!("file:{name}?immutable={is_at_rest}"),
        flags,
    )?)
}

/// True where the disk does not say.
pub fn has_room_beside(path: &Path) -> bool {
    statvfs(path).map_or(true, |disk| disk.f_bavail * disk.f_frsize >= ROOM_FOR_A_LOG)
}

pub fn check_writable(path: &Path) -> Result<(), Unusable> {
    let folder = path.parent().unwrap_or(path);
    let may_write = |path| access(path, Access::WRITE_OK).is_ok();
    match may_write(folder) && (may_write(path) || !path.exists()) {
        true => Ok(()),
        false => Err(Unusable::NotWritable),
    }
}

pub fn make_if_missing(path: &Path) -> io::Result<()> {
    if !path.exists() {
        // SQLite gives its other files the mode of this one.
        OpenOptions::new()
            .append(true)
            .create(true)
            .mode(PRIVATE)
            .open(path)?;
    }
    Ok(())
}

/// A file that root has made would otherwise be closed to the database's user. Nobody else can give a file away.
pub fn give_to_owner_of(database: &Path, file: &File) -> io::Result<()> {
    fchown(file, Some(fs::metadata(database)?.uid()), None).ok();
    Ok(())
}

fn open_checked(path: &Path) -> Result<Connection, Unusable> {
    let mut db = Connection::open(path)?;
    db.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    version_if_whole(&db)?;
    db.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;

    // macOS reaches the disk only with fullfsync.
    db.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON",
    )?;
    // Wipes the index key of a settled grant, where that costs no further write.
    db.execute_batch("PRAGMA secure_delete = FAST")?;
    let setup = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let done = version(&setup)?;
    // Written every time, so that a read-only file stops the start.
    setup.pragma_update(None, "user_version", VERSION)?;
    setup.pragma_update(None, "application_id", APPLICATION_ID)?;
    for step in &STEPS[done as usize..] {
        setup.execute_batch(step)?;
    }
    if done == 0 {
        setup.execute("UPDATE history SET memory = x''", [])?;
    }
    setup.commit()?;
    for suffix in ["", "-wal", "-shm"] {
        // Only a file's owner can do this. Whoever gave it to another user has chosen its mode.
        fs::set_permissions(beside(path, suffix)?, Permissions::from_mode(PRIVATE)).ok();
    }
    Ok(db)
}

/// SQLite follows links, and keeps its other files beside the real one.
pub fn beside(database: &Path, suffix: &str) -> io::Result<PathBuf> {
    let mut name = database.canonicalize()?.into_os_string();
    name.push(suffix);
    Ok(name.into())
}

fn version_if_whole(db: &Connection) -> Result<i32, Unusable> {
    let version = version(db)?;
    match db
        .query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0))?
        .as_str()
    {
        "ok" => Ok(version),
        _ => Err(Unusable::Damaged),
    }
}

/// Zero for a new file.
fn version(db: &Connection) -> Result<i32, Unusable> {
    let marks = "SELECT application_id, user_version, EXISTS (SELECT 1 FROM sqlite_schema)
                 FROM pragma_application_id, pragma_user_version";
    match db.query_row(marks, [], |row| <(i32, i32, bool)>::try_from(row))? {
        (0, 0, false) => Ok(0),
        (APPLICATION_ID, version @ 1..=VERSION, _) => Ok(version),
        (APPLICATION_ID, version, _) if version > VERSION => Err(Unusable::Newer(version)),
        _ => Err(Unusable::Foreign),
    }
}

fn is_damage(error: &rusqlite::Error) -> bool {
    use rusqlite::ErrorCode::{DatabaseCorrupt, NotADatabase};
    matches!(
        error.sqlite_error_code(),
        Some(DatabaseCorrupt | NotADatabase)
    )
}
