//! What a primary's worker and its callers both know of it.

use std::{
    ops::RangeInclusive,
    sync::{Arc, Mutex, Weak},
};

use deadpool_redis::redis::aio::MultiplexedConnection;

use super::{conditions::Conditions, context::Context, url::Endpoint};

pub struct Primary {
    pub endpoint: Endpoint,
    pub context: Arc<Context>,
    pub conditions: Conditions,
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
}

impl Shard {
    /// Where the keys live that are about the whole shard.
    pub fn home_slot(&self) -> u16 {
        *self.slots[0].start()
    }
}

impl Primary {
    pub fn new(endpoint: Endpoint, context: Arc<Context>) -> Self {
        let conditions = Conditions::new(endpoint.clone(), context.clone());
        Self { endpoint, context, conditions, shard: Mutex::default(), connection: Mutex::default() }
    }

    pub fn shard(&self) -> Option<Arc<Shard>> {
        self.shard.lock().expect("nothing panics under this lock").clone()
    }

    pub fn home_slot(&self) -> Option<u16> {
        self.shard().map(|shard| shard.home_slot())
    }

    pub fn serves(&self, shard: Shard) {
        *self.shard.lock().expect("nothing panics under this lock") = Some(Arc::new(shard));
    }

    /// The worker's own connection, if it has one. A second one could still lead to a former primary.
    pub fn connection(&self) -> Option<MultiplexedConnection> {
        self.connection.lock().expect("nothing panics under this lock").upgrade().as_deref().cloned()
    }

    pub fn lend(&self, connection: &MultiplexedConnection) -> Arc<MultiplexedConnection> {
        let lent = Arc::new(connection.clone());
        *self.connection.lock().expect("nothing panics under this lock") = Arc::downgrade(&lent);
        lent
    }
}
