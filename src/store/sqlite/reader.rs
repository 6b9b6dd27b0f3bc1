//! A second connection, for reads of many rows. They run beside the worker and hold up no batch.

use std::{path::Path, sync::Arc};

use parking_lot::Mutex;
use rusqlite::Connection;
use tokio::task::spawn_blocking;

use super::file::{Unusable, connect_to_read};
use crate::store::{Address, Content, Export, IndexEntry, Millis, StoreError};

pub struct Reader(Arc<Mutex<Connection>>);

impl Reader {
    pub fn open(path: &Path) -> Result<Self, Unusable> {
        let db = connect_to_read(path)?;
        Ok(Self(Arc::new(Mutex::new(db))))
    }

    pub async fn count_open(&self) -> Result<u64, StoreError> {
        self.read(|db| {
            db.query_row("SELECT count(*) FROM open_grants", [], |row| {
                Ok(row.get::<_, i64>(0)? as u64)
            })
        })
        .await
    }

    /// Inside the file, where new rows can use them.
    pub async fn free_bytes(&self) -> Result<u64, StoreError> {
        let select =
            "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size";
        self.read(|db| db.query_row(select, [], |row| Ok(row.get::<_, i64>(0)? as u64)))
            .await
    }

    pub async fn list_open(
        &self,
        after: Option<&IndexEntry>,
        limit: usize,
    ) -> Result<Vec<IndexEntry>, StoreError> {
        let IndexEntry { since, index_key } = after.cloned().unwrap_or_default();
        self.read(move |db| {
            let select =
                "SELECT since, label FROM open_grants WHERE (since, label) > (?, ?) ORDER BY since, label LIMIT ?";
            let entry =
                |row: &rusqlite::Row<'_>| Ok(IndexEntry { since: row.get::<_, i64>(0)? as Millis, index_key: row.get(1)? });
            db.prepare_cached(select)?.query_map((since as i64, index_key, limit as i64), entry)?.collect()
        })
        .await
    }

    /// Records, and then live tokens, both by their unique keys. The rowid orders an owner's tokens.
    pub async fn export(&self, export: &mut Export) -> Result<Vec<Content>, StoreError> {
        let select = match export.part {
            0 => "SELECT id, x'', length(entry) FROM ledger WHERE id > ? ORDER BY id LIMIT 1000",
            _ => {
                "SELECT owner, token, NULL FROM live_tokens
                 WHERE owner IN (SELECT DISTINCT owner FROM live_tokens WHERE owner > ? ORDER BY owner LIMIT 1000)
                 ORDER BY owner, rowid"
            }
        };
        let after = export.after.clone();
        let rows: Vec<(Vec<u8>, Vec<u8>, Option<i64>)> = self
            .read(move |db| {
                db.prepare_cached(select)?
                    .query_map([after], |row| row.try_into())?
                    .collect()
            })
            .await?;
        export.advance(rows.last().map(|(key, ..)| key.clone()), 2);
        let content = |(key, token, bytes): (Vec<u8>, _, _)| {
            Some(Content::of(
                Address::from_id(&[key, token].concat())?,
                bytes,
            ))
        };
        Ok(rows.into_iter().filter_map(content).collect())
    }

    async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let db = self.0.clone();
        let rows = spawn_blocking(move || query(&db.lock())).await;
        Ok(rows.map_err(|_| StoreError::Panicked)??)
    }
}
