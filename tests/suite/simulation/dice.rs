//! The one source of chance in a simulation.

use std::{ops::RangeInclusive, sync::Arc};

use idemtoken::store::History;
use parking_lot::Mutex;
use rand::{RngExt, SeedableRng, rngs::StdRng};

#[derive(Clone)]
pub struct Dice(Arc<Mutex<StdRng>>);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(StdRng::seed_from_u64(seed))))
    }

    pub fn within(&self, range: RangeInclusive<u64>) -> u64 {
        self.0.lock().random_range(range)
    }

    pub fn percent(&self, chance: u64) -> bool {
        self.within(1..=100) <= chance
    }

    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.within(0..=choices.len() as u64 - 1) as usize].clone()
    }

    pub fn history(&self) -> History {
        History(self.0.lock().random())
    }
}
