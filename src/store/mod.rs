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

use std::{pin::pin, sync::Arc, time::Duration};

use futures_util::{StreamExt, future::join_all, stream::FuturesUnordered};
use tokio::time::{Instant, timeout};

pub use entry::Entry;
pub use op::{
    Action, Address, Edit, History, Listed, Listing, Millis, Op, Outcome, Reply, Revision,
    Snapshot, StoreError, Write,
};
pub use postgres::schema_sql;
pub use recall::{Recall, Recalled};
pub use scan::{Content, Scan};
pub use warnings::Warning;

use self::{backend::Backend, health::Health};
use crate::{settings::Settings, telemetry::Metrics};

/// A migration changes nothing in its source, not even the format.
const NOT_UPGRADED: &str =
    "it is in the format of an earlier release; upgrade it with `idemtoken check` first";

pub struct Store {
    backend: Backend,
    timeout: Duration,
    max_result_bytes: u32,
    health: Health,
}

impl Store {
    pub async fn open(settings: &Settings, metrics: Arc<Metrics>) -> Result<Self, String> {
        metrics
            .tokens_bound
            .set(settings.store.binds_tokens().into());
        Ok(Self {
            backend: Backend::open(settings, metrics.clone()).await?,
            timeout: settings.store.timeout,
            max_result_bytes: settings.limits.body_bytes,
            health: Health::new(metrics),
        })
    }

    pub async fn run(&self, op: Op) -> Result<Reply, StoreError> {
        let op = Arc::new(op);
        let started = Instant::now();
        let answer = self.within_deadline(pin!(self.backend.run(&op))).await;
        self.health.record(&op, &answer, started.elapsed());
        answer
    }

    /// For the service's own upkeep, which is no part of the store's health or timings.
    pub async fn run_aside(&self, op: Op) -> Result<Reply, StoreError> {
        self.within_deadline(self.backend.run(&Arc::new(op))).await
    }

    /// Why any shard that answers can lose writes.
    pub async fn loses_writes(&self) -> Option<&'static str> {
        let peek = |address| self.run_aside(Op::new(address, Action::Peek));
        let replies = join_all(self.address_on_each_shard().into_iter().map(peek)).await;
        replies
            .iter()
            .flatten()
            .find_map(|reply| reply.loses_writes)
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
        match self.run(Op::new(address, Action::Probe)).await {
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
