//! What follows from the metadata for one key that is about to be granted, or to be called unused.

#[cfg(test)]
mod tests;

use std::{ops::RangeInclusive, sync::Arc};

use super::{
    doubts::{Doubts, Moment},
    metadata::Metadata,
};
use crate::{
    ledger::{Found, Record, Refusal},
    store::{Millis, Observation, Precondition},
};

/// A call waits this long for the store's clock to reach its `first_sent_at`.
pub const MOST_AHEAD: Millis = 5_000;

#[derive(Clone, Copy)]
pub enum Verdict {
    /// What the store has is all that has happened.
    Trusted,
    /// The token is from another history.
    Void,
    /// The key's record is from before a loss, so it may have had holders since. The usual rules still hold for it.
    Outdated,
    /// A loss may have taken the key's record, even while its holder was at work.
    Forgotten(Moment),
    /// The key's record may have expired, which it does only after its lease.
    Expired,
    /// There is no verdict yet. Ask again after this time.
    Later(Millis),
}

pub struct Key<'a> {
    pub scope: &'a str,
    /// A key without it is *plain*.
    pub first_sent_at: Option<Millis>,
    /// That of this instance.
    pub retention: Millis,
}

/// Metadata that is up to date, as one instance reads it.
pub struct ShardView {
    pub metadata: Metadata,
    /// What the store shows while this metadata holds.
    pub observation: Arc<Observation>,
    /// The store's time when it showed that.
    pub seen_at: Millis,
    /// After this time, the metadata lacks the retentions of this instance.
    pub good_until: Millis,
    pub assume_durable: bool,
    /// What the store had before this metadata. None if it had none.
    pub doubts_before: Option<Doubts>,
}

impl ShardView {
    pub fn doubts(&self) -> Doubts {
        self.metadata.losses.doubts(self.assume_durable)
    }

    /// The precondition under which the key can be written without a read, if there is one.
    pub fn guess(&self, key: &Key<'_>) -> Option<Precondition> {
        let clock = match key.first_sent_at {
            Some(time) => self.trusted_during(key, time, time).ok()?,
            // The first one reads, so that it is noted.
            None if !self.metadata.has_served_plain_keys => return None,
            None => {
                self.takes_plain_keys(key.retention).ok()?;
                let pause = self.doubts().pause(key.retention);
                pause.map_or(0, |ended| ended.until)..=self.good_until
            }
        };
        Some(self.precondition(clock))
    }

    /// The verdict at the time when this was seen, and the precondition of a write that rests on it.
    pub fn judge(&self, key: &Key<'_>, found: &Found) -> Result<(Verdict, Precondition), Refusal> {
        let now = self.seen_at;
        // After a whole retention, another holder could have come and gone.
        let retention = self.metadata.retentions.shortest(key.scope, now);
        let last = now + retention.min(key.retention) - 1;
        let unchanged = || self.precondition(0..=last.min(self.good_until));
        // A takeover tells its holder to look first, so no doubt stops one.
        if found.is_granted() {
            return Ok((self.trusted_or_outdated(found), unchanged()));
        }
        let Some(first_sent_at) = key.first_sent_at else {
            self.takes_plain_keys(key.retention)?;
            return Ok((self.trusted_or_outdated(found), unchanged()));
        };
        if first_sent_at > now + MOST_AHEAD {
            return Err(Refusal::FirstSentAhead(first_sent_at - now));
        }
        // A record from before that time could be lost, and the key would still look newer than the loss.
        if first_sent_at > now {
            return Ok((Verdict::Later(first_sent_at - now), unchanged()));
        }
        Ok(
            match self.trusted_during(key, first_sent_at, unused_before(first_sent_at, found)) {
                Ok(clock) if clock.contains(&now) => (Verdict::Trusted, self.precondition(clock)),
                Ok(_) => (Verdict::Expired, unchanged()),
                Err(loss) => (Verdict::Forgotten(loss), unchanged()),
            },
        )
    }

    fn trusted_or_outdated(&self, found: &Found) -> Verdict {
        match found {
            Found::Record(stored) if stored.used_at() < self.doubts().moment().since => {
                Verdict::Outdated
            }
            _ => Verdict::Trusted,
        }
    }

    /// The times at which the store is sure to have any record of a key that was not used before `unused_before`.
    fn trusted_during(
        &self,
        key: &Key<'_>,
        first_sent_at: Millis,
        unused_before: Millis,
    ) -> Result<RangeInclusive<Millis>, Moment> {
        let moment = self.doubts().moment();
        if unused_before < moment.since {
            return Err(moment);
        }
        let retention = self.metadata.retentions.shortest(key.scope, unused_before);
        // A record is gone in the very millisecond of its expiry.
        let last = unused_before + retention.min(key.retention) - 1;
        Ok(first_sent_at..=last.min(self.good_until))
    }

    /// Nothing tells a plain key whose record was lost from a new one. So they are taken only on a store that keeps
    /// what it has confirmed, and not while they are paused.
    pub fn takes_plain_keys(&self, retention: Millis) -> Result<(), Refusal> {
        if let Some(seen) = self.observation.durability.loses_writes {
            return Err(Refusal::FirstSentRequired(seen));
        }
        match self.doubts().pause_at(self.seen_at, retention) {
            Some(pause) => Err(Refusal::KeysPaused(pause)),
            None => Ok(()),
        }
    }

    fn precondition(&self, clock: RangeInclusive<Millis>) -> Precondition {
        Precondition::AsSeen {
            seen: self.observation.clone(),
            clock,
        }
    }
}

/// A record may be all that is left of a longer story. So a release or a cancel clears no doubt, and shows only that
/// the key was in use by then. A takeover does clear it, since each grant after it is marked.
fn unused_before(first_sent_at: Millis, found: &Found) -> Millis {
    let Found::Record(stored) = found else {
        return first_sent_at;
    };
    match &stored.record {
        Record::Released(last) if last.takeover => stored.used_at(),
        _ => first_sent_at.min(stored.used_at()),
    }
}
