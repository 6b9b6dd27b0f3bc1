//! Guarded writes on Redis, PostgreSQL or SQLite. A store knows no rule of the ledger.
//!
//! Each kind of store is a [`Backend`], and is asked in the terms of an [`Op`]. The rest of the service uses the one
//! that `store.url` names as a [`Store`], which adds a deadline to each call and follows its health.

mod backend;
mod entry;
mod error;
mod export;
mod health;
mod op;
mod postgres;
mod precondition;
mod queue;
mod redis;
mod risks;
mod sqlite;
mod tls;
mod worker;

use std::{fmt, sync::Arc, time::Duration};

use anyhow::bail;
use futures_util::{StreamExt, future::join_all, stream::FuturesUnordered};
use secrecy::ExposeSecret;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

pub use backend::{Backend, Shard, Wanted};
pub use entry::{Entry, Millis, Revision};
pub use error::StoreError;
pub use export::{Content, Export};
pub use op::{
    Action, Address, Edit, IndexEntry, IndexUpdate, Op, OpResult, Outcome, Snapshot, Write,
};
pub use postgres::schema_sql;
pub use precondition::{
    Durability, History, METADATA_REVISION_BYTES, Observation, Origin, Precondition, Replicas,
};
pub use risks::Warning;

use self::{health::Health, postgres::Postgres, redis::Deployment, sqlite::Sqlite};
use crate::{background::Task, settings::Settings, telemetry::Metrics};

/// On a Cluster, one page can take a pass over the whole index of open grants.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Store {
    backend: Box<dyn Backend>,
    timeout: Duration,
    /// Present where a caller can complete a record inside a transaction of its own.
    most_result_bytes_by_handle: Option<u32>,
    health: Health,
}

impl Store {
    /// Returns the store, and the tasks that keep it up.
    pub async fn open(
        settings: &Settings,
        metrics: Arc<Metrics>,
    ) -> anyhow::Result<(Self, Vec<Task>)> {
        let url = settings.store.url.expose_secret().trim();
        let (scheme, path) = url.split_once(':').unwrap_or((url, ""));
        // SQLAlchemy puts its driver after a plus.
        let is_postgres = matches!(scheme.split('+').next(), Some("postgres" | "postgresql"));
        if url.is_empty() {
            bail!(
                "no store is set; set IDEMTOKEN__STORE__URL to redis://HOST:6379, to postgres://USER@HOST/DATABASE, \
                 or, for a single instance, to sqlite:/data/idemtoken.db on a volume"
            );
        }
        // It promises a protection, so it must not be ignored in silence.
        if settings.store.min_replicas > 0 && (is_postgres || scheme == "sqlite") {
            bail!(
                "store.min_replicas needs Redis; PostgreSQL waits for its synchronous_standby_names, and SQLite has no replicas"
            );
        }
        let mut tasks = Vec::new();
        let backend: Box<dyn Backend> = if is_postgres {
            Box::new(Postgres::open(url, settings, metrics.clone(), &mut tasks)?)
        } else if scheme == "sqlite" {
            Box::new(Sqlite::open(path, settings, metrics.clone()).await?)
        } else {
            Box::new(Deployment::open(url, settings, metrics.clone(), &mut tasks).await?)
        };
        metrics
            .tokens_bound
            .set(settings.store.binds_tokens().into());
        let store = Self {
            most_result_bytes_by_handle: is_postgres.then_some(settings.limits.body_bytes),
            ..Self::on(backend, settings.store.timeout, metrics)
        };
        Ok((store, tasks))
    }

    pub fn on(backend: Box<dyn Backend>, timeout: Duration, metrics: Arc<Metrics>) -> Self {
        Self {
            backend,
            timeout,
            most_result_bytes_by_handle: None,
            health: Health::new(metrics),
        }
    }

    pub async fn apply(&self, op: Op) -> Result<OpResult, StoreError> {
        self.apply_shared(&Arc::new(op)).await
    }

    /// The op does not run if its caller leaves before it is on its way to the store. After that, it is finished.
    pub async fn apply_unless(
        &self,
        op: Op,
        caller_left: &CancellationToken,
    ) -> Result<OpResult, StoreError> {
        let op = Arc::new(op);
        let withdrawn = async {
            caller_left.cancelled().await;
            op.withdraw()
        };
        tokio::select! {
            biased;
            true = withdrawn => Err(StoreError::CallerLeft),
            result = self.apply_shared(&op) => result,
        }
    }

