//! Makes a connection pool for any address, with the credentials and the TLS files of the settings.

use deadpool_redis::{
    Manager, Pool,
    redis::{
        AsyncConnectionConfig, Client, ClientTlsConfig, ConnectionAddr, ConnectionInfo,
        IntoConnectionInfo, RedisConnectionInfo, TlsCertificates, io::tcp::TcpSettings,
    },
};
use secrecy::ExposeSecret;

use super::{
    failure::Failure,
    url::{Endpoint, Url},
};
use crate::{
    settings::{self, password},
    store::{StoreError, tls},
};

#[derive(Clone)]
pub struct Dialer(ConnectionInfo);

impl Dialer {
    pub fn new(url: &Url, store: &settings::Store) -> Result<Self, String> {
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
        let mut info = address
            .into_connection_info()
            .map_err(|error| error.to_string())?;
        let files = tls::Files::read(store)?;
        if files.are_set() {
            if !url.tls {
                return Err("store.ca_file or a client certificate is set, but store.url does not use TLS; \
                            start it with rediss"
                    .into());
            }
            info = with_files(info, files)?;
        }
        let password = password(&url.password, &store.password_file, "store.password_file")?;
        if password.is_empty() && !url.username.is_empty() {
            return Err("store.url has a user but no password; write user:password@, or :password@ for the default \
                        user, or set store.password_file"
                .into());
        }
        let login = login(&url.username, &password).set_db(url.db.into());
        Ok(Self(info.set_redis_settings(login).set_tcp_settings(
            TcpSettings::default().set_nodelay(true),
        )))
    }

    pub fn for_sentinels(&self, store: &settings::Store) -> Result<Self, String> {
        let given = store.sentinel_password.expose_secret();
        let password = password(
            given,
            &store.sentinel_password_file,
            "store.sentinel_password_file",
        )?;
        Ok(Self(self.0.clone().set_redis_settings(login(
            &store.sentinel_username,
            &password,
        ))))
    }

    pub fn pool(&self, endpoint: &Endpoint) -> Pool {
        let mut address = self.0.addr().clone();
        if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } =
            &mut address
        {
            (*host, *port) = (endpoint.host.clone(), endpoint.port);
        }
        // Callers put one deadline on a whole exchange.
        let untimed = AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(None);
        let manager = Manager::new_with_config(self.0.clone().set_addr(address), untimed)
            .expect("nothing is left to parse");
        Pool::builder(manager)
            .max_size(1)
            .build()
            .expect("a pool without timeouts needs no runtime")
    }

    /// A server that expects another kind of connection hangs up or stays silent, and does not say why.
    pub fn likely_mismatch(&self) -> &'static str {
        match self.0.addr() {
            ConnectionAddr::TcpTls { .. } => {
                "if this port has no TLS, use redis://; if Redis wants a client certificate, as it does by default, \
                 set store.client_cert_file and store.client_key_file to one that it trusts"
            }
            _ => "if this port has TLS, use rediss://",
        }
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

fn with_files(info: ConnectionInfo, files: tls::Files) -> Result<ConnectionInfo, String> {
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
        .map_err(|why| format!("cannot use the store's TLS files: {why}"))?
        .get_connection_info()
        .clone())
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
