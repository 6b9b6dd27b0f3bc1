//! What follows from a metadata for one key that looks free.

use std::{ops::RangeInclusive, sync::Arc};

use super::metadata::{Metadata, Moment};
use crate::{
    ledger::{Found, Record, Refusal},
    store::{Millis, Observation, Precondition, Replicas},
};

/// A call waits this long for the store's clock to reach its `first_sent_at`.
pub const MOST_AHEAD: Millis = 5_000;

#[derive(Clone, Copy)]
pub enum Verdict {
    /// What the store has is all that has happened.
    Trusted,
    /// The token is from another history.
    Void,
    /// The key's record may be gone. With a moment, a loss may have taken it, even while its holder was at work.
    /// Without one, it may have expired, which it does only after its lease.
    Forgotten(Option<Moment>),
    /// The store's clock reaches `first_sent_at` in this time. A record from before that could be lost, and the
    /// key would still look newer than the loss.
    Early(Millis),
}

pub struct Key<'a> {
    pub scope: &'a str,
    /// A key without it is *plain*.
    pub first_sent_at: Option<Millis>,
    /// That of this instance.
    pub retention: Millis,
}

/// A metadata that is up to date, as one instance reads it.
pub struct ShardView {
    pub metadata: Metadata,
    /// What the store shows while this metadata holds.
    pub observation: Arc<Observation>,
    /// The store's time when it showed that.
    pub seen_at: Millis,
    /// After this time, the metadata lacks the retentions of this instance.
    pub good_until: Millis,
    pub assume_durable: bool,
    /// The moment that the store had before this metadata. None if it had no metadata.
    pub moment_before: Option<Moment>,
}

impl ShardView {
    pub fn moment(&self) -> Moment {
        self.metadata.losses.moment_for(self.assume_durable)
    }

    /// The precondition under which the key can be written without a read, if there is one.
    pub fn guess(&self, key: &Key<'_>) -> Option<Precondition> {
        let clock = match key.first_sent_at {
            Some(time) => self.trusted_during(key, time, time).ok()?,
            None if self.metadata.has_served_plain_keys => {
                self.plain_keys_from(key.retention).ok()?..=self.good_until
            }
            None => return None,
        };
        Some(self.precondition(clock))
    }

    /// The verdict at the time when this was seen, and the precondition of a write that rests on it.
    pub fn judge(&self, key: &Key<'_>, found: &Found) -> Result<(Verdict, Precondition), Refusal> {
        let now = self.seen_at;
        let unchanged = || self.precondition(0..=self.good_until);
        let Some(first_sent_at) = key.first_sent_at else {
            self.takes_plain_keys(key.retention)?;
            return Ok((Verdict::Trusted, unchanged()));
        };
        if first_sent_at > now + MOST_AHEAD {
            return Err(Refusal::FirstSentAhead(first_sent_at - now));
        }
        if first_sent_at > now {
            return Ok((Verdict::Early(first_sent_at - now), unchanged()));
        }
        Ok(
            match self.trusted_during(key, first_sent_at, unused_before(first_sent_at, found)) {
                Ok(clock) if clock.contains(&now) => (Verdict::Trusted, self.precondition(clock)),
                Ok(_) => (Verdict::Forgotten(None), unchanged()),
                Err(loss) => (Verdict::Forgotten(Some(loss)), unchanged()),
            },
        )
    }

    /// The times at which the store is sure to have any record of a key that was not used before `unused_before`.
    fn trusted_during(
        &self,
        key: &Key<'_>,
        first_sent_at: Millis,
        unused_before: Millis,
    ) -> Result<RangeInclusive<Millis>, Moment> {
        if unused_before < self.moment().since {
            return Err(self.moment());
        }
        let retention = self.metadata.retentions.shortest(key.scope, unused_before);
        // A record is gone in the very millisecond of its expiry.
        let last = unused_before + retention.min(key.retention) - 1;
        Ok(first_sent_at..=last.min(self.good_until))
    }

    pub fn takes_plain_keys(&self, retention: Millis) -> Result<(), Refusal> {
        match self.plain_keys_from(retention)? {
            until if until > self.seen_at => Err(Refusal::AfterPromotion { until }),
            _ => Ok(()),
        }
    }

    /// Nothing tells a plain key whose record was lost from a new one. So they are taken only where no record can be
    /// lost unseen, and after a loss only once that record would have expired anyway.
    fn plain_keys_from(&self, retention: Millis) -> Result<Millis, Refusal> {
        let durability = self.observation.durability;
        if let Some(seen) = durability.loses_writes {
            return Err(Refusal::FirstSentRequired(seen));
        }
        if self.assume_durable {
            return Ok(0);
        }
        // A replica harms nothing until it is promoted. But a team should learn of that risk on its first day.
        if durability.replicas == Replicas::NotAwaited && !self.metadata.has_served_plain_keys {
            return Err(Refusal::FirstSentRequired(Replicas::NOT_AWAITED));
        }
        let promoted_at = self.metadata.losses.promoted_at;
        Ok(promoted_at.map_or(0, |time| time + retention))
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

#[cfg(test)]
mod tests;
