//! The metadata is written only every few seconds, so it cannot show that the last few were lost. But a store that
//! goes back loses its newest writes first. So an instance keeps in mind the newest key that the store has confirmed
//! to it, and looks for that whenever the store may have gone back.

use tokio::time::Instant;

use super::{
    event::Event,
    metadata::{Metadata, is_far_ahead},
};
use crate::store::{
    Action, Address, History, Millis, Observation, Op, OpResult, Outcome, Precondition, Snapshot,
    Store, StoreError,
};

#[derive(Clone, Copy, PartialEq)]
pub struct LastRecord {
    pub address: Address,
    /// When the store last showed it, and in which history.
    pub seen_at: Millis,
    pub history: Option<History>,
    /// When that reply came.
    pub known_since: Instant,
    pub written_at: Millis,
    /// It does not expire before this.
    pub kept_until: Millis,
    /// A call has since found an older record in its place, and may have written over that.
    pub was_found_older: bool,
}

/// A record that some call has found.
pub struct Sighting {
    pub address: Address,
    pub written_at: Millis,
    pub seen_at: Millis,
    pub asked_at: Instant,
}

/// The newest record of each history of one shard. That of another history stays until it has been looked for.
#[derive(Default)]
pub struct LastRecords(Vec<LastRecord>);

/// What came of looking for one record.
pub struct Search {
    wanted: LastRecord,
    finding: Finding,
}

enum Finding {
    /// As the store shows it now.
    Present(LastRecord),
    Lost,
    /// It can no longer show a loss.
    Useless,
}

impl LastRecords {
    pub fn keep(&mut self, record: LastRecord) {
        let Some(last) = self.0.iter_mut().find(|it| it.history == record.history) else {
            return self.0.push(record);
        };
        if record.written_at >= last.written_at || is_far_ahead(last.written_at, record.seen_at) {
            *last = record;
        }
    }

    /// A reply from before the last record proves nothing. Nor does a read that ran beside its write, since PostgreSQL
    /// stamps a record before it commits it.
    pub fn compare(&mut self, found: &Sighting, history: Option<History>) {
        for last in self.0.iter_mut().filter(|it| it.address == found.address) {
            let may_have_run_beside_it =
                history == last.history && found.asked_at < last.known_since;
            let is_later = last.written_at < found.seen_at && !may_have_run_beside_it;
            last.was_found_older |= is_later && found.written_at < last.written_at;
        }
    }

    pub fn are_all_of(&self, history: Option<History>) -> bool {
        self.0.iter().all(|record| record.history == history)
    }

    pub fn iter(&self) -> impl Iterator<Item = LastRecord> {
        self.0.iter().copied()
    }

    /// Takes out the record that was looked for, and returns it as it was found. A newer one may have come in
    /// meanwhile, and stays.
    pub fn settle(&mut self, search: Search) -> Option<LastRecord> {
        let place = self.0.iter().position(|it| *it == search.wanted)?;
        self.0.swap_remove(place);
        match search.finding {
            Finding::Present(found) => Some(found),
            Finding::Lost | Finding::Useless => None,
        }
    }
}

impl LastRecord {
    pub async fn look_for(self, store: &Store) -> Result<Search, StoreError> {
        let peek = Op::new(self.address, Action::Peek).with(Precondition::Look);
        let finding = match store.apply_unmetered(peek).await {
            // One damaged record must not stop every other key.
            Err(StoreError::Unreadable) => Finding::Useless,
            reply => self.finding_in(reply?),
        };
        Ok(Search {
            wanted: self,
            finding,
        })
    }

    /// No call deletes a record, or makes it older.
    fn finding_in(self, reply: OpResult) -> Finding {
        match reply.outcome {
            _ if self.was_found_older => Finding::Lost,
            // Its times say nothing once the clock has been set back.
            _ if is_far_ahead(self.written_at, reply.now) => Finding::Useless,
            Outcome::Found(Snapshot::Record { entry, .. })
                if entry.written_at < self.written_at =>
            {
                Finding::Lost
            }
            Outcome::Found(Snapshot::Record { expires_at, .. }) => Finding::Present(Self {
                seen_at: reply.now,
                history: reply.observation.and_then(|seen| seen.history),
                // A complete keeps the time of the grant. If that was lost, the record expires sooner.
                kept_until: expires_at.min(self.kept_until),
                ..self
            }),
            _ if reply.now < self.kept_until => Finding::Lost,
            _ => Finding::Useless,
        }
    }
}

impl Search {
    /// A loss that has been noted must not be charged to a later event. But on a Cluster that may be another
    /// shard's, and explains nothing after this one's new history.
    pub fn shows_a_new_loss(&self, stored: Option<&Metadata>, seen: &Observation) -> bool {
        let noted = stored.and_then(|it| it.losses.all.loss_after(self.wanted.seen_at));
        let is_known = noted.is_some_and(Event::is_seen_loss)
            && (seen.slots.is_none() || self.wanted.history == seen.history);
        matches!(self.finding, Finding::Lost) && !is_known
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn an_older_record_shows_a_loss_unless_its_read_ran_beside_the_write() {
        let (address, known_since) = (Address::default(), Instant::now());
        let (same, other) = (Some(History([1; 5])), Some(History([2; 5])));
        let moment = Duration::from_millis(1);
        for (asked_at, history, shows_a_loss) in [
            (known_since - moment, same, false),
            (known_since - moment, other, true),
            (known_since + moment, same, true),
        ] {
            let mut records = LastRecords::default();
            records.keep(LastRecord {
                address,
                seen_at: 100,
                history: same,
                known_since,
                written_at: 100,
                kept_until: 1000,
                was_found_older: false,
            });
            let older = Sighting {
                address,
                written_at: 50,
                seen_at: 101,
                asked_at,
            };
            records.compare(&older, history);
            assert_eq!(records.0[0].was_found_older, shows_a_loss);
        }
    }
}
