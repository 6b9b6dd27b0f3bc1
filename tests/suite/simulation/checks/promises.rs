//! Never two grants: once a caller has been told to do the work, nobody is told that it has not been done. And once a
//! caller has been told that it never will be, nobody is told to do it without a mark.

use idemtoken::ledger::{Answer, Call};

use super::{
    Case,
    losses::{is_accepted, says_unused},
    new_holder_in, stored_in,
    witnesses::is_heard,
};
use crate::simulation::journal::{Event, Evidence, Time, Trip};

/// What a caller was told, and the trip on which that rests.
#[derive(Clone, Copy)]
struct Told<'a> {
    case: Case<'a>,
    trip: &'a Trip,
    time: Time,
    answer: &'a Answer,
}

pub fn check(cases: &[Case]) -> Vec<(Time, &'static str)> {
    let told = Vec::from_iter(cases.iter().filter_map(|case| Told::of(*case)));
    // Such an attempt does no work, whatever becomes of its release.
    let has_given_up = |attempt: &String| {
        let mut exchanges = cases.iter().map(|case| case.exchange);
        exchanges.any(|it| it.attempt == *attempt && matches!(*it.call, Call::Release { .. }))
    };
    let mut broken = Vec::new();
    for first in &told {
        let attempt = &first.case.exchange.attempt;
        let is_a_promise = match first.answer {
            Answer::Granted { .. } => !has_given_up(attempt),
            Answer::Cancelled => first.case.exchange.is_careful,
            _ => false,
        };
        if !is_a_promise {
            continue;
        }
        for second in told.iter().filter(|it| it.trip.time > first.trip.time) {
            if let Some(what) = contradiction(first, second)
                && is_covered(first, second)
            {
                broken.push((first.time.max(second.time), what));
            }
        }
    }
    broken
}

impl<'a> Told<'a> {
    fn of(case: Case<'a>) -> Option<Self> {
        let (time, answer) = case.exchange.answer.as_ref()?;
        Some(Self {
            case,
            trip: case.exchange.trips.last()?,
            time: *time,
            answer: answer.as_ref().ok()?,
        })
    }
}

fn contradiction(first: &Told, second: &Told) -> Option<&'static str> {
    let exchange = second.case.exchange;
    let is_first_a_grant = matches!(first.answer, Answer::Granted { .. });
    match second.answer {
        // A holder whose record has come back may go on, so only a new one counts.
        Answer::Granted { grant, .. }
            if !grant.takeover && new_holder_in(second.trip).is_some() =>
        {
            match (is_first_a_grant, second.case.is_plain()) {
                (true, _) if exchange.attempt == first.case.exchange.attempt => None,
                (true, true) => Some("a plain key's second grant was not marked"),
                (true, false) => Some("a second grant was not marked"),
                (false, _) => Some("a grant after a cancel was not marked"),
            }
        }
        Answer::Cancelled if is_first_a_grant => Some("a cancel got 200 for work that ran"),
        Answer::Status(found) if is_first_a_grant && says_unused(second.case, found) => {
            Some("a status said unused of work that ran")
        }
        _ => None,
    }
}

/// False where docs/guarantees.md promises nothing.
fn is_covered(first: &Told, second: &Told) -> bool {
    let case = second.case;
    case.exchange.is_careful && (!case.is_plain() || covers_plain_call(first, second))
}

/// Within the retention, and where each loss in between has paused plain keys, with no answer to that.
fn covers_plain_call(first: &Told, second: &Told) -> bool {
    let case = second.case;
    let (from, to) = (first.trip.time, second.trip.time);
    let written_at = stored_in(first.trip.left()).map_or(0, |stored| stored.written_at);
    let mut losses = case.journal.events.iter().filter(|event| {
        event.has_lost && event.strikes(case.order.shard) && (from..to).contains(&event.time)
    });
    let is_seen = |loss: &Event| {
        let witness = first.case.exchange.instance;
        loss.evidence != Evidence::None
            // An eviction can spare the newest record, which is the one that a witness looks for.
            || loss.went_back_to.is_some() && first.trip.written.is_some()
                && is_heard(case.journal, loss, witness, case.exchange.instance, to)
    };
    to.at < written_at + case.shortest_retention(to)
        && losses.all(|loss| is_seen(loss) && !is_accepted(case.journal, loss, to))
}
