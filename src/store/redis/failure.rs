//! What a Redis error means for the call, in words of our own: Redis's may quote keys and arguments.

use deadpool_redis::{
    PoolError,
    redis::{ErrorKind, RedisError, RedisResult},
};

use crate::store::{
    StoreError::{self, Refused, Unavailable, Unreadable},
    tls,
};

const NO_ANSWER: &str = "Redis gave no answer in time";

#[derive(Clone, Copy, PartialEq)]
pub enum Routing {
    /// The op shares a script call with the rest of its batch.
    Direct,
    /// Cluster: the op has a script call of its own, which declares its keys. Redis then says where they are.
    Alone,
    /// The call follows a Cluster's ASK redirect, so it goes alone, with ASKING before it.
    Asking,
}

#[derive(Clone)]
pub enum Failure {
    /// Cluster: the slot is on another node, for good or for this call.
    Redirected {
        to: String,
        routing: Routing,
    },
    /// Cluster: the op failed in a shared script call, whose errors do not say where a slot has gone.
    InSharedCall,
    /// Cluster: the slot is half moved.
    Migrating,
    /// Redis is full, and did not start the script.
    OutOfMemory,
    /// The server closed the connection, or sent what is not Redis's protocol.
    HungUp(String),
    /// This connection is of no more use, but a new one may be.
    Reconnect(StoreError),
    Final(StoreError),
}

impl Failure {
    pub fn from_redis(error: &RedisError) -> Self {
        if let Some((to, _slot)) = error.redirect_node() {
            let routing = if error.code() == Some("ASK") {
                Routing::Asking
            } else {
                Routing::Direct
            };
            return Self::Redirected {
                to: to.into(),
                routing,
            };
        }
        let unavailable = |why: &str| Unavailable(format!("Redis {why}"));
        let refused = |why: &str| Self::Final(Refused(format!("Redis {why}")));
        match (error.kind(), error.code()) {
            (ErrorKind::AuthenticationFailed, _) | (_, Some("NOAUTH" | "WRONGPASS")) => refused(
                "refused the user name or password; check store.url and store.password_file",
            ),
            (_, Some("NOPERM")) => refused(
                "denies its user a command or key; allow +@all -@dangerous +info on store.key_prefix",
            ),
            _ if is_busy(error) => {
                unavailable("is busy with another client's script or command").into()
            }
            _ if error.to_string().contains("switch database") => {
                refused("has no database with the number in store.url")
            }
            (_, Some("CROSSSLOT")) => Self::hides_shards(),
            (_, Some("REFUSED")) => {
                let command = error
                    .detail()
                    .and_then(|detail| detail.split(' ').next())
                    .unwrap_or_default();
                refused(&format!(
                    "refuses the command {command} inside our script; allow it on store.key_prefix, or use another store"
                ))
            }
            (_, Some("DENIED")) => Self::protected_mode(),
            (_, Some("TRYAGAIN")) => Self::Migrating,
            (_, Some("UNREADABLE" | "WRONGTYPE")) => Unreadable.into(),
            (_, Some("NOSCRIPT")) => Self::Reconnect(unavailable("lost its scripts")),
            // After a failover, the same name may lead to the new primary.
            (_, Some("READONLY" | "MASTERDOWN")) => {
                Self::Reconnect(unavailable("is a replica, not a primary"))
            }
            (_, Some("OOM")) => Self::OutOfMemory,
            (_, Some("FULL")) => StoreError::Full.into(),
            (_, Some("LOADING")) => Self::loading(),
            (_, Some("MISCONF")) => unavailable(
                "cannot write to its disk, or its last snapshot failed; its log says which",
            )
            .into(),
            (_, Some("CLUSTERDOWN")) => unavailable("Cluster is down").into(),
            (_, Some(code)) => unavailable(&format!(
                "answered {code}; its log and INFO errorstats say more"
            ))
            .into(),
            (kind, None) => {
                let text = error.to_string();
                let cure = tls::cure(&text)
                    .map(|cure| format!("; {cure}"))
                    .unwrap_or_default();
                let has_hung_up = kind == ErrorKind::Parse
                    || error.is_connection_dropped() && !error.is_connection_refusal();
                match kind {
                    ErrorKind::InvalidClientConfig => {
                        refused(&format!("cannot be used with these settings: {text}{cure}"))
                    }
                    _ if has_hung_up && cure.is_empty() => {
                        Self::HungUp(format!("Redis cannot be reached: {text}"))
                    }
                    _ => Self::Reconnect(unavailable(&format!("cannot be reached: {text}{cure}"))),
                }
            }
        }
    }

    /// A Sentinel has credentials and commands of its own, so the advice differs.
    pub fn of_sentinel(error: RedisError) -> Self {
        let refused = |why: &str| Self::Final(Refused(format!("a Sentinel {why}")));
        match (error.kind(), error.code()) {
            (ErrorKind::AuthenticationFailed, _) | (_, Some("NOAUTH" | "WRONGPASS")) => refused(
                "refused the user name or password; check store.sentinel_username and store.sentinel_password",
            ),
            (_, Some("NOPERM")) => refused(
                "denies store.sentinel_username a command; on the Sentinels, allow \
                 +sentinel|get-master-addr-by-name +sentinel|master",
            ),
            _ => error.into(),
        }
    }

    pub fn needs_new_connection(&self) -> bool {
        matches!(self, Self::HungUp(_) | Self::Reconnect(_))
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

    pub fn protected_mode() -> Self {
        let why = "Redis is in protected mode, and takes only connections from its own machine; give it a password, \
                   or set protected-mode no on a network that you trust";
        Refused(why.into()).into()
    }

    pub fn hides_shards() -> Self {
        let why = "Redis spreads keys over shards that this endpoint hides, and refuses a script with keys of several \
                   slots; use its Cluster interface, with redis+cluster://, or a Redis that is not sharded";
        Refused(why.into()).into()
    }

    pub fn loading() -> Self {
        Unavailable("Redis is loading its data".into()).into()
    }

    pub fn timed_out() -> Self {
        Self::Reconnect(Unavailable(NO_ANSWER.into()))
    }

    /// A timeout of a server that may expect another kind of connection, which the dialer can explain.
    pub fn silent() -> Self {
        Self::HungUp(NO_ANSWER.into())
    }
}

/// The answer to a question that a server may refuse for good, or the default if it does. Each managed service and
/// proxy words that refusal in its own way, so this lists the errors that pass, which are outages.
pub fn unless_hidden<T: Default>(answer: RedisResult<T>) -> Result<T, Failure> {
    const PASSING: [&str; 5] = ["BUSY", "LOADING", "MASTERDOWN", "TRYAGAIN", "CLUSTERDOWN"];
    let passes = |error: &RedisError| {
        error.is_io_error() || error.code().is_some_and(|code| PASSING.contains(&code))
    };
    match answer {
        Err(error) if passes(&error) => Err(error.into()),
        answer => Ok(answer.unwrap_or_default()),
    }
}

/// Of an answer to SELECT, the client keeps the text and drops the code.
fn is_busy(error: &RedisError) -> bool {
    error.code() == Some("BUSY") || error.to_string().contains("is busy running")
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
            Failure::HungUp(why) => Unavailable(why),
            Failure::OutOfMemory => Self::Full,
            Failure::Redirected { .. } | Failure::InSharedCall | Failure::Migrating => {
                Unavailable("Redis Cluster is moving a slot".into())
            }
        }
    }
}
