//! What on a Redis node would break the promise, how it is seen, and the fix.

use super::{config::Config, info::Info, url::Endpoint};
use crate::store::{
    Replicas, StoreError, Warning,
    risks::{Assessment, Risk},
};

pub const TOO_OLD: &str = "idemtoken needs Redis 7.0 or later, or Valkey";

const EVICTION: Risk = Risk {
    loses_writes: Some("it has an eviction policy"),
    fails_require_durable: true,
    outlasts_vouching: true,
    ..Risk::new(
        "eviction",
        "may evict records; set maxmemory-policy noeviction",
    )
};
const NO_PERSISTENCE: Risk = Risk {
    loses_writes: Some("it has appendonly off"),
    fails_require_durable: true,
    ..Risk::new(
        "no_persistence",
        "loses records when it restarts; run CONFIG SET appendonly yes and CONFIG SET appendfsync always, \
         wait until INFO shows aof_rewrite_in_progress:0, and only then save the config: \
         a restart with appendonly newly in the file starts empty",
    )
};
const LAZY_FSYNC: Risk = Risk {
    loses_writes: Some("it does not fsync each write"),
    fails_require_durable: true,
    ..Risk::new(
        "lazy_fsync",
        "loses its latest records in a crash; set appendfsync always and no-appendfsync-on-rewrite no",
    )
};
const IO_THREADS: Risk = Risk {
    loses_writes: Some("it has io-threads, which can reply before the fsync"),
    ..Risk::new(
        "io_threads",
        "can reply before a write is on its disk; set io-threads 1",
    )
};
const LOG_REWRITE: Risk = Risk::new(
    "log_rewrite",
    "is rewriting its log; after a full sync, a crash before that ends brings back older records, \
     so do not restart or promote it yet",
);
const REPLICAS_NOT_AWAITED: Risk = Risk::new(
    "replicas_not_awaited",
    "has replicas that are not waited for, so a failover can lose keys; attach every replica to \
     the primary itself, and set store.min_replicas to their number, even if some cannot be promoted",
);
/// It is the same risk, with another cure.
const REPLICA_GONE: Risk = Risk {
    loses_writes: Some(
        "it has a replica that is away and could still be promoted (if that one is gone for good, run SENTINEL RESET or \
         CLUSTER FORGET, which is all that it takes)",
    ),
    ..Risk::new(
        REPLICAS_NOT_AWAITED.label,
        "has a replica that is away and is not waited for, but that the Sentinels or the Cluster could still promote; \
         if it has been replaced, run SENTINEL RESET on each Sentinel, 30 seconds apart, or CLUSTER FORGET with its id \
         on each node",
    )
};
const REPLICAS_MISSING: Risk = Risk {
    refuses_calls: true,
    outlasts_vouching: true,
    ..Risk::new(
        "replicas_missing",
        "has fewer replicas than store.min_replicas; calls get 503 until they are back",
    )
};
const REPLICA_UNSYNCED: Risk = Risk::new(
    "replica_unsynced",
    "has a replica that has not synced yet, which Sentinel may promote empty; \
     start a new replica with replica-priority 0, and raise that once it has synced",
);
const SLOT_HALF_MOVED: Risk = Risk {
    outlasts_vouching: true,
    ..Risk::new(
        "slot_half_moved",
        "has a slot that is half moved, and a failover now can lose or hide its keys; \
         finish the move, if need be with redis-cli --cluster fix",
    )
};
const UNKNOWN: Risk = Risk {
    loses_writes: Some("it hides its settings"),
    fails_require_durable: true,
    ..Risk::new(
        "unknown",
        "does not show all its settings; make sure of maxmemory-policy noeviction, appendonly yes \
         and appendfsync always, and then set store.assume_durable",
    )
};
const HISTORY_HIDDEN: Risk = Risk {
    loses_writes: Some("it hides INFO replication"),
    ..Risk::new(
        "history_hidden",
        "hides INFO replication from scripts, so a used token or key could come back unnoticed after a restart \
         or a failover; allow +info, or set store.assume_durable if the store never loses a write, or \
         store.bind_tokens = never to accept that for tokens",
    )
};
pub const MEMORY_FULL: Risk = Risk {
    refuses_calls: true,
    outlasts_vouching: true,
    ..Risk::new(
        "memory_full",
        "is full, so new tokens and records get 503; raise maxmemory or shorten records.retention",
    )
};

