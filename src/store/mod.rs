//! Guarded writes with a deadline, on Redis, PostgreSQL or SQLite. The interface is in [`op`], and
//! tests/contract holds every store to it.

mod backend;
#[cfg(test)]
#[path = "../../tests/contract/mod.rs"]
mod contract;
mod entry;
mod health;
mod op;
mod postgres;
mod queue;
mod recall;
mod redis;
mod scan;
mod sqlite;
mod tls;
mod warnings;
mod worker;

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::{StreamExt, future::join_all, stream::FuturesUnordered};
use tokio::time::{Instant, timeout};

pub use entry::Entry;
pub use op::{
    Action, Address, Edit, History, Listed, Listing, Millis, Op, Outcome, Reply, Revision,
    Snapshot, Source, StoreError, Write,
};
pub use postgres::schema_sql;
pub use recall::Recall;
pub use scan::{Content, Scan};
pub use warnings::Warning;

use self::{backend::Backend, health::Health};
use crate::{settings::Settings, telemetry::Metrics};

pub struct Store {
    backend: Backend,
    timeout: Duration,
    max_result_bytes: u32,
    health: Health,
    /// This instance knows that the store may lack records from before this time. Each [`Recall`] passes it on.
    forgotten_before: Arc<AtomicU64>,
}

impl Store {
    pub async fn open(settings: &Settings, metrics: Arc<Metrics>) -> Result<Self, String> {
        let forgotten_before = Arc::<AtomicU64>::default();
        Ok(Self {
            backend: Backend::open(settings, metrics.clone(), forgotten_before.clone()).await?,
            forgotten_before,
            timeout: settings.store.timeout,
            max_result_bytes: settings.limits.body_bytes,
            health: Health::new(metrics),
        })
    }

    pub async fn run(&self, op: Op) -> Result<Reply, StoreError> {
        let op = self.prepared(op);
        let started = Instant::now();
        let answer = self.within_deadline(pin!(self.backend.run(&op))).await;
        self.health.record(&op, &answer, started.elapsed());
        answer
    }

    /// For the service's own upkeep, which is no part of the store's health or timings.
    pub async fn run_aside(&self, op: Op) -> Result<Reply, StoreError> {
        let answer = self
            .within_deadline(self.backend.run(&self.prepared(op)))
            .await;
        self.health.record_moment(&answer);
        answer
    }

    fn prepared(&self, mut op: Op) -> Arc<Op> {
        if let Some(recall) = &mut op.recall {
            recall.moment = self
                .forgotten_before
                .load(Relaxed)
                .max(*recall.moment.start())..=*recall.moment.end();
        }
        Arc::new(op)
    }

    /// Brings each shard's moment up to date, and returns the latest.
    pub async fn remembers_since(&self, recall: Recall) -> Result<Option<Millis>, StoreError> {
        let peek = |address| self.run_aside(Op::new(address, Action::Peek).with(recall.clone()));
        let replies = join_all(self.address_on_each_shard().into_iter().map(peek)).await;
        replies
            .into_iter()
            .try_fold(None, |latest, reply| Ok(reply?.remembers_since.max(latest)))
    }

    /// Starts the moment again, unless it already covers the newest write that was lost.
    pub fn has_lost(&self, written_at: Millis, noticed_at: Millis) {
        if self.health.latest_moment() <= written_at {
            self.forgotten_before.fetch_max(noticed_at + 1, Relaxed);
        }
    }

    /// False while calls fail because of the store, which is logged where it happens.
    pub fn is_up(&self) -> bool {
        self.health.is_up()
    }

    /// `granted` is how the record's body starts while the caller holds it.
    pub fn handle(&self, address: &Address, granted: &[u8], keep: Millis) -> String {
        postgres::handle(address, granted, keep, self.max_result_bytes)
    }

    /// Succeeds if every shard takes a write. Of several errors, it gives one that needs an operator.
    pub async fn probe_all(&self) -> Result<(), StoreError> {
        let probes = self.probes();
        let shards = probes.len();
        let errors: Vec<_> = join_all(probes)
            .await
            .into_iter()
            .filter_map(Result::err)
            .collect();
        self.health.record_shards_down(errors.len());
        let worst = errors
            .iter()
            .max_by_key(|error| matches!(error, StoreError::Refused(_)));
        match worst {
            Some(StoreError::Unavailable(why)) if shards > 1 => Err(StoreError::Unavailable(
                format!("{} of {shards} shards take no writes: {why}", errors.len()),
            )),
            worst => worst.cloned().map_or(Ok(()), Err),
        }
    }

    /// Whether any shard takes a write. Taking every instance out of service for one shard would stop the rest.
    pub async fn is_ready(&self) -> bool {
        FuturesUnordered::from_iter(self.probes())
            .any(async |probed| probed.is_ok())
            .await
    }

    fn probes(&self) -> Vec<impl Future<Output = Result<(), StoreError>>> {
        self.address_on_each_shard()
            .into_iter()
            .map(|address| self.probe(address))
            .collect()
    }

    async fn probe(&self, address: Address) -> Result<(), StoreError> {
        match self
            .run(Op::new(address, Action::Probe).with(Recall::only()))
            .await
        {
            // Taking a busy instance out of service would only overload the others.
            Err(StoreError::Overloaded) if self.health.is_up() => Ok(()),
            probed => probed.map(drop),
        }
    }

    async fn within_deadline<T>(
        &self,
        call: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        timeout(self.timeout, call)
            .await
            .map_err(|_| self.silence())?
    }

    fn silence(&self) -> StoreError {
        let hint = self
            .backend
            .hint_on_silence()
            .map(|hint| format!("; {hint}"))
            .unwrap_or_default();
        StoreError::Unavailable(format!(
            "the store gave no answer within {:?}{hint}",
            self.timeout
        ))
    }
}
