//! The rules for a key that the store may have forgotten. They need the caller's `first_sent_at`.

use super::{Found, Record, Stored};
use crate::store::{Millis, Recall};

/// The caller's clock may be this far ahead of the store's.
pub const MOST_AHEAD: Millis = 60_000;

#[derive(Clone, Copy)]
pub struct Memory {
    pub first_sent_at: Millis,
    /// The store has lost nothing that was written from then on.
    pub remembers_since: Millis,
    pub retention: Millis,
}

/// Lets a write go ahead without a read where the key can be neither forgotten nor ahead.
pub fn guess(first_sent_at: Millis, retention: Millis) -> Recall {
    Recall {
        clock: first_sent_at.saturating_sub(MOST_AHEAD)..=first_sent_at + retention,
        ..Recall::since(first_sent_at)
    }
}

impl Memory {
    pub fn is_ahead(self, now: Millis) -> bool {
        self.first_sent_at > now + MOST_AHEAD
    }

    /// Whether the key looks free, though it may have been used in a time that the store does not remember.
    pub fn has_forgotten(self, found: &Found, now: Millis) -> bool {
        let moment = self.remembers_since.max(now.saturating_sub(self.retention));
        let last_seen_free = match found {
            Found::Nothing | Found::Issued { .. } => 0,
            Found::Record(Stored {
                record: Record::Released(_),
                written_at,
                ..
            }) => *written_at,
            Found::Record(_) => return false,
        };
        self.first_sent_at.max(last_seen_free) < moment
    }

    /// The latest time at which an unknown holder can have got a grant that is still running. A record expires
    /// only after its lease, so the retention alone leaves none.
    pub fn unknown_grant(self) -> Option<Millis> {
        Some(self.remembers_since).filter(|moment| self.first_sent_at < *moment)
    }
}
