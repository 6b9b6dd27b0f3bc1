//! What a Redis error means for the call, in words of our own: Redis's may quote keys and arguments.

use deadpool_redis::{
    PoolError,
    redis::{ErrorKind, RedisError},
};

use crate::store::StoreError::{self, Refused, Unavailable, Unreadable};

#[derive(Clone)]
pub enum Failure {
    /// Cluster: the slot is on another node, for good or, if `asking`, for this call.
    Redirected {
        to: String,
        asking: bool,
    },
    /// Cluster: the slot is half moved.
    Migrating,
    /// This connection is of no more use, but a new one may be.
    Reconnect(StoreError),
    Final(StoreError),
}

impl Failure {
    pub fn from_redis(error: &RedisError) -> Self {
        if let Some((to, _slot)) = error.redirect_node() {
            return Self::Redirected { to: to.into(), asking: error.code() == Some("ASK") };
        }
        let unavailable = |why: &str| Unavailable(format!("Redis {why}"));
        let refused = |why: &str| Self::Final(Refused(format!("Redis {why}")));
        match (error.kind(), error.code()) {
            (ErrorKind::AuthenticationFailed, _) | (_, Some("NOAUTH" | "WRONGPASS")) => refused(
                "refused the user name or password; check store.url and, for a Sentinel, store.sentinel_password",
            ),
            (_, Some("NOPERM")) => {
                refused("denies its user a command or key; allow +@all -@dangerous on store.key_prefix")
            }
            _ if error.to_string().contains("switch database") => {
                refused("has no database with the number in store.url")
            }
            (_, Some("CROSSSLOT")) => refused(
                "spreads keys over shards that this endpoint hides; use its Cluster interface, with redis+cluster://",
            ),
            (_, Some("TRYAGAIN")) => Self::Migrating,
            (_, Some("UNREADABLE" | "WRONGTYPE")) => Unreadable.into(),
            (_, Some("NOSCRIPT")) => Self::Reconnect(unavailable("lost its scripts")),
            // After a failover, the same name may lead to the new primary.
            (_, Some("READONLY" | "MASTERDOWN")) => Self::Reconnect(unavailable("is a replica, not a primary")),
            (_, Some("OOM")) => unavailable("is full; raise maxmemory or shorten records.retention").into(),
            (_, Some("LOADING")) => unavailable("is loading its data").into(),
            (_, Some("MISCONF")) => unavailable("cannot write to its disk").into(),
            (_, Some("CLUSTERDOWN")) => unavailable("Cluster is down").into(),
            (_, Some(code)) => unavailable(&format!("answered {code}; its log and INFO errorstats say more")).into(),
            (ErrorKind::InvalidClientConfig, None) => refused(&format!("cannot be used with these settings: {error}")),
            (_, None) => Self::Reconnect(unavailable(&format!("cannot be reached: {error}"))),
        }
    }

    /// Some managed services, and any ACL, can block WAIT.
    pub fn of_wait(error: &RedisError) -> Self {
        let was_demoted = error.to_string().contains("replica instances");
        match error.code() {
            Some("ERR" | "NOPERM") if !was_demoted => Self::Final(Refused(
                "Redis blocks WAIT, which store.min_replicas needs; allow +wait, or set store.min_replicas to 0".into(),
            )),
            _ => Self::from_redis(error),
        }
    }

    pub fn timed_out() -> Self {
        Self::Reconnect(Unavailable("Redis gave no answer in time".into()))
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self::Final(error)
    }
}

impl From<RedisError> for Failure {
    fn from(error: RedisError) -> Self {
        Self::from_redis(&error)
    }
}

impl From<PoolError> for Failure {
    fn from(error: PoolError) -> Self {
        match error {
            PoolError::Backend(error) => error.into(),
            _ => Self::timed_out(),
        }
    }
}

impl From<Failure> for StoreError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Reconnect(error) | Failure::Final(error) => error,
            Failure::Redirected { .. } | Failure::Migrating => Unavailable("Redis Cluster is moving a slot".into()),
        }
    }
}
