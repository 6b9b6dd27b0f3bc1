//! The state table of docs/api.md, for tokens and keys on every store. It has one function for each
//! verb, no I/O, and no clock but the store's.

#[cfg(test)]
mod tests;

use serde_json::value::RawValue;

use super::{
    Answer, Call, Claim, Correction, Found, Grant, Record, Refusal, Stored,
    change::Change,
    loss::{Moment, Verdict},
    record::UNKNOWN_HOLDER,
};
use crate::store::{Millis, StoreError};

pub const RETIRED_ATTEMPTS_KEPT: usize = 16;

pub enum Decision<'a> {
    Answer(Answer),
    /// Make this change, provided that what was found still stands.
    Write(Change<'a>),
}

type Ruling<'a> = Result<Decision<'a>, Refusal>;

/// What the rules know besides the call and the record.
#[derive(Clone, Copy)]
pub struct Facts {
    pub is_token: bool,
    pub verdict: Verdict,
    pub now: Millis,
    /// When this call first reached the store.
    pub called_at: Millis,
}

impl Facts {
    pub fn is_void(self) -> bool {
        matches!(self.verdict, Verdict::Void)
    }

    /// Where holders may be missing from a record, the time is higher than any fence that they had.
    fn fence_after(self, last: u64) -> u64 {
        match self.verdict {
            Verdict::Outdated | Verdict::Forgotten(_) | Verdict::Expired => self.now.max(last + 1),
            _ => last + 1,
        }
    }

    fn has_reached(self, time: Option<Millis>) -> bool {
        time.is_some_and(|time| time <= self.now)
    }
}

/// The change that a call makes if it is the first of its kind. It is sent before anything is read.
pub fn likely_change(call: &Call) -> Option<Change<'_>> {
    match call {
        Call::Grant(claim) => Some(Change::Grant(first_grant(claim))),
        Call::Complete { attempt, result } => Some(Change::Complete {
            attempt,
            result: result.as_deref(),
        }),
        Call::Cancel => Some(Change::Cancel),
        Call::Release { .. } | Call::Status | Call::Override { .. } => None,
    }
}

/// Whether a lost record would make the answer wrong: it would say that the work has not been done, or give a fence.
pub fn needs_verdict(call: &Call, found: &Found, now: Millis) -> bool {
    let Found::Record(stored) = found else {
        return true;
    };
    match (call, &stored.record) {
        (Call::Cancel, Record::Cancelled) => true,
        (Call::Grant(claim), Record::Granted(held)) => {
            held.attempt != claim.attempt && held.has_lapsed(stored.written_at, now)
        }
        (_, record) => record.looks_free(),
    }
}

pub fn decide(call: &Call, found: Found, facts: Facts) -> Ruling<'_> {
    match facts.verdict {
        Verdict::Forgotten(loss) => return forgotten(call, found, Some(loss), facts),
        Verdict::Expired => return forgotten(call, found, None, facts),
        _ => {}
    }
    // A void token that looks free may have been used, and that use may be what the store lost.
    let may_be_used = facts.is_void() && found.looks_free();
    match call {
        Call::Grant(_) | Call::Cancel if may_be_used => Err(Refusal::TokenVoid),
        Call::Status if may_be_used => Ok(Decision::Answer(Answer::Status(Found::Nothing))),
        Call::Grant(claim) => grant(claim, found, facts),
        Call::Complete { attempt, result } => complete(attempt, result.as_deref(), found),
        Call::Release { attempt } => release(attempt, found),
        Call::Cancel => cancel(found, facts),
        Call::Status => Ok(Decision::Answer(Answer::Status(found))),
        Call::Override {
            attempt,
            correction,
        } => correct(attempt, correction, found),
    }
}

/// The answer about a malformed token, which no store can hold.
pub fn without_a_token(call: &Call) -> Result<Answer, Refusal> {
    match call {
        Call::Grant(_) | Call::Cancel => Err(Refusal::TokenInvalid),
        Call::Complete { .. } | Call::Release { .. } | Call::Override { .. } => {
            Err(Refusal::NotHolder)
        }
        Call::Status => Ok(Answer::Status(Found::Nothing)),
    }
}

