//! Connects to the one of the URL's hosts that takes writes. It reads the files with the password and the certificates
//! for each connection, so that they can be rotated.

use std::time::Duration;

use anyhow::{anyhow, bail};
use futures_util::future::join_all;
use tokio::time;
use tokio_postgres::{Config, config::TargetSessionAttrs};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{
    connection::PgConnection,
    ssl_mode,
    url::{self, Parameters},
};
use crate::{
    settings::{self, password},
    store::StoreError,
};

/// The longest that one of several hosts may take, unless `connect_timeout` says less.
const HOST_TIMEOUT: Duration = Duration::from_secs(2);

const TWO_PRIMARIES: &str = "two of the hosts in store.url take writes, so each could grant the same key; \
    stop the former primary, or make it a standby";

pub struct Dialer {
    /// The store, without its credentials.
    pub name: String,
    url: String,
    store: settings::Store,
    host_count: usize,
}

/// What the URL and the files say at one time.
struct Hosts {
    name: String,
    /// One for each host, since the library would wait for ever on a host that accepts and stays silent.
    configs: Vec<Config>,
    tls: MakeRustlsConnect,
    timeout_of_each: Duration,
}

impl Hosts {
    fn read(url: &str, store: &settings::Store) -> anyhow::Result<Self> {
        let mut parameters = url::read(url)?;
        let given = parameters.remove("password").unwrap_or_default();
        let password = password(&given, &store.password_file, "store.password_file")?;
        parameters.extend((!password.is_empty()).then(|| ("password".into(), password)));
        parameters
            .entry("application_name".into())
            .or_insert("idemtoken".into());
        let (mode, tls) = ssl_mode::of(&parameters, store)?;

        let targets = targets(&parameters)?;
        let mut hosts = Vec::new();
        for target in &targets {
            let mut config = config(&parameters, target)?;
            config.ssl_mode(mode);
            if targets.len() > 1 {
                config.target_session_attrs(TargetSessionAttrs::ReadWrite);
            }
            hosts.push(config);
        }
        let asked = hosts[0]
            .get_connect_timeout()
            .copied()
            .unwrap_or(HOST_TIMEOUT);
        Ok(Self {
            name: name(&parameters, &targets),
            timeout_of_each: asked.min(store.timeout / hosts.len() as u32),
            configs: hosts,
            tls,
        })
    }
}

impl Dialer {
    pub fn new(url: &str, store: &settings::Store) -> anyhow::Result<Self> {
        let hosts = Hosts::read(url, store)?;
        Ok(Self {
            name: hosts.name,
            url: url.into(),
            store: store.clone(),
            host_count: hosts.configs.len(),
        })
    }

    pub fn has_several_hosts(&self) -> bool {
        self.host_count > 1
    }

    pub async fn connect(&self, timeout: Duration) -> Result<PgConnection, StoreError> {
        let hosts = Hosts::read(&self.url, &self.store);
        let hosts = hosts.map_err(|why| StoreError::Refused(why.to_string()))?;
        let open =
            |host| PgConnection::open(host, hosts.tls.clone(), timeout, self.store.is_read_only);
        if !self.has_several_hosts() {
            return open(&hosts.configs[0]).await;
        }
        let identify = |host| async move {
            let connection = open(host).await?;
            let started_at = connection.server_started_at().await?;
            Ok::<_, StoreError>((connection, started_at))
        };
        let tries = hosts
            .configs
            .iter()
            .map(|host| time::timeout(hosts.timeout_of_each, identify(host)));

        let mut primary = None;
        let mut failure =
            StoreError::Unavailable("no host in store.url gave an answer in time".into());
        for answer in join_all(tries).await.into_iter().flatten() {
            match (answer, &primary) {
                (Ok(found), None) => primary = Some(found),
                (Ok((_, started)), Some((_, first_started))) if started != *first_started => {
                    return Err(StoreError::Unavailable(TWO_PRIMARIES.into()));
                }
                (Err(error), _) if !matches!(failure, StoreError::Refused(_)) => failure = error,
                _ => {}
            }
        }
        primary.map(|(connection, _)| connection).ok_or(failure)
    }
}

struct Target<'a> {
    host: &'a str,
    address: Option<&'a str>,
    port: &'a str,
}

fn targets(parameters: &Parameters) -> anyhow::Result<Vec<Target<'_>>> {
    let list = |name: &str| {
        parameters
            .get(name)
            .map_or(Vec::new(), |list| list.split(',').collect())
    };
    let (addresses, ports) = (list("hostaddr"), list("port"));
    let hosts = if parameters.contains_key("host") {
        list("host")
    } else {
        addresses.clone()
    };
    if hosts.is_empty() || hosts.contains(&"") {
        bail!("store.url needs a host, as in postgres://USER@HOST/DATABASE");
    }
    if ports.len() > 1 && ports.len() != hosts.len()
        || !addresses.is_empty() && addresses.len() != hosts.len()
    {
        bail!("store.url must have as many ports and addresses as hosts");
    }
    let target = |(index, host)| {
        let port = ports
            .get(index)
            .or(ports.first())
            .copied()
            .filter(|port| !port.is_empty());
        Target {
            host,
            address: addresses.get(index).copied(),
            port: port.unwrap_or("5432"),
        }
    };
    Ok(hosts.into_iter().enumerate().map(target).collect())
}

/// The library checks the values, in libpq's `name='value'` form.
fn config(parameters: &Parameters, target: &Target<'_>) -> anyhow::Result<Config> {
    let shared = parameters
        .iter()
        .map(|(name, value)| (name.as_str(), value.as_str()));
    let shared = shared.filter(|(name, _)| url::FOR_THE_LIBRARY.contains(name));
    let own = [("host", target.host), ("port", target.port)]
        .into_iter()
        .chain(target.address.map(|at| ("hostaddr", at)));
    let quoted = |(name, value): (&str, &str)| {
        format!(
            "{name}='{}' ",
            value.replace('\\', r"\\").replace('\'', r"\'")
        )
    };
    let text: String = shared.chain(own).map(quoted).collect();
    text.parse()
        .map_err(|_| anyhow!("store.url has a bad host, port or parameter value"))
}

fn name(parameters: &Parameters, targets: &[Target<'_>]) -> String {
    let targets: Vec<_> = targets
        .iter()
        .map(|target| format!("{}:{}", target.address.unwrap_or(target.host), target.port))
        .collect();
    let name = format!(
        "postgres://{}/{}",
        targets.join(","),
        parameters.get("dbname").map_or("", String::as_str)
    );
    if parameters.contains_key("schema") {
        return format!(
            "{name} (?schema= is not used: the tables are always in the schema idemtoken)"
        );
    }
    name
}
