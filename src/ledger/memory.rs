//! What a store keeps about its own past, and how that follows from what the store shows. No I/O.
//!
//! Its heart is the *moment*: the store has lost nothing that was written from then on.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    settings::Records,
    store::{History, Millis, Shown, StoreError},
};

const VERSION: u8 = 2;
/// An instance notes its retentions as in use for this long, and does so again when half of that is left.
const NOTED_AHEAD: Millis = 10_000;

/// Stored as JSON, with these names. Times are milliseconds since 1970, and a history is in hex.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    version: u8,
    #[serde(flatten)]
    pub moment: Moment,
    /// The history and the count of evictions under which the moment holds.
    history: Option<String>,
    evictions: u64,
    /// The histories of other stores, whose tokens came by a migration and count as this history's.
    adopted: Vec<String>,
    retentions: Vec<InUse>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Moment {
    pub since: Millis,
    pub cause: Cause,
}

/// Why the store does not remember further back.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Cause {
    #[default]
    New,
    History,
    Eviction,
}

impl Cause {
    pub fn describe(self) -> &'static str {
        match self {
            Self::New => "the store was new or emptied",
            Self::History => "the store was restarted, promoted or restored",
            Self::Eviction => {
                "Redis evicted keys, and no key is granted for as long as it evicts; \
                               give it more memory, and set maxmemory-policy noeviction"
            }
        }
    }
}

/// How long one instance keeps the records of each scope.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Retentions {
    default: Millis,
    scopes: BTreeMap<String, Millis>,
}

impl Retentions {
    pub fn of(records: &Records) -> Self {
        let scopes = records.scope_retentions();
        Self {
            default: records.retention.as_millis() as Millis,
            scopes: scopes
                .map(|(name, time)| (name.clone(), time.as_millis() as Millis))
                .collect(),
        }
    }

    pub fn of_scope(&self, scope: &str) -> Millis {
        self.scopes.get(scope).copied().unwrap_or(self.default)
    }
}

/// A record expires by the retention that it was written with, so the store keeps every one that was ever used.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct InUse {
    #[serde(flatten)]
    retentions: Retentions,
    until: Millis,
}

impl Memory {
    /// None if the store has none.
    pub fn decode(bytes: &[u8]) -> Result<Option<Self>, StoreError> {
        match bytes {
            [] => Ok(None),
            [1, rest @ ..] => Self::from_version_1(rest)
                .map(Some)
                .ok_or(StoreError::Unreadable),
            json => match serde_json::from_slice(json) {
                Ok(
                    memory @ Self {
                        version: VERSION, ..
                    },
                ) => Ok(Some(memory)),
                _ => Err(StoreError::Unreadable),
            },
        }
    }

    /// Redis's migration. The SQL stores have theirs in SQL.
    /// Version 1 has the moment in 6 bytes, a byte that is not used, and the history after a length byte.
    fn from_version_1(bytes: &[u8]) -> Option<Self> {
        let &[a, b, c, d, e, f, _may_go_back, _length, ref history @ ..] = bytes else {
            return None;
        };
        Some(Self {
            history: history.try_into().ok().map(|mark| History(mark).to_text()),
            ..Self::starting_at(Millis::from_be_bytes([0, 0, a, b, c, d, e, f]))
        })
    }

    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("its keys are text")
    }

    fn starting_at(since: Millis) -> Self {
        Self {
            version: VERSION,
            moment: Moment {
                since,
                cause: Cause::New,
            },
            history: None,
            evictions: 0,
            adopted: Vec::new(),
            retentions: Vec::new(),
        }
    }

    /// The memory that is true of the store as it shows itself now.
    pub fn updated(kept: Option<Self>, shown: &Shown, now: Millis, assume_durable: bool) -> Self {
        let history = shown.history.map(History::to_text);
        // A write in this same millisecond may be lost too.
        let next = now + 1;
        let overlap = if assume_durable { 0 } else { shown.overlap };
        let restart = match &kept {
            None => Some((next + overlap, Cause::New)),
            Some(kept) if kept.history != history && !assume_durable => {
                Some((next + overlap, Cause::History))
            }
            Some(kept) if kept.evictions != shown.evictions => Some((next, Cause::Eviction)),
            Some(_) => None,
        };
        let mut memory = kept.unwrap_or_else(|| Self::starting_at(0));
        if let Some((since, cause)) = restart {
            memory.start_again(Moment { since, cause });
        }
        Self {
            history,
            evictions: shown.evictions,
            ..memory
        }
    }

    /// The moment never goes back.
    pub fn start_again(&mut self, moment: Moment) {
        self.adopted.clear();
        if moment.since > self.moment.since {
            self.moment = moment;
        }
    }

    /// Returns until when records may be written with these retentions.
    pub fn note_in_use(&mut self, own: &Retentions, now: Millis) -> Millis {
        let noted = self
            .retentions
            .iter()
            .find(|noted| noted.retentions == *own);
        if let Some(noted) = noted.filter(|noted| noted.until >= now + NOTED_AHEAD / 2) {
            return noted.until;
        }
        let until = now + NOTED_AHEAD;
        self.retentions.retain(|noted| noted.retentions != *own);
        self.retentions.push(InUse {
            retentions: own.clone(),
            until,
        });
        until
    }

    /// How long any record of the scope is sure to be kept, if it was written at this time or later.
    pub fn shortest_retention(&self, scope: &str, written_from: Millis) -> Option<Millis> {
        let in_use = self
            .retentions
            .iter()
            .filter(|noted| noted.until >= written_from);
        in_use.map(|noted| noted.retentions.of_scope(scope)).min()
    }

    pub fn has_adopted(&self, history: History) -> bool {
        !self.adopted.is_empty() && self.adopted.contains(&history.to_text())
    }

    /// Takes over what is true of a store whose records have all been copied to this one.
    pub fn inherit(&mut self, sources: &[Self]) {
        let moments = sources.iter().map(|source| source.moment);
        // A store that was merely new has lost nothing of its own.
        let own = Some(self.moment).filter(|own| own.cause != Cause::New);
        self.moment = moments
            .chain(own)
            .max_by_key(|moment| moment.since)
            .unwrap_or(self.moment);
        for source in sources {
            self.adopted
                .extend(source.history.iter().chain(&source.adopted).cloned());
            self.retentions.extend(source.retentions.iter().cloned());
        }
        self.adopted.sort();
        self.adopted.dedup();
    }
}
