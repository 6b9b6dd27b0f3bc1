//! The PostgreSQL store: a schema in the caller's own database, so that an order and its completion can
//! commit together.

mod batch;
mod connection;
mod database;
mod dialer;
mod failure;
mod pace;
mod pool;
mod reader;
mod risks;
mod schema;
mod ssl_mode;
mod trust;
mod url;
mod worker;

use std::{fmt, sync::Arc, time::Duration};

use async_trait::async_trait;
use tokio::{sync::OnceCell, time::sleep};

pub use schema::sql as schema_sql;

use self::{batch::Output, database::Database, dialer::Dialer, reader::Reader, worker::PgWorker};
use super::{
    Action, Address, Backend, Content, Export, IndexEntry, Millis, Op, OpResult, Shard, StoreError,
    Wanted, Warning, queue::Queue, risks::Warnings, worker::work,
};
use crate::{
    background::{self, Task},
    settings::Settings,
    telemetry::Metrics,
};

/// About as long as the other batch needs to commit.
const BUSY_PAUSE: Duration = Duration::from_millis(2);

pub struct Postgres {
    database: Arc<Database>,
    reader: Arc<Reader>,
    queue: Queue<(), Output>,
    granted_before_export: OnceCell<u64>,
}

impl Postgres {
    pub fn open(
        url: &str,
        settings: &Settings,
        metrics: Arc<Metrics>,
        tasks: &mut Vec<Task>,
    ) -> anyhow::Result<Self> {
        for risk in risks::ALL {
            metrics.store_risk(risk.label).set(0);
        }
        let database = Arc::new(Database {
            dialer: Dialer::new(url, &settings.store)?,
            settings: settings.store.clone(),
            warnings: Warnings::new(metrics.clone()),
            has_seen_schema: false.into(),
            serving: 0.into(),
            history: None.into(),
        });
        let (queue, inbox) = Queue::new(settings.limits.queued);
        let (shared, timeout) = (database.clone(), settings.store.timeout);
        background::spawn("the PostgreSQL worker", move || {
            work(PgWorker::new(shared.clone()), inbox.clone(), timeout)
        });
        let reader = Arc::new(Reader::new(database.clone()));
        if !settings.store.is_read_only {
            let sweeper = reader.clone();
            tasks.push(Task::new(reader::SWEEP, move || {
                sweeper.clone().keep_sweeping()
            }));
        }
        Ok(Self {
            database,
            reader,
            queue,
            granted_before_export: OnceCell::new(),
        })
    }
}

#[async_trait]
impl Backend for Postgres {
    /// The caller's deadline ends the loop.
    async fn apply(&self, op: &Arc<Op>) -> Result<OpResult, StoreError> {
        // A probe itself needs no new page.
        if matches!(op.action, Action::Probe) && self.database.is_disk_full() {
            return Err(StoreError::Full);
        }
        loop {
            if let Some(result) = self.queue.submit(op, ()).await?? {
                return Ok(result);
            }
            sleep(BUSY_PAUSE).await;
        }
    }

    fn shard_of(&self, _: &Address) -> Shard {
        Shard {
            id: 0,
            history: *self.database.history.lock(),
        }
    }

    async fn check(&self) -> Vec<Warning> {
        // After a probe that timed out, this makes the worker connect again and end the probe's commit.
        let peek = Arc::new(Op::new(Address::default(), Action::Peek));
        self.apply(&peek).await.ok();
        self.database.warnings.list()
    }

    async fn list_open(
        &self,
        after: Option<&IndexEntry>,
        limit: usize,
        _: Wanted<'_>,
    ) -> Result<Vec<IndexEntry>, StoreError> {
        self.reader.list_open(after, limit).await
    }

    async fn count_open(&self) -> Result<u64, StoreError> {
        self.reader.count_open().await
    }

    /// A worker can call `idemtoken.complete` while no instance runs, and so change a record that was exported.
    async fn export(&self, export: &mut Export) -> Result<Vec<Content>, StoreError> {
        let count = || self.reader.count_granted();
        let before = *self.granted_before_export.get_or_try_init(count).await?;
        let page = self.reader.export(export).await?;
        if export.is_done && count().await? != before {
            let why = "the source was in use; stop every instance and every worker, and migrate to an empty target";
            return Err(StoreError::Refused(why.into()));
        }
        Ok(page)
    }
}

impl fmt::Display for Postgres {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.database.dialer.name)
    }
}

/// What `idemtoken.complete` needs to know of a grant, in letters, digits and underscores.
/// sql/complete.sql reads it. Callers may keep one through an upgrade, so the form has a version.
pub fn handle(address: &Address, granted: &[u8], keep: Millis, max_result_bytes: u32) -> String {
    format!(
        "h1_{}_{}_{keep}_{max_result_bytes}",
        hex::encode(address.id()),
        hex::encode(granted)
    )
}
