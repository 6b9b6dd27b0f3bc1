//! A record expires by the retention that it was written with. So the metadata notes each retention that has been in
//! use, and raising one does not make an expired key look new.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{settings::Records, store::Millis};

/// An instance notes its retentions as in use for this long, and does so again when half of that is left.
const NOTED_AHEAD: Millis = 10_000;
/// Beyond this many notes, the oldest are folded together. That can only make a key forgotten sooner.
const MOST_NOTES: usize = 4;

/// How long one instance keeps the records of each scope.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Retentions {
    default: Millis,
    scopes: BTreeMap<String, Millis>,
}

/// The oldest note is first.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct RetentionsUsed(Vec<Note>);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Note {
    #[serde(flatten)]
    retentions: Retentions,
    until: Millis,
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

    pub fn longest(&self) -> Millis {
        self.scopes
            .values()
            .copied()
            .fold(self.default, Millis::max)
    }

    fn scopes_of_either<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a String> {
        self.scopes.keys().chain(other.scopes.keys())
    }

    fn are_never_longer_than(&self, other: &Self) -> bool {
        let mut scopes = self.scopes_of_either(other);
        self.default <= other.default
            && scopes.all(|scope| self.of_scope(scope) <= other.of_scope(scope))
    }

    fn shortest_with(&self, other: &Self) -> Self {
        let default = self.default.min(other.default);
        let shortest = |scope: &String| {
            (
                scope.clone(),
                self.of_scope(scope).min(other.of_scope(scope)),
            )
        };
        let scopes = self.scopes_of_either(other).map(shortest);
        Self {
            default,
            scopes: scopes.filter(|(_, time)| *time != default).collect(),
        }
    }
}

impl RetentionsUsed {
    /// Returns until when records may be written with these retentions.
    pub fn note(&mut self, own: &Retentions, now: Millis) -> Millis {
        let notes = &mut self.0;
        let covers_own = |note: &&Note| {
            note.until >= now + NOTED_AHEAD / 2 && note.retentions.are_never_longer_than(own)
        };
        if let Some(note) = notes.iter().rfind(covers_own) {
            return note.until;
        }
        let until = now + NOTED_AHEAD;
        notes.retain(|note| note.until > until || !own.are_never_longer_than(&note.retentions));
        notes.push(Note {
            retentions: own.clone(),
            until,
        });
        notes.sort_by_key(|note| note.until);
        while notes.len() > MOST_NOTES {
            let oldest = notes.remove(0);
            notes[0].retentions = notes[0].retentions.shortest_with(&oldest.retentions);
        }
        until
    }

    /// How long any record of the scope is sure to be kept, if it was written at this time or later.
    pub fn shortest(&self, scope: &str, written_from: Millis) -> Millis {
        let in_use = self.0.iter().filter(|note| note.until >= written_from);
        let retentions = in_use.map(|note| note.retentions.of_scope(scope));
        retentions.min().unwrap_or(Millis::MAX)
    }

    /// Of the latest note.
    pub fn longest(&self) -> Millis {
        self.0.last().map_or(0, |note| note.retentions.longest())
    }

    pub fn noted_until(&self) -> Millis {
        self.0.iter().map(|note| note.until).max().unwrap_or(0)
    }

    /// A note that is further ahead comes from a clock that has been set back.
    pub fn time_left(&self, now: Millis) -> Millis {
        self.noted_until().saturating_sub(now).min(NOTED_AHEAD)
    }

    pub fn set_back_to(&mut self, now: Millis) {
        for note in &mut self.0 {
            note.until = note.until.min(now + NOTED_AHEAD);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_changes_keep_few_notes_and_never_promise_more_than_was_kept() {
        let mut used = RetentionsUsed::default();
        let mut own = Retentions {
            default: 1000,
            scopes: BTreeMap::new(),
        };
        let deployed_at = |deploy: Millis| deploy * 60_000;
        for deploy in 0..30 {
            own.scopes.insert(deploy.to_string(), 9000);
            used.note(&own, deployed_at(deploy));
        }
        assert_eq!(used.0.len(), MOST_NOTES);
        for deploy in 1..30 {
            assert_eq!(
                used.shortest(&deploy.to_string(), deployed_at(deploy - 1)),
                1000
            );
        }
        assert_eq!(used.shortest("0", 0), 9000);
        assert_eq!(used.shortest("29", deployed_at(29)), 9000);
    }
}