/// A claim that says how long its work can take goes on as if an unknown holder had the grant for that long.
fn forgotten(call: &Call, found: Found, loss: Option<Moment>, facts: Facts) -> Ruling<'_> {
    let cause = loss.map(|moment| moment.cause);
    let claim = match call {
        Call::Grant(claim) => claim,
        Call::Status => return Ok(Decision::Answer(Answer::Forgotten)),
        _ => return Err(Refusal::KeyForgotten(cause)),
    };
    let longest_work = claim.longest_work().ok_or(Refusal::KeyForgotten(cause))?;
    let mut unknown_holder = match found {
        Found::Record(Stored {
            record: Record::Released(last),
            ..
        }) => last,
        _ => first_grant(claim),
    };
    if !unknown_holder.follows_unknown_holder() {
        unknown_holder.retired.push(UNKNOWN_HOLDER.into());
    }
    let granted_at = loss.map(|moment| moment.since);
    let lease_expires_at = granted_at.map(|time| time + longest_work);
    if unknown_holder.retired.contains(&claim.attempt) {
        Err(Refusal::NotHolder)
    } else if lease_expires_at.is_some() && !facts.has_reached(lease_expires_at) {
        Err(Refusal::AlreadyGranted {
            granted_at,
            lease_expires_at,
            forgotten: cause,
        })
    } else {
        Ok(Decision::Write(Change::TakeOver(Grant {
            takeover: true,
            ..next_grant(claim, unknown_holder, facts)
        })))
    }
}

fn grant(claim: &Claim, found: Found, facts: Facts) -> Ruling<'_> {
    let stored = match found {
        Found::Nothing if facts.is_token => return Err(Refusal::TokenInvalid),
        Found::Nothing | Found::Issued { .. } => {
            return Ok(Decision::Write(Change::Grant(first_grant(claim))));
        }
        Found::Record(stored) => stored,
    };
    match &stored.record {
        Record::Granted(held) | Record::Completed(held) if asks_for_something_else(claim, held) => {
            Err(Refusal::FingerprintMismatch)
        }
        Record::Granted(last) | Record::Released(last) if last.retired.contains(&claim.attempt) => {
            Err(Refusal::NotHolder)
        }
        Record::Granted(held) if held.attempt == claim.attempt => {
            Ok(renew(claim, held, stored.written_at, facts))
        }
        Record::Granted(held)
            if !facts.is_void() && held.has_lapsed(stored.written_at, facts.now) =>
        {
            Ok(Decision::Write(Change::TakeOver(take_over(
                claim, held, facts,
            ))))
        }
        Record::Granted(held) => Err(already_granted(held, &stored)),
        Record::Released(_) if facts.has_reached(stored.token_expires_at) => {
            Err(Refusal::TokenInvalid)
        }
        Record::Released(last) => Ok(Decision::Write(Change::Grant(next_grant(
            claim,
            last.clone(),
            facts,
        )))),
        Record::Completed(_) => Err(Refusal::AlreadyCompleted {
            result: stored.result,
        }),
        Record::Cancelled => Err(Refusal::Cancelled),
    }
}

fn complete<'a>(attempt: &'a str, result: Option<&'a RawValue>, found: Found) -> Ruling<'a> {
    let Found::Record(stored) = found else {
        return Err(Refusal::NotHolder);
    };
    match &stored.record {
        Record::Granted(held) if held.attempt == attempt => {
            Ok(Decision::Write(Change::Complete { attempt, result }))
        }
        Record::Completed(done) if done.attempt == attempt => {
            Ok(Decision::Answer(Answer::Completed))
        }
        _ => Err(Refusal::NotHolder),
    }
}

fn release(attempt: &str, found: Found) -> Ruling<'_> {
    let Found::Record(stored) = found else {
        return Err(Refusal::NotHolder);
    };
    match &stored.record {
        Record::Granted(held) if held.attempt == attempt => {
            Ok(Decision::Write(Change::Release(retire(held))))
        }
        Record::Released(last) if last.attempt == attempt => Ok(Decision::Answer(Answer::Released)),
        Record::Completed(done) if done.attempt == attempt => Err(Refusal::AlreadyCompleted {
            result: stored.result,
        }),
        _ => Err(Refusal::NotHolder),
    }
}

