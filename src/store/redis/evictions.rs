//! Tells of evictions. They take records from anywhere, so reading the newest ones back would miss them.

use std::time::{Duration, Instant};

use super::info::Info;
use crate::telemetry::{Loss, Metrics};

/// A Redis that evicts all the time is told of this often.
const QUIET_PERIOD: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Evictions {
    last_count: Option<u64>,
    is_untold: bool,
    told_at: Option<Instant>,
}

impl Evictions {
    /// Says whether Redis has evicted keys since the last look.
    pub fn observe(&mut self, info: &Info, metrics: &Metrics) -> bool {
        let Some(count) = info.number("evicted_keys") else {
            return false;
        };
        let has_evicted = self
            .last_count
            .replace(count)
            .is_some_and(|last| count > last);
        self.is_untold |= has_evicted;
        if self.is_untold && self.told_at.is_none_or(|at| at.elapsed() >= QUIET_PERIOD) {
            let cause = "Redis has evicted keys, which can be records of any age";
            Loss {
                cause,
                from: None,
                until: info.time(),
            }
            .tell(metrics);
            (self.is_untold, self.told_at) = (false, Some(Instant::now()));
        }
        has_evicted
    }
}