pub const ALL: [&Risk; 12] = [
    &EVICTION,
    &NO_PERSISTENCE,
    &LAZY_FSYNC,
    &IO_THREADS,
    &LOG_REWRITE,
    &REPLICAS_NOT_AWAITED,
    &REPLICAS_MISSING,
    &REPLICA_UNSYNCED,
    &SLOT_HALF_MOVED,
    &UNKNOWN,
    &HISTORY_HIDDEN,
    &MEMORY_FULL,
];

pub fn name(endpoint: &Endpoint) -> String {
    format!("Redis at {endpoint}")
}

/// For a server that answers, but cannot show its settings just now.
pub fn not_inspected(endpoint: &Endpoint, why: StoreError) -> Warning {
    Warning {
        risk: UNKNOWN.label,
        text: format!(
            "{} could not be inspected, so check again later: {why}",
            name(endpoint)
        ),
        refuses_calls: false,
    }
}

pub fn assess(endpoint: &Endpoint, info: &Info, config: &Config) -> Assessment {
    let settings = &config.settings;
    // WAIT does not count the replica of a replica.
    let awaited = if info.differs("role", "master") {
        0
    } else {
        settings.min_replicas.into()
    };
    let replicas = Replicas::of(info.known_replicas() > awaited, awaited > 0);
    let (name, risks) = (name(endpoint), found_in(info, awaited));
    let mut assessment = Assessment::of(&name, risks, replicas, config.plans_failover, settings);
    if info.hides_history && settings.binds_tokens() {
        assessment.refusal = Some(StoreError::Refused(HISTORY_HIDDEN.warning(&name).text));
    }
    assessment
}

fn found_in(info: &Info, awaited: u64) -> Vec<&'static Risk> {
    let has_no_log = info.differs("aof_enabled", "1");
    let is_lazy =
        info.differs("appendfsync", "always") || info.differs("no-appendfsync-on-rewrite", "no");
    let is_rewriting =
        info.is("aof_rewrite_in_progress", "1") || info.is("aof_rewrite_scheduled", "1");
    let attached = match info.get("connected_slaves") {
        Some(_) => info.replicas().len() as u64,
        None => info.known_replicas(),
    };
    let settings = ["maxmemory_policy", "aof_enabled", "appendfsync"];
    let signs = [
        (&EVICTION, info.differs("maxmemory_policy", "noeviction")),
        (&NO_PERSISTENCE, has_no_log),
        (&LAZY_FSYNC, is_lazy && !has_no_log),
        // Valkey gives its redis_version as 7, and its threads keep the order.
        (
            &IO_THREADS,
            info.is("io_threads_active", "1") && info.number("redis_version") >= Some(8),
        ),
        // INFO does not tell a routine rewrite from a first one. A first one follows a sync or has no base.
        (
            &LOG_REWRITE,
            is_rewriting && (info.shows_replication() || info.is("aof_base_size", "0")),
        ),
        (&REPLICAS_NOT_AWAITED, attached > awaited),
        (&REPLICA_GONE, info.known_replicas() > attached.max(awaited)),
        (
            &REPLICAS_MISSING,
            info.number("connected_slaves")
                .is_some_and(|count| count < awaited),
        ),
        (
            &REPLICA_UNSYNCED,
            info.replicas().iter().any(|replica| !replica.is_synced),
        ),
        (&SLOT_HALF_MOVED, info.has_half_moved_slot()),
        (
            &UNKNOWN,
            settings.iter().any(|name| info.get(name).is_none()),
        ),
        (&HISTORY_HIDDEN, info.hides_history),
    ];
    signs
        .into_iter()
        .filter_map(|(risk, shows)| shows.then_some(risk))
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
