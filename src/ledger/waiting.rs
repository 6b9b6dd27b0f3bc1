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

    /// Repeats `ask` until the grant is no longer `held`, the time is up or the service stops.
    /// `ask` gives None if it has no news.
    pub async fn wait<Asked>(
        &self,
        mut held: Refusal,
        wait: Duration,
        ask: impl Fn() -> Asked,
    ) -> Result<Answer, Refusal>
    where
        Asked: Future<Output = Option<Result<Answer, Refusal>>>,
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
            let Some(_turn) = self.draining.run_until_cancelled(next_turn).await else {
                break;
            };
            asked_at = Instant::now();
            match ask().await {
                None => {}
                Some(Err(still @ Refusal::AlreadyGranted { .. })) => held = still,
                Some(answer) => return answer,
            }
        }
        Err(held)
    }
}
