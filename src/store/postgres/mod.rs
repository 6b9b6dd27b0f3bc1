//! The PostgreSQL store: a schema in the caller's own database, so that an order and its completion can
//! commit together.

mod batch;
mod failure;
mod handle;
mod link;
mod reader;
mod risks;
mod schema;
mod trust;
mod url;
mod worker;

use std::{sync::Arc, time::Duration};

use tokio::time::sleep;

pub use handle::handle;

use self::{batch::Answer, reader::Reader, risks::Risk, worker::Worker};
use super::{Op, Reply, StoreError, queue::Queue, warnings::Warnings, worker::work};
use crate::{background, settings::Settings, telemetry::Metrics};

/// About as long as the other instance needs to commit.
const BUSY_PAUSE: Duration = Duration::from_millis(2);

pub struct Postgres {
    pub name: String,
    pub reader: Arc<Reader>,
    pub warnings: Arc<Warnings>,
    queue: Queue<(), Answer>,
}

impl Postgres {
    pub fn open(url: &str, settings: &Settings, metrics: Arc<Metrics>) -> Result<Self, String> {
        let (dialer, name) = url::parse(url, &settings.store)?;
        for risk in Risk::ALL {
            metrics.store_risk(risk.warning().risk).set(0);
        }
        let warnings = Arc::new(Warnings::new(metrics));
        let (queue, inbox) = Queue::new(settings.limits.queued);
        let (for_worker, store, seen) = (dialer.clone(), settings.store.clone(), warnings.clone());
        background::spawn("the PostgreSQL worker", move || {
            work(Worker::new(for_worker.clone(), store.clone(), seen.clone()), inbox.clone(), store.timeout)
        });
        Ok(Self { name, reader: Reader::sweeping(dialer), warnings, queue })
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
}
