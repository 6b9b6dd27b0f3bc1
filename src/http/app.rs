//! What every handler shares, and how it asks the ledger.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;

use super::{
    api_keys::{Caller, Clients},
    budget::Budget,
    checks::Checks,
    problem::Problem,
    reply::Reply,
};
use crate::{
    ledger::{Call, Claim, Identity, Ledger, LossDetector},
    settings::Settings,
    store::Store,
    telemetry::{Metrics, warn_of_call},
};

pub struct App {
    pub settings: Settings,
    pub clients: Clients,
    pub checks: Checks,
    pub budget: Budget,
    pub ledger: Ledger,
    pub store: Arc<Store>,
    pub metrics: Arc<Metrics>,
    /// Cancelled once the service has been told to stop.
    pub draining: CancellationToken,
}

impl App {
    pub fn new(
        settings: Settings,
        clients: Clients,
        detector: Arc<LossDetector>,
        metrics: Arc<Metrics>,
    ) -> Self {
        let store = detector.store().clone();
        let draining = CancellationToken::new();
        Self {
            ledger: Ledger::new(detector, &settings, metrics.clone(), draining.clone()),
            checks: Checks::new(&settings.fields),
            budget: Budget::new(settings.limits.buffered_bytes),
            settings,
            clients,
            store,
            metrics,
            draining,
        }
    }

    /// After a 5xx, even from a panic, a caller needs the attempt that was made for it in order to repeat the call.
    pub async fn grant(
        &self,
        caller: &Caller,
        identity: &Identity<'_>,
        claim: Claim,
        wait: Duration,
    ) -> Result<Reply, Problem> {
        let made_here = (!claim.has_own_attempt).then(|| claim.attempt.clone());
        let call = Call::Grant(claim);
        let caller_left = &caller.arrival.connection.caller_left;
        let answering = AssertUnwindSafe(self.ledger.answer(identity, &call, wait, caller_left));
        match answering.catch_unwind().await {
            Ok(Ok(answer)) => Ok(answer.into()),
            Ok(Err(refusal)) => Err(Problem::from(refusal).with_attempt(made_here)),
            Err(_) => Err(Problem::panicked().with_attempt(made_here)),
        }
    }

    /// Answers any other call, and logs what an operator does.
    pub async fn answer(
        &self,
        caller: &Caller,
        identity: &Identity<'_>,
        call: Call,
    ) -> Result<Reply, Problem> {
        let caller_left = &caller.arrival.connection.caller_left;
        let answer = self
            .ledger
            .answer(identity, &call, Duration::ZERO, caller_left);
        let reply = answer.await.map(Reply::from).map_err(Problem::from);
        let (act, attempt) = match &call {
            Call::Override { attempt, .. } => ("overridden by an admin", attempt),
            Call::Complete { attempt, .. } | Call::Release { attempt } if caller.is_operator => {
                ("settled by an admin", attempt)
            }
            _ => return reply,
        };
        self.metrics.admin_acts.inc();
        let outcome = reply
            .as_ref()
            .map_or_else(Problem::code, |reply| reply.outcome);
        warn_of_call!(
            client = caller.client.name.as_str(),
            route = caller.arrival.route,
            scope = identity.space.scope,
            attempt,
            outcome,
            "{act}"
        );
        reply
    }
}
