//! Runs the [`rules`] against a store.

mod call;
mod census;
mod change;
mod fingerprint;
mod forgetting;
mod identity;
mod issue;
mod label;
mod losses;
mod number;
mod open_grants;
mod record;
mod rules;
mod series;
mod settling;
mod token;
mod waiting;
mod witness;

use std::{sync::Arc, time::Duration};

use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

pub use call::{Answer, Call, Claim, Correction, Found, Refusal};
pub use fingerprint::Fingerprint;
pub use identity::{Identity, Name, Space};
pub use number::Number;
pub use open_grants::{OpenGrant, Page, Query};
pub use record::{Grant, Record, Stored};
pub use token::Token;

use self::{losses::Losses, settling::Settling, waiting::WaitingRoom};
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
    losses: Arc<Losses>,
    list_turns: Semaphore,
    metrics: Arc<Metrics>,
}

impl Ledger {
    pub fn new(
        store: Arc<Store>,
        settings: &Settings,
        metrics: Arc<Metrics>,
        draining: CancellationToken,
    ) -> Self {
        let waiting_room = WaitingRoom::new(settings.limits.waiters, metrics.clone(), draining);
        let losses = Arc::new(Losses::default());
        let (watcher, watched, told) = (losses.clone(), store.clone(), metrics.clone());
        background::spawn("the watch for losses", move || {
            watcher.clone().watch(watched.clone(), told.clone())
        });
        let (counted, gauges) = (store.clone(), metrics.clone());
        background::spawn(census::NAME, move || {
            census::keep(counted.clone(), gauges.clone())
        });
        let list_turns = Semaphore::new(LISTS_AT_ONCE);
        Self {
            store,
            records: settings.records.clone(),
            waiting_room,
            losses,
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
        self.records.retention(&identity.space.scope).as_millis() as Millis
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
