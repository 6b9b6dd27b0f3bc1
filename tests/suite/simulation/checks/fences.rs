//! A fence rises by one with each new holder. Where a key's earlier holders may be lost, it leaps past all of them.

use idemtoken::ledger::{Found, Grant};

use super::{Case, Checked, grant_in, new_holder_in, require};
use crate::simulation::journal::{Time, Trip};

pub fn check(cases: &[Case]) -> Vec<(Time, &'static str)> {
    let mut grants = Vec::new();
    for case in cases {
        for trip in &case.exchange.trips {
            grants.extend(new_holder_in(trip).map(|grant| (*case, trip, grant)));
        }
    }
    grants.sort_by_key(|(_, trip, _)| trip.time);

    let (mut broken, mut highest) = (Vec::new(), 0);
    for (case, trip, grant) in grants {
        broken.extend(step(case, trip, grant).err().map(|what| (trip.time, what)));
        // Nothing tells a plain key with no record from a new one.
        let starts_again = case.is_plain() && matches!(trip.found, Found::Nothing);
        if case.exchange.is_careful && !starts_again && grant.fence <= highest {
            broken.push((trip.time, "a fence went down, or came twice"));
        }
        highest = grant.fence;
    }
    broken
}

fn step(case: Case, trip: &Trip, grant: &Grant) -> Checked {
    let last = grant_in(&trip.found);
    if grant.fence == last.map_or(0, |last| last.fence) + 1 {
        return Ok(());
    }
    let is_from_before_a_loss = last
        .and_then(|last| last.granted_at)
        .is_some_and(|time| case.may_fear_for(time, trip));
    require(
        !case.is_token() && (is_from_before_a_loss || case.may_be_forgotten(trip)),
        "a fence did not rise by one, with no cause",
    )?;
    require(
        grant.fence >= case.exchange.sent.at,
        "a fence leapt to less than the time",
    )
}
