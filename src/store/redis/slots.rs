//! The Cluster slots that one primary serves. A single server, or a Sentinel's primary, has them all.

use std::{ops::RangeInclusive, sync::OnceLock};

use super::keys::{self, SLOTS};
use crate::store::Address;

pub const ALL_SLOTS: RangeInclusive<u16> = 0..=SLOTS - 1;

pub struct Slots {
    /// In order, and never empty.
    pub ranges: Vec<RangeInclusive<u16>>,
    any_address: OnceLock<Address>,
}

impl Slots {
    pub fn new(ranges: Vec<RangeInclusive<u16>>) -> Self {
        Self {
            ranges,
            any_address: OnceLock::new(),
        }
    }

    /// Where the keys live that are about the whole shard.
    pub fn home_slot(&self) -> u16 {
        *self.ranges[0].start()
    }

    pub fn last_slot(&self) -> u16 {
        *self.ranges[self.ranges.len() - 1].end()
    }

    /// It is not in the lowest slot, which `redis-cli` moves first.
    pub fn any_address(&self) -> Address {
        *self
            .any_address
            .get_or_init(|| keys::address_in(self.last_slot()))
    }
}
