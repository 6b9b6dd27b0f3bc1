//! What on a Redis node would break the promise, how it is seen, and the fix.

use super::{info::Info, url::Endpoint};
use crate::{
    settings,
    store::{StoreError, Warning},
};

pub const TOO_OLD: &str = "idemtoken needs Redis 7.0 or later, or Valkey";

pub struct Risk {
    pub label: &'static str,
    advice: &'static str,
    /// If it can lose confirmed writes: what a caller is told that was seen.
    pub loses_writes: Option<&'static str>,
    pub fails_require_durable: bool,
    refuses_calls: bool,
    /// Whether `store.assume_durable` leaves it standing. No log makes up for these.
    outlasts_vouching: bool,
    /// Takes the node and `store.min_replicas`.
    shows_in: fn(&Info, u64) -> bool,
}

const PLAIN: Risk = Risk {
    label: "",
    advice: "",
    loses_writes: None,
    fails_require_durable: false,
    refuses_calls: false,
    outlasts_vouching: false,
    shows_in: |_, _| false,
};

pub const ALL: [&Risk; 12] = [
    &Risk {
        label: "eviction",
        advice: "may evict records; set maxmemory-policy noeviction",
        loses_writes: Some("it has an eviction policy"),
        fails_require_durable: true,
        outlasts_vouching: true,
        shows_in: |node, _| node.differs("maxmemory_policy", "noeviction"),
        ..PLAIN
    },
    &Risk {
        label: "no_persistence",
        advice: "loses records when it restarts; run CONFIG SET appendonly yes and CONFIG SET appendfsync always, \
                 wait until INFO shows aof_rewrite_in_progress:0, and only then save the config: \
                 a restart with appendonly newly in the file starts empty",
        loses_writes: Some("it has appendonly off"),
        fails_require_durable: true,
        shows_in: |node, _| node.differs("aof_enabled", "1"),
        ..PLAIN
    },
    &Risk {
        label: "lazy_fsync",
        advice: "loses its latest records in a crash; set appendfsync always and no-appendfsync-on-rewrite no",
        loses_writes: Some("it does not fsync each write"),
        fails_require_durable: true,
        shows_in: |node, _| {
            let is_lazy = node.differs("appendfsync", "always")
                || node.differs("no-appendfsync-on-rewrite", "no");
            is_lazy && !node.differs("aof_enabled", "1")
        },
        ..PLAIN
    },
    &Risk {
        label: "io_threads",
        advice: "can reply before a write is on its disk; set io-threads 1",
        loses_writes: Some("it has io-threads, which can reply before the fsync"),
        // Valkey gives its redis_version as 7, and its threads keep the order.
        shows_in: |node, _| {
            node.is("io_threads_active", "1") && node.number("redis_version") >= Some(8)
        },
        ..PLAIN
    },
    &Risk {
        label: "log_rewrite",
        advice: "is rewriting its log; after a full sync, a crash before that ends brings back older records, \
                 so do not restart or promote it yet",
        // INFO does not tell a routine rewrite from a first one. A first one follows a sync or has no base.
        shows_in: |node, _| {
            let is_rewriting =
                node.is("aof_rewrite_in_progress", "1") || node.is("aof_rewrite_scheduled", "1");
            is_rewriting && (node.shows_replication() || node.is("aof_base_size", "0"))
        },
        ..PLAIN
    },
    &REPLICAS_NOT_AWAITED,
    &Risk {
        label: "replicas_missing",
        advice: "has fewer replicas than store.min_replicas; calls get 503 until they are back",
        refuses_calls: true,
        outlasts_vouching: true,
        shows_in: |node, awaited| {
            node.number("connected_slaves")
                .is_some_and(|count| count < awaited)
        },
        ..PLAIN
    },
    &Risk {
        label: "replica_unsynced",
        advice: "has a replica that has not synced yet, which Sentinel may promote empty; \
                 start a new replica with replica-priority 0, and raise that once it has synced",
        shows_in: |node, _| node.replicas().iter().any(|replica| !replica.is_synced),
        ..PLAIN
    },
    &Risk {
        label: "slot_half_moved",
        advice: "has a slot that is half moved, and a failover now can lose or hide its keys; \
                 finish the move, if need be with redis-cli --cluster fix",
        outlasts_vouching: true,
        shows_in: |node, _| node.has_half_moved_slot(),
        ..PLAIN
    },
    &UNKNOWN,
    &HISTORY_HIDDEN,
    &MEMORY_FULL,
];

pub const REPLICAS_NOT_AWAITED: Risk = Risk {
    label: "replicas_not_awaited",
    advice: "has replicas that are not waited for, so a failover can lose keys; attach every replica to \
             the primary itself, and set store.min_replicas to their number, even if some cannot be promoted",
    shows_in: |node, awaited| node.known_replicas() > awaited,
    ..PLAIN
};

pub const UNKNOWN: Risk = Risk {
    label: "unknown",
    advice: "does not show all its settings; make sure of maxmemory-policy noeviction, appendonly yes \
             and appendfsync always, and then set store.assume_durable",
    loses_writes: Some("it hides its settings"),
    fails_require_durable: true,
    shows_in: |node, _| {
        ["maxmemory_policy", "aof_enabled", "appendfsync"]
            .iter()
            .any(|name| node.get(name).is_none())
    },
    ..PLAIN
};

// Only the script can tell these two.
pub const HISTORY_HIDDEN: Risk = Risk {
    label: "history_hidden",
    advice: "hides INFO replication from scripts, so a used token or key could come back unnoticed after a restart \
             or a failover; allow +info, or set store.assume_durable if the store never loses a write, or \
             store.bind_tokens = never to accept that for tokens",
    loses_writes: Some("it hides its history"),
    ..PLAIN
};

pub const MEMORY_FULL: Risk = Risk {
    label: "memory_full",
    advice: "is full, so new tokens and records get 503; raise maxmemory or shorten records.retention",
    refuses_calls: true,
    ..PLAIN
};

impl Risk {
    pub fn warning(&self, node: &Endpoint) -> Warning {
        Warning {
            risk: self.label,
            text: format!("Redis at {node} {}", self.advice),
            refuses_calls: self.refuses_calls,
        }
    }
}

pub fn of(node: &Info, settings: &settings::Store) -> Vec<&'static Risk> {
    // WAIT does not count the replica of a replica.
    let awaited = if node.is("role", "master") {
        settings.min_replicas.into()
    } else {
        0
    };
    let counts = |risk: &&Risk| !settings.assume_durable || risk.outlasts_vouching;
    ALL.into_iter()
        .filter(counts)
        .filter(|risk| (risk.shows_in)(node, awaited))
        .collect()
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
