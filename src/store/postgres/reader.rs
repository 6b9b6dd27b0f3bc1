//! A connection of its own, for the sweep and for reads of many rows. They hold up no batch.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use tokio::{
    sync::Mutex,
    time::{sleep, timeout},
};
use tokio_postgres::{Row, types::Type};

use super::{
    connection::{Parameters, PgConnection},
    database::Database,
    failure,
};
use crate::{
    background::Failures,
    store::{Address, Content, Export, IndexEntry, Millis, StoreError},
};

pub const SWEEP: &str = "the sweep of expired rows";
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// Few enough for a short statement, even if each has the largest result.
const SWEEP_ROWS: i32 = 500;
/// A sweep passes over locked rows, so it starts from the beginning again this often.
const SWEEP_RESTART: Duration = Duration::from_secs(60);
const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Reader {
    database: Arc<Database>,
    /// With the pool that the worker had when this one was opened.
    connection: Mutex<Option<(PgConnection, u64)>>,
}

impl Reader {
    pub fn new(database: Arc<Database>) -> Self {
        Self {
            database,
            connection: Mutex::default(),
        }
    }

    /// Waits for the transactions that have called `idemtoken.complete`, and counts the records that are granted.
    pub async fn count_granted(&self) -> Result<u64, StoreError> {
        let started = Instant::now();
        while let Err(error) = self.query("LOCK idemtoken.ledger IN SHARE MODE", &[]).await {
            if started.elapsed() > TIMEOUT {
                return Err(StoreError::Unavailable(format!(
                    "{error}; let every idemtoken.complete commit first"
                )));
            }
            sleep(SWEEP_INTERVAL).await;
        }
        let count = r"SELECT count(*) FROM idemtoken.ledger WHERE substr(entry, 22, 1) = decode('00', 'hex')";
        Ok(self.query(count, &[]).await?[0].get::<_, i64>(0) as u64)
    }

    pub async fn count_open(&self) -> Result<u64, StoreError> {
        let rows = self
            .query(
                "SELECT count(*) FROM idemtoken.ledger WHERE open_since IS NOT NULL",
                &[],
            )
            .await?;
        Ok(rows[0].get::<_, i64>(0) as u64)
    }

    pub async fn list_open(
        &self,
        after: Option<&IndexEntry>,
        limit: usize,
    ) -> Result<Vec<IndexEntry>, StoreError> {
        let IndexEntry { since, index_key } = after.cloned().unwrap_or_default();
        let select = "SELECT open_since, label FROM idemtoken.ledger
                      WHERE open_since >= $1 AND (open_since, label) > ($1, $2) ORDER BY open_since, label LIMIT $3";
        let rows = self
            .query(
                select,
                &[
                    (&(since as i64), Type::INT8),
                    (&index_key, Type::BYTEA),
                    (&(limit as i64), Type::INT8),
                ],
            )
            .await?;
        Ok(rows
            .iter()
            .map(|row| IndexEntry {
                since: row.get::<_, i64>(0) as Millis,
                index_key: row.get(1),
            })
            .collect())
    }

    /// Records, and then live tokens, both by their primary keys. `position` orders an owner's tokens.
    pub async fn export(&self, export: &mut Export) -> Result<Vec<Content>, StoreError> {
        let select = match export.part {
            0 => "SELECT id, id, octet_length(entry) FROM idemtoken.ledger WHERE id > $1 ORDER BY id LIMIT 1000",
            _ => {
                "SELECT owner, owner || token, NULL::integer FROM idemtoken.live_tokens
                 WHERE owner IN (SELECT DISTINCT owner FROM idemtoken.live_tokens WHERE owner > $1 ORDER BY owner LIMIT 1000)
                 ORDER BY owner, position"
            }
        };
        let rows = self.query(select, &[(&export.after, Type::BYTEA)]).await?;
        export.advance(rows.last().map(|last| last.get(0)), 2);
        let content = |row: &Row| {
            Some(Content::of(
                Address::from_id(row.get(1))?,
                row.get::<_, Option<i32>>(2).map(i64::from),
            ))
        };
        Ok(rows.iter().filter_map(content).collect())
    }

    /// It follows the worker, so that it never reads from a former primary or a schema that is not whole.
    /// The connection is put back only after a success, so one that failed or timed out is never used again.
    async fn query(&self, sql: &str, parameters: &Parameters<'_>) -> Result<Vec<Row>, StoreError> {
        let mut kept = self.connection.lock().await;
        let serving = self.database.serving.load(Relaxed);
        let connection = match kept
            .take()
            .filter(|(connection, opened_for)| *opened_for == serving && !connection.is_closed())
        {
            Some((connection, _)) => connection,
            None if serving == 0 => {
                return Err(StoreError::Unavailable(
                    "PostgreSQL is not in use yet".into(),
                ));
            }
            None => {
                self.database
                    .dialer
                    .connect(TIMEOUT.max(self.database.settings.timeout))
                    .await?
            }
        };
        let rows = connection.commit(sql, parameters).await?;
        *kept = Some((connection, serving));
        Ok(rows)
    }

    /// Goes on at once while rows are left, so it keeps up with any load. A sweep that fails can wait, as
    /// every read filters by expiry.
    pub async fn keep_sweeping(self: Arc<Self>) {
        let (mut has_more, mut failures) = (false, Failures::default());
        let (mut records_from, mut tokens_from, mut started_at) = (0_i64, 0_i64, Instant::now());
        loop {
            if !has_more {
                sleep(SWEEP_INTERVAL).await;
            }
            if started_at.elapsed() > SWEEP_RESTART {
                (records_from, tokens_from, started_at) = (0, 0, Instant::now());
            }
            let parameters: &Parameters<'_> = &[
                (&SWEEP_ROWS, Type::INT4),
                (&records_from, Type::INT8),
                (&tokens_from, Type::INT8),
            ];
            let sweeping = self.query("SELECT * FROM idemtoken.sweep($1, $2, $3)", parameters);
            let swept = timeout(TIMEOUT, sweeping).await;
            let swept = swept.unwrap_or_else(|_| Err(failure::timed_out()));
            (records_from, tokens_from, has_more) = match &swept {
                Ok(rows) => (rows[0].get(0), rows[0].get(1), rows[0].get(2)),
                // The next one may meet a restored database.
                Err(_) => (0, 0, false),
            };
            // An outage has its own log lines.
            if self.database.serving.load(Relaxed) != 0 {
                failures.note(SWEEP, swept.err());
            }
        }
    }
}
