//! Runs the [`rules`] against a store.

mod call;
mod fingerprint;
mod identity;
mod number;
mod record;
mod rules;
mod waiting;

use std::{sync::Arc, time::Duration};

use tokio_util::sync::CancellationToken;

pub use call::{Answer, Call, Claim, Found, Refusal};
pub use fingerprint::Fingerprint;
pub use identity::{Identity, Name, Token};
pub use number::Number;
pub use record::{Grant, Record, Stored};

use self::{
    rules::{Clock, Decision},
    waiting::WaitingRoom,
};
use crate::{
    settings::{Records, Settings},
    store::{Action, Guard, Millis, Op, Outcome, Snapshot, Store, StoreError},
    telemetry::Metrics,
};

/// A write loses a round only to another call's write on the same record.
const MAX_ROUNDS: usize = 16;
/// For deciding on what was not read, where no rule looks at the time.
const NO_CLOCK: Clock = Clock { now: 0, called_at: 0 };

pub struct Ledger {
    store: Arc<Store>,
    records: Records,
    waiting_room: WaitingRoom,
    metrics: Arc<Metrics>,
}

impl Ledger {
    pub fn new(store: Arc<Store>, settings: &Settings, metrics: Arc<Metrics>, draining: CancellationToken) -> Self {
        let waiting_room = WaitingRoom::new(settings.limits.waiters, metrics.clone(), draining);
        Self { store, records: settings.records.clone(), waiting_room, metrics }
    }

    /// Makes the identity's token live, and returns its expiry.
    pub async fn issue(&self, identity: &Identity<'_>, ttl_seconds: u32, max_live: u32) -> Result<Millis, Refusal> {
        let address = identity.address().ok_or(Refusal::TokenInvalid)?;
        let ttl = Millis::from(ttl_seconds) * 1000;
        let reply = self.store.run(Op { address, action: Action::Issue { ttl, max_live } }).await?;
        let Outcome::Applied { pushed_out } = reply.outcome else { return Err(StoreError::Unreadable.into()) };
        self.metrics.tokens_pushed_out.inc_by(pushed_out);
        Ok(reply.now + ttl)
    }

    /// Answers a call, waiting up to `wait` while another attempt holds the grant.
    pub async fn run(&self, identity: &Identity<'_>, call: &Call, wait: Duration) -> Result<Answer, Refusal> {
        match self.settle(identity, call).await {
            Err(held @ Refusal::AlreadyGranted { .. }) if !wait.is_zero() => {
                // Boxed, so that calls which never wait do not carry its state.
                Box::pin(self.waiting_room.wait(held, wait, || self.settle(identity, call))).await
            }
            settled => settled,
        }
    }

    /// Sends the likely write without reading. If its guard fails, the store returns what it found,
    /// which is enough to answer a duplicate: so the common calls take one round trip.
    async fn settle(&self, identity: &Identity<'_>, call: &Call) -> Result<Answer, Refusal> {
        let is_token = matches!(identity.name, Name::Token(_));
        let Some(address) = identity.address() else {
            return match rules::decide(call, is_token, Found::Nothing, NO_CLOCK)? {
                Decision::Answer(answer) => Ok(answer),
                _ => Err(Refusal::TokenInvalid),
            };
        };
        let retention = self.records.retention(&identity.scope).as_millis() as Millis;
        let likely = if is_token { Found::Issued { expires_at: Millis::MAX } } else { Found::Nothing };
        let mut guard = guard_of(&likely);
        let mut decision = match call {
            Call::Grant(_) | Call::Cancel => Some(rules::decide(call, is_token, likely, NO_CLOCK)?),
            Call::Complete { .. } => Some(Decision::Complete),
            Call::Release { .. } | Call::Status => None,
        };

        let mut called_at = None;
        for _ in 0..MAX_ROUNDS {
            let action = action_for(decision.as_ref(), call, guard, retention);
            let reply = self.store.run(Op { address, action }).await?;
            let found = match (reply.outcome, decision) {
                (Outcome::Found(snapshot), _) => decode(snapshot)?,
                (Outcome::Applied { .. }, Some(Decision::Complete)) => return Ok(Answer::Completed),
                (Outcome::Applied { .. }, Some(Decision::Write(record))) => {
                    return Ok(rules::answer_after(record, reply.now));
                }
                (Outcome::Applied { .. }, Some(Decision::TakeOver(record))) => {
                    self.metrics.takeovers.inc();
                    return Ok(rules::answer_after(record, reply.now));
                }
                (Outcome::Applied { .. }, _) => return Err(StoreError::Unreadable.into()),
            };
            guard = guard_of(&found);
            let clock = Clock { now: reply.now, called_at: *called_at.get_or_insert(reply.now) };
            decision = match rules::decide(call, is_token, found, clock)? {
                Decision::Answer(answer) => return Ok(answer),
                write => Some(write),
            };
        }
        Err(Refusal::Overloaded)
    }
}

fn action_for(decision: Option<&Decision>, call: &Call, guard: Guard, retention: Millis) -> Action {
    let write = |guard, body, lease: Option<Millis>| Action::Write {
        guard,
        body,
        revision: rand::random(),
        keep: lease.unwrap_or(0) + retention,
    };
    match (decision, call) {
        (Some(Decision::Write(record) | Decision::TakeOver(record)), _) => match record {
            Record::Granted(grant) => write(guard, record.encode(), grant.lease()),
            _ => write(guard, record.encode(), None),
        },
        (Some(Decision::Complete), Call::Complete { attempt, result }) => {
            let (held, edit) = Record::completion(attempt, result.as_deref());
            write(Guard::StartsWith(held), edit, None)
        }
        _ => Action::Read,
    }
}

fn guard_of(found: &Found) -> Guard {
    match found {
        Found::Nothing => Guard::Absent,
        Found::Issued { .. } => Guard::LiveToken,
        Found::Record(stored) => Guard::Revision(stored.revision),
    }
}

fn decode(snapshot: Snapshot) -> Result<Found, StoreError> {
    Ok(match snapshot {
        Snapshot::Nothing => Found::Nothing,
        Snapshot::LiveToken { expires_at } => Found::Issued { expires_at },
        Snapshot::Record { entry, expires_at } => Found::Record(Stored::decode(entry, expires_at)?),
    })
}
