//! Keeps a lasting trouble to one log line every 15 seconds.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

const QUIET_PERIOD: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Throttle(Mutex<Option<Instant>>);

impl Throttle {
    pub fn is_due(&self) -> bool {
        let mut last = self.0.lock();
        let is_due = last.is_none_or(|at| at.elapsed() > QUIET_PERIOD);
        if is_due {
            *last = Some(Instant::now());
        }
        is_due
    }
}
