//! A second connection, for the sweep and for reads of many rows. They hold up no batch.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use tokio::{
    sync::Mutex,
    time::{sleep, timeout},
};
use tokio_postgres::{Row, types::Type};

use super::{
    link::{Dialer, Link, Parameters},
    schema,
};
use crate::store::{Address, Content, Listed, Millis, Scan, StoreError};

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
const SWEEP_PATIENCE: Duration = Duration::from_secs(30);
const SWEEP_ROWS: i32 = 2000;

pub struct Reader {
    dialer: Dialer,
    link: Mutex<Option<Link>>,
}

impl Reader {
    pub fn sweeping(dialer: Dialer) -> Arc<Self> {
        let reader = Arc::new(Self { dialer, link: Mutex::default() });
        let weak = Arc::downgrade(&reader);
        crate::background::spawn("the sweep", move || sweep(weak.clone()));
        reader
    }

    pub async fn count_listed(&self) -> Result<u64, StoreError> {
        let rows = self.query("SELECT count(*) FROM idemtoken.ledger WHERE open_since IS NOT NULL", &[]).await?;
        Ok(rows[0].get::<_, i64>(0) as u64)
    }

    pub async fn listed(&self, after: Option<&Listed>, limit: usize) -> Result<Vec<Listed>, StoreError> {
        let Listed { since, label } = after.cloned().unwrap_or_default();
        let select = "SELECT open_since, label FROM idemtoken.ledger
                      WHERE open_since >= $1 AND (open_since, label) > ($1, $2) ORDER BY open_since, label LIMIT $3";
        let rows = self
            .query(select, &[(&(since as i64), Type::INT8), (&label, Type::BYTEA), (&(limit as i64), Type::INT8)])
            .await?;
        Ok(rows.iter().map(|row| Listed { since: row.get::<_, i64>(0) as Millis, label: row.get(1) }).collect())
    }

    /// Records, and then live tokens, both by their primary keys. `position` orders an owner's tokens.
    pub async fn scan(&self, scan: &mut Scan) -> Result<Vec<Content>, StoreError> {
        let (select, content): (_, fn(_) -> _) = match scan.part {
            0 => ("SELECT id, id FROM idemtoken.ledger WHERE id > $1 ORDER BY id LIMIT 1000", Content::Record),
            _ => (
                "SELECT owner, owner || token FROM idemtoken.live_tokens
                 WHERE owner IN (SELECT DISTINCT owner FROM idemtoken.live_tokens WHERE owner > $1 ORDER BY owner LIMIT 1000)
                 ORDER BY owner, position",
                Content::LiveToken,
            ),
        };
        let rows = self.query(select, &[(&scan.after, Type::BYTEA)]).await?;
        scan.advance(rows.last().map(|last| last.get(0)), 2);
        Ok(rows.iter().filter_map(|row| Address::from_id(row.get(1))).map(content).collect())
    }

    /// The link is put back only after a success, so one that failed or timed out is never used again.
    async fn query(&self, sql: &str, parameters: &Parameters<'_>) -> Result<Vec<Row>, StoreError> {
        let mut kept = self.link.lock().await;
        let link = match kept.take().filter(|link| !link.client.is_closed()) {
            Some(link) => link,
            None => {
                let link = self.dialer.connect().await?;
                schema::check_version(&link).await?;
                link
            }
        };
        let rows = link.client.query_typed(sql, parameters).await?;
        *kept = Some(link);
        Ok(rows)
    }
}

/// Goes on at once while rows are left, so it keeps up with any load. A sweep that fails can wait, as
/// every read filters by expiry.
async fn sweep(reader: Weak<Reader>) {
    let mut has_more = false;
    loop {
        if !has_more {
            sleep(SWEEP_INTERVAL).await;
        }
        let Some(reader) = reader.upgrade() else { return };
        let swept =
            timeout(SWEEP_PATIENCE, reader.query("SELECT idemtoken.sweep($1)", &[(&SWEEP_ROWS, Type::INT4)])).await;
        has_more = matches!(swept, Ok(Ok(rows)) if rows[0].get(0));
    }
}
