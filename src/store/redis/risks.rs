//! Looks at a primary for what would break the promise, and names the fix.

use std::collections::HashMap;

use deadpool_redis::{
    Connection,
    redis::{self, RedisResult},
};

use super::failure::Failure;
use crate::store::StoreError;

pub const TOO_OLD: &str = "idemtoken needs Redis 7.0 or later, or Valkey";

#[derive(Clone, Copy, PartialEq)]
pub enum Risk {
    Eviction,
    NoPersistence,
    LazyFsync,
    ReplicasNotAwaited,
    ReplicasMissing,
    Unknown,
}

impl Risk {
    pub const ALL: [Self; 6] = [
        Self::Eviction,
        Self::NoPersistence,
        Self::LazyFsync,
        Self::ReplicasNotAwaited,
        Self::ReplicasMissing,
        Self::Unknown,
    ];

    pub fn label(self) -> &'static str {
        match self {
            Self::Eviction => "eviction",
            Self::NoPersistence => "no_persistence",
            Self::LazyFsync => "lazy_fsync",
            Self::ReplicasNotAwaited => "replicas_not_awaited",
            Self::ReplicasMissing => "replicas_missing",
            Self::Unknown => "unknown",
        }
    }

    pub fn advice(self) -> &'static str {
        match self {
            Self::Eviction => "may evict records, which are then granted again; set maxmemory-policy noeviction",
            Self::NoPersistence => "loses records when it restarts; set appendonly yes and appendfsync always",
            Self::LazyFsync => {
                "loses its latest records in a crash; set appendfsync always and no-appendfsync-on-rewrite no"
            }
            Self::ReplicasNotAwaited => {
                "has replicas that are not waited for, so a failover can lose records; \
                 set store.min_replicas to the number that could be promoted"
            }
            Self::ReplicasMissing => "has fewer replicas than store.min_replicas; calls get 503 until they are back",
            Self::Unknown => {
                "does not show all its settings; make sure of maxmemory-policy noeviction, appendonly yes and appendfsync always"
            }
        }
    }

    /// Whether `store.require_durable` refuses it.
    pub fn is_loss_of_durability(self) -> bool {
        matches!(self, Self::Eviction | Self::NoPersistence | Self::LazyFsync)
    }
}

/// Managed services hide CONFIG, and an ACL may hide INFO: what cannot be seen is a warning only.
pub async fn inspect(connection: &mut Connection, min_replicas: u32, as_cluster: bool) -> Result<Vec<Risk>, Failure> {
    let mut questions = redis::pipe();
    questions.ignore_errors().cmd("INFO").cmd("CONFIG").arg("GET").arg("*appendfsync*");
    let (info, config): (RedisResult<String>, RedisResult<HashMap<String, String>>) =
        questions.query_async(connection).await?;
    let (info, config) = (info.unwrap_or_default(), config.unwrap_or_default());
    let shown = |name: &str| {
        let in_info = || info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        config.get(name).map(String::as_str).or_else(in_info)
    };
    let number = |name| shown(name)?.split('.').next()?.parse::<u32>().ok();

    let refuse = |why: String| Err(StoreError::Refused(why).into());
    if let Some(major @ ..7) = number("redis_version") {
        return refuse(format!("this is Redis {major}, and {TOO_OLD}"));
    }
    if shown("redis_mode").or(shown("server_mode")) == Some("sentinel") {
        return refuse("store.url names a Sentinel; use redis+sentinel://HOST:PORT/MASTER".into());
    }
    if shown("cluster_enabled") == Some("1") && !as_cluster {
        return refuse("store.url names a Cluster node; use redis+cluster://".into());
    }

    let differs = |name, safe| shown(name).is_some_and(|value| value != safe);
    let replicas = number("connected_slaves").filter(|_| shown("role") == Some("master"));
    let applies = |risk: &Risk| match risk {
        Risk::Eviction => differs("maxmemory_policy", "noeviction"),
        Risk::NoPersistence => differs("aof_enabled", "1"),
        Risk::LazyFsync => {
            !differs("aof_enabled", "1")
                && (differs("appendfsync", "always") || differs("no-appendfsync-on-rewrite", "no"))
        }
        Risk::ReplicasNotAwaited => replicas.is_some_and(|count| count > min_replicas),
        Risk::ReplicasMissing => replicas.is_some_and(|count| count < min_replicas),
        Risk::Unknown => {
            ["maxmemory_policy", "aof_enabled", "appendfsync"].into_iter().any(|name| shown(name).is_none())
        }
    };
    Ok(Risk::ALL.into_iter().filter(applies).collect())
}
