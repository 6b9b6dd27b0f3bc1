//! What a primary's worker and its callers both know of it.

use std::{
    ops::RangeInclusive,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use deadpool_redis::redis::aio::MultiplexedConnection;
use parking_lot::Mutex;

use super::{context::Context, keys, seen::Seen, url::Endpoint};
use crate::store::{Address, History, Millis};

/// A former primary goes on confirming writes for a while. So a primary shows its memory only while a
/// majority has named it within this time. Any two majorities share a voter. So once the new primary has been used,
/// the former one is done within this time, and the new one's moment starts [`OVERLAP`] ahead.
const MAJORITY_LASTS: Duration = Duration::from_secs(2);
/// A second longer, for clocks that differ.
pub const OVERLAP: Millis = MAJORITY_LASTS.as_millis() as Millis + 1000;

pub struct Primary {
    pub endpoint: Endpoint,
    pub context: Arc<Context>,
    pub seen: Seen,
    /// As the script last showed it. None while it is hidden.
    pub history: Mutex<Option<History>>,
    /// How many things have happened that could leave a slot out of the shard's directory of open grants.
    pub directory_doubts: AtomicU64,
    /// None for a node that only a redirect has named.
    shard: Mutex<Option<Arc<Slots>>>,
    /// When a majority of the Sentinels, or of the Cluster's primaries, last named it as a primary.
    named_at: Mutex<Option<Instant>>,
    connection: Mutex<Weak<MultiplexedConnection>>,
}

/// The slots that one primary serves.
pub struct Slots {
    /// In order, and never empty.
    pub ranges: Vec<RangeInclusive<u16>>,
    any_address: OnceLock<Address>,
}

impl Slots {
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

impl Primary {
    pub fn new(endpoint: Endpoint, context: Arc<Context>) -> Self {
        Self {
            seen: Seen::new(endpoint.clone(), context.clone()),
            endpoint,
            context,
            history: Mutex::default(),
            directory_doubts: 0.into(),
            shard: Mutex::default(),
            named_at: Mutex::default(),
            connection: Mutex::default(),
        }
    }

    pub fn slots(&self) -> Option<Arc<Slots>> {
        self.shard.lock().clone()
    }

    pub fn home_slot(&self) -> Option<u16> {
        self.slots().map(|shard| shard.home_slot())
    }

    pub fn serves(&self, slots: Vec<RangeInclusive<u16>>) {
        let mut shard = self.shard.lock();
        if shard.as_ref().is_none_or(|old| old.ranges != slots) {
            *shard = Some(Arc::new(Slots {
                ranges: slots,
                any_address: OnceLock::new(),
            }));
            self.directory_doubts.fetch_add(1, Relaxed);
        }
    }

    pub fn was_named_at(&self, at: Option<Instant>) {
        let mut named_at = self.named_at.lock();
        *named_at = at.max(*named_at);
    }

    pub fn has_majority(&self) -> bool {
        self.named_at
            .lock()
            .is_some_and(|at| at.elapsed() < MAJORITY_LASTS)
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
