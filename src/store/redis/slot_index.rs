//! Which slots of a Cluster have open grants, so that a list need not read all 16,384.
//!
//! Each shard has a *slot index*: a hash from such a slot to a random number. A batch that lists a grant also
//! writes its slot there. The tidying removes the slots that have emptied.
//!
//! A slot can be left out when a connection breaks or slots move. So after either, and at its start, an instance
//! reads every slot of the shard, until its tidying has added those that are missing.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use deadpool_redis::redis::{self, Cmd};
use futures_util::future::try_join_all;
use tokio::time::{sleep, timeout};

use super::{deployment::Deployment, failure::Failure, keys, server::Server, slots::Slots};
use crate::{
    background::Failures,
    store::{IndexUpdate, Op, StoreError},
};

pub const TIDYING: &str = "the tidying of the Cluster's list of slots with open grants";
const TIDYING_PAUSE: Duration = Duration::from_secs(2);
/// A slot that has emptied only costs a list one more command. So a shard with no doubt is tidied once in this many rounds.
const ROUNDS_BETWEEN_TIDYINGS: u64 = 8;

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

/// Notes the slots in which these ops may list a grant. It must come after their script, or the tidying could see a
/// slot still empty and remove it.
pub fn note<'a>(server: &Server, ops: impl Iterator<Item = &'a Op>) -> Option<Cmd> {
    if !server.config.is_cluster {
        return None;
    }
    let home_slot = server.state().slots.as_ref()?.home_slot();
    let opening = ops.filter(|op| matches!(op.index_update, Some(IndexUpdate::Open { .. })));
    let entries: Vec<_> = opening
        .map(|op| (keys::slot(&op.address), rand::random::<u64>()))
        .collect();
    let key = || keys::slot_index_key(&server.config.settings.key_prefix, home_slot);
    (!entries.is_empty()).then(|| Cmd::hset_multiple(key(), &entries))
}

pub async fn slots_to_read(deployment: &Deployment) -> Result<Vec<u16>, StoreError> {
    if !deployment.config.is_cluster {
        return Ok(vec![0]);
    }
    let mut slots = BTreeSet::new();
    for server in deployment.primaries()? {
        slots.extend(slot_index(deployment, &server).await?.slots_to_read());
    }
    Ok(slots.into_iter().collect())
}

pub async fn keep_tidy(deployment: Deployment) {
    let mut failures = Failures::default();
    for round in 0_u64.. {
        let mut primaries = deployment.primaries().unwrap_or_default();
        if !round.is_multiple_of(ROUNDS_BETWEEN_TIDYINGS) {
            primaries.retain(|server| server.state().slot_index_doubts > 0);
        }
        let tidying = try_join_all(primaries.iter().map(|server| tidy(&deployment, server)));
        let tidied = timeout(deployment.config.settings.timeout, tidying).await;
        failures.note(
            TIDYING,
            tidied
                .unwrap_or_else(|_| Err(Failure::timed_out().into()))
                .err(),
        );
        sleep(TIDYING_PAUSE).await;
    }
}

async fn tidy(deployment: &Deployment, server: &Arc<Server>) -> Result<(), StoreError> {
    let doubts = server.state().slot_index_doubts;
    let slot_index = slot_index(deployment, server).await?;
    let slots = Vec::from_iter(slot_index.slots_to_read());

    let (mut missing, mut emptied) = (Vec::new(), Vec::new());
    for (slot, size) in slots.iter().zip(deployment.index_sizes(&slots).await?) {
        match (slot_index.slots.get(slot), size) {
            (None, 1..) => missing.push((slot, rand::random::<u64>())),
            (Some(number), 0) => emptied.push((slot, number)),
            _ => {}
        }
    }
    let mut changes = Vec::from_iter(
        (!missing.is_empty()).then(|| Cmd::hset_multiple(&slot_index.key, &missing)),
    );
    for emptied in emptied.chunks(256) {
        changes.push(
            redis::cmd("EVAL")
                .arg(REMOVE_UNCHANGED)
                .arg(1)
                .arg(&slot_index.key)
                .arg(emptied)
                .take(),
        );
    }
    deployment.ask_server(server, &changes).await?;
    // Those that arose meanwhile are left for the next round.
    server.state().slot_index_doubts -= doubts;
    Ok(())
}

async fn slot_index(
    deployment: &Deployment,
    server: &Arc<Server>,
) -> Result<SlotIndex, StoreError> {
    let shard = server
        .state()
        .slots
        .clone()
        .expect("a routed primary has slots");
    let key = keys::slot_index_key(deployment.key_prefix(), shard.home_slot());
    // During the read, a tidying can end a doubt, and a new connection can raise one.
    let is_in_doubt = || server.state().slot_index_doubts > 0;
    let was_in_doubt = is_in_doubt();
    let fields: HashMap<String, u64> = deployment.ask_once(server, Cmd::hgetall(&key)).await?;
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
    fn slots_to_read(&self) -> BTreeSet<u16> {
        let mut slots: BTreeSet<_> = self.slots.keys().copied().collect();
        if self.may_lack_slots {
            slots.extend(self.shard.ranges.iter().cloned().flatten());
        }
        slots
    }
}
