//! Runs the [`rules`] against a store.

mod call;
mod census;
mod change;
mod fingerprint;
mod forgetting;
mod identity;
mod issue;
mod label;
mod memories;
mod memory;
mod number;
mod open_grants;
mod record;
mod rules;
mod settling;
mod token;
mod waiting;

use std::{sync::Arc, time::Duration};

use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

pub use call::{Answer, Call, Claim, Correction, Found, Refusal};
pub use fingerprint::Fingerprint;
pub use identity::{Identity, Name, Space};
pub use memories::Memories;
pub use memory::Cause;
pub use number::Number;
pub use open_grants::{OpenGrant, Page, Query};
pub use record::{Grant, Record, Stored};
pub use token::Token;

use self::{settling::Settling, waiting::WaitingRoom};
use crate::{
    background,
    settings::{Records, Settings},
    store::{Millis, Store},
    telemetry::Metrics,
};

/// A list holds thousands of labels while it runs, so further ones wait for their turn.
const LISTS_AT_ONCE: usize = 2;
/// A write loses a round only to another call's write on the same record.
const MAX_ROUNDS: usize = 16;

pub struct Ledger {
    store: Arc<Store>,
    records: Records,
    waiting_room: WaitingRoom,
    memories: Arc<Memories>,
    binds_tokens: bool,
    /// Whether a key is refused where the store could lose it unnoticed.
    protects_keys: bool,
    /// The same, for a store that hides its history.
    needs_history: bool,
    list_turns: Semaphore,
    metrics: Arc<Metrics>,
}

impl Ledger {
    pub fn new(
        store: Arc<Store>,
        memories: Memories,
        settings: &Settings,
        metrics: Arc<Metrics>,
        draining: CancellationToken,
    ) -> Self {
        let waiting_room = WaitingRoom::new(settings.limits.waiters, metrics.clone(), draining);
        let memories = Arc::new(memories);
        let kept = memories.clone();
        background::spawn(memories::NAME, move || kept.clone().keep_fresh());
        let (counted, gauges) = (store.clone(), metrics.clone());
        background::spawn(census::NAME, move || {
            census::keep(counted.clone(), gauges.clone())
        });
        let list_turns = Semaphore::new(LISTS_AT_ONCE);
        Self {
            store,
            records: settings.records.clone(),
            waiting_room,
            memories,
            binds_tokens: settings.store.binds_tokens(),
            protects_keys: !settings.store.allow_key_loss,
            needs_history: !settings.store.allow_key_loss && !settings.store.assume_durable,
            list_turns,
            metrics,
        }
    }

    pub async fn list(&self, query: &Query<'_>) -> Result<Page, Refusal> {
        let _turn = self.list_turns.acquire().await;
        Ok(open_grants::list(&self.store, query).await?)
    }

    /// Answers a call, waiting up to `wait` while another attempt holds the grant.
    pub async fn run(
        &self,
        identity: &Identity<'_>,
        call: &Call,
        wait: Duration,
    ) -> Result<Answer, Refusal> {
        let mut settled = self.settle(identity, call).await;
        if !wait.is_zero()
            && let Err(held @ Refusal::AlreadyGranted { .. }) = settled
        {
            // Boxed, so that calls which never wait do not carry its state.
            settled = Box::pin(
                self.waiting_room
                    .wait(held, wait, || self.settle(identity, call)),
            )
            .await;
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
        Some(
            self.store
                .handle(&identity.address()?, &granted, self.retention(identity)),
        )
    }

    fn retention(&self, identity: &Identity<'_>) -> Millis {
        self.memories.retentions.of_scope(&identity.space.scope)
    }

    async fn settle(&self, identity: &Identity<'_>, call: &Call) -> Result<Answer, Refusal> {
        let Some(address) = identity.address() else {
            return rules::without_a_token(call);
        };
        Settling {
            ledger: self,
            identity,
            call,
            address,
            retention: self.retention(identity),
        }
        .run()
        .await
    }
}
