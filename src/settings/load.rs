//! Layers the defaults, the file and the environment, and explains what is wrong without quoting values.

use std::{env, path::Path};

use anyhow::bail;
use config::{Config, ConfigError, Environment, File, FileFormat::Toml};

use super::{Settings, environment};

const DEFAULTS: &str = include_str!("../../config/default.toml");
const CONTAINER_DEFAULTS: &str = include_str!("../../config/container.toml");

pub fn load(file: Option<&Path>) -> anyhow::Result<Settings> {
    let mut defaults = Config::builder().add_source(File::from_str(DEFAULTS, Toml));
    if env::var_os("IDEMTOKEN_CONTAINER").is_some() {
        defaults = defaults.add_source(File::from_str(CONTAINER_DEFAULTS, Toml));
    }
    let defaults = defaults.build().map_err(explained)?;
    let file = Config::builder().add_source(Vec::from_iter(
        file.map(|path| File::from(path).format(Toml)),
    ));
    let file = file.build().map_err(explained)?;
    let variables = environment::read(&defaults, &file)?;
    let environment = Environment::with_prefix("IDEMTOKEN")
        .separator("__")
        .source(Some(variables.values));

    let layers = Config::builder()
        .add_source(defaults)
        .add_source(file)
        .add_source(environment);
    let settings: Settings = layers
        .build()
        .and_then(Config::try_deserialize)
        .map_err(explained)?;
    if let Some(name) = variables
        .blank_key
        .filter(|_| settings.auth.clients.is_empty() && !settings.auth.allow_anonymous)
    {
        bail!("{name} is blank, and no other API key is set; give it a value, or remove it");
    }
    check_together(&settings)?;
    Ok(settings)
}

/// The settings of a migration's target. The source's credentials and the environment are no part of them.
/// Its key prefix is the source's, unless the file has another.
pub fn load_target(url: &str, file: Option<&Path>, key_prefix: &str) -> anyhow::Result<Settings> {
    let load = || {
        Config::builder()
            .add_source(File::from_str(DEFAULTS, Toml))
            .add_source(
                Config::builder()
                    .set_override("store.key_prefix", key_prefix)?
                    .build()?,
            )
            .add_source(Vec::from_iter(
                file.map(|path| File::from(path).format(Toml)),
            ))
            .set_override("store.url", url)?
            .build()?
            .try_deserialize()
    };
    load().map_err(explained)
}

fn check_together(Settings { fields, limits, .. }: &Settings) -> anyhow::Result<()> {
    let scope_length = fields.scope.default.chars().count() as u32;
    for (name, default, least, max) in [
        ("scope", scope_length, 1, fields.scope.max),
        (
            "ttl_seconds",
            fields.ttl_seconds.default,
            1,
            fields.ttl_seconds.max,
        ),
        ("max_live", fields.max_live.default, 1, fields.max_live.max),
        ("wait_ms", fields.wait_ms.default, 0, fields.wait_ms.max),
    ] {
        if !(least..=max).contains(&default) {
            bail!("fields.{name}.default must be within {least} and fields.{name}.max");
        }
    }
    if fields.attempt.min > fields.attempt.max {
        bail!("fields.attempt.min must not be above fields.attempt.max");
    }
    // A completed result has to fit once as a request and once as a reply.
    if limits.buffered_bytes / 2 < limits.body_bytes {
        bail!("limits.buffered_bytes must be at least twice limits.body_bytes");
    }
    Ok(())
}

fn explained(error: ConfigError) -> anyhow::Error {
    anyhow::Error::msg(explain(error))
}

fn explain(error: ConfigError) -> String {
    match error {
        ConfigError::FileParse { uri, cause } => {
            // The lines between the first and the last quote the file.
            let text = cause.to_string();
            let mut parts: Vec<_> = text.lines().take(1).chain(text.lines().last()).collect();
            parts.dedup();
            let file = uri.unwrap_or_default();
            format!(
                "{file}: {}; text needs quotes in TOML, even if it is all digits",
                parts.join(": ")
            )
        }
        ConfigError::Type { key, expected, .. } => {
            format!("setting {}: expected {expected}", key.unwrap_or_default())
        }
        ConfigError::At {
            error,
            key: Some(key),
            ..
        } => format!("setting {key}: {}", explain(*error)),
        ConfigError::At { error, .. } => explain(*error),
        ConfigError::Message(text) if text.starts_with("invalid ") => {
            match text.rsplit_once(", expected ") {
                Some((_, kind)) if !kind.starts_with("struct") => format!("expected {kind}"),
                _ => "expected a section with settings in it, not a value".into(),
            }
        }
        ConfigError::Message(text) => text.replace("unknown field", "unknown setting"),
        other => other.to_string(),
    }
}
