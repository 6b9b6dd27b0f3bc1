//! Opens the file, and writes nothing to it until it is known to be ours, whole and of this version.

use std::path::Path;

use rusqlite::{
    Connection, OpenFlags, TransactionBehavior, config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE,
};

const APPLICATION_ID: i32 = i32::from_be_bytes(*b"idem");
const VERSION: i32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum Unusable {
    #[error("{0}")]
    Sqlite(#[from] rusqlite::Error),
    #[error("it is damaged, and was left untouched; restore it from a backup")]
    Damaged,
    #[error("it belongs to another program, and was left untouched")]
    Foreign,
    #[error("it holds nothing; check store.url")]
    Empty,
    #[error("it has format version {0}, from a newer release, and was left untouched")]
    Newer(i32),
}

pub fn open(path: &Path, is_read_only: bool) -> Result<Connection, Unusable> {
    let opened = if is_read_only {
        open_to_read(path)
    } else {
        open_checked(path)
    };
    opened.map_err(|error| match error {
        Unusable::Sqlite(cause) if is_damage(&cause) => Unusable::Damaged,
        other => other,
    })
}

fn open_to_read(path: &Path) -> Result<Connection, Unusable> {
    if !path.exists() {
        return Err(Unusable::Empty);
    }
    let db = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    if is_new(&db)? {
        Err(Unusable::Empty)
    } else {
        Ok(db)
    }
}

fn open_checked(path: &Path) -> Result<Connection, Unusable> {
    let mut db = Connection::open(path)?;
    db.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    if !is_new(&db)?
        && db.query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0))? != "ok"
    {
        return Err(Unusable::Damaged);
    }
    db.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;

    // A backup is not in WAL mode, and lacks whatever was written after it.
    let is_backup =
        db.query_row("PRAGMA journal_mode", [], |row| row.get::<_, String>(0))? != "wal";
    if is_backup && db.table_exists(None, "memory")? {
        db.execute("DELETE FROM memory", [])?;
    }
    // macOS reaches the disk only with fullfsync.
    db.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON",
    )?;
    // Wipes the label of a settled grant, where that costs no further write.
    db.execute_batch("PRAGMA secure_delete = FAST")?;
    let setup = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    if is_new(&setup)? {
        setup.execute_batch(include_str!("schema.sql"))?;
        setup.pragma_update(None, "application_id", APPLICATION_ID)?;
    }
    setup.execute_batch(include_str!("additions.sql"))?;
    // Written every time, so that a read-only file stops the start.
    setup.pragma_update(None, "user_version", VERSION)?;
    setup.commit()?;
    Ok(db)
}

fn is_new(db: &Connection) -> Result<bool, Unusable> {
    let marks = "SELECT application_id, user_version, EXISTS (SELECT 1 FROM sqlite_schema)
                 FROM pragma_application_id, pragma_user_version";
    match db.query_row(marks, [], |row| <(i32, i32, bool)>::try_from(row))? {
        (0, 0, false) => Ok(true),
        (APPLICATION_ID, VERSION, _) => Ok(false),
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
