//! The rules for a key that the store may have forgotten. They need the caller's `first_sent_at`.

use super::{
    Found, Record, Stored,
    memories::Remembered,
    memory::{Cause, Moment},
};
use crate::store::{MemoryCheck, Millis};

/// The caller's clock may be this far ahead of the store's.
const MOST_AHEAD: Millis = 60_000;

/// What tells whether a key that looks free is forgotten.
#[derive(Clone, Copy)]
pub struct Doubt {
    /// The last time at which the key is known to have been free.
    pub free_at: Millis,
    pub moment: Moment,
    /// How long a record that was written after `free_at` is sure to be kept.
    pub retention: Millis,
}

pub fn is_ahead(first_sent_at: Millis, now: Millis) -> bool {
    first_sent_at > now + MOST_AHEAD
}

pub fn last_known_free(first_sent_at: Millis, found: &Found) -> Millis {
    match found {
        Found::Record(Stored {
            record: Record::Released(_),
            written_at,
            ..
        }) => first_sent_at.max(*written_at),
        _ => first_sent_at,
    }
}

impl Doubt {
    pub fn new(
        free_at: Millis,
        remembered: &Remembered,
        scope: &str,
        own_retention: Millis,
    ) -> Self {
        let shortest = remembered.memory.shortest_retention(scope, free_at);
        Self {
            free_at,
            moment: remembered.memory.moment,
            retention: shortest.unwrap_or(own_retention).min(own_retention),
        }
    }

    /// Whether the key may have been used in a time that the store does not remember.
    pub fn is_forgotten(self, now: Millis) -> bool {
        self.loss().is_some() || now > self.free_at + self.retention
    }

    /// The loss that may have taken the key's record, even while its holder was at work. A record expires only
    /// after its lease, so the retention alone leaves no such holder.
    pub fn loss(self) -> Option<Moment> {
        Some(self.moment).filter(|moment| self.free_at < moment.since)
    }

    pub fn cause(self) -> Option<Cause> {
        self.loss().map(|moment| moment.cause)
    }

    /// Lets a write go ahead without a read, while the key is neither forgotten nor ahead.
    pub fn guess(self, remembered: &Remembered) -> Option<MemoryCheck> {
        self.loss()
            .is_none()
            .then(|| self.while_remembered(remembered))
    }

    /// For a write that the rules have decided on. A new loss would bring a new unknown holder.
    pub fn guard(self, remembered: &Remembered, now: Millis) -> MemoryCheck {
        if self.is_forgotten(now) {
            let seen = remembered.shown.clone();
            return MemoryCheck::Guard {
                seen,
                clock: 0..=remembered.good_until,
            };
        }
        self.while_remembered(remembered)
    }

    fn while_remembered(self, remembered: &Remembered) -> MemoryCheck {
        let latest = remembered.good_until.min(self.free_at + self.retention);
        MemoryCheck::Guard {
            seen: remembered.shown.clone(),
            clock: self.free_at.saturating_sub(MOST_AHEAD)..=latest,
        }
    }
}
