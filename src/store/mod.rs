//! Guarded writes with a deadline, on Redis or SQLite. The interface is in [`op`].

mod entry;
mod health;
mod op;
mod queue;
mod redis;
mod sqlite;
mod warnings;

use std::{fmt, pin::pin, sync::Arc, time::Duration};

use futures_util::future::try_join_all;
use secrecy::ExposeSecret;
use tokio::time::{Instant, timeout};

pub use entry::Entry;
pub use op::{
    Action, Address, Edit, Guard, History, Millis, Op, Outcome, Reply, Revision, Snapshot, Source, StoreError, Write,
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

    /// Reads for the service's own checks, which are no part of the store's health or timings.
    pub async fn peek(&self, address: Address) -> Result<Reply, StoreError> {
        self.within_deadline(self.send(&Arc::new(Op::new(address, Action::Peek)))).await
    }

    /// The history that a new token at this address must name, if tokens there are bound.
    pub fn binding(&self, address: &Address) -> Option<History> {
        match &self.backend {
            Backend::Redis(redis) => redis.binding(address),
            Backend::Sqlite(_) => None,
        }
    }

    /// Succeeds if every part of the store takes a write.
    pub async fn probe(&self) -> Result<(), StoreError> {
        let everywhere = async {
            let addresses = match &self.backend {
                Backend::Redis(redis) => redis.address_on_each_primary()?,
                Backend::Sqlite(_) => vec![Address { owner: [0; 16], token: None }],
            };
            let probes = addresses.into_iter().map(|address| Arc::new(Op::new(address, Action::Probe)));
            try_join_all(probes.map(async |probe| self.send(&probe).await)).await.map(drop)
        };
        match self.watched(everywhere).await {
            // Taking a busy instance out of service would only overload the others.
            Err(StoreError::Overloaded) if self.health.is_up() => Ok(()),
            probed => probed,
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
        let too_late = |_| StoreError::Unavailable(format!("the store gave no answer within {:?}", self.timeout));
        timeout(self.timeout, call).await.map_err(too_late)?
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
