//! Catches environment variables that were meant as settings but would be ignored.

use std::ffi::OsString;

use config::{Value, ValueKind};

/// Settings under a name that the operator chooses, which the defaults therefore do not list.
const NAMED: [(&str, &[&str]); 2] =
    [("AUTH__CLIENTS", &["KEY_FILE", "KEY", "TENANT", "ROLE"]), ("RECORDS__SCOPES", &["RETENTION"])];

/// Leaves alone what merely shares the prefix, such as the `IDEMTOKEN_PORT` that Kubernetes injects.
pub fn reject_near_misses(defaults: &Value, names: impl Iterator<Item = OsString>) -> Result<(), String> {
    let known = variables("IDEMTOKEN".into(), defaults);
    for name in names {
        let name = name.to_string_lossy();
        let upper = name.to_uppercase();
        let words = words(&upper);
        let meant = known.iter().find(|right| self::words(right) == words).cloned();
        match meant.or_else(|| named_variable(&words)) {
            Some(right) if right != upper => {
                return Err(format!("{name} is not a setting; spell it {right}"));
            }
            None if upper.starts_with("IDEMTOKEN_") && upper.find("__") > Some("IDEMTOKEN".len()) => {
                return Err(format!("{name} is not a setting; the form is IDEMTOKEN__SECTION__KEY"));
            }
            _ => {}
        }
    }
    Ok(())
}

fn variables(path: String, value: &Value) -> Vec<String> {
    let ValueKind::Table(table) = &value.kind else { return vec![path] };
    let children = table.iter();
    children.flat_map(|(key, child)| variables(format!("{path}__{}", key.to_uppercase()), child)).collect()
}

fn named_variable(words: &str) -> Option<String> {
    NAMED.iter().find_map(|(section, keys)| {
        let rest = words.strip_prefix(&format!("IDEMTOKEN_{}_", self::words(section)))?;
        keys.iter().find_map(|key| {
            let name = rest.strip_suffix(key)?.strip_suffix('_')?;
            Some(format!("IDEMTOKEN__{section}__{name}__{key}"))
        })
    })
}

/// The name with every run of underscores and dots as one underscore.
fn words(name: &str) -> String {
    name.split(['_', '.']).filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_")
}
