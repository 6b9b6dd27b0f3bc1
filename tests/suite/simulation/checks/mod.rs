//! Holds a journal to the guarantees. The checks read records, but never the metadata, and run none of the ledger's
//! rules.
//!
//! - [`writes`]: each write was one that its call may make.
//! - [`answers`]: each answer was true of the record, and each refusal had a cause.
//! - [`doubts`]: which doubts the events of the world justify, and until when.
//! - [`losses`]: each loss raised its doubt, where the store or some [`witnesses`] show it.
//! - [`resumes`]: each answer of the operator was taken or refused as it should be.
//! - [`promises`] and [`fences`]: what callers were told holds together, across losses too.

mod answers;
mod doubts;
mod fences;
mod losses;
mod promises;
mod resumes;
mod witnesses;
mod writes;

pub use self::doubts::followed_by;

use std::ops::Range;

use idemtoken::{
    ledger::{Found, Grant, Record, Stored},
    store::Millis,
};

use self::doubts::Doubts;
use super::{
    instance::Choices,
    journal::{Exchange, Journal, Kind, Order, Time, Trip},
};

pub struct Failure {
    pub what: String,
    pub order: Option<usize>,
    pub time: Time,
}

type Checked = Result<(), &'static str>;

/// One call, and all that is known around it.
#[derive(Clone, Copy)]
struct Case<'a> {
    journal: &'a Journal,
    doubts: &'a Doubts<'a>,
    order: &'a Order,
    exchange: &'a Exchange,
}

pub fn failures_in(journal: &Journal) -> Vec<Failure> {
    let doubts = Doubts::of(journal);
    let mut failures = Vec::new();
    for (number, order) in journal.orders.iter().enumerate() {
        let exchanges = journal.exchanges.iter();
        let cases: Vec<_> = exchanges
            .filter(|exchange| exchange.order == number)
            .map(|exchange| Case {
                journal,
                doubts: &doubts,
                order,
                exchange,
            })
            .collect();
        let broken = cases
            .iter()
            .flat_map(|case| {
                writes::check(*case)
                    .chain(answers::check(*case))
                    .chain(losses::check(*case))
            })
            .chain(promises::check(&cases))
            .chain(fences::check(&cases));
        failures.extend(broken.map(|(time, what)| Failure {
            what: what.into(),
            order: Some(number),
            time,
        }));
    }
    let of_no_order = |(time, what): (Time, &str)| Failure {
        what: what.into(),
        order: None,
        time,
    };
    let events = journal.events.iter();
    let unnoted = events.filter_map(|event| losses::check_noted(journal, event));
    failures.extend(unnoted.map(of_no_order));

    let promised_until = resumes::first_mistake_taken(journal).map_or(Time::END, |it| it.started);
    failures.retain(|failure| failure.time < promised_until);
    let answers = journal.resumes.iter();
    let mishandled = answers
        .filter(|resume| resume.started <= promised_until)
        .filter_map(|resume| resumes::check(journal, resume));
    failures.extend(mishandled.map(of_no_order));
    failures
}

impl Case<'_> {
    fn choices(self) -> Choices {
        self.journal.instances[self.exchange.instance].choices
    }

    fn retention(self) -> Millis {
        self.choices().retention_of(self.order.scope)
    }

    /// Of all the instances that have run by then.
    fn shortest_retention(self, time: Time) -> Millis {
        let lives = self.journal.instances.iter();
        lives
            .filter(|life| life.started < time)
            .map(|life| life.choices.retention_of(self.order.scope))
            .fold(Millis::MAX, Millis::min)
    }

    fn is_token(self) -> bool {
        self.order.kind == Kind::Token
    }

    fn is_plain(self) -> bool {
        !self.is_token() && self.exchange.first_sent_at.is_none()
    }

    fn is_void(self, trip: &Trip) -> bool {
        let issued_in = self.order.issued_in;
        issued_in.is_some_and(|history| history != trip.history)
    }

    /// From when on a use of this timed key could be missing from what was found. Each grant after a takeover is
    /// marked, so what came before one no longer matters.
    fn may_be_used_from(self, found: &Found) -> Option<Millis> {
        let first_sent_at = self.exchange.first_sent_at?;
        let Some(stored) = stored_in(found) else {
            return Some(first_sent_at);
        };
        Some(match grant_in(found) {
            Some(grant) if grant.takeover => grant.granted_at?,
            Some(grant) => first_sent_at.min(grant.granted_at?),
            None => first_sent_at.min(stored.written_at),
        })
    }

    /// When the ledger may have decided what came of this trip. It may know more by the time that it answers.
    fn deciding(self, trip: &Trip) -> Range<Time> {
        let end = match (&trip.written, &self.exchange.answer) {
            (None, Some((answered, _))) => *answered,
            _ => trip.time,
        };
        self.exchange.sent..end
    }

    fn may_fear_for(self, written_at: Millis, trip: &Trip) -> bool {
        self.doubts
            .reach_back_to(written_at, self.choices(), self.deciding(trip))
    }

    fn may_be_lost(self, trip: &Trip) -> bool {
        self.may_be_used_from(&trip.found)
            .is_some_and(|from| self.may_fear_for(from, trip))
    }

    fn may_have_expired(self, trip: &Trip) -> bool {
        let now = self.deciding(trip).end;
        self.may_be_used_from(&trip.found)
            .is_some_and(|from| from + self.shortest_retention(now) <= now.at)
    }

    fn may_be_forgotten(self, trip: &Trip) -> bool {
        self.may_be_lost(trip) || self.may_have_expired(trip)
    }

    fn differs_from(self, grant: &Grant) -> bool {
        let asked = self.exchange.claim().and_then(|claim| claim.fingerprint);
        asked.zip(grant.fingerprint).is_some_and(|(a, b)| a != b)
    }
}

fn require(is_true: bool, otherwise: &'static str) -> Checked {
    is_true.then_some(()).ok_or(otherwise)
}

fn stored_in(found: &Found) -> Option<&Stored> {
    match found {
        Found::Record(stored) => Some(stored),
        Found::Nothing | Found::Issued { .. } => None,
    }
}

fn record_in(found: &Found) -> Option<&Record> {
    stored_in(found).map(|stored| &stored.record)
}

fn grant_in(found: &Found) -> Option<&Grant> {
    match record_in(found)? {
        Record::Granted(grant) | Record::Released(grant) | Record::Completed(grant) => Some(grant),
        Record::Cancelled => None,
    }
}

fn is_free(found: &Found) -> bool {
    matches!(record_in(found), None | Some(Record::Released(_)))
}

fn result_in(found: &Found) -> Option<&str> {
    Some(stored_in(found)?.result.as_ref()?.get())
}

fn lease_end_in(found: &Found) -> Option<Millis> {
    let seconds = grant_in(found)?.lease_seconds?;
    Some(stored_in(found)?.written_at + Millis::from(seconds) * 1000)
}

/// The grant that the trip wrote, unless that only renewed one.
fn new_holder_in(trip: &Trip) -> Option<&Grant> {
    match (record_in(&trip.found), record_in(trip.written.as_ref()?)?) {
        (Some(Record::Granted(held)), Record::Granted(new)) if held.attempt == new.attempt => None,
        (_, Record::Granted(new)) => Some(new),
        _ => None,
    }
}
