//! Picks the store that `store.url` names, and passes each call on to it.

use std::{fmt, sync::Arc};

use secrecy::ExposeSecret;

use super::{
    Address, Content, History, Listed, Op, Reply, Scan, Store, StoreError, Warning,
    postgres::Postgres, redis::Redis, sqlite::Sqlite,
};
use crate::{settings::Settings, telemetry::Metrics};

pub enum Backend {
    Redis(Arc<Redis>),
    Postgres(Postgres),
    Sqlite(Sqlite),
}

impl Backend {
    pub async fn open(settings: &Settings, metrics: Arc<Metrics>) -> Result<Self, String> {
        let url = settings.store.url.expose_secret().trim();
        match url.split_once(':') {
            None if url.is_empty() => Err("no store is set; set IDEMTOKEN__STORE__URL to redis://HOST:6379, to \
                                           postgres://USER@HOST/DATABASE, or, for a single instance, to \
                                           sqlite:/data/idemtoken.db on a volume"
                .into()),
            Some(("sqlite", path)) => {
                reject_min_replicas(settings, "a SQLite file")?;
                Ok(Self::Sqlite(Sqlite::open(path, settings)?))
            }
            // SQLAlchemy puts its driver after a plus.
            Some((scheme, _)) if matches!(scheme.split('+').next(), Some("postgres" | "postgresql")) => {
                reject_min_replicas(settings, "PostgreSQL, which waits for its synchronous_standby_names")?;
                Ok(Self::Postgres(Postgres::open(url, settings, metrics)?))
            }
            _ => Ok(Self::Redis(Redis::open(url, settings, metrics).await?)),
        }
    }

    pub async fn run(&self, op: &Arc<Op>) -> Result<Reply, StoreError> {
        match self {
            Self::Redis(redis) => redis.run(op).await,
            Self::Postgres(postgres) => postgres.run(op).await,
            Self::Sqlite(sqlite) => sqlite.run(op).await,
        }
    }

    pub fn hint_on_silence(&self) -> Option<&'static str> {
        match self {
            Self::Redis(redis) => redis.hint_on_silence(),
            Self::Postgres(_) | Self::Sqlite(_) => None,
        }
    }
}

impl Store {
    /// The first entries of the index of open grants that come after `after`.
    pub async fn listed(
        &self,
        after: Option<&Listed>,
        limit: usize,
    ) -> Result<Vec<Listed>, StoreError> {
        match &self.backend {
            Backend::Redis(redis) => self.within_deadline(redis.listed(after, limit)).await,
            Backend::Postgres(postgres) => {
                self.within_deadline(postgres.reader.listed(after, limit))
                    .await
            }
            Backend::Sqlite(sqlite) => {
                self.within_deadline(sqlite.reader.listed(after, limit))
                    .await
            }
        }
    }

    pub async fn count_listed(&self) -> Result<u64, StoreError> {
        match &self.backend {
            Backend::Redis(redis) => self.within_deadline(redis.count_listed()).await,
            Backend::Postgres(postgres) => {
                self.within_deadline(postgres.reader.count_listed()).await
            }
            Backend::Sqlite(sqlite) => self.within_deadline(sqlite.reader.count_listed()).await,
        }
    }

    /// Keeps the two calls above cheap and complete, where a store needs upkeep for that.
    pub async fn tidy_index(&self) -> Result<(), StoreError> {
        match &self.backend {
            Backend::Redis(redis) => self.within_deadline(redis.tidy_directories()).await,
            Backend::Postgres(_) | Backend::Sqlite(_) => Ok(()),
        }
    }

    /// The next page of the walk. A page can be empty before the walk is done.
    pub async fn scan(&self, scan: &mut Scan) -> Result<Vec<Content>, StoreError> {
        match &self.backend {
            Backend::Redis(redis) => self.within_deadline(redis.scan(scan)).await,
            Backend::Postgres(postgres) => self.within_deadline(postgres.reader.scan(scan)).await,
            Backend::Sqlite(sqlite) => self.within_deadline(sqlite.reader.scan(scan)).await,
        }
    }

    /// What puts the promise at risk, as far as a probe has shown it.
    pub async fn inspect(&self) -> Vec<Warning> {
        match &self.backend {
            Backend::Redis(redis) => redis.inspect().await,
            Backend::Postgres(postgres) => postgres.inspect().await,
            Backend::Sqlite(_) => Vec::new(),
        }
    }

    /// The history that the store last showed at this address.
    pub fn history(&self, address: &Address) -> Option<History> {
        match &self.backend {
            Backend::Redis(redis) => redis.history(address),
            Backend::Postgres(postgres) => postgres.history(),
            Backend::Sqlite(sqlite) => sqlite.history(),
        }
    }

    /// Names the shard that has this address now. A failover keeps the name.
    pub fn shard_of(&self, address: &Address) -> Option<u16> {
        match &self.backend {
            Backend::Redis(redis) => redis.shard_of(address),
            Backend::Postgres(_) | Backend::Sqlite(_) => Some(0),
        }
    }

    pub fn address_on_each_shard(&self) -> Vec<Address> {
        match &self.backend {
            Backend::Redis(redis) => redis.address_on_each_primary(),
            Backend::Postgres(_) | Backend::Sqlite(_) => vec![Address::default()],
        }
    }

    /// Whether a caller can complete a record inside a transaction of its own.
    pub fn gives_handles(&self) -> bool {
        matches!(self.backend, Backend::Postgres(_))
    }

    /// Waits for the callers' transactions that are completing a grant. The number that it returns changes
    /// when another one does.
    pub async fn wait_for_callers(&self) -> Result<u64, StoreError> {
        match &self.backend {
            Backend::Postgres(postgres) => postgres.reader.count_granted().await,
            Backend::Redis(_) | Backend::Sqlite(_) => Ok(0),
        }
    }
}

/// It promises a protection, so it must not be ignored in silence.
fn reject_min_replicas(settings: &Settings, store: &str) -> Result<(), String> {
    if settings.store.min_replicas > 0 {
        return Err(format!(
            "store.min_replicas needs Redis, but store.url names {store}"
        ));
    }
    Ok(())
}

/// Names the store without its credentials.
impl fmt::Display for Store {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.backend {
            Backend::Redis(redis) => out.write_str(redis.name()),
            Backend::Postgres(postgres) => out.write_str(postgres.name()),
            Backend::Sqlite(sqlite) => write!(
                out,
                "sqlite:{} (SQLite is for one instance; set store.url to a Redis or a PostgreSQL to run several)",
                sqlite.path().display()
            ),
        }
    }
}
