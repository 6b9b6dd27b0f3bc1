//! `wait_ms`. Waiters ask the store again, so they see what any instance did, on any store, and
//! hold nothing of the store in between.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::Semaphore,
    time::{Instant, sleep_until},
};
use tokio_util::sync::CancellationToken;

use super::{Answer, Refusal};
use crate::telemetry::{Counted, Metrics};

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// However many wait, no more than this stand in the store's queue ahead of another call.
const MAX_POLLING: usize = 128;

pub struct Waiters {
    permits: Semaphore,
    turns: Semaphore,
    metrics: Arc<Metrics>,
    draining: CancellationToken,
}

impl Waiters {
    pub fn new(permits: u32, metrics: Arc<Metrics>, draining: CancellationToken) -> Self {
        Self {
            permits: Semaphore::new(permits as usize),
            turns: Semaphore::new(MAX_POLLING),
            metrics,
            draining,
        }
    }

    /// Repeats `ask` until the grant is no longer `held`, the time is up, the caller leaves or the service stops.
    pub async fn wait<Asked>(
        &self,
        mut held: Refusal,
        wait: Duration,
        caller_left: &CancellationToken,
        ask: impl Fn() -> Asked,
    ) -> Result<Answer, Refusal>
    where
        Asked: Future<Output = Result<Answer, Refusal>>,
    {
        // With no permit, the refusal is still the right answer. It only comes sooner.
        let Ok(_permit) = self.permits.try_acquire() else {
            return Err(held);
        };
        let _counted = Counted::new(&self.metrics.waiters);
        let mut asked_at = Instant::now();
        let deadline = asked_at + wait;
        while asked_at < deadline {
            let next_turn = async {
                sleep_until(deadline.min(asked_at + POLL_INTERVAL)).await;
                self.turns.acquire().await
            };
            let _turn = tokio::select! {
                biased;
                () = caller_left.cancelled() => break,
                () = self.draining.cancelled() => break,
                turn = next_turn => turn,
            };
            asked_at = Instant::now();
            match ask().await {
                Err(still @ Refusal::AlreadyGranted { .. }) => held = still,
                answer => return answer,
            }
        }
        Err(held)
    }
}
