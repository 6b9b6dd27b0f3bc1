//! One memory budget for all the large bodies in flight.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

/// Bodies up to this size are outside the budget, so large ones never shut out ordinary calls.
pub const FREE_BYTES: usize = 8 * 1024;
const MODEST_BYTES: usize = 128 * 1024;

#[derive(Clone, Copy)]
pub enum Direction {
    Request,
    Reply,
}

pub struct Budget {
    total: usize,
    used: AtomicUsize,
}

/// One body's part of the budget, until it is dropped.
pub struct Share {
    budget: Arc<Budget>,
    direction: Direction,
    paid: usize,
}

impl Budget {
    pub fn new(total: usize) -> Arc<Self> {
        Arc::new(Self { total, used: AtomicUsize::new(0) })
    }

    pub fn share(self: &Arc<Self>, direction: Direction) -> Share {
        Share { budget: self.clone(), direction, paid: 0 }
    }

    /// How full a body may make the budget. Replies give way to requests, since a complete that is refused
    /// can let work run twice. Huge bodies give way to modest ones.
    fn ceiling(&self, direction: Direction, size: usize) -> usize {
        let eighths = match (direction, size <= MODEST_BYTES) {
            (Direction::Reply, false) => 4,
            (Direction::Reply, true) => 5,
            (Direction::Request, false) => 7,
            (Direction::Request, true) => 8,
        };
        self.total / 8 * eighths
    }
}

impl Share {
    /// Pays for a body that has grown to `size`. False if the budget cannot take it.
    pub fn cover(&mut self, size: usize) -> bool {
        let ceiling = self.budget.ceiling(self.direction, size);
        // The cap lets a result through that was stored under higher limits.
        let more = size.saturating_sub(FREE_BYTES).min(ceiling).saturating_sub(self.paid);
        if more == 0 {
            return true;
        }
        let is_paid = self
            .budget
            .used
            .fetch_update(Relaxed, Relaxed, |used| Some(used + more).filter(|sum| *sum <= ceiling))
            .is_ok();
        if is_paid {
            self.paid += more;
        }
        is_paid
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.paid, Relaxed);
    }
}
