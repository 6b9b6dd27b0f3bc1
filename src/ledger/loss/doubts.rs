//! Which keys the events have put in doubt, and what an operator has answered.
//!
//! Every time in here only moves forward, so any two copies can be merged, in any order. An answer names the time of
//! the event that it is for, and each new event gets a later time. So no answer covers a later event.

#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

use super::event::Event;
use crate::store::Millis;

/// Shards of a Cluster that are created or restarted within this time of each other count as one event.
const TOGETHER: Millis = 60_000;

/// The store has lost nothing that was written from `since` on. Before that, `cause` may have cost records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Moment {
    pub since: Millis,
    pub cause: Event,
}

/// Keys without `first_sent_at` are refused until this time, unless an operator resumes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pause {
    pub moment: Moment,
    pub until: Millis,
}

/// The stored doubts follow from no setting, so an instance that trusts the store hides nothing from one that does not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Losses {
    pub all: Doubts,
    /// For an instance with `store.assume_durable`.
    if_durable: Doubts,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Doubts {
    /// The last event. It is the only one that an operator can undo.
    pub latest: Moment,
    /// The last doubt that no answer can undo any more.
    pub lasting: Moment,
    /// The last such doubt that paused keys without `first_sent_at`.
    lasting_pause: Moment,
    /// A former primary may have gone on granting until this time. It is no event's time, since an answer to a time
    /// that is still to come would cover the events before it.
    overlap_until: Millis,
    /// The same for the doubts that last.
    lasting_overlap_until: Millis,
    /// The time of the last event that `resume` answered, and the same for `resume --nothing-was-lost`.
    resumed: Millis,
    undone: Millis,
}

impl Doubts {
    /// A key that was first sent before this is forgotten.
    pub fn moment(&self) -> Moment {
        let (moment, overlap_until) = match self.is_undone() {
            true => (self.lasting, self.lasting_overlap_until),
            false => (self.latest, self.overlap_until),
        };
        Moment {
            since: moment.since.max(overlap_until),
            ..moment
        }
    }

    /// Whether an operator has said that the last event cost no record, and nothing has shown otherwise.
    pub fn is_undone(&self) -> bool {
        self.can_be_undone() && self.undone >= self.latest.since
    }

    pub fn can_be_undone(&self) -> bool {
        self.lasting.since < self.latest.since
    }

    /// Unanswered, a pause ends when any record that was lost would have expired anyway. That may be in the past.
    pub fn pause(&self, retention: Millis) -> Option<Pause> {
        let moment = self.last_pause();
        (moment.since > self.resumed).then_some(Pause {
            moment,
            until: moment.since + retention,
        })
    }

    fn last_pause(&self) -> Moment {
        if self.latest.cause.pauses_plain_keys() && !self.is_undone() {
            self.latest.max(self.lasting_pause)
        } else {
            self.lasting_pause
        }
    }

    pub fn pause_at(&self, now: Millis, retention: Millis) -> Option<Pause> {
        self.pause(retention).filter(|pause| now < pause.until)
    }

    /// For an event that is found at `time`. A write in that same millisecond may be lost too.
    fn next_moment(&self, cause: Event, time: Millis) -> Moment {
        // Evictions can come faster than the clock moves. No answer undoes one, so they may share a time.
        let last = match cause {
            Event::Evicted => self.resumed.max(self.undone),
            _ => self.latest.since.max(self.resumed),
        };
        Moment {
            since: time.max(last) + 1,
            cause,
        }
    }

    fn add(&mut self, event: Moment, overlap: Millis) {
        if !self.is_undone() {
            self.make_lasting(self.latest, self.overlap_until);
        }
        self.overlap_until = self.overlap_until.max(event.since + overlap);
        if !event.cause.may_be_harmless() {
            self.make_lasting(event, self.overlap_until);
        }
        self.latest = self.latest.max(event);
    }

    fn make_lasting(&mut self, event: Moment, overlap_until: Millis) {
        self.lasting_overlap_until = self.lasting_overlap_until.max(overlap_until);
        self.lasting = self.lasting.max(event);
        if event.cause.pauses_plain_keys() {
            self.lasting_pause = self.lasting_pause.max(event);
        }
    }

    fn take_answers(&mut self, other: &Self) {
        self.resumed = self.resumed.max(other.resumed);
        self.undone = self.undone.max(other.undone);
    }

