//! Makes a connection pool for any address, with the credentials and the TLS trust of the settings.

use std::fs;

use deadpool_redis::{
    Manager, Pool,
    redis::{
        AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, IntoConnectionInfo, RedisConnectionInfo,
        TlsCertificates, io::tcp::TcpSettings,
    },
};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use secrecy::ExposeSecret;

use super::url::{Endpoint, Url};
use crate::settings;

#[derive(Clone)]
pub struct Dialer(ConnectionInfo);

impl Dialer {
    pub fn new(url: &Url, ca_file: &str) -> Result<Self, String> {
        let (host, port) = (String::new(), 0);
        let address = match url.tls {
            true => ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None },
            false => ConnectionAddr::Tcp(host, port),
        };
        let mut info = address.into_connection_info().map_err(|error| error.to_string())?;
        if !ca_file.is_empty() {
            if !url.tls {
                return Err("store.ca_file is set, but store.url does not use TLS; start it with rediss".into());
            }
            info = trusting(info, ca_file).map_err(|why| format!("cannot use store.ca_file {ca_file}: {why}"))?;
        }
        let login = login(&url.username, &url.password).set_db(url.db.into());
        Ok(Self(info.set_redis_settings(login).set_tcp_settings(TcpSettings::default().set_nodelay(true))))
    }

    pub fn for_sentinels(&self, store: &settings::Store) -> Self {
        let login = login(&store.sentinel_username, store.sentinel_password.expose_secret());
        Self(self.0.clone().set_redis_settings(login))
    }

    pub fn pool(&self, endpoint: &Endpoint) -> Pool {
        let mut address = self.0.addr().clone();
        if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } = &mut address {
            (*host, *port) = (endpoint.host.clone(), endpoint.port);
        }
        // Callers put one deadline on a whole exchange.
        let untimed = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let manager =
            Manager::new_with_config(self.0.clone().set_addr(address), untimed).expect("nothing is left to parse");
        Pool::builder(manager).max_size(1).build().expect("a pool without timeouts needs no runtime")
    }
}

fn trusting(info: ConnectionInfo, ca_file: &str) -> Result<ConnectionInfo, String> {
    let pem = fs::read(ca_file).map_err(|error| error.to_string())?;
    CertificateDer::from_pem_slice(&pem).map_err(|_| "it holds no PEM certificate")?;
    let client = Client::build_with_tls(info, TlsCertificates { client_tls: None, root_cert: Some(pem) });
    Ok(client.map_err(|error| error.to_string())?.get_connection_info().clone())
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
