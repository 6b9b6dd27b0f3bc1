//! Each answer was true of what the call's last trip found or wrote, and each refusal had a cause in the world.

use idemtoken::{
    ledger::{Answer, Call, Found, Grant, Pause, Record, Refusal},
    store::Millis,
};
use serde_json::value::RawValue;

use super::{
    Case, Checked, grant_in, is_free, lease_end_in, record_in, require, result_in, stored_in,
};
use crate::simulation::journal::{Time, Trip};

/// As docs/guarantees.md has it.
const MOST_AHEAD: Millis = 5_000;

pub fn check(case: Case) -> Option<(Time, &'static str)> {
    let (time, answer) = case.exchange.answer.as_ref()?;
    let checked = match (answer, case.exchange.trips.last()) {
        (Err(Refusal::Store(_) | Refusal::Overloaded), _) => unavailable(case, *time),
        (_, None) => Err("a call was answered without the store"),
        (Ok(answer), Some(trip)) => success(case, trip, answer),
        (Err(refusal), Some(trip)) => refused(case, trip, refusal),
    };
    Some((*time, checked.err()?))
}

fn unavailable(case: Case, time: Time) -> Checked {
    let stopped = case.journal.instances[case.exchange.instance].stopped;
    require(
        case.exchange.had_trouble
            || !case.is_token() && case.journal.was_damaged(case.exchange.sent, time)
            || stopped.is_some_and(|stopped| stopped < time),
        "a call got 503 with no trouble",
    )
}

fn success(case: Case, trip: &Trip, answer: &Answer) -> Checked {
    let is_own = |grant: &Grant| grant.attempt == case.exchange.attempt;
    match (answer, record_in(trip.left())) {
        (
            Answer::Granted {
                grant, written_at, ..
            },
            Some(Record::Granted(held)),
        ) if is_own(held) => granted(case, trip, grant, *written_at, held),
        (Answer::Completed, Some(Record::Completed(done))) if is_own(done) => Ok(()),
        (Answer::Released, Some(Record::Released(last))) if is_own(last) => Ok(()),
        (Answer::Cancelled, Some(Record::Cancelled)) => Ok(()),
        (Answer::Status(told), _) => status(case, trip, told),
        (Answer::Forgotten, _) => require(
            is_free(&trip.found) && case.may_be_forgotten(trip),
            "a status said forgotten with no cause",
        ),
        _ => Err("a success was not true of the record"),
    }
}

fn granted(case: Case, trip: &Trip, told: &Grant, written_at: Millis, held: &Grant) -> Checked {
    let told = Grant {
        granted_at: told.granted_at.or(Some(written_at)),
        ..told.clone()
    };
    require(
        told == *held && stored_in(trip.left()).map(|stored| stored.written_at) == Some(written_at),
        "a holder was told of another grant than it has",
    )?;
    require(!case.differs_from(held), "another request got the grant")?;
    let asked = case.exchange.claim().and_then(|claim| claim.lease_seconds);
    require(
        (asked.is_none() || asked == held.lease_seconds)
            && (held.lease_seconds.is_none() || written_at >= case.exchange.sent.at),
        "a holder's repeat did not start its lease again",
    )
}

fn status(case: Case, trip: &Trip, told: &Found) -> Checked {
    let is_true = match (told, &trip.found) {
        _ if case.is_void(trip) && is_free(&trip.found) => matches!(told, Found::Nothing),
        (Found::Nothing, Found::Nothing) => true,
        (Found::Issued { expires_at: told }, Found::Issued { expires_at }) => told == expires_at,
        (Found::Record(told), Found::Record(stored)) => told.revision == stored.revision,
        _ => false,
    };
    require(is_true, "a status was not true of the record")
}

