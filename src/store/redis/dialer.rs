//! Connects to any address, with the credentials and the TLS files of the settings. It reads those files for each
//! connection, so that they can be rotated.

use std::{net::SocketAddr, time::Duration};

use anyhow::{anyhow, bail};
use deadpool_redis::{
    Connection, Manager, Pool, PoolError,
    redis::{
        AsyncConnectionConfig, Client, ClientTlsConfig, ConnectionAddr, ConnectionInfo,
        IntoConnectionInfo, RedisConnectionInfo, RedisFuture, TlsCertificates,
        aio::MultiplexedConnection,
        io::{AsyncDNSResolver, tcp::TcpSettings},
    },
};
use secrecy::ExposeSecret;
use tokio::{
    io::AsyncReadExt,
    net::{TcpStream, lookup_host},
    time::timeout,
};

use super::{
    failure::Failure,
    url::{Endpoint, Url},
};
use crate::{
    settings::{self, password},
    store::{StoreError, tls},
};

const GREETING_TIMEOUT: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Dialer {
    url: Url,
    store: settings::Store,
    is_for_sentinels: bool,
}

impl Dialer {
    pub fn new(url: &Url, store: &settings::Store) -> anyhow::Result<Self> {
        Self {
            url: url.clone(),
            store: store.clone(),
            is_for_sentinels: false,
        }
        .checked()
    }

    pub fn for_sentinels(&self) -> anyhow::Result<Self> {
        Self {
            is_for_sentinels: true,
            ..self.clone()
        }
        .checked()
    }

    /// A mistake in the settings stops the start.
    fn checked(self) -> anyhow::Result<Self> {
        self.read_settings().map(|_| self)
    }

    /// All that a connection needs but its address.
    fn read_settings(&self) -> anyhow::Result<ConnectionInfo> {
        let Self { url, store, .. } = self;
        let (host, port) = (String::new(), 0);
        let address = match url.tls {
            true => ConnectionAddr::TcpTls {
                host,
                port,
                insecure: false,
                tls_params: None,
            },
            false => ConnectionAddr::Tcp(host, port),
        };
        let mut info = address.into_connection_info()?;
        let files = tls::Files::read(store)?;
        if files.are_set() {
            if !url.tls {
                bail!(
                    "store.ca_file or a client certificate is set, but store.url does not use TLS; \
                            start it with rediss"
                );
            }
            info = with_files(info, files)?;
        }
        let login = match self.is_for_sentinels {
            true => sentinels_login(store)?,
            false => servers_login(url, store)?,
        };
        let no_delay = TcpSettings::default().set_nodelay(true);
        Ok(info.set_redis_settings(login).set_tcp_settings(no_delay))
    }

    /// A Cluster may announce IP addresses, while its certificate has only the name in the URL. So a certificate for
    /// one of those names is good on any node that they lead to.
    pub async fn connect(&self, endpoint: &Endpoint) -> Result<MultiplexedConnection, Failure> {
        let info = self.read_settings();
        let info = info.map_err(|why| StoreError::Refused(why.to_string()))?;
        let mut opened = connect_as(&endpoint.host, endpoint, &info).await;
        let hosts_in_url = self.url.endpoints.iter().map(|at| &at.host);
        for name in hosts_in_url.filter(|name| **name != endpoint.host) {
            if opened
                .as_ref()
                .is_err_and(|error| tls::is_for_another_name(&error.to_string()))
            {
                opened = connect_as(name, endpoint, &info).await;
            }
        }
        opened.map_err(|error| match error {
            PoolError::Backend(error) if self.is_for_sentinels => Failure::of_sentinel(error),
            other => other.into(),
        })
    }

