//! What on a Redis node would break the promise, how it is seen, and the fix.

use super::{info::Info, url::Endpoint};
use crate::{
    settings,
    store::{StoreError, Warning},
};

pub const TOO_OLD: &str = "idemtoken needs Redis 7.0 or later, or Valkey";

#[derive(Clone, Copy, PartialEq)]
pub enum Risk {
    Eviction,
    NoPersistence,
    LazyFsync,
    IoThreads,
    LogRewrite,
    ReplicasNotAwaited,
    ReplicasMissing,
    ReplicaUnsynced,
    SlotHalfMoved,
    HistoryHidden,
    MemoryFull,
    Unknown,
}

impl Risk {
    pub const ALL: [Self; 12] = [
        Self::Eviction,
        Self::NoPersistence,
        Self::LazyFsync,
        Self::IoThreads,
        Self::LogRewrite,
        Self::ReplicasNotAwaited,
        Self::ReplicasMissing,
        Self::ReplicaUnsynced,
        Self::SlotHalfMoved,
        Self::HistoryHidden,
        Self::MemoryFull,
        Self::Unknown,
    ];

    pub fn label(self) -> &'static str {
        match self {
            Self::Eviction => "eviction",
            Self::NoPersistence => "no_persistence",
            Self::LazyFsync => "lazy_fsync",
            Self::IoThreads => "io_threads",
            Self::LogRewrite => "log_rewrite",
            Self::ReplicasNotAwaited => "replicas_not_awaited",
            Self::ReplicasMissing => "replicas_missing",
            Self::ReplicaUnsynced => "replica_unsynced",
            Self::SlotHalfMoved => "slot_half_moved",
            Self::HistoryHidden => "history_hidden",
            Self::MemoryFull => "memory_full",
            Self::Unknown => "unknown",
        }
    }

    pub fn warning(self, node: &Endpoint) -> Warning {
        Warning { risk: self.label(), text: format!("Redis at {node} {}", self.advice()) }
    }

    fn advice(self) -> &'static str {
        match self {
            Self::Eviction => "may evict records, whose keys are then granted again; set maxmemory-policy noeviction",
            Self::NoPersistence => {
                "loses records when it restarts; run CONFIG SET appendonly yes and CONFIG SET appendfsync always, \
                 wait until INFO shows aof_rewrite_in_progress:0, and only then save the config: \
                 a restart with appendonly newly in the file starts empty"
            }
            Self::LazyFsync => {
                "loses its latest records in a crash; set appendfsync always and no-appendfsync-on-rewrite no"
            }
            Self::IoThreads => "can reply before a write is on its disk; set io-threads 1",
            Self::LogRewrite => {
                "is rewriting its log; after a full sync, a crash before that ends brings back older records, \
                 so do not restart or promote it yet"
            }
            Self::ReplicasNotAwaited => {
                "has replicas that are not waited for, so a failover can lose keys; attach every replica to \
                 the primary itself, and set store.min_replicas to their number, even if some cannot be promoted"
            }
            Self::ReplicasMissing => "has fewer replicas than store.min_replicas; calls get 503 until they are back",
            Self::ReplicaUnsynced => {
                "has a replica that has not synced yet, which Sentinel may promote empty; \
                 start a new replica with replica-priority 0, and raise that once it has synced"
            }
            Self::SlotHalfMoved => {
                "has a slot that is half moved, and a failover now can lose or hide its keys; \
                 finish the move, if need be with redis-cli --cluster fix"
            }
            Self::HistoryHidden => {
                "hides INFO replication from scripts, so tokens cannot be bound and a used one can come back \
                 after a restart or a failover; allow +info, or set store.assume_durable if the store is durable"
            }
            Self::MemoryFull => {
                "is full, so new tokens and records get 503; raise maxmemory or shorten records.retention"
            }
            Self::Unknown => {
                "does not show all its settings; make sure of maxmemory-policy noeviction, appendonly yes \
                 and appendfsync always"
            }
        }
    }

    /// Whether `store.require_durable` refuses it.
    pub fn is_loss_of_durability(self) -> bool {
        matches!(self, Self::Eviction | Self::NoPersistence | Self::LazyFsync)
    }

    /// Whether `store.assume_durable` leaves it standing. No log makes up for these.
    fn outlasts_vouching(self) -> bool {
        matches!(self, Self::Eviction | Self::ReplicasMissing | Self::SlotHalfMoved)
    }

    fn shows_in(self, node: &Info, settings: &settings::Store) -> bool {
        let is_primary = node.is("role", "master");
        let attached = node.number("connected_slaves");
        // WAIT does not count the replica of a replica.
        let awaited = if is_primary { settings.min_replicas.into() } else { 0 };
        match self {
            Self::Eviction => node.differs("maxmemory_policy", "noeviction"),
            Self::NoPersistence => node.differs("aof_enabled", "1"),
            Self::LazyFsync => {
                let is_lazy = node.differs("appendfsync", "always") || node.differs("no-appendfsync-on-rewrite", "no");
                is_lazy && !node.differs("aof_enabled", "1")
            }
            // Valkey gives its redis_version as 7, and its threads keep the order.
            Self::IoThreads => node.is("io_threads_active", "1") && node.number("redis_version") >= Some(8),
            // INFO does not tell a routine rewrite from a first one. A first one follows a sync or has no base.
            Self::LogRewrite => {
                let is_rewriting = node.is("aof_rewrite_in_progress", "1") || node.is("aof_rewrite_scheduled", "1");
                is_rewriting && (node.shows_replication() || node.is("aof_base_size", "0"))
            }
            Self::ReplicasNotAwaited => attached.is_some_and(|count| count > awaited),
            Self::ReplicasMissing => attached.is_some_and(|count| count < awaited),
            Self::ReplicaUnsynced => node.replicas().iter().any(|replica| !replica.is_synced),
            Self::SlotHalfMoved => node.has_half_moved_slot(),
            // Only the script can tell.
            Self::HistoryHidden | Self::MemoryFull => false,
            Self::Unknown => {
                ["maxmemory_policy", "aof_enabled", "appendfsync"].iter().any(|name| node.get(name).is_none())
            }
        }
    }
}

pub fn of(node: &Info, settings: &settings::Store) -> Vec<Risk> {
    let counts = |risk: &Risk| !settings.assume_durable || risk.outlasts_vouching();
    Risk::ALL.into_iter().filter(counts).filter(|risk| risk.shows_in(node, settings)).collect()
}

/// Refuses a server that the service cannot use at all.
pub fn check_kind(node: &Info, as_cluster: bool) -> Result<(), StoreError> {
    let refuse = |why: &str| Err(StoreError::Refused(why.into()));
    if let Some(major @ ..7) = node.number("redis_version") {
        return refuse(&format!("this is Redis {major}, and {TOO_OLD}"));
    }
    if node.is("redis_mode", "sentinel") || node.is("server_mode", "sentinel") {
        return refuse("store.url names a Sentinel; use redis+sentinel://HOST:PORT/MASTER");
    }
    if node.is("cluster_enabled", "1") && !as_cluster {
        return refuse("store.url names a Cluster node; use redis+cluster://");
    }
    Ok(())
}
