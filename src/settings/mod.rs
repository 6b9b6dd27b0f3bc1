//! The shape of the settings. Their meanings and defaults are in config/default.toml.

mod environment;
mod load;
mod secret;
mod spelling;
mod values;

use std::{collections::BTreeMap, net::SocketAddr, path::PathBuf, time::Duration};

use clap::ValueEnum;
use secrecy::SecretString;
use serde::Deserialize;

pub use load::{load, load_target};
pub use secret::{password, read_secret};
use values::{address, choice, duration, level, optional_period, period, positive};

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub server: Server,
    pub store: Store,
    pub records: Records,
    pub fields: Fields,
    pub limits: Limits,
    pub auth: Auth,
    pub log: Log,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Server {
    #[serde(deserialize_with = "address")]
    pub listen: SocketAddr,
    pub threads: usize,
    #[serde(deserialize_with = "duration")]
    pub shutdown_delay: Duration,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Store {
    pub url: SecretString,
    #[serde(deserialize_with = "period")]
    pub timeout: Duration,
    pub min_replicas: u32,
    pub require_durable: bool,
    pub assume_durable: bool,
    pub allow_key_loss: bool,
    #[serde(deserialize_with = "choice")]
    bind_tokens: BindTokens,
    pub key_prefix: String,
    pub password_file: String,
    pub ca_file: String,
    pub client_cert_file: String,
    pub client_key_file: String,
    pub sentinel_username: String,
    pub sentinel_password: SecretString,
    pub sentinel_password_file: String,
    /// No setting: it is true for `check`, and for the source of a migration.
    #[serde(skip)]
    pub is_read_only: bool,
    /// No setting: it is true for `resume`, which writes while a service may be running.
    #[serde(skip)]
    pub is_guest: bool,
    /// It serves HTTP, and is no command. Only then does it wait for another server to leave a SQLite file.
    #[serde(skip)]
    pub is_server: bool,
}

impl Store {
    /// Callers' ops are independent of each other, but a migration must copy an owner's tokens oldest first.
    pub fn needs_ops_in_order(&self) -> bool {
        !self.is_server
    }

    /// No server shows whether a backup or a replica will take its place, so `auto` needs the operator's word.
    pub fn binds_tokens(&self) -> bool {
        match self.bind_tokens {
            BindTokens::Auto => !self.assume_durable,
            BindTokens::Always => true,
            BindTokens::Never => false,
        }
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum BindTokens {
    Auto,
    Always,
    Never,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Records {
    #[serde(deserialize_with = "period")]
    pub retention: Duration,
    track_open: bool,
    #[serde(default)]
    scopes: BTreeMap<String, Scope>,
}

impl Records {
    /// The scopes that have a retention of their own.
    pub fn scope_retentions(&self) -> impl Iterator<Item = (&String, Duration)> {
        self.scopes
            .iter()
            .filter_map(|(name, scope)| Some((name, scope.retention?)))
    }

    pub fn tracks_open(&self, scope: &str) -> bool {
        self.scopes
            .get(scope)
            .and_then(|scope| scope.track_open)
            .unwrap_or(self.track_open)
    }
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Scope {
    #[serde(default, deserialize_with = "optional_period")]
    retention: Option<Duration>,
    track_open: Option<bool>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fields {
    pub scope: Defaulted<String>,
    pub subject: Bounded,
    pub key: Bounded,
    pub attempt: Length,
    pub ttl_seconds: Defaulted<u32>,
    pub max_live: Defaulted<u32>,
    pub lease_seconds: Bounded,
    pub wait_ms: Defaulted<u32>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bounded {
    #[serde(deserialize_with = "positive")]
    pub max: u32,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Length {
    #[serde(deserialize_with = "positive")]
    pub min: u32,
    #[serde(deserialize_with = "positive")]
    pub max: u32,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Defaulted<T> {
    pub default: T,
    pub max: u32,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Limits {
    #[serde(deserialize_with = "positive")]
    pub body_bytes: u32,
    #[serde(deserialize_with = "positive")]
    pub buffered_bytes: u32,
    #[serde(deserialize_with = "positive")]
    pub connections: u32,
    #[serde(deserialize_with = "positive")]
    pub waiters: u32,
    #[serde(deserialize_with = "positive")]
    pub queued: u32,
    #[serde(deserialize_with = "period")]
    pub header_timeout: Duration,
    #[serde(deserialize_with = "period")]
    pub body_timeout: Duration,
    #[serde(deserialize_with = "period")]
    pub idle_timeout: Duration,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Auth {
    pub allow_anonymous: bool,
    pub anonymous_admin: bool,
    #[serde(default)]
    pub clients: BTreeMap<String, Client>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Client {
    pub key: Option<SecretString>,
    pub key_file: Option<PathBuf>,
    pub tenant: Option<String>,
    #[serde(default, deserialize_with = "choice")]
    pub role: Role,
}

/// Each role may do all that those before it may.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd, ValueEnum)]
pub enum Role {
    Issuer,
    #[default]
    Full,
    Admin,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Log {
    #[serde(deserialize_with = "level")]
    pub level: tracing::Level,
    #[serde(deserialize_with = "choice")]
    pub format: LogFormat,
    pub requests: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}