    async fn apply_shared(&self, op: &Arc<Op>) -> Result<OpResult, StoreError> {
        let started = Instant::now();
        let result = self.in_time(self.backend.apply(op)).await;
        self.health.record(op, &result, started.elapsed());
        result
    }

    /// For the service's own upkeep, which is no part of the store's health or timings.
    pub async fn apply_unmetered(&self, op: Op) -> Result<OpResult, StoreError> {
        self.in_time(self.backend.apply(&Arc::new(op))).await
    }

    pub fn shard_of(&self, address: &Address) -> Shard {
        self.backend.shard_of(address)
    }

    pub fn shards(&self) -> Vec<Address> {
        self.backend.shards()
    }

    pub async fn check(&self) -> Vec<Warning> {
        self.backend.check().await
    }

    pub async fn list_open(
        &self,
        after: Option<&IndexEntry>,
        limit: usize,
    ) -> Result<Vec<IndexEntry>, StoreError> {
        self.in_time(self.backend.list_open(after, limit, &|_| true))
            .await
    }

    /// The page may have other entries than the wanted ones too. A page that is not full is the last.
    pub async fn search_open(
        &self,
        after: Option<&IndexEntry>,
        limit: usize,
        wanted: Wanted<'_>,
    ) -> Result<Vec<IndexEntry>, StoreError> {
        let page = self.backend.list_open(after, limit, wanted);
        match self.shards().len() {
            1 => self.in_time(page).await,
            _ => within(self.timeout.max(SEARCH_TIMEOUT), page).await,
        }
    }

    pub async fn count_open(&self) -> Result<u64, StoreError> {
        self.in_time(self.backend.count_open()).await
    }

    pub async fn export(&self, export: &mut Export) -> Result<Vec<Content>, StoreError> {
        self.in_time(self.backend.export(export)).await
    }

    /// `granted` gives how the record's body starts while the caller holds it.
    pub fn handle(
        &self,
        address: impl Fn() -> Option<Address>,
        granted: impl Fn() -> Vec<u8>,
        keep: Millis,
    ) -> Option<String> {
        let most_result_bytes = self.most_result_bytes_by_handle?;
        Some(postgres::handle(
            &address()?,
            &granted(),
            keep,
            most_result_bytes,
        ))
    }

    /// False while calls fail because of the store, which is logged where it happens.
    pub fn is_up(&self) -> bool {
        self.health.is_up()
    }

    /// Whether this instance may have opened or closed a grant since this was last asked.
    pub fn take_has_changed_grants(&self) -> bool {
        self.health.take_has_changed_grants()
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
            .max_by_key(|error| !matches!(error, StoreError::Unavailable(_)));
        match worst {
            Some(StoreError::Unavailable(why)) if shards > 1 => Err(StoreError::Unavailable(
                format!("{} of {shards} shards take no writes: {why}", errors.len()),
            )),
            worst => worst.cloned().map_or(Ok(()), Err),
        }
    }

    /// For work that needs each shard to be a primary, but no room for a new record.
    pub async fn check_primaries(&self) -> Result<(), StoreError> {
        match self.probe_all().await {
            Err(StoreError::Full) => Ok(()),
            probed => probed,
        }
    }

    /// Whether any shard takes a write. Taking every instance out of service for one shard would stop the rest.
    pub async fn is_ready(&self) -> bool {
        FuturesUnordered::from_iter(self.probes())
            .any(async |probed| probed.is_ok())
            .await
    }

    fn probes(&self) -> Vec<impl Future<Output = Result<(), StoreError>>> {
        self.shards()
            .into_iter()
            .map(|address| self.probe(address))
            .collect()
    }

    async fn probe(&self, address: Address) -> Result<(), StoreError> {
        match self.apply(Op::new(address, Action::Probe)).await {
            // Taking a busy instance out of service would only overload the others.
            Err(StoreError::Overloaded) if self.health.is_up() => Ok(()),
            probed => probed.map(drop),
        }
    }

    async fn in_time<T>(
        &self,
        call: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        within(self.timeout, call).await
    }
}

async fn within<T>(
    time: Duration,
    call: impl Future<Output = Result<T, StoreError>>,
) -> Result<T, StoreError> {
    let silent = |_| StoreError::Unavailable(format!("the store gave no answer within {time:?}"));
    timeout(time, call).await.map_err(silent)?
}

impl fmt::Display for Store {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.backend.fmt(out)
    }
}
