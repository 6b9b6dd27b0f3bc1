//! Guarded writes with a deadline, on Redis or SQLite. The interface is in [`op`].

mod entry;
mod health;
mod op;
mod queue;
mod redis;
mod sqlite;
mod tls;
mod warnings;

use std::{fmt, pin::pin, sync::Arc, time::Duration};

use futures_util::{StreamExt, future::join_all, stream::FuturesUnordered};
use secrecy::ExposeSecret;
use tokio::time::{Instant, timeout};

pub use entry::Entry;
pub use op::{
    Action, Address, Edit, Guard, History, Listed, Listing, Millis, Op, Outcome, Reply, Revision, Snapshot, Source,
    StoreError, Write,
};
pub use warnings::Warning;

use self::{health::Health, redis::Redis, sqlite::Sqlite};
use crate::{settings::Settings, telemetry::Metrics};

pub struct Store {
    backend: Backend,
    timeout: Duration,
    health: Health,
}

enum Backend {
    Redis(Arc<Redis>),
    Sqlite(Sqlite),
}

impl Store {
    pub async fn open(settings: &Settings, metrics: Arc<Metrics>) -> Result<Self, String> {
        let url = settings.store.url.expose_secret().trim();
        let backend = match url.strip_prefix("sqlite:") {
            Some(path) => Backend::Sqlite(Sqlite::open(path, settings)?),
            None if url.is_empty() => {
                return Err("no store is set; set IDEMTOKEN__STORE__URL to redis://HOST:6379, or, \
                            for a single instance, to sqlite:/data/idemtoken.db on a volume"
                    .into());
            }
            None => Backend::Redis(Redis::open(url, settings, metrics.clone()).await?),
        };
        Ok(Self { backend, timeout: settings.store.timeout, health: Health::new(metrics) })
    }

    pub async fn run(&self, op: Op) -> Result<Reply, StoreError> {
        let op = Arc::new(op);
        self.watched(pin!(self.send(&op))).await
    }

    /// For the service's own upkeep, which is no part of the store's health or timings.
    pub async fn run_aside(&self, op: Op) -> Result<Reply, StoreError> {
        self.within_deadline(self.send(&Arc::new(op))).await
    }

    /// The first entries of the index of open grants that come after `after`.
    pub async fn listed(&self, after: Option<&Listed>, limit: usize) -> Result<Vec<Listed>, StoreError> {
        match &self.backend {
            Backend::Redis(redis) => self.within_deadline(redis.listed(after, limit)).await,
            Backend::Sqlite(sqlite) => self.within_deadline(sqlite.reader.listed(after, limit)).await,
        }
    }

    pub async fn count_listed(&self) -> Result<u64, StoreError> {
        match &self.backend {
            Backend::Redis(redis) => self.within_deadline(redis.count_listed()).await,
            Backend::Sqlite(sqlite) => self.within_deadline(sqlite.reader.count_listed()).await,
        }
    }

    /// The history that a new token at this address must name, if tokens there are bound.
    pub fn binding(&self, address: &Address) -> Option<History> {
        match &self.backend {
            Backend::Redis(redis) => redis.binding(address),
            Backend::Sqlite(_) => None,
        }
    }

    /// Succeeds if every shard takes a write. Of several errors, it gives one that needs an operator.
    pub async fn probe_all(&self) -> Result<(), StoreError> {
        let probes = self.probes();
        let shards = probes.len();
        let errors: Vec<_> = join_all(probes).await.into_iter().filter_map(Result::err).collect();
        self.health.record_shards_down(errors.len());
        let worst = errors.iter().max_by_key(|error| matches!(error, StoreError::Refused(_)));
        match worst {
            Some(StoreError::Unavailable(why)) if shards > 1 => {
                Err(StoreError::Unavailable(format!("{} of {shards} shards take no writes: {why}", errors.len())))
            }
            worst => worst.cloned().map_or(Ok(()), Err),
        }
    }

    /// Whether any shard takes a write. Taking every instance out of service for one shard would stop the rest.
    pub async fn is_ready(&self) -> bool {
        FuturesUnordered::from_iter(self.probes()).any(async |probed| probed.is_ok()).await
    }

    fn probes(&self) -> Vec<impl Future<Output = Result<(), StoreError>>> {
        let addresses = match &self.backend {
            Backend::Redis(redis) => redis.address_on_each_primary(),
            Backend::Sqlite(_) => vec![Address::default()],
        };
        addresses.into_iter().map(|address| self.probe(address)).collect()
    }

    async fn probe(&self, address: Address) -> Result<(), StoreError> {
        match self.run(Op::new(address, Action::Probe)).await {
            // Taking a busy instance out of service would only overload the others.
            Err(StoreError::Overloaded) if self.health.is_up() => Ok(()),
            probed => probed.map(drop),
        }
    }

    /// Finishes the inspection that a probe began, and returns what puts the promise at risk.
    pub async fn inspect(&self) -> Vec<Warning> {
        match &self.backend {
            Backend::Redis(redis) => redis.inspect().await,
            Backend::Sqlite(_) => Vec::new(),
        }
    }

    async fn send(&self, op: &Arc<Op>) -> Result<Reply, StoreError> {
        match &self.backend {
            Backend::Redis(redis) => redis.run(op).await,
            Backend::Sqlite(sqlite) => sqlite.run(op).await,
        }
    }

    async fn watched<T>(&self, call: impl Future<Output = Result<T, StoreError>>) -> Result<T, StoreError> {
        let started = Instant::now();
        let outcome = self.within_deadline(call).await;
        self.health.record(outcome.as_ref().err(), started.elapsed());
        outcome
    }

    async fn within_deadline<T>(&self, call: impl Future<Output = Result<T, StoreError>>) -> Result<T, StoreError> {
        timeout(self.timeout, call).await.map_err(|_| self.silence())?
    }

    fn silence(&self) -> StoreError {
        let mut why = format!("the store gave no answer within {:?}", self.timeout);
        if let Backend::Redis(redis) = &self.backend
            && let Some(hint) = redis.hint_on_silence()
        {
            why = format!("{why}; {hint}");
        }
        StoreError::Unavailable(why)
    }
}

/// Names the store without its credentials.
impl fmt::Display for Store {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.backend {
            Backend::Redis(redis) => out.write_str(redis.name()),
            Backend::Sqlite(sqlite) => write!(
                out,
                "sqlite:{} (SQLite is for one instance; set store.url to a Redis to run several)",
                sqlite.path().display()
            ),
        }
    }
}
