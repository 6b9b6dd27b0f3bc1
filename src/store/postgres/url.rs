//! Reads a `postgres://` URL as libpq does. No error quotes it, as it may hold a password.

use percent_encoding::percent_decode_str;
use tokio_postgres::{
    Config,
    config::{SslMode, TargetSessionAttrs},
};

use super::{link::Dialer, trust::Trust};
use crate::{
    settings::{self, password},
    store::tls,
};

const READ_HERE: [&str; 5] = ["sslmode", "ssl", "sslrootcert", "sslcert", "sslkey"];
const READ_BY_THE_LIBRARY: [&str; 18] = [
    "user",
    "password",
    "dbname",
    "host",
    "hostaddr",
    "port",
    "options",
    "application_name",
    "sslnegotiation",
    "channel_binding",
    "target_session_attrs",
    "load_balance_hosts",
    "connect_timeout",
    "tcp_user_timeout",
    "keepalives",
    "keepalives_idle",
    "keepalives_interval",
    "keepalives_retries",
];
/// Providers add these for other drivers.
const IGNORED: [&str; 9] = [
    "pgbouncer",
    "supa",
    "schema",
    "connection_limit",
    "pool_timeout",
    "pool_mode",
    "gssencmode",
    "client_encoding",
    "uselibpqcompat",
];

/// Returns the dialer, and the URL without its credentials and its query.
pub fn parse(url: &str, store: &settings::Store) -> Result<(Dialer, String), String> {
    let (base, query) = split_query(url);
    let (scheme, rest) = base.split_once("://").ok_or("store.url must start with postgres://")?;
    let (credentials, place) = rest.rsplit_once('@').unwrap_or(("", rest));
    let parameters: Vec<_> = query.split('&').filter_map(|parameter| parameter.split_once('=')).collect();
    if place.contains(['?', '#', '=']) || parameters.iter().any(|(name, _)| !is_known(name)) {
        let known = [&READ_HERE[..], &READ_BY_THE_LIBRARY].concat().join(", ");
        return Err(format!("store.url has a parameter that is not known; it takes: {known}"));
    }

    let passed_on = parameters.iter().filter(|(name, _)| READ_BY_THE_LIBRARY.contains(name));
    let passed_on: Vec<_> = passed_on.map(|(name, value)| format!("{name}={value}")).collect();
    let mut config: Config = format!("postgres://{place}?{}", passed_on.join("&"))
        .parse()
        .map_err(|_| "store.url has a bad host, port or parameter value")?;
    log_in(&mut config, credentials, store)?;
    if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
        return Err("store.url needs a host, as in postgres://USER@HOST/DATABASE".into());
    }
    if config.get_application_name().is_none() {
        config.application_name("idemtoken");
    }
    // Of several hosts, this finds the primary.
    if config.get_hosts().len() > 1 {
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
    }

    let value = |wanted| parameters.iter().rfind(|(name, _)| *name == wanted).map(|(_, value)| decode(value));
    let mut files = store.clone();
    let mut mode = value("sslmode").or(value("ssl").filter(|ssl| ssl == "true").map(|_| "require".into()));
    match value("sslrootcert") {
        Some(system) if system == "system" => mode = mode.or(Some("verify-full".into())),
        Some(file) => files.ca_file = file,
        None => {}
    }
    files.client_cert_file = value("sslcert").unwrap_or(files.client_cert_file);
    files.client_key_file = value("sslkey").unwrap_or(files.client_key_file);
    let files = tls::Files::read(&files)?;

    let (ssl_mode, trust) = tls_mode(mode.as_deref(), files.authorities.is_some())?;
    config.ssl_mode(ssl_mode);
    Ok((Dialer { config, tls: trust.connector(files)? }, format!("{scheme}://{place}")))
}

/// A password can hold a `?`, so the query starts at the first one that a known parameter follows.
fn split_query(url: &str) -> (&str, &str) {
    let mut splits = url.match_indices('?').map(|(at, _)| (&url[..at], &url[at + 1..]));
    let starts_with_known =
        |query: &str| query.is_empty() || query.split_once('=').is_some_and(|(name, _)| is_known(name));
    splits.find(|(_, query)| starts_with_known(query)).unwrap_or((url, ""))
}

fn is_known(name: &str) -> bool {
    READ_HERE.contains(&name) || READ_BY_THE_LIBRARY.contains(&name) || IGNORED.contains(&name)
}

fn log_in(config: &mut Config, credentials: &str, store: &settings::Store) -> Result<(), String> {
    let (user, in_url) = credentials.split_once(':').unwrap_or((credentials, ""));
    if !user.is_empty() {
        config.user(decode(user));
    }
    let given = config.get_password().map_or_else(|| decode(in_url), |bytes| String::from_utf8_lossy(bytes).into());
    let password = password(&given, &store.password_file, "store.password_file")?;
    if !password.is_empty() {
        config.password(password);
    }
    Ok(())
}

/// As in libpq, naming a CA makes every mode check the certificate against it.
fn tls_mode(mode: Option<&str>, has_ca: bool) -> Result<(SslMode, Trust), &'static str> {
    let unless_ca = if has_ca { Trust::Signed } else { Trust::Anyone };
    match mode.unwrap_or("prefer") {
        "disable" => Ok((SslMode::Disable, Trust::Anyone)),
        // libpq would go on without TLS here, which would make the CA pointless.
        "allow" | "prefer" if has_ca => Ok((SslMode::Require, Trust::Signed)),
        "allow" | "prefer" => Ok((SslMode::Prefer, Trust::Anyone)),
        "require" => Ok((SslMode::Require, unless_ca)),
        "verify-ca" if has_ca => Ok((SslMode::Require, Trust::Signed)),
        "verify-ca" => Err("sslmode=verify-ca needs store.ca_file or sslrootcert; for a public CA, use verify-full"),
        "verify-full" => Ok((SslMode::Require, Trust::SignedAndNamed)),
        _ => Err("sslmode in store.url must be disable, allow, prefer, require, verify-ca or verify-full"),
    }
}

fn decode(part: &str) -> String {
    percent_decode_str(part).decode_utf8_lossy().into()
}
