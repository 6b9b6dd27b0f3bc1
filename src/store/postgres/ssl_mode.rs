//! How much TLS a URL asks for. Where it asks in two ways, the stricter one counts.

use std::env;

use anyhow::{anyhow, bail};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{trust::Trust, url::Parameters};
use crate::{settings, store::tls};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Mode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

pub fn of(
    parameters: &Parameters,
    store: &settings::Store,
) -> anyhow::Result<(SslMode, MakeRustlsConnect)> {
    let value = |name: &str| parameters.get(name).cloned();
    if value("gssencmode").is_some_and(|mode| mode == "require") {
        bail!("store.url asks for GSSAPI encryption, which we lack; use sslmode=verify-full");
    }
    let trusts_system = value("sslrootcert").is_some_and(|file| file == "system");
    let asked = [
        value("sslmode").map(|name| named(&name)).transpose()?,
        value("ssl").map_or(Ok(None), |ssl| switched(&ssl))?,
    ];
    let mode = asked
        .into_iter()
        .chain([trusts_system.then_some(Mode::VerifyFull)])
        .flatten()
        .max()
        .unwrap_or(Mode::Prefer);

    let mut files = store.clone();
    files.ca_file = value("sslrootcert")
        .filter(|_| !trusts_system)
        .unwrap_or(files.ca_file);
    if files.ca_file.is_empty() && mode >= Mode::Require && !trusts_system {
        let of_libpq = env::var("HOME").map(|home| format!("{home}/.postgresql/root.crt"));
        files.ca_file = of_libpq
            .ok()
            .filter(|file| std::fs::exists(file).unwrap_or(false))
            .unwrap_or_default();
    }
    files.client_cert_file = value("sslcert").unwrap_or(files.client_cert_file);
    files.client_key_file = value("sslkey").unwrap_or(files.client_key_file);
    let files = tls::Files::read(&files)?;

    let (ssl_mode, trust) = match (mode, files.authorities.is_some()) {
        (Mode::Disable, _) => (SslMode::Disable, Trust::Anyone),
        (Mode::VerifyFull, _) => (SslMode::Require, Trust::SignedAndNamed),
        // As in libpq, naming a CA makes every mode check against it. Going on without TLS would make that pointless.
        (_, true) => (SslMode::Require, Trust::Signed),
        (Mode::Prefer, false) => (SslMode::Prefer, Trust::Anyone),
        (Mode::Require, false) => (SslMode::Require, Trust::Anyone),
        (Mode::VerifyCa, false) => {
            bail!(
                "sslmode=verify-ca needs store.ca_file or sslrootcert; for a public CA, use verify-full"
            );
        }
    };
    Ok((ssl_mode, trust.connector(files)?))
}

fn named(name: &str) -> anyhow::Result<Mode> {
    match name {
        "disable" => Ok(Mode::Disable),
        "allow" | "prefer" => Ok(Mode::Prefer),
        "require" => Ok(Mode::Require),
        "verify-ca" => Ok(Mode::VerifyCa),
        "verify-full" => Ok(Mode::VerifyFull),
        _ => bail!(
            "sslmode or PGSSLMODE must be disable, allow, prefer, require, verify-ca or verify-full"
        ),
    }
}

/// `ssl=`, as other drivers spell it. It never asks for less than the default.
fn switched(value: &str) -> anyhow::Result<Option<Mode>> {
    match value.to_lowercase().replace('_', "-").as_str() {
        "false" | "0" | "off" | "no" | "disable" | "allow" | "prefer" => Ok(None),
        "true" | "1" | "on" | "yes" | "required" | "no-verify" => Ok(Some(Mode::Require)),
        other => named(other)
            .map(Some)
            .map_err(|_| anyhow!("ssl= in store.url has a value that is not known; use sslmode=")),
    }
}
