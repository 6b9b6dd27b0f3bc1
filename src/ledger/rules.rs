//! The state table, for tokens and keys on every store. No I/O, and no clock but the store's.

use super::{Answer, Call, Claim, Found, Grant, Record, Refusal, Stored};
use crate::store::Millis;

const RETIRED_ATTEMPTS_KEPT: usize = 16;

pub enum Decision {
    Answer(Answer),
    /// Write this, provided that what was found still stands.
    Write(Record),
    /// The same, over a lapsed lease.
    TakeOver(Record),
    /// Complete the record, provided that the caller still holds it.
    Complete,
}

#[derive(Clone, Copy)]
pub struct Clock {
    pub now: Millis,
    /// When this call first reached the store.
    pub called_at: Millis,
}

pub fn decide(call: &Call, is_token: bool, found: Found, clock: Clock) -> Result<Decision, Refusal> {
    use {Decision::Write, Record::*};
    let stored = match (call, found) {
        (Call::Status, found) => return Ok(Decision::Answer(Answer::Status(found))),
        (_, Found::Record(stored)) => stored,
        (Call::Complete { .. } | Call::Release { .. }, _) => return Err(Refusal::NotHolder),
        (_, Found::Nothing) if is_token => return Err(Refusal::TokenInvalid),
        (Call::Grant(claim), _) => return Ok(Write(Granted(first_grant(claim)))),
        (Call::Cancel, _) => return Ok(Write(Cancelled)),
    };
    let repeat = |answer| Ok(Decision::Answer(answer));

    match (call, &stored.record) {
        (Call::Grant(claim), Granted(grant) | Completed(grant)) if asks_for_something_else(claim, grant) => {
            Err(Refusal::FingerprintMismatch)
        }
        (Call::Grant(claim), Granted(grant) | Released(grant)) if grant.retired.contains(&claim.attempt) => {
            Err(Refusal::NotHolder)
        }
        (Call::Grant(claim), Granted(grant)) if claim.attempt == grant.attempt => {
            Ok(renew(claim, grant, &stored, clock))
        }
        (Call::Grant(claim), Granted(grant)) if has_passed(grant.lease_expires_at(stored.written_at), clock) => {
            Ok(Decision::TakeOver(Granted(take_over(claim, grant))))
        }
        (Call::Grant(_), Released(_)) if has_passed(stored.token_expires_at, clock) => Err(Refusal::TokenInvalid),
        (Call::Grant(claim), Released(grant)) => Ok(Write(Granted(next_grant(claim, grant.clone())))),
        (Call::Grant(_), Cancelled) => Err(Refusal::Cancelled),

        (Call::Complete { attempt, .. }, Granted(grant)) if *attempt == grant.attempt => Ok(Decision::Complete),
        (Call::Complete { attempt, .. }, Completed(grant)) if *attempt == grant.attempt => repeat(Answer::Completed),

        (Call::Release { attempt }, Granted(grant)) if *attempt == grant.attempt => Ok(Write(Released(retire(grant)))),
        (Call::Release { attempt }, Released(grant)) if *attempt == grant.attempt => repeat(Answer::Released),
        (Call::Release { attempt }, Completed(grant)) if *attempt == grant.attempt => {
            Err(Refusal::AlreadyCompleted { result: stored.result })
        }
        (Call::Complete { .. } | Call::Release { .. }, _) => Err(Refusal::NotHolder),

        // After a takeover the lapsed holder may have done the work, so "no effect" cannot be promised.
        (_, Released(grant)) if grant.takeover => {
            Err(Refusal::AlreadyGranted { granted_at: grant.granted_at, lease_expires_at: None })
        }
        (_, Released(_)) => Ok(Write(Cancelled)),
        (_, Cancelled) => repeat(Answer::Cancelled),

        (_, Granted(grant)) => Err(Refusal::AlreadyGranted {
            granted_at: grant.granted_at,
            lease_expires_at: grant.lease_expires_at(stored.written_at),
        }),
        (_, Completed(_)) => Err(Refusal::AlreadyCompleted { result: stored.result }),
    }
}

/// The answer that a record gives to the call that has just written it.
pub fn answer_after(written: Record, written_at: Millis) -> Answer {
    match written {
        Record::Granted(grant) => Answer::Granted { grant, written_at },
        Record::Released(_) => Answer::Released,
        Record::Completed(_) => Answer::Completed,
        Record::Cancelled => Answer::Cancelled,
    }
}

fn has_passed(time: Option<Millis>, clock: Clock) -> bool {
    time.is_some_and(|time| time <= clock.now)
}

fn asks_for_something_else(claim: &Claim, grant: &Grant) -> bool {
    claim.fingerprint.zip(grant.fingerprint).is_some_and(|(asked, kept)| asked != kept)
}

fn first_grant(claim: &Claim) -> Grant {
    Grant {
        attempt: claim.attempt.clone(),
        fence: 1,
        takeover: false,
        granted_at: None,
        lease_seconds: claim.lease_seconds,
        fingerprint: claim.fingerprint,
        retired: Vec::new(),
    }
}

fn next_grant(claim: &Claim, Grant { fence, takeover, retired, .. }: Grant) -> Grant {
    Grant { fence: fence + 1, takeover, retired, ..first_grant(claim) }
}

fn take_over(claim: &Claim, lapsed: &Grant) -> Grant {
    let fingerprint = lapsed.fingerprint.or(claim.fingerprint);
    Grant { takeover: true, fingerprint, ..next_grant(claim, retire(lapsed)) }
}

fn retire(grant: &Grant) -> Grant {
    let forgotten = (grant.retired.len() + 1).saturating_sub(RETIRED_ATTEMPTS_KEPT);
    let retired = grant.retired.iter().chain([&grant.attempt]).skip(forgotten).cloned().collect();
    Grant { retired, ..grant.clone() }
}

fn renew(claim: &Claim, held: &Grant, stored: &Stored, clock: Clock) -> Decision {
    let grant = Grant {
        fingerprint: held.fingerprint.or(claim.fingerprint),
        lease_seconds: claim.lease_seconds.or(held.lease_seconds),
        ..held.clone()
    };
    // Simultaneous copies of one repeat need restart the lease only once, not fight over it.
    let lease_is_fresh = grant.lease_seconds.is_none() || stored.written_at >= clock.called_at;
    if grant == *held && lease_is_fresh {
        Decision::Answer(Answer::Granted { grant, written_at: stored.written_at })
    } else {
        Decision::Write(Record::Granted(grant))
    }
}