    /// A server that expects another kind of connection hangs up or stays silent, and does not say why.
    fn likely_mismatch(&self) -> &'static str {
        match self.url.tls {
            true => {
                "if this port has no TLS, use redis://; if Redis wants a client certificate, as it does by default, \
                 set store.client_cert_file and store.client_key_file to one that it trusts"
            }
            false => "if this port has TLS, use rediss://",
        }
    }

    /// A server in protected mode says so and hangs up before it is asked anything, which the client does not pass on.
    pub async fn diagnose(&self, endpoint: &Endpoint, failure: Failure) -> Failure {
        let first_word = async {
            let mut stream = TcpStream::connect((endpoint.host.as_str(), endpoint.port)).await?;
            let mut word = [0; 7];
            stream.read_exact(&mut word).await.map(|_| word)
        };
        if matches!(failure, Failure::HungUp(_))
            && let Ok(Ok(word)) = timeout(GREETING_TIMEOUT, first_word).await
            && word == *b"-DENIED"
        {
            return Failure::protected_mode();
        }
        self.explain(failure)
    }

    /// Adds a hint to a failure that came before the server said anything.
    pub fn explain(&self, failure: Failure) -> Failure {
        match failure {
            Failure::HungUp(why) => Failure::Reconnect(StoreError::Unavailable(format!(
                "{why}; {}",
                self.likely_mismatch()
            ))),
            other => other,
        }
    }
}

/// Dials the endpoint, and checks a certificate against the name.
async fn connect_as(
    name: &str,
    endpoint: &Endpoint,
    info: &ConnectionInfo,
) -> Result<MultiplexedConnection, PoolError> {
    let mut address = info.addr().clone();
    if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } =
        &mut address
    {
        (*host, *port) = (name.into(), endpoint.port);
    }
    // Callers put one deadline on a whole exchange.
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(None)
        .set_response_timeout(None)
        .set_dns_resolver(AlwaysThisHost(endpoint.host.clone()));
    let manager = Manager::new_with_config(info.clone().set_addr(address), config)?;
    let pool = Pool::builder(manager).max_size(1).build();
    let pool = pool.expect("a pool without timeouts needs no runtime");
    pool.get().await.map(Connection::take)
}

struct AlwaysThisHost(String);

impl AsyncDNSResolver for AlwaysThisHost {
    fn resolve<'a, 'b: 'a>(
        &'a self,
        _name: &'b str,
        port: u16,
    ) -> RedisFuture<'a, Box<dyn Iterator<Item = SocketAddr> + Send + 'a>> {
        Box::pin(async move { Ok(Box::new(lookup_host((self.0.as_str(), port)).await?) as Box<_>) })
    }
}

fn with_files(info: ConnectionInfo, files: tls::Files) -> anyhow::Result<ConnectionInfo> {
    let client_tls = files.identity.map(|own| ClientTlsConfig {
        client_cert: own.certificate,
        client_key: own.key,
    });
    let client = Client::build_with_tls(
        info,
        TlsCertificates {
            client_tls,
            root_cert: files.authorities,
        },
    );
    Ok(client
        .map_err(|why| anyhow!("cannot use the store's TLS files: {why}"))?
        .get_connection_info()
        .clone())
}

fn servers_login(url: &Url, store: &settings::Store) -> anyhow::Result<RedisConnectionInfo> {
    let password = password(&url.password, &store.password_file, "store.password_file")?;
    if password.is_empty() && !url.username.is_empty() {
        bail!(
            "store.url has a user but no password; write user:password@, or :password@ for the default \
             user, or set store.password_file"
        );
    }
    Ok(login(&url.username, &password).set_db(url.db.into()))
}

fn sentinels_login(store: &settings::Store) -> anyhow::Result<RedisConnectionInfo> {
    let (given, file) = (&store.sentinel_password, &store.sentinel_password_file);
    let password = password(given.expose_secret(), file, "store.sentinel_password_file")?;
    Ok(login(&store.sentinel_username, &password))
}

fn login(username: &str, password: &str) -> RedisConnectionInfo {
    let mut login = RedisConnectionInfo::default().set_skip_set_lib_name();
    if !username.is_empty() {
        login = login.set_username(username);
    }
    if !password.is_empty() {
        login = login.set_password(password);
    }
    login
}
