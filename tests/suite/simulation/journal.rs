//! All that happened in one simulation. It is written during the run, and checked afterwards.

use std::{ops::RangeInclusive, sync::Arc};

use idemtoken::{
    ledger::{Answer, Call, Claim, Found, Refusal},
    store::{History, Millis},
};

use super::{instance::Choices, server::Setup};

/// On the true clock. The step orders what happens within one millisecond.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time {
    pub at: Millis,
    pub step: u64,
}

impl Time {
    pub const END: Self = Self {
        at: Millis::MAX,
        step: u64::MAX,
    };
}

#[derive(Default)]
pub struct Journal {
    pub setup: Setup,
    /// The longest that a request or a reply travels without trouble.
    pub longest_leg: Millis,
    pub instances: Vec<Life>,
    pub orders: Vec<Order>,
    pub exchanges: Vec<Exchange>,
    pub events: Vec<Event>,
    pub notes: Vec<Note>,
    pub resumes: Vec<Resume>,
    /// When some trip was in trouble, in the order of their starts.
    pub troubles: Vec<RangeInclusive<Millis>>,
    /// What only a trace needs.
    pub remarks: Vec<(Time, String)>,
    steps: u64,
}

/// An instance, from its start to its end.
pub struct Life {
    pub choices: Choices,
    pub started: Time,
    pub stopped: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Token,
    TimedKey,
    PlainKey,
}

/// One token or key.
pub struct Order {
    pub kind: Kind,
    pub scope: &'static str,
    pub shard: usize,
    /// For a token: the history in which the store made it live.
    pub issued_in: Option<History>,
}

/// One call, with its trips to the record and its answer.
pub struct Exchange {
    pub order: usize,
    pub instance: usize,
    pub attempt: String,
    pub call: Arc<Call>,
    pub first_sent_at: Option<Millis>,
    /// The caller has stamped no time anew, and the instance has given up no guarantee.
    pub is_careful: bool,
    pub sent: Time,
    pub trips: Vec<Trip>,
    pub had_trouble: bool,
    pub answer: Option<(Time, Result<Answer, Refusal>)>,
}

/// An op as the store ran it.
pub struct Trip {
    pub time: Time,
    pub history: History,
    pub found: Found,
    /// What it left, if it wrote.
    pub written: Option<Found>,
}

/// Something that happened to the store, and may raise a doubt.
pub struct Event {
    pub time: Time,
    pub kind: EventKind,
    /// None for all of them.
    pub shard: Option<usize>,
    pub has_lost: bool,
    /// Present if it is known that all writes after this time were lost, and no others.
    pub went_back_to: Option<Time>,
    /// Whether it is a reason to pause plain keys.
    pub may_pause: bool,
    pub evidence: Evidence,
    /// When the metadata was first written by someone who had looked at the store since.
    pub noted: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EventKind {
    Install,
    ClockSetBack,
    Restart,
    Promotion,
    Restore,
    Emptying,
    Eviction,
    Migration,
    /// To the metadata alone.
    Damage,
}

/// What shows a loss to an instance that knows nothing of the time before it.
#[derive(Clone, Copy, PartialEq)]
pub enum Evidence {
    None,
    UntilRestart,
    Lasting,
}

/// A write of the metadata.
pub struct Note {
    pub time: Time,
    pub shard: usize,
    /// None for an operator.
    pub instance: Option<usize>,
    pub sight: Sight,
}

/// The look at the store on which a write of the metadata rests.
#[derive(Clone, Copy, Default)]
pub struct Sight {
    pub time: Time,
    pub has_replica: bool,
}

/// An operator's answer.
pub struct Resume {
    pub started: Time,
    pub statement: Statement,
    pub end: Option<(Time, ResumeEnd)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Statement {
    /// Plain keys may go on, although some may be granted again.
    GoOn,
    /// The latest event lost nothing, and that is true.
    NothingWasLost,
    /// The same words, where they are not true, or where no answer may undo the event.
    Mistaken,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ResumeEnd {
    Done,
    Refused,
    /// It may have taken effect even so.
    Failed,
}

impl Journal {
    pub fn time(&mut self, at: Millis) -> Time {
        self.steps += 1;
        Time {
            at,
            step: self.steps,
        }
    }

    pub fn add_note(&mut self, note: Note) {
        for event in self.unnoted_events(note.shard) {
            if event.time < note.sight.time {
                event.noted = Some(note.time);
            } else if event.kind == EventKind::Restart {
                // A write from before the restart brings its replica along, and wipes the sign of Redis's own log.
                event.may_pause |= note.sight.has_replica;
            }
        }
        self.notes.push(note);
    }

    /// The service takes all that happened since it last noted the store for one event. The last of them is first.
    pub fn latest_events(&self, now: Time) -> Vec<&Event> {
        let earlier = self.events.iter().rev().filter(|event| event.time < now);
        let last = earlier.clone().next().expect("the install").time;
        earlier
            .filter(|event| event.noted.is_none_or(|noted| noted > last))
            .collect()
    }

    pub fn last_loss(&self, shard: usize, before: Time) -> Option<&Event> {
        let mut events = self.events.iter();
        events.rfind(|event| event.has_lost && event.strikes(shard) && event.time < before)
    }

    pub fn had_trouble(&self, from: Time, to: Time) -> bool {
        let mut troubles = self.troubles.iter();
        troubles.any(|trouble| *trouble.start() <= to.at && from.at <= *trouble.end())
    }

    pub fn was_damaged(&self, from: Time, to: Time) -> bool {
        self.events.iter().any(|event| {
            event.kind == EventKind::Damage
                && event.time < to
                && event.noted.is_none_or(|repaired| from < repaired)
        })
    }

    pub fn unnoted_events(&mut self, shard: usize) -> impl Iterator<Item = &mut Event> {
        let events = self.events.iter_mut();
        events.filter(move |event| event.noted.is_none() && event.strikes(shard))
    }
}

impl Event {
    pub fn strikes(&self, shard: usize) -> bool {
        self.shard.is_none_or(|its| its == shard)
    }
}

impl EventKind {
    pub fn may_be_undone(self) -> bool {
        matches!(self, Self::Install | Self::Restart | Self::Promotion)
    }
}

impl Resume {
    pub fn done_at(&self) -> Option<Time> {
        let (time, end) = self.end?;
        (end == ResumeEnd::Done).then_some(time)
    }

    pub fn was_refused(&self) -> bool {
        matches!(self.end, Some((_, ResumeEnd::Refused)))
    }
}

impl Exchange {
    pub fn claim(&self) -> Option<&Claim> {
        match &*self.call {
            Call::Grant(claim) => Some(claim),
            _ => None,
        }
    }

    /// How long the caller has said that a holder may be at work.
    pub fn longest_work(&self) -> Option<Millis> {
        let claim = self.claim()?;
        let seconds = [claim.lease_seconds, claim.recover_after_seconds];
        Some(Millis::from(seconds.into_iter().flatten().max()?) * 1000)
    }
}

impl Trip {
    pub fn left(&self) -> &Found {
        self.written.as_ref().unwrap_or(&self.found)
    }
}
