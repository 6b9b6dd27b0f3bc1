//! Which slots of a Cluster have open grants, so that a list need not read all 16,384.
//!
//! Each shard has a *slot index*: a hash from such a slot to a random number. A batch that lists a grant also
//! writes its slot there, in pipeline.rs. Each count of the open grants removes the slots that have emptied.
//!
//! A slot can be left out when a connection breaks or slots move. So after either, and at its start, an instance
//! reads every slot of the shard, until its repair has added those that are missing.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use deadpool_redis::redis::{self, Cmd};
use futures_util::future::try_join_all;
use tokio::time::{sleep, timeout};

use super::{failure::Failure, keys, routes::Routes, server::Server, slots::Slots};
use crate::{background::Failures, store::StoreError};

pub const REPAIR: &str = "the repair of the Cluster's list of slots with open grants";
const REPAIR_PAUSE: Duration = Duration::from_secs(2);

/// A slot stays if its number has changed, since it has then had a new grant.
const REMOVE_UNCHANGED: &str = "for at = 1, #ARGV, 2 do
  if redis.call('HGET', KEYS[1], ARGV[at]) == ARGV[at + 1] then redis.call('HDEL', KEYS[1], ARGV[at]) end
end";

struct SlotIndex {
    key: String,
    shard: Arc<Slots>,
    slots: HashMap<u16, u64>,
    may_lack_slots: bool,
}

pub async fn slots_to_read(routes: &Routes) -> Result<Vec<u16>, StoreError> {
    if !routes.config.is_cluster {
        return Ok(vec![0]);
    }
    let mut slots = BTreeSet::new();
    for server in routes.primaries()? {
        slots.extend(slot_index(routes, &server).await?.slots_to_read());
    }
    Ok(slots.into_iter().collect())
}

/// Counts a shard's open grants, and removes the slots that have none.
pub async fn count_and_tidy(routes: &Routes, server: &Arc<Server>) -> Result<u64, StoreError> {
    let slot_index = slot_index(routes, server).await?;
    let sizes = slot_index.sizes(routes).await?;
    let is_emptied = |(slot, _): &(&u16, &u64)| sizes.get(slot) == Some(&0);
    let emptied: Vec<_> = slot_index.slots.iter().filter(is_emptied).collect();
    let removals = emptied.chunks(256).map(|emptied| {
        let mut removal = redis::cmd("EVAL");
        removal.arg(REMOVE_UNCHANGED).arg(1).arg(&slot_index.key);
        removal.arg(emptied).take()
    });
    if !routes.config.settings.is_read_only {
        routes.ask_server(server, &Vec::from_iter(removals)).await?;
    }
    Ok(sizes.values().sum())
}

pub async fn keep_repairing(routes: Arc<Routes>) {
    let mut failures = Failures::default();
    loop {
        let mut primaries = routes.primaries().unwrap_or_default();
        primaries.retain(|server| server.status.slot_index_doubts() > 0);
        let repairs = try_join_all(primaries.iter().map(|server| repair(&routes, server)));
        let repaired = timeout(routes.config.settings.timeout, repairs).await;
        failures.note(
            REPAIR,
            repaired
                .unwrap_or_else(|_| Err(Failure::timed_out().into()))
                .err(),
        );
        sleep(REPAIR_PAUSE).await;
    }
}

async fn repair(routes: &Routes, server: &Arc<Server>) -> Result<(), StoreError> {
    let doubts = server.status.slot_index_doubts();
    let slot_index = slot_index(routes, server).await?;
    let sizes = slot_index.sizes(routes).await?;
    let missing: Vec<_> = sizes
        .into_iter()
        .filter(|(slot, size)| *size > 0 && !slot_index.slots.contains_key(slot))
        .map(|(slot, _)| (slot, rand::random::<u64>()))
        .collect();
    if !missing.is_empty() {
        let addition = Cmd::hset_multiple(&slot_index.key, &missing);
        routes.ask_server(server, &[addition]).await?;
    }
    // Those that arose meanwhile are left for the next round.
    server.status.end_slot_index_doubts(doubts);
    Ok(())
}

async fn slot_index(routes: &Routes, server: &Arc<Server>) -> Result<SlotIndex, StoreError> {
    let shard = server.status.slots().expect("a routed primary has slots");
    let key = keys::slot_index_key(routes.key_prefix(), shard.home_slot());
    // During the read, a repair can end a doubt, and a new connection can raise one.
    let is_in_doubt = || server.status.slot_index_doubts() > 0;
    let was_in_doubt = is_in_doubt();
    let fields: HashMap<String, u64> = routes.ask_once(server, Cmd::hgetall(&key)).await?;
    let slots = fields
        .into_iter()
        .filter_map(|(slot, number)| Some((slot.parse().ok()?, number)));
    Ok(SlotIndex {
        key,
        shard,
        slots: slots.filter(|(slot, _)| *slot < keys::SLOTS).collect(),
        may_lack_slots: was_in_doubt || is_in_doubt(),
    })
}

impl SlotIndex {
    /// The number of open grants in each slot that may have any.
    async fn sizes(&self, routes: &Routes) -> Result<HashMap<u16, u64>, StoreError> {
        let slots = Vec::from_iter(self.slots_to_read());
        let sizes = routes.index_sizes(&slots).await?;
        Ok(slots.into_iter().zip(sizes).collect())
    }

    fn slots_to_read(&self) -> BTreeSet<u16> {
        let mut slots: BTreeSet<_> = self.slots.keys().copied().collect();
        if self.may_lack_slots {
            slots.extend(self.shard.ranges.iter().cloned().flatten());
        }
        slots
    }
}
