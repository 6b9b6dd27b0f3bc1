//! Picks the environment variables that are settings, and tidies them. A slip that would select other
//! records is refused instead: someone may already store under the odd spelling.

use std::{collections::HashMap, env};

use anyhow::{anyhow, bail};
use config::Config;

use super::spelling;

const PREFIX: &str = "IDEMTOKEN__";
const KEY_PREFIX: &str = "IDEMTOKEN__STORE__KEY_PREFIX";
const STORE_URL: &str = "IDEMTOKEN__STORE__URL";
/// Spacing can be a part of these.
const EXACT: [&str; 2] = [
    "IDEMTOKEN__STORE__SENTINEL_PASSWORD",
    "IDEMTOKEN__FIELDS__SCOPE__DEFAULT",
];

#[derive(Default)]
pub struct Variables {
    pub values: HashMap<String, String>,
    /// A client's key that was left blank. Taken as unset, it could leave the service with no keys at all.
    pub blank_key: Option<String>,
}

pub fn read(defaults: &Config, file: &Config) -> anyhow::Result<Variables> {
    let known = spelling::Known::from(defaults);
    let mut variables = Variables::default();
    for (name, value) in env::vars_os() {
        let typed = name.to_string_lossy();
        let name = typed.to_uppercase();
        if !name.starts_with("IDEMTOKEN") || is_injected(&name, &value.to_string_lossy()) {
            continue;
        }
        let is_blank = value.to_str().is_some_and(|value| value.trim().is_empty());
        if !is_blank {
            known.reject_near_miss(&typed)?;
        }
        if !name.starts_with(PREFIX) {
            continue;
        }
        let value = value
            .into_string()
            .map_err(|_| anyhow!("{typed} is not UTF-8 text"))?;
        if name == KEY_PREFIX || is_client_setting(&name, "TENANT") {
            reject_odd_name(&name, &value)?;
        }
        // Unset, a blank URL would choose the default SQLite file.
        let keeps_blank = name == STORE_URL && file.get_string("store.url").is_err();
        if is_blank && !keeps_blank {
            if is_client_setting(&name, "KEY") || is_client_setting(&name, "KEY_FILE") {
                variables.blank_key = Some(name);
            }
            continue;
        }
        reject_twin(&name, file)?;
        let value = if EXACT.contains(&name.as_str()) {
            value.trim_end_matches(['\r', '\n'])
        } else {
            value.trim()
        };
        variables.values.insert(name, value.into());
    }
    Ok(variables)
}

/// Kubernetes and Docker links make variables from the names of services, and a name can be anything.
fn is_injected(name: &str, value: &str) -> bool {
    let is_port_detail = |rest: &str| rest.starts_with(|first: char| first.is_ascii_digit());
    let is_link = ["tcp://", "udp://", "sctp://"]
        .iter()
        .any(|scheme| value.starts_with(scheme));
    let is_named_setting = spelling::NAMED
        .iter()
        .any(|named| name.starts_with(&format!("{PREFIX}{}__", named.section)));
    let is_from_a_service = name.ends_with("_SERVICE_HOST")
        || name.contains("_SERVICE_PORT")
        || name.split("_PORT_").skip(1).any(is_port_detail)
        || name.ends_with("_PORT") && is_link
        || name.contains("_ENV_");
    is_from_a_service && !is_named_setting
}

fn is_client_setting(name: &str, key: &str) -> bool {
    name.starts_with("IDEMTOKEN__AUTH__CLIENTS__") && name.rsplit("__").next() == Some(key)
}

/// The key prefix and a tenant are a part of every record's name.
fn reject_odd_name(name: &str, value: &str) -> anyhow::Result<()> {
    let slip = if value.trim().is_empty() {
        "is blank"
    } else if value.trim().starts_with(['"', '\'']) {
        "has quotes in its value"
    } else if name == KEY_PREFIX && value != value.trim() {
        "has spacing or a line end around its value"
    } else {
        return Ok(());
    };
    bail!(
        "{name} {slip}, which would select other records; correct or remove it. If records are already stored \
         under exactly this value, move it to a --config file, where it is taken as written, as in key_prefix = \"\""
    )
}

/// A variable names a client or a scope in lower case, so it would not override `Orders` in the file,
/// but add `orders` beside it.
fn reject_twin(variable: &str, file: &Config) -> anyhow::Result<()> {
    for named in &spelling::NAMED {
        let Some(rest) = variable.strip_prefix(&format!("{PREFIX}{}__", named.section)) else {
            continue;
        };
        let name = rest.split("__").next().unwrap_or_default().to_lowercase();
        let section = named.section.to_lowercase().replace("__", ".");
        let in_file = file.get_table(&section).unwrap_or_default();
        let is_twin = |other: &&String| other.to_lowercase().replace(['-', '.', ' '], "_") == name;
        if !in_file.contains_key(&name)
            && let Some(twin) = in_file.keys().find(is_twin)
        {
            bail!(
                "{variable} would add {section}.{name} beside the file's {section}.{twin}, not override it; {}",
                named.advice_on_twins
            );
        }
    }
    Ok(())
}