fn cancel(found: Found, facts: Facts) -> Ruling<'static> {
    let stored = match found {
        Found::Nothing if facts.is_token => return Err(Refusal::TokenInvalid),
        Found::Nothing | Found::Issued { .. } => return Ok(Decision::Write(Change::Cancel)),
        Found::Record(stored) => stored,
    };
    match &stored.record {
        Record::Granted(held) => Err(already_granted(held, &stored)),
        // After a takeover the lapsed holder may have done the work, so "no effect" cannot be promised.
        Record::Released(last) if last.takeover => Err(Refusal::AlreadyGranted {
            granted_at: last.granted_at,
            lease_expires_at: None,
            forgotten: None,
        }),
        Record::Released(_) => Ok(Decision::Write(Change::Cancel)),
        Record::Completed(_) => Err(Refusal::AlreadyCompleted {
            result: stored.result,
        }),
        Record::Cancelled => Ok(Decision::Answer(Answer::Cancelled)),
    }
}

fn correct<'a>(attempt: &str, correction: &'a Correction, found: Found) -> Ruling<'a> {
    let Found::Record(stored) = found else {
        return Err(Refusal::NotHolder);
    };
    match (stored.record, correction) {
        (Record::Completed(done), Correction::Result(result)) if done.attempt == attempt => {
            Ok(Decision::Write(Change::ReplaceResult {
                done,
                result: result.as_deref(),
            }))
        }
        // The work did run, so the next holder is told to look first, as after a lapsed lease.
        (Record::Completed(done), Correction::Release) if done.attempt == attempt => {
            Ok(Decision::Write(Change::Release(Grant {
                takeover: true,
                ..retire(&done)
            })))
        }
        (Record::Released(last), Correction::Release)
            if last.attempt == attempt && last.takeover =>
        {
            Ok(Decision::Answer(Answer::Released))
        }
        _ => Err(Refusal::NotHolder),
    }
}

/// What a rival is told if the holder's own transaction has locked this record.
pub fn while_held(found: &Found) -> Refusal {
    match found {
        Found::Record(
            stored @ Stored {
                record: Record::Granted(held),
                ..
            },
        ) => already_granted(held, stored),
        _ => Refusal::Store(StoreError::Held),
    }
}

fn already_granted(held: &Grant, stored: &Stored) -> Refusal {
    Refusal::AlreadyGranted {
        granted_at: held.granted_at,
        lease_expires_at: held.lease_expires_at(stored.written_at),
        forgotten: None,
    }
}

fn asks_for_something_else(claim: &Claim, grant: &Grant) -> bool {
    match (claim.fingerprint, grant.fingerprint) {
        (Some(asked), Some(kept)) => asked != kept,
        _ => false,
    }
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

fn next_grant(claim: &Claim, last: Grant, facts: Facts) -> Grant {
    Grant {
        fence: facts.fence_after(last.fence),
        takeover: last.takeover,
        retired: last.retired,
        ..first_grant(claim)
    }
}

fn take_over(claim: &Claim, lapsed: &Grant, facts: Facts) -> Grant {
    let fingerprint = lapsed.fingerprint.or(claim.fingerprint);
    Grant {
        takeover: true,
        fingerprint,
        ..next_grant(claim, retire(lapsed), facts)
    }
}

/// Notes that the grant's attempt must not be granted again.
fn retire(grant: &Grant) -> Grant {
    let mut retired = grant.clone();
    retired.retired.push(grant.attempt.clone());
    if retired.retired.len() > RETIRED_ATTEMPTS_KEPT {
        let oldest_known = usize::from(retired.retired[0] == UNKNOWN_HOLDER);
        retired.retired.remove(oldest_known);
    }
    retired
}

/// The holder repeats its call: it gets the same grant, and its lease starts again.
fn renew(claim: &Claim, held: &Grant, written_at: Millis, facts: Facts) -> Decision<'static> {
    let grant = Grant {
        fingerprint: held.fingerprint.or(claim.fingerprint),
        lease_seconds: claim.lease_seconds.or(held.lease_seconds),
        ..held.clone()
    };
    // Simultaneous copies of one repeat need to restart the lease only once, not fight over it.
    let lease_is_fresh = grant.lease_seconds.is_none() || written_at >= facts.called_at;
    if grant == *held && lease_is_fresh {
        Decision::Answer(Answer::Granted {
            grant,
            written_at,
            handle: None,
        })
    } else {
        Decision::Write(Change::Renew(grant))
    }
}
