//! Runs the [`rules`] against a store.

mod call;
mod change;
mod fingerprint;
mod identity;
mod issue;
mod label;
mod number;
mod open_grants;
mod record;
mod rules;
mod token;
mod waiting;
mod witnesses;

use std::{sync::Arc, time::Duration};

use tokio_util::sync::CancellationToken;

pub use call::{Answer, Call, Claim, Correction, Found, Refusal};
pub use fingerprint::Fingerprint;
pub use identity::{Identity, Name, Space};
pub use number::Number;
pub use open_grants::{OpenGrant, Page, Query};
pub use record::{Grant, Record, Stored};
pub use token::Token;

use self::{
    change::Change,
    rules::{Decision, Facts},
    waiting::WaitingRoom,
    witnesses::{Witness, Witnesses},
};
use crate::{
    settings::{Records, Settings},
    store::{Action, Address, Guard, Millis, Op, Outcome, Reply, Snapshot, Store, StoreError},
    telemetry::Metrics,
};

/// A write loses a round only to another call's write on the same record.
const MAX_ROUNDS: usize = 16;

pub struct Ledger {
    store: Arc<Store>,
    records: Records,
    waiting_room: WaitingRoom,
    witnesses: Arc<Witnesses>,
    metrics: Arc<Metrics>,
}

impl Ledger {
    pub fn new(store: Arc<Store>, settings: &Settings, metrics: Arc<Metrics>, draining: CancellationToken) -> Self {
        let waiting_room = WaitingRoom::new(settings.limits.waiters, metrics.clone(), draining);
        let witnesses = Arc::new(Witnesses::default());
        tokio::spawn(witnesses.clone().watch(store.clone(), metrics.clone()));
        tokio::spawn(open_grants::keep_census(store.clone(), metrics.clone()));
        Self { store, records: settings.records.clone(), waiting_room, witnesses, metrics }
    }

    pub async fn list(&self, query: &Query<'_>) -> Result<Page, Refusal> {
        Ok(open_grants::list(&self.store, query).await?)
    }

    /// Answers a call, waiting up to `wait` while another attempt holds the grant.
    pub async fn run(&self, identity: &Identity<'_>, call: &Call, wait: Duration) -> Result<Answer, Refusal> {
        let mut settled = self.settle(identity, call).await;
        if !wait.is_zero()
            && let Err(held @ Refusal::AlreadyGranted { .. }) = settled
        {
            // Boxed, so that calls which never wait do not carry its state.
            settled = Box::pin(self.waiting_room.wait(held, wait, || self.settle(identity, call))).await;
        }
        match &mut settled {
            Err(Refusal::TokenVoid) => {
                self.metrics.tokens_voided.inc();
            }
            Ok(Answer::Granted { grant, handle, .. }) if self.store.gives_handles() => {
                *handle = self.handle(identity, grant)
            }
            _ => {}
        }
        settled
    }

    fn handle(&self, identity: &Identity<'_>, grant: &Grant) -> Option<String> {
        let granted = Record::start_when_granted_to(&grant.attempt);
        Some(self.store.handle(&identity.address()?, &granted, self.retention(identity)))
    }

    fn retention(&self, identity: &Identity<'_>) -> Millis {
        self.records.retention(&identity.space.scope).as_millis() as Millis
    }

    /// Sends the likely change with a guard, without reading. If the guard fails, the store returns what
    /// it found, and the rules decide on that. So a first call and a duplicate each take one round trip.
    async fn settle(&self, identity: &Identity<'_>, call: &Call) -> Result<Answer, Refusal> {
        let Some(address) = identity.address() else { return rules::without_a_token(call) };
        let is_token = address.token.is_some();
        let retention = self.retention(identity);
        let tracks_open = self.records.tracks_open(&identity.space.scope);

        let mut change = rules::likely_change(call);
        let mut guard = if is_token { Guard::LiveToken } else { Guard::Absent };
        let mut called_at = None;
        let mut is_void = false;
        let mut while_held = Refusal::Store(StoreError::Held);
        for _ in 0..MAX_ROUNDS {
            let revision = rand::random();
            let action = change.as_ref().map_or(Action::Read, |change| change.action(guard, revision, retention));
            let (mut history, mut listing) = (identity.name.history(), None);
            if let Some(change) = &change {
                if change.is_holders_own() {
                    history = None;
                }
                if tracks_open {
                    listing = change.listing(identity, call);
                }
            }
            let reply = match self.store.run(Op { address, history, listing, action }).await {
                // The holder is committing its work, so it has not died after all.
                Err(StoreError::Held) if matches!(change, Some(Change::TakeOver(_))) => return Err(while_held),
                reply => reply?,
            };
            if let Outcome::Edited { before, expires_at } = &reply.outcome
                && let Err(damaged) = Stored::decode(before.clone(), *expires_at)
            {
                // The store checked only the start of the body. A damaged record goes back as it was.
                let undo = Action::Restore { over: Some(revision), entry: before.clone(), expires_at: *expires_at };
                self.store.run(Op::new(address, undo)).await?;
                return Err(damaged.into());
            }
            let Outcome::Found(snapshot) = reply.outcome else {
                let change = change.ok_or(StoreError::Unreadable)?;
                return Ok(self.confirm(change, address, retention, &reply));
            };

            let found = decode(snapshot)?;
            guard = guard_of(&found);
            while_held = rules::while_held(&found);
            is_void |= reply.has_other_history;
            let facts = Facts { is_token, is_void, now: reply.now, called_at: *called_at.get_or_insert(reply.now) };
            match rules::decide(call, found, facts)? {
                Decision::Answer(answer) => return Ok(answer),
                Decision::Write(next) => change = Some(next),
            }
        }
        Err(Refusal::Overloaded)
    }

    /// Takes note of a change that the store has made, and gives the caller's answer.
    fn confirm(&self, change: Change<'_>, address: Address, retention: Millis, reply: &Reply) -> Answer {
        if let Change::TakeOver(_) = change {
            self.metrics.takeovers.inc();
        }
        let kept_until = reply.now + change.keep(retention);
        self.witnesses.note(reply.source, Witness { address, deed: change.deed(), written_at: reply.now, kept_until });
        change.answer(reply.now)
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
