//! Runs the [`rules`] against a store.

mod call;
mod change;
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
    change::Change,
    rules::{Decision, Facts},
    waiting::WaitingRoom,
};
use crate::{
    settings::{Records, Settings},
    store::{Action, Guard, Millis, Op, Outcome, Snapshot, Store, StoreError},
    telemetry::Metrics,
};

/// A write loses a round only to another call's write on the same record.
const MAX_ROUNDS: usize = 16;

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

    /// Sends the likely change with a guard, without reading. If the guard fails, the store returns what
    /// it found, and the rules decide on that. So a first call and a duplicate each take one round trip.
    async fn settle(&self, identity: &Identity<'_>, call: &Call) -> Result<Answer, Refusal> {
        let Some(address) = identity.address() else { return rules::without_a_token(call) };
        let is_token = address.token.is_some();
        let retention = self.records.retention(&identity.scope).as_millis() as Millis;

        let mut change = rules::likely_change(call);
        let mut guard = if is_token { Guard::LiveToken } else { Guard::Absent };
        let mut called_at = None;
        for _ in 0..MAX_ROUNDS {
            let action = change.as_ref().map_or(Action::Read, |change| change.action(guard, retention));
            let reply = self.store.run(Op { address, action }).await?;
            let Outcome::Found(snapshot) = reply.outcome else {
                let change = change.ok_or(StoreError::Unreadable)?;
                if let Change::TakeOver(_) = change {
                    self.metrics.takeovers.inc();
                }
                return Ok(change.answer(reply.now));
            };

            let found = decode(snapshot)?;
            guard = guard_of(&found);
            let facts = Facts { is_token, now: reply.now, called_at: *called_at.get_or_insert(reply.now) };
            match rules::decide(call, found, facts)? {
                Decision::Answer(answer) => return Ok(answer),
                Decision::Write(next) => change = Some(next),
            }
        }
        Err(Refusal::Overloaded)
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
