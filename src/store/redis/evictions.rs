//! Tells of evictions. They take records from anywhere, so reading the newest ones back would miss them.

use std::time::{Duration, Instant};

use super::info::Info;
use crate::telemetry::{Loss, Metrics};

/// A Redis that evicts all the time is told of this often.
const QUIET_PERIOD: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Evictions {
    last_count: Option<u64>,
    told_at: Option<Instant>,
}

impl Evictions {
    pub fn observe(&mut self, info: &Info, metrics: &Metrics) {
        if self.told_at.is_some_and(|at| at.elapsed() < QUIET_PERIOD) {
            return;
        }
        let Some(count) = info.number("evicted_keys") else { return };
        if self.last_count.is_some_and(|last| count > last) {
            let until = info.number("server_time_usec").unwrap_or(0) / 1000;
            Loss { cause: "Redis has evicted keys, which can be records of any age", from: None, until }.tell(metrics);
            self.told_at = Some(Instant::now());
        }
        self.last_count = Some(count);
    }
}
