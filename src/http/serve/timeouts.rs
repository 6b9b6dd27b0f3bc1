//! Tells slow headers from an idle connection. hyper has one timeout for both, but the first
//! should be short and the second must outlast a load balancer's.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    /// Between requests, or sending a reply that the caller is slow to take.
    Idle,
    Headers,
    /// The body, the wait and the store each have a deadline of their own.
    Answering,
}

pub struct Timeouts {
    header_timeout: Duration,
    idle_timeout: Duration,
    phase: Mutex<(Phase, Instant)>,
}

impl Timeouts {
    pub fn new(header_timeout: Duration, idle_timeout: Duration) -> Self {
        Self {
            header_timeout,
            idle_timeout,
            phase: Mutex::new((Phase::Idle, Instant::now())),
        }
    }

    pub fn enter(&self, phase: Phase) {
        *self.phase.lock() = (phase, Instant::now());
    }

    /// The first bytes after a pause begin a request.
    pub fn note_bytes(&self) {
        if self.phase.lock().0 == Phase::Idle {
            self.enter(Phase::Headers);
        }
    }

    /// Ends when a phase has lasted too long. It never sleeps past the shorter timeout, so a phase
    /// that begins meanwhile is still caught on time, and no request has to reset a timer.
    pub async fn stalled(&self) -> Phase {
        let longest_sleep = self.header_timeout.min(self.idle_timeout);
        loop {
            let (phase, since) = *self.phase.lock();
            let left = match phase {
                Phase::Idle => self.idle_timeout.saturating_sub(since.elapsed()),
                Phase::Headers => self.header_timeout.saturating_sub(since.elapsed()),
                Phase::Answering => longest_sleep,
            };
            if left.is_zero() {
                return phase;
            }
            sleep(left.min(longest_sleep)).await;
        }
    }
}
