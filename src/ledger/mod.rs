//! Runs the [`rules`] against a store.

mod call;
mod change;
mod fingerprint;
mod forgetting;
mod gauges;
mod identity;
mod issue;
mod label;
mod memories;
mod memory;
mod number;
mod open_grants;
mod record;
mod rounds;
mod rules;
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

use self::{rounds::Rounds, waiting::Waiters};
use crate::{
    background::Task,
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
    waiters: Waiters,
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
        memories: Arc<Memories>,
        settings: &Settings,
        metrics: Arc<Metrics>,
        draining: CancellationToken,
    ) -> Self {
        let waiters = Waiters::new(settings.limits.waiters, metrics.clone(), draining);
        let list_turns = Semaphore::new(LISTS_AT_ONCE);
        Self {
            store,
            records: settings.records.clone(),
            waiters,
            memories,
            binds_tokens: settings.store.binds_tokens(),
            protects_keys: !settings.store.allow_key_loss,
            needs_history: !settings.store.allow_key_loss && !settings.store.assume_durable,
            list_turns,
            metrics,
        }
    }

    pub fn tasks(&self) -> Vec<Task> {
        let (memories, store, metrics) = (
            self.memories.clone(),
            self.store.clone(),
            self.metrics.clone(),
        );
        vec![
            Task::new(memories::NAME, move || memories.clone().keep_fresh()),
            Task::new(gauges::NAME, move || {
                gauges::keep(store.clone(), metrics.clone())
            }),
        ]
    }

    pub async fn list(&self, query: &Query<'_>) -> Result<Page, Refusal> {
        let _turn = self.list_turns.acquire().await;
        Ok(open_grants::list(&self.store, query).await?)
    }

    /// Answers a call, waiting up to `wait` while another attempt holds the grant.
    pub async fn answer(
        &self,
        identity: &Identity<'_>,
        call: &Call,
        wait: Duration,
    ) -> Result<Answer, Refusal> {
        let mut answer = self.answer_now(identity, call).await;
        if !wait.is_zero()
            && let Err(held @ Refusal::AlreadyGranted { .. }) = answer
        {
            // Boxed, so that calls which never wait do not carry its state.
            answer = Box::pin(
                self.waiters
                    .wait(held, wait, || self.answer_now(identity, call)),
            )
            .await;
        }
        match &mut answer {
            Err(Refusal::TokenVoid) => {
                self.metrics.tokens_voided.inc();
            }
            Ok(Answer::Granted { grant, handle, .. }) => *handle = self.handle(identity, grant),
            _ => {}
        }
        answer
    }

    fn handle(&self, identity: &Identity<'_>, grant: &Grant) -> Option<String> {
        let granted = || Record::start_when_granted_to(&grant.attempt);
        self.store
            .handle(|| identity.address(), granted, self.retention(identity))
    }

    fn retention(&self, identity: &Identity<'_>) -> Millis {
        self.memories.retentions.of_scope(&identity.space.scope)
    }

    async fn answer_now(&self, identity: &Identity<'_>, call: &Call) -> Result<Answer, Refusal> {
        let Some(address) = identity.address() else {
            return rules::without_a_token(call);
        };
        Rounds {
            ledger: self,
            identity,
            call,
            address,
            retention: self.retention(identity),
        }
        .answer()
        .await
    }
}