fn refused(case: Case, trip: &Trip, refusal: &Refusal) -> Checked {
    let (exchange, found, now) = (case.exchange, &trip.found, trip.time.at);
    let is_cancel = matches!(*exchange.call, Call::Cancel);
    let is_cancelled = matches!(record_in(found), Some(Record::Cancelled));
    // Only then would an answer say that the work has not been done.
    let is_in_question =
        (is_cancel || exchange.claim().is_some()) && is_free(found) || is_cancel && is_cancelled;
    let is_guarded = is_in_question && case.is_plain() && !case.choices().allow_key_loss;
    match refusal {
        Refusal::TokenInvalid => {
            let has_ended = match found {
                Found::Nothing => true,
                Found::Issued { .. } => false,
                Found::Record(stored) => is_free(found) && stored.token_expires_at <= Some(now),
            };
            require(case.is_token() && has_ended, "a live token was invalid")
        }
        Refusal::TokenVoid => require(
            is_free(found) && exchange.trips.iter().any(|trip| case.is_void(trip)),
            "a token was void in the history that issued it",
        ),
        Refusal::KeyForgotten(cause) => {
            require(
                is_in_question && exchange.longest_work().is_none(),
                "a key was forgotten for a call that could go on",
            )?;
            match cause {
                Some(_) => require(case.may_be_lost(trip), "a key was forgotten with no cause"),
                None => require(case.may_have_expired(trip), "a key expired too early"),
            }
        }
        Refusal::FirstSentAhead(by) => require(
            *by > MOST_AHEAD && exchange.first_sent_at >= Some(now + by),
            "a time was not too far ahead",
        ),
        Refusal::FirstSentRequired(_) => require(
            is_guarded && case.journal.setup.loses_writes,
            "a time was required on a store that loses no writes",
        ),
        Refusal::KeysPaused(Pause { until, .. }) => {
            require(is_guarded && now < *until, "a pause met the wrong call")?;
            let began_at = until.saturating_sub(case.retention());
            require(
                case.doubts
                    .justify_pause(began_at, case.choices(), case.deciding(trip)),
                "plain keys were paused with no cause",
            )
        }
        Refusal::AlreadyGranted {
            granted_at,
            lease_expires_at,
            forgotten: Some(_),
        } => {
            let (lost_at, end) = granted_at
                .zip(*lease_expires_at)
                .ok_or("a 409 has no end")?;
            require(
                is_free(found) && case.may_be_lost(trip) && case.may_fear_for(lost_at, trip),
                "a holder was feared with no cause",
            )?;
            require(
                now < end && exchange.longest_work() == end.checked_sub(lost_at),
                "a feared holder's time has the wrong end",
            )
        }
        Refusal::AlreadyGranted {
            granted_at,
            lease_expires_at,
            forgotten: None,
        } => held_by_another(case, trip, *granted_at, *lease_expires_at),
        Refusal::AlreadyCompleted { result } => require(
            matches!(record_in(found), Some(Record::Completed(done)) if !case.differs_from(done))
                && result.as_deref().map(RawValue::get) == result_in(found),
            "a duplicate did not get the result of its request",
        ),
        Refusal::Cancelled => require(is_cancelled, "nobody had cancelled"),
        Refusal::NotHolder => require(!may_act(case, found), "a holder was turned away"),
        Refusal::FingerprintMismatch => require(
            !is_free(found) && grant_in(found).is_some_and(|grant| case.differs_from(grant)),
            "the fingerprints did not differ",
        ),
        Refusal::HistoryHidden | Refusal::Overloaded | Refusal::Store(_) => {
            Err("the store hid nothing")
        }
    }
}

fn held_by_another(
    case: Case,
    trip: &Trip,
    granted_at: Option<Millis>,
    lease_end: Option<Millis>,
) -> Checked {
    let is_cancel = matches!(*case.exchange.call, Call::Cancel);
    let held = match record_in(&trip.found) {
        Some(Record::Granted(held)) => held,
        Some(Record::Released(last)) if is_cancel && last.takeover => return Ok(()),
        _ => return Err("a 409 had no holder"),
    };
    require(
        granted_at == held.granted_at && lease_end == lease_end_in(&trip.found),
        "a 409 had the wrong times",
    )?;
    if is_cancel {
        return Ok(());
    }
    require(
        held.attempt != case.exchange.attempt,
        "a holder did not get its grant back",
    )?;
    require(!case.differs_from(held), "another request was told to wait")?;
    let is_void = case.exchange.trips.iter().any(|trip| case.is_void(trip));
    require(
        is_void || lease_end.is_none_or(|end| trip.time.at < end),
        "a lapsed lease could not be taken over",
    )
}

/// Whether the record lets this attempt make its call.
fn may_act(case: Case, found: &Found) -> bool {
    let (call, attempt) = (&*case.exchange.call, &case.exchange.attempt);
    match (call, record_in(found)) {
        (Call::Grant(_), _) => grant_in(found).is_none_or(|last| !last.retired.contains(attempt)),
        (Call::Cancel | Call::Status, _) => true,
        (Call::Release { .. }, _) => grant_in(found).is_some_and(|last| last.attempt == *attempt),
        (Call::Complete { .. }, Some(Record::Granted(last) | Record::Completed(last)))
        | (Call::Override { .. }, Some(Record::Completed(last))) => last.attempt == *attempt,
        _ => false,
    }
}
