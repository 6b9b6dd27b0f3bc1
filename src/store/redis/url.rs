//! Reads `store.url`. No error quotes it, as it may hold a password.

use std::fmt;

use anyhow::{Context as _, anyhow, bail};
use percent_encoding::percent_decode_str;

const FORMS: &str = "store.url must start with sqlite:, postgres://, redis://, redis+sentinel:// or redis+cluster://; \
                     rediss, valkey and valkeys can stand for redis";

/// Query parameters that other clients take, by the start of their names, and what to do here instead.
const PARAMETERS: [(&[&str], &str); 8] = [
    (
        &["sentinel"],
        "set store.sentinel_username and store.sentinel_password",
    ),
    (
        &["pass", "user", "auth"],
        "write user:password@ before the host, or set store.password_file",
    ),
    (&["db", "database"], "end the URL with /NUMBER"),
    (
        &["ssl_certfile", "ssl_keyfile"],
        "set store.client_cert_file and store.client_key_file",
    ),
    (
        &["ssl", "tls", "insecure", "verify", "skip_verify"],
        "rediss:// turns TLS on, and certificates are always checked; set store.ca_file to trust a private one",
    ),
    (
        &["timeout", "socket_", "dial_", "read_", "connect"],
        "set store.timeout",
    ),
    (
        &["master", "service"],
        "write redis+sentinel://HOST:PORT/MASTER",
    ),
    (
        &["prefix", "keyprefix", "namespace"],
        "set store.key_prefix",
    ),
];

#[derive(Clone)]
pub struct Url {
    pub topology: Topology,
    pub tls: bool,
    pub endpoints: Vec<Endpoint>,
    pub username: String,
    pub password: String,
    pub db: u16,
    pub without_credentials: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Topology {
    Single,
    Sentinel { master: String },
    Cluster,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
}

impl Url {
    pub fn parse(url: &str) -> anyhow::Result<Self> {
        let (scheme, rest) = url.split_once("://").context(FORMS)?;
        let (protocol, layout) = scheme.split_once('+').unwrap_or((scheme, ""));
        let tls = match protocol {
            "redis" | "valkey" => false,
            "rediss" | "valkeys" => true,
            _ => bail!(FORMS),
        };
        let (credentials, place) = rest.rsplit_once('@').unwrap_or(("", rest));
        reject_query(rest, place)?;
        let (username, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let mut path = place.trim_end_matches('/').split('/');
        let hosts = path.next().unwrap_or_default();

        let (topology, default_port) = match layout {
            "" => (Topology::Single, 6379),
            "cluster" => (Topology::Cluster, 6379),
            "sentinel" => {
                let master = path.next().context(
                    "store.url needs the master's name, as in redis+sentinel://h1:26379/MASTER",
                )?;
                (
                    Topology::Sentinel {
                        master: decode(master)?,
                    },
                    26379,
                )
            }
            _ => bail!(FORMS),
        };
        let endpoints = hosts.split(',').map(|host| {
            Endpoint::parse(host.trim(), default_port).filter(|at| !at.host.is_empty())
        });
        let endpoints: Vec<_> = endpoints
            .collect::<Option<_>>()
            .context("store.url has a bad host or port")?;
        let db = match (path.next().map(str::parse), path.next()) {
            (None, _) => 0,
            (Some(Ok(number)), None) => number,
            _ => bail!("store.url may end only in a database number"),
        };
        match topology {
            Topology::Single if endpoints.len() > 1 => {
                bail!("store.url with several hosts needs redis+sentinel:// or redis+cluster://")
            }
            Topology::Cluster if db > 0 => {
                bail!("store.url names a database, but a Cluster has only database 0")
            }
            _ => Ok(Self {
                topology,
                tls,
                endpoints,
                username: decode(username)?,
                password: decode(password)?,
                db,
                without_credentials: format!("{scheme}://{place}"),
            }),
        }
    }
}

/// The whole URL is searched for known parameters, since a password in a query can hold an `@`.
fn reject_query(whole: &str, place: &str) -> anyhow::Result<()> {
    let whole = whole.to_lowercase();
    let names = whole
        .split(['?', '&', ';'])
        .skip(1)
        .filter_map(|parameter| Some(parameter.split_once('=')?.0));
    let advice_on = |name: &str| {
        PARAMETERS
            .iter()
            .find(|(starts, _)| starts.iter().any(|start| name.starts_with(start)))
    };
    let mut advice: Vec<_> = names
        .filter_map(advice_on)
        .map(|(_, advice)| *advice)
        .collect();
    advice.dedup();
    if advice.is_empty() && !place.contains(['?', '#', '=']) {
        return Ok(());
    }
    advice.insert(
        0,
        "store.url has a query or a fragment (the part from ? or #), which is not read; remove it",
    );
    bail!(advice.join("; "))
}

fn decode(part: &str) -> anyhow::Result<String> {
    Ok(percent_decode_str(part)
        .decode_utf8()
        .map_err(|_| anyhow!("store.url has a bad % escape"))?
        .into())
}

impl Endpoint {
    /// Takes IPv6 addresses in brackets, as URLs have them, or bare with a port, as Redis sends them.
    pub fn parse(text: &str, default_port: u16) -> Option<Self> {
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !port.ends_with(']') => (host, port.parse().ok()?),
            _ => (text, default_port),
        };
        let host = host.trim_matches(['[', ']']);
        let is_host = host
            .chars()
            .all(|char| char.is_alphanumeric() || ".-_:".contains(char));
        is_host.then(|| Self {
            host: host.into(),
            port,
        })
    }

    /// A Cluster node leaves a host empty to say "the one that you reached me on".
    pub fn or_host_of(mut self, asked: &Self) -> Self {
        if self.host.is_empty() {
            self.host.clone_from(&asked.host);
        }
        self
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}", self.host, self.port)
    }
}
