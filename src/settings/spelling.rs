//! Catches environment variables that were meant as settings but would be ignored.

use anyhow::bail;
use config::{Config, Value, ValueKind};

/// Settings under a name that the operator chooses, which the defaults therefore do not list.
pub struct Named {
    pub section: &'static str,
    keys: &'static [&'static str],
    pub advice_on_twins: &'static str,
}

pub const NAMED: [Named; 2] = [
    Named {
        section: "AUTH__CLIENTS",
        keys: &["KEY_FILE", "KEY", "TENANT", "ROLE"],
        advice_on_twins: "give the client that lower-case name in the file. If the variable's key has been in use, \
                          its records are in the tenant `default`, unless a variable set another",
    },
    Named {
        section: "RECORDS__SCOPES",
        keys: &["RETENTION", "TRACK_OPEN"],
        advice_on_twins: "set it in the file instead",
    },
];

/// The variable of every setting that has a default.
pub struct Known(Vec<String>);

impl From<&Config> for Known {
    fn from(defaults: &Config) -> Self {
        Self(variables("IDEMTOKEN".into(), &defaults.cache))
    }
}

impl Known {
    /// Leaves alone what merely shares the prefix, such as `IDEMTOKEN_URL` for a client.
    pub fn reject_near_miss(&self, typed: &str) -> anyhow::Result<()> {
        let name = typed.to_uppercase();
        let has_short_prefix = name.starts_with("IDEMTOKEN_") && !name.starts_with("IDEMTOKEN__");
        match self.with_the_words_of(&name) {
            Some(right) if right != name => {
                bail!("{typed} is not a setting; spell it {right}")
            }
            None if has_short_prefix && name.contains("__") => {
                bail!("{typed} is not a setting; the form is IDEMTOKEN__SECTION__KEY")
            }
            _ => Ok(()),
        }
    }

    fn with_the_words_of(&self, name: &str) -> Option<String> {
        let typed = words(name);
        let with_default = self.0.iter().find(|right| words(right) == typed).cloned();
        with_default.or_else(|| NAMED.iter().find_map(|named| named.variable(&typed)))
    }
}

impl Named {
    fn variable(&self, typed_words: &str) -> Option<String> {
        let name_and_key =
            typed_words.strip_prefix(&format!("IDEMTOKEN_{}_", words(self.section)))?;
        self.keys.iter().find_map(|key| {
            let name = name_and_key.strip_suffix(key)?.strip_suffix('_')?;
            Some(format!("IDEMTOKEN__{}__{name}__{key}", self.section))
        })
    }
}

fn variables(path: String, value: &Value) -> Vec<String> {
    let ValueKind::Table(table) = &value.kind else {
        return vec![path];
    };
    table
        .iter()
        .flat_map(|(key, child)| variables(format!("{path}__{}", key.to_uppercase()), child))
        .collect()
}

/// The name with every run of underscores and dots as one underscore.
fn words(name: &str) -> String {
    name.split(['_', '.'])
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()
        .join("_")
}
