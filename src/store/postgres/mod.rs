//! The PostgreSQL store: a schema in the caller's own database, so that an order and its completion can
//! commit together.

mod batch;
mod dialer;
mod failure;
mod link;
mod reader;
mod risks;
mod schema;
mod ssl_mode;
mod trust;
mod url;
mod worker;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::sleep;

pub use schema::sql as schema_sql;

use self::{batch::Answer, dialer::Dialer, reader::Reader, worker::Worker};
use super::{
    Action, Address, History, Millis, Op, Reply, StoreError, Warning, queue::Queue,
    warnings::Warnings, worker::work,
};
use crate::{
    background,
    settings::{self, Settings},
    telemetry::Metrics,
};

/// About as long as the other instance needs to commit.
const BUSY_PAUSE: Duration = Duration::from_millis(2);

pub struct Postgres {
    database: Arc<Database>,
    pub reader: Arc<Reader>,
    queue: Queue<(), Answer>,
}

/// What the worker, the reader and the callers share.
pub struct Database {
    dialer: Dialer,
    settings: settings::Store,
    warnings: Warnings,
    has_seen_schema: AtomicBool,
    /// The worker's connection while it finds the schema whole, else zero. The reader follows it.
    serving: AtomicU64,
    history: Mutex<Option<History>>,
}

impl Postgres {
    pub fn open(url: &str, settings: &Settings, metrics: Arc<Metrics>) -> Result<Self, String> {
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
        let (shared, patience) = (database.clone(), settings.store.timeout);
        background::spawn("the PostgreSQL worker", move || {
            work(Worker::new(shared.clone()), inbox.clone(), patience)
        });
        Ok(Self {
            reader: Reader::sweeping(database.clone()),
            database,
            queue,
        })
    }

    pub fn name(&self) -> &str {
        &self.database.dialer.name
    }

    /// The caller's deadline ends the loop.
    pub async fn run(&self, op: &Arc<Op>) -> Result<Reply, StoreError> {
        loop {
            if let Some(reply) = self.queue.submit(op, ()).await?? {
                return Ok(reply);
            }
            sleep(BUSY_PAUSE).await;
        }
    }

    pub fn history(&self) -> Option<History> {
        *self.database.history.lock()
    }

    pub async fn inspect(&self) -> Vec<Warning> {
        // After a probe that timed out, this makes the worker connect again and end the probe's commit.
        self.run(&Arc::new(Op::new(Address::default(), Action::Peek)))
            .await
            .ok();
        self.database.warnings.list()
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
