//! The metadata is written only every few seconds, so it cannot show that the last few were lost. But a store that
//! goes back loses its newest writes first. So an instance keeps in mind the newest key that the store has confirmed
//! to it, and looks for that whenever the store may have gone back.

use super::metadata::{Metadata, is_far_ahead};
use crate::store::{Action, Address, History, Millis, Op, Outcome, Snapshot, Store, StoreError};

#[derive(Clone, Copy, PartialEq)]
pub struct LastRecord {
    pub address: Address,
    /// When the store last showed it, and in which history.
    pub seen_at: Millis,
    pub history: Option<History>,
    pub written_at: Millis,
    /// It does not expire before this.
    pub kept_until: Millis,
    /// A call has since found an older record in its place, and may have written over that.
    pub was_found_older: bool,
}

impl LastRecord {
    /// If it is gone, that loss has been noted, and must not be charged to a later event.
    pub fn may_be_in_a_known_loss(&self, stored: Option<&Metadata>) -> bool {
        stored.is_some_and(|stored| stored.losses.all.has_known_loss_after(self.seen_at))
    }

    /// No call deletes a record, or makes it older.
    pub async fn is_lost_by(&self, store: &Store) -> Result<bool, StoreError> {
        if self.was_found_older {
            return Ok(true);
        }
        let reply = match store
            .apply_unmetered(Op::new(self.address, Action::Peek))
            .await
        {
            // One damaged record must not stop every other key.
            Err(StoreError::Unreadable) => return Ok(false),
            reply => reply?,
        };
        // Its times say nothing once the clock has been set back.
        if is_far_ahead(self.written_at, reply.now) {
            return Ok(false);
        }
        Ok(match reply.outcome {
            Outcome::Found(Snapshot::Record { entry, .. }) => entry.written_at < self.written_at,
            _ => reply.now < self.kept_until,
        })
    }
}
