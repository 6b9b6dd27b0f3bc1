//! What a primary's worker and its callers both know of it.

use std::{
    ops::RangeInclusive,
    sync::{Arc, OnceLock, Weak},
};

use deadpool_redis::redis::aio::MultiplexedConnection;
use parking_lot::Mutex;

use super::{Context, conditions::Conditions, keys, url::Endpoint};
use crate::store::Address;

pub struct Primary {
    pub endpoint: Endpoint,
    pub context: Arc<Context>,
    pub conditions: Conditions,
    /// Whether it took over from another primary while this instance ran.
    pub is_successor: bool,
    /// None for a node that only a redirect has named.
    shard: Mutex<Option<Arc<Shard>>>,
    connection: Mutex<Weak<MultiplexedConnection>>,
}

/// The slots that one primary serves.
pub struct Shard {
    /// In order, and never empty.
    pub slots: Vec<RangeInclusive<u16>>,
    /// The Cluster's count of its failovers and slot moves.
    pub epoch: u64,
    home_address: OnceLock<Address>,
}

impl Shard {
    /// Where the keys live that are about the whole shard.
    pub fn home_slot(&self) -> u16 {
        *self.slots[0].start()
    }

    pub fn home_address(&self) -> Address {
        *self
            .home_address
            .get_or_init(|| keys::address_in(self.home_slot()))
    }
}

impl Primary {
    pub fn new(endpoint: Endpoint, context: Arc<Context>, is_successor: bool) -> Self {
        let conditions = Conditions::new(endpoint.clone(), context.clone());
        Self {
            endpoint,
            context,
            conditions,
            is_successor,
            shard: Mutex::default(),
            connection: Mutex::default(),
        }
    }

    pub fn shard(&self) -> Option<Arc<Shard>> {
        self.shard.lock().clone()
    }

    pub fn home_slot(&self) -> Option<u16> {
        self.shard().map(|shard| shard.home_slot())
    }

    pub fn serves(&self, slots: Vec<RangeInclusive<u16>>, epoch: u64) {
        let mut shard = self.shard.lock();
        let same_home = shard
            .as_ref()
            .filter(|old| old.home_slot() == *slots[0].start());
        let home_address = same_home
            .map(|old| old.home_address.clone())
            .unwrap_or_default();
        *shard = Some(Arc::new(Shard {
            slots,
            epoch,
            home_address,
        }));
    }

    /// The worker's own connection, if it has one. A second one could still lead to a former primary.
    pub fn connection(&self) -> Option<MultiplexedConnection> {
        self.connection.lock().upgrade().as_deref().cloned()
    }

    pub fn lend(&self, connection: &MultiplexedConnection) -> Arc<MultiplexedConnection> {
        let lent = Arc::new(connection.clone());
        *self.connection.lock() = Arc::downgrade(&lent);
        lent
    }
}