    fn include(&mut self, other: &Self) {
        self.take_answers(other);
        let (older, newer) = (self.latest.min(other.latest), self.latest.max(other.latest));
        let is_one_event =
            older.cause.is_alike(newer.cause) && newer.since - older.since <= TOGETHER;
        if !is_one_event && older.since > self.undone {
            let of_older = if older == self.latest { &*self } else { other };
            self.make_lasting(older, of_older.overlap_until);
        }
        self.overlap_until = self.overlap_until.max(other.overlap_until);
        self.lasting_overlap_until = self.lasting_overlap_until.max(other.lasting_overlap_until);
        self.lasting = self.lasting.max(other.lasting);
        self.lasting_pause = self.lasting_pause.max(other.lasting_pause);
        self.latest = newer;
        // If one of the shards may have been promoted, the whole event pauses keys.
        let is_open = older.since > self.lasting.since.max(self.resumed).max(self.undone);
        if is_one_event && is_open {
            self.latest.cause = newer.cause.max(older.cause);
        }
    }

    /// The last event that may have taken a record which the store had at this time, and that no answer can undo.
    pub fn loss_after(&self, time: Millis) -> Option<Event> {
        (self.lasting_pause.since > time).then_some(self.lasting_pause.cause)
    }

    fn take_pause(&mut self, other: &Self) {
        if let Some(Pause { moment, .. }) = other.pause(0) {
            // An answer that this store has had was not for that pause.
            let since = moment.since.max(self.resumed + 1);
            self.lasting_pause = self.lasting_pause.max(Moment { since, ..moment });
        }
    }

    fn with_only_the_pause(&self, latest_time: Millis) -> Self {
        let mut doubts = Self::default();
        if let Some(Pause { moment, .. }) = self.pause(0) {
            let since = moment.since.min(latest_time);
            doubts.lasting_pause = Moment { since, ..moment };
        }
        doubts
    }
}

impl Losses {
    /// For metadata of an earlier release, which does not say what an instance had seen. So nothing can be undone.
    pub fn lasting(moment: Moment, if_durable: Moment, promoted_at: Option<Millis>) -> Self {
        let lasting = |moment| Doubts {
            latest: moment,
            lasting: moment,
            ..Doubts::default()
        };
        let mut losses = Self {
            all: lasting(moment),
            if_durable: lasting(if_durable),
        };
        if let Some(since) = promoted_at {
            let cause = Event::Promoted;
            losses.all.lasting_pause = Moment { since, cause };
        }
        losses
    }

    pub fn doubts(&self, assume_durable: bool) -> Doubts {
        if assume_durable {
            self.if_durable
        } else {
            self.all
        }
    }

    /// A former primary may go on granting for `overlap`.
    pub fn add(&mut self, event: Event, now: Millis, overlap: Millis) {
        self.all.add(self.all.next_moment(event, now), overlap);
        if !event.is_harmless_if_durable() {
            self.if_durable
                .add(self.if_durable.next_moment(event, now), 0);
        }
    }

    /// The last event turns out to have cost records. It keeps its time, and with that a `resume` that it has had.
    pub fn confirm_latest_as(&mut self, cause: Event) {
        let since = self.all.latest.since;
        self.all.add(Moment { since, cause }, 0);
        self.if_durable.add(Moment { since, cause }, 0);
    }

    pub fn resume(&mut self) {
        self.all.resumed = self.latest_time();
        self.if_durable.resumed = self.all.resumed;
    }

    pub fn undo_latest(&mut self) {
        self.all.undone = self.all.latest.since;
        // A restart is not noted there, so its last event may be an earlier one.
        if self.if_durable.latest.cause == self.all.latest.cause {
            self.if_durable.undone = self.if_durable.latest.since;
        }
    }

    pub fn take_answers(&mut self, other: &Self) {
        self.all.take_answers(&other.all);
        self.if_durable.take_answers(&other.if_durable);
    }

    pub fn include(&mut self, other: &Self) {
        self.all.include(&other.all);
        self.if_durable.include(&other.if_durable);
    }

    /// What is left when these times no longer hold: on another store, or after a clock was set back.
    pub fn with_only_the_pause(&self, latest_time: Millis) -> Self {
        Self {
            all: self.all.with_only_the_pause(latest_time),
            if_durable: self.if_durable.with_only_the_pause(latest_time),
        }
    }

    /// A pause follows the records to the store that they are migrated to.
    pub fn take_pause(&mut self, of_the_source: &Self, now: Millis) {
        let source = of_the_source.with_only_the_pause(now);
        self.all.take_pause(&source.all);
        self.if_durable.take_pause(&source.if_durable);
    }

    pub fn latest_time(&self) -> Millis {
        self.all.latest.since.max(self.all.lasting_pause.since)
    }
}
