//! Reads a `postgres://` URL and the environment into libpq's parameters. No error quotes the URL, as it may
//! hold a password. The client library's own reader ends the password at any `@`, adds `?host=` to the hosts
//! where libpq replaces them, and knows neither the TLS parameters nor the environment.

use std::{collections::BTreeMap, env};

use anyhow::{Context as _, anyhow, bail};
use percent_encoding::percent_decode_str;

pub type Parameters = BTreeMap<String, String>;

pub const FOR_TLS: [&str; 5] = ["sslmode", "ssl", "sslrootcert", "sslcert", "sslkey"];
pub const FOR_THE_HOST: [&str; 3] = ["host", "hostaddr", "port"];
pub const FOR_THE_LIBRARY: [&str; 15] = [
    "user",
    "password",
    "dbname",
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
/// [`for_the_library`] turns these into what it knows.
const RESPELLED: [&str; 3] = [
    "keepalives_count",
    "fallback_application_name",
    "ssl_min_protocol_version",
];
/// Providers add these for other drivers, or they tune what we do not use.
const FOR_OTHERS: [&str; 14] = [
    "sslsni",
    "sslcompression",
    "gsslib",
    "krbsrvname",
    "gssdelegation",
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

/// As in libpq, these stand in for a parameter that the URL lacks.
const READ_VARIABLES: [(&str, &str); 7] = [
    ("PGSSLMODE", "sslmode"),
    ("PGREQUIRESSL", "ssl"),
    ("PGSSLROOTCERT", "sslrootcert"),
    ("PGSSLCERT", "sslcert"),
    ("PGSSLKEY", "sslkey"),
    ("PGCHANNELBINDING", "channel_binding"),
    ("PGGSSENCMODE", "gssencmode"),
];
/// psql would follow these. If we began to, an upgrade could lead to other records.
const REFUSED_VARIABLES: [(&str, &str); 8] = [
    ("PGHOST", "host"),
    ("PGHOSTADDR", "hostaddr"),
    ("PGPORT", "port"),
    ("PGDATABASE", "dbname"),
    ("PGUSER", "user"),
    ("PGSERVICE", "service"),
    ("PGSSLCRL", "sslcrl"),
    ("PGSSLCRLDIR", "sslcrldir"),
];

pub fn read(url: &str) -> anyhow::Result<Parameters> {
    let (_, rest) = url
        .split_once("://")
        .context("store.url must start with postgres://")?;
    let mut parameters = match (as_libpq_reads(rest), as_people_paste(rest)) {
        (Ok(strict), Ok(loose)) if strict != loose => {
            bail!(
                "store.url can be read in two ways; write @ as %40, / as %2F and ? as %3F inside its parts"
            );
        }
        (Ok(parameters), _) | (_, Ok(parameters)) => parameters,
        (Err(_), Err(why)) => return Err(why),
    };
    let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
    for (name, parameter) in READ_VARIABLES {
        if let Some(value) = variable(name) {
            parameters.entry(parameter.into()).or_insert(value);
        }
    }
    for (name, parameter) in REFUSED_VARIABLES {
        let differs =
            variable(name).is_some_and(|value| (name, value.as_str()) != ("PGPORT", "5432"));
        if differs && !parameters.contains_key(parameter) {
            bail!(
                "{name} is set, which psql would follow and we do not; unset it, or put it in store.url"
            );
        }
    }
    for_the_library(parameters)
}

fn for_the_library(mut parameters: Parameters) -> anyhow::Result<Parameters> {
    for (of_libpq, of_the_library) in [
        ("keepalives_count", "keepalives_retries"),
        ("fallback_application_name", "application_name"),
    ] {
        if let Some(value) = parameters.remove(of_libpq) {
            parameters.entry(of_the_library.into()).or_insert(value);
        }
    }
    if let Some(wanted) = parameters.get_mut("target_session_attrs") {
        match wanted.as_str() {
            "any" | "read-write" => {}
            "primary" => *wanted = "read-write".into(),
            _ => {
                bail!("the store must be a primary; remove target_session_attrs from store.url");
            }
        }
    }
    if parameters
        .get("ssl_min_protocol_version")
        .is_some_and(|version| version.ends_with("1.3"))
    {
        bail!(
            "we take TLS 1.2 too; set ssl_min_protocol_version on the server, and not in store.url"
        );
    }
    Ok(parameters)
}

/// The user and the password end at the first `@`, if that comes before any `/`.
fn as_libpq_reads(rest: &str) -> anyhow::Result<Parameters> {
    let (login, rest) = rest
        .split_once('@')
        .filter(|(login, _)| !login.contains('/'))
        .unwrap_or(("", rest));
    let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
    from_parts(login, place, query)
}

/// A pasted password can hold any sign. So the query starts at the first `?` that a known parameter follows,
/// and the password ends at the last `@` before that.
fn as_people_paste(rest: &str) -> anyhow::Result<Parameters> {
    let starts_query = |query: &str| {
        query.is_empty()
            || query
                .split_once('=')
                .is_some_and(|(name, _)| is_known(name))
    };
    let mut splits = rest
        .match_indices('?')
        .map(|(at, _)| (&rest[..at], &rest[at + 1..]));
    let (base, query) = splits
        .find(|(_, query)| starts_query(query))
        .unwrap_or((rest, ""));
    let (login, place) = base.rsplit_once('@').unwrap_or(("", base));
    if place.contains('?') {
        Err(unknown_parameter())
    } else {
        from_parts(login, place, query)
    }
}

fn from_parts(login: &str, place: &str, query: &str) -> anyhow::Result<Parameters> {
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (authority, dbname) = place.split_once('/').unwrap_or((place, ""));
    let (hosts, ports): (Vec<_>, Vec<_>) = authority
        .split(',')
        .map(host_and_port)
        .collect::<Result<_, _>>()?;
    let (hosts, ports) = (hosts.join(","), ports.join(","));
    let mut parameters = Parameters::new();
    for (name, value) in [
        ("user", user),
        ("password", password),
        ("host", &hosts),
        ("port", &ports),
        ("dbname", dbname),
    ] {
        if !value.trim_matches(',').is_empty() {
            parameters.insert(name.into(), decode(value)?);
        }
    }
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').ok_or_else(unknown_parameter)?;
        let name = Some(decode(name)?)
            .filter(|name| is_known(name))
            .ok_or_else(unknown_parameter)?;
        parameters.insert(name, decode(value)?);
    }
    Ok(parameters)
}

fn host_and_port(text: &str) -> anyhow::Result<(&str, &str)> {
    let (host, port) = match text.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((address, rest)) => (address, rest.strip_prefix(':').unwrap_or(rest)),
        None => text.split_once(':').unwrap_or((text, "")),
    };
    let is_host = host
        .chars()
        .all(|sign| sign.is_alphanumeric() || ".-_:%".contains(sign));
    let is_port = port.is_empty() || port.parse::<u16>().is_ok();
    if is_host && is_port {
        Ok((host, port))
    } else {
        bail!("store.url has a bad host or port")
    }
}

fn is_known(name: &str) -> bool {
    [
        &FOR_TLS[..],
        &FOR_THE_HOST,
        &FOR_THE_LIBRARY,
        &RESPELLED,
        &FOR_OTHERS,
    ]
    .concat()
    .contains(&name)
}

fn unknown_parameter() -> anyhow::Error {
    let known = [&FOR_TLS[..], &FOR_THE_HOST, &FOR_THE_LIBRARY]
        .concat()
        .join(", ");
    anyhow!("store.url has a parameter that is not known or has no value; it takes: {known}")
}

fn decode(part: &str) -> anyhow::Result<String> {
    Ok(percent_decode_str(part)
        .decode_utf8()
        .map_err(|_| anyhow!("store.url has a bad % escape"))?
        .into())
}
