//! Runs the [`rules`] against a store.

mod call;
mod change;
mod fingerprint;
mod gauges;
mod identity;
mod index_key;
mod issue;
mod loss;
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
pub use loss::{
    Doubts, Event, LossDetector, LossSummary, MOST_AHEAD, Moment, NotResumed, Pause, Resumed,
    SignOfLife,
};
pub use number::Number;
pub use open_grants::{OpenGrant, Page, Query};
pub use record::{Grant, Record, Stored};
pub use token::Token;

use self::{rounds::Rounds, waiting::Waiters};
use crate::{
    background::Task,
    settings::{Records, Settings},
    store::Store,
    telemetry::{Metrics, Throttle, warn_of_call},
};

/// A list holds thousands of index keys while it runs, so further ones wait for their turn.
const LISTS_AT_ONCE: usize = 2;
/// A write loses a round only to another call's write on the same record.
const MAX_ROUNDS: usize = 16;

pub struct Ledger {
    store: Arc<Store>,
    records: Records,
    waiters: Waiters,
    detector: Arc<LossDetector>,
    binds_tokens: bool,
    allows_key_loss: bool,
    new_stamp_lines: Throttle,
    list_turns: Semaphore,
    metrics: Arc<Metrics>,
}

impl Ledger {
    pub fn new(
        detector: Arc<LossDetector>,
        settings: &Settings,
        metrics: Arc<Metrics>,
        draining: CancellationToken,
    ) -> Self {
        let waiters = Waiters::new(settings.limits.waiters, metrics.clone(), draining);
        let list_turns = Semaphore::new(LISTS_AT_ONCE);
        Self {
            store: detector.store().clone(),
            records: settings.records.clone(),
            waiters,
            detector,
            binds_tokens: settings.store.binds_tokens(),
            allows_key_loss: settings.store.allow_key_loss,
            new_stamp_lines: Throttle::default(),
            list_turns,
            metrics,
        }
    }

    pub fn tasks(&self) -> Vec<Task> {
        let (detector, store, metrics) = (
            self.detector.clone(),
            self.store.clone(),
            self.metrics.clone(),
        );
        vec![
            Task::new(LossDetector::NAME, move || detector.clone().keep_fresh()),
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
        caller_left: &CancellationToken,
    ) -> Result<Answer, Refusal> {
        let Some(address) = identity.address() else {
            return rules::without_a_token(call);
        };
        let rounds = Rounds::new(self, identity, call, address, caller_left);
        let mut answer = rounds.answer().await;
        if !wait.is_zero()
            && let Err(held @ Refusal::AlreadyGranted { .. }) = answer
        {
            let waiting = self
                .waiters
                .wait(held, wait, caller_left, || rounds.answer());
            // Boxed, so that calls which never wait do not carry its state.
            answer = Box::pin(waiting).await;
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
        let retention = self.detector.retention(&identity.space.scope);
        self.store.handle(|| identity.address(), granted, retention)
    }

    fn tell_of_new_stamp(&self, scope: &str) {
        self.metrics.keys_stamped_anew.inc();
        if self.new_stamp_lines.is_due() {
            warn_of_call!(
                scope,
                "a duplicate has a later first_sent_at than its key's first use, so it would be granted again after a loss; \
                 have the caller send the same time with every try"
            );
        }
    }
}
