//! Each write was one that its call may make. So a record is true of the calls that it has not lost.

use idemtoken::ledger::{Call, Claim, Correction, Found, Grant, Record};
use serde_json::value::RawValue;

use super::{Case, Checked, grant_in, lease_end_in, record_in, require, result_in, stored_in};
use crate::simulation::journal::{Time, Trip};

pub fn check(case: Case<'_>) -> impl Iterator<Item = (Time, &'static str)> {
    let trips = case.exchange.trips.iter();
    trips
        .filter(move |trip| !meets_a_second_run(case, trip))
        .filter_map(move |trip| {
            let broken = write(case, trip, trip.written.as_ref()?).err()?;
            Some((trip.time, broken))
        })
}

/// An insert that runs again after a loss leaves the same revision with a later time. A call that has read the first
/// one cannot tell the two apart.
fn meets_a_second_run(case: Case, trip: &Trip) -> bool {
    let trips = case.exchange.trips.iter();
    let mut read = trips.filter_map(|it| stored_in(&it.found));
    stored_in(&trip.found).is_some_and(|met| {
        read.any(|it| it.revision == met.revision && it.written_at < met.written_at)
    })
}

fn write(case: Case, trip: &Trip, written: &Found) -> Checked {
    use Record::*;
    let stored = stored_in(written).ok_or("a write left no record")?;
    require(
        case.exchange.first_sent_at <= Some(trip.time.at),
        "a key was written before its time",
    )?;
    let lease_end = lease_end_in(written).filter(|_| matches!(stored.record, Granted(_)));
    require(
        stored.expires_at >= lease_end.unwrap_or(trip.time.at) + case.retention(),
        "a record is not kept for its retention",
    )?;

    let is_own = |grant: &Grant| grant.attempt == case.exchange.attempt;
    match (&*case.exchange.call, record_in(&trip.found), &stored.record) {
        (Call::Grant(claim), Some(Granted(held)), Granted(new)) if is_own(held) => {
            renewal(case, claim, held, new)
        }
        (Call::Grant(claim), None | Some(Granted(_) | Released(_)), Granted(new)) => {
            new_grant(case, trip, claim, new)
        }
        (Call::Complete { result, .. }, Some(Granted(held)), Completed(done))
        | (
            Call::Override {
                correction: Correction::Result(result),
                ..
            },
            Some(Completed(held)),
            Completed(done),
        ) if is_own(held) => require(
            held == done && result_in(written) == result.as_deref().map(RawValue::get),
            "a completion stored something else",
        ),
        (Call::Release { .. }, Some(Granted(held)), Released(last)) if is_own(held) => {
            release(held, last, held.takeover)
        }
        (
            Call::Override {
                correction: Correction::Release,
                ..
            },
            Some(Completed(done)),
            Released(last),
        ) if is_own(done) => release(done, last, true),
        (Call::Cancel, None | Some(Released(_)), Cancelled) => {
            require(!case.is_void(trip), "a void token was cancelled")?;
            require(
                grant_in(&trip.found).is_none_or(|last| !last.takeover),
                "a cancel got through after a takeover",
            )
        }
        _ => Err("a call changed a record that it may not change"),
    }
}

fn renewal(case: Case, claim: &Claim, held: &Grant, new: &Grant) -> Checked {
    let expected = Grant {
        lease_seconds: claim.lease_seconds.or(held.lease_seconds),
        fingerprint: held.fingerprint.or(claim.fingerprint),
        ..held.clone()
    };
    require(
        *new == expected && !case.differs_from(held),
        "a holder's repeat changed its grant",
    )
}

fn release(held: &Grant, last: &Grant, is_marked: bool) -> Checked {
    let expected = Grant {
        takeover: is_marked,
        retired: [&held.retired[..], std::slice::from_ref(&held.attempt)].concat(),
        ..held.clone()
    };
    require(*last == expected, "a release stored something else")
}

fn new_grant(case: Case, trip: &Trip, claim: &Claim, new: &Grant) -> Checked {
    let now = trip.time.at;
    require(!case.is_void(trip), "a void token was granted")?;
    require(
        new.attempt == claim.attempt
            && new.lease_seconds == claim.lease_seconds
            && new.granted_at == Some(now),
        "a grant is not the one that was asked for",
    )?;
    if let Some(last) = grant_in(&trip.found) {
        let mut former = last.retired.iter().chain([&last.attempt]);
        require(
            former.all(|attempt| new.retired.contains(attempt) && *attempt != new.attempt),
            "a former holder got the grant again, or could",
        )?;
        require(new.takeover || !last.takeover, "a mark was dropped")?;
    }
    if let Some(Record::Granted(lapsed)) = record_in(&trip.found) {
        require(
            lease_end_in(&trip.found).is_some_and(|end| end <= now),
            "a grant was taken over before its lease ended",
        )?;
        require(new.takeover, "a takeover was not marked")?;
        return require(
            !case.differs_from(lapsed)
                && new.fingerprint == lapsed.fingerprint.or(claim.fingerprint),
            "a takeover changed the fingerprint",
        );
    }
    require(
        new.fingerprint == claim.fingerprint,
        "a grant has another's fingerprint",
    )?;
    let token_expires_at = stored_in(&trip.found).and_then(|stored| stored.token_expires_at);
    require(
        token_expires_at.is_none_or(|end| case.exchange.sent.at < end),
        "an expired token was granted",
    )?;
    let was_marked = grant_in(&trip.found).is_some_and(|last| last.takeover);
    let may_recover = case.may_be_forgotten(trip) && case.exchange.longest_work().is_some();
    require(
        !new.takeover || was_marked || may_recover,
        "a grant was marked with no cause",
    )
}
