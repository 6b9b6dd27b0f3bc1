//! Picks the store that `store.url` names, and passes each call on to it.

use std::{
    fmt,
    sync::{Arc, atomic::AtomicU64},
};

use secrecy::ExposeSecret;

use super::{
    Address, Content, History, Listed, Op, Reply, Scan, StoreError, Warning, postgres::Postgres, redis::Redis,
    sqlite::Sqlite,
};
use crate::{
    settings::{BindTokens, Settings},
    telemetry::Metrics,
};

pub enum Backend {
    Redis(Arc<Redis>),
    Postgres(Postgres),
    Sqlite(Sqlite),
}

impl Backend {
    pub async fn open(
        settings: &Settings,
        metrics: Arc<Metrics>,
        forgotten_before: Arc<AtomicU64>,
    ) -> Result<Self, String> {
        let url = settings.store.url.expose_secret().trim();
        match url.split_once(':') {
            None if url.is_empty() => Err("no store is set; set IDEMTOKEN__STORE__URL to redis://HOST:6379, to \
                                           postgres://USER@HOST/DATABASE, or, for a single instance, to \
                                           sqlite:/data/idemtoken.db on a volume"
                .into()),
            Some(("sqlite", path)) => {
                reject_min_replicas(settings, "a SQLite file")?;
                if settings.store.bind_tokens == BindTokens::Always {
                    return Err(
                        "store.bind_tokens = always needs Redis or PostgreSQL, but store.url names a SQLite file"
                            .into(),
                    );
                }
                Ok(Self::Sqlite(Sqlite::open(path, settings)?))
            }
            // SQLAlchemy puts its driver after a plus.
            Some((scheme, _)) if matches!(scheme.split('+').next(), Some("postgres" | "postgresql")) => {
                reject_min_replicas(settings, "PostgreSQL, which waits for its synchronous_standby_names")?;
                Ok(Self::Postgres(Postgres::open(url, settings, metrics)?))
            }
            _ => Ok(Self::Redis(Redis::open(url, settings, metrics, forgotten_before).await?)),
        }
    }

    pub async fn run(&self, op: &Arc<Op>) -> Result<Reply, StoreError> {
        match self {
            Self::Redis(redis) => redis.run(op).await,
            Self::Postgres(postgres) => postgres.run(op).await,
            Self::Sqlite(sqlite) => sqlite.run(op).await,
        }
    }

    pub async fn listed(&self, after: Option<&Listed>, limit: usize) -> Result<Vec<Listed>, StoreError> {
        match self {
            Self::Redis(redis) => redis.listed(after, limit).await,
            Self::Postgres(postgres) => postgres.reader.listed(after, limit).await,
            Self::Sqlite(sqlite) => sqlite.reader.listed(after, limit).await,
        }
    }

    pub async fn count_listed(&self) -> Result<u64, StoreError> {
        match self {
            Self::Redis(redis) => redis.count_listed().await,
            Self::Postgres(postgres) => postgres.reader.count_listed().await,
            Self::Sqlite(sqlite) => sqlite.reader.count_listed().await,
        }
    }

    pub async fn tidy_index(&self) -> Result<(), StoreError> {
        match self {
            Self::Redis(redis) => redis.tidy_directories().await,
            Self::Postgres(_) | Self::Sqlite(_) => Ok(()),
        }
    }

    pub async fn scan(&self, scan: &mut Scan) -> Result<Vec<Content>, StoreError> {
        match self {
            Self::Redis(redis) => redis.scan(scan).await,
            Self::Postgres(postgres) => postgres.reader.scan(scan).await,
            Self::Sqlite(sqlite) => sqlite.reader.scan(scan).await,
        }
    }

    pub async fn inspect(&self) -> Vec<Warning> {
        match self {
            Self::Redis(redis) => redis.inspect().await,
            Self::Postgres(postgres) => postgres.inspect().await,
            Self::Sqlite(_) => Vec::new(),
        }
    }

    pub fn binding(&self, address: &Address) -> Option<History> {
        match self {
            Self::Redis(redis) => redis.binding(address),
            Self::Postgres(postgres) => postgres.binding(),
            Self::Sqlite(_) => None,
        }
    }

    pub fn shard_of(&self, address: &Address) -> Option<u16> {
        match self {
            Self::Redis(redis) => redis.shard_of(address),
            Self::Postgres(_) | Self::Sqlite(_) => Some(0),
        }
    }

    pub fn address_on_each_shard(&self) -> Vec<Address> {
        match self {
            Self::Redis(redis) => redis.address_on_each_primary(),
            Self::Postgres(_) | Self::Sqlite(_) => vec![Address::default()],
        }
    }

    pub fn hint_on_silence(&self) -> Option<&'static str> {
        match self {
            Self::Redis(redis) => redis.hint_on_silence(),
            Self::Postgres(_) | Self::Sqlite(_) => None,
        }
    }
}

/// It promises a protection, so it must not be ignored in silence.
fn reject_min_replicas(settings: &Settings, store: &str) -> Result<(), String> {
    if settings.store.min_replicas > 0 {
        return Err(format!("store.min_replicas needs Redis, but store.url names {store}"));
    }
    Ok(())
}

/// Names the store without its credentials.
impl fmt::Display for Backend {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Redis(redis) => out.write_str(redis.name()),
            Self::Postgres(postgres) => out.write_str(postgres.name()),
            Self::Sqlite(sqlite) => write!(
                out,
                "sqlite:{} (SQLite is for one instance; set store.url to a Redis or a PostgreSQL to run several)",
                sqlite.path().display()
            ),
        }
    }
}
