//! Which slots of a Cluster have open grants, so that a list need not read all 16,384.
//!
//! Each shard has a *directory*: a hash from such a slot to a random number. A batch that lists a grant also
//! writes its slot there. The census removes the slots that have emptied.
//!
//! A slot can be left out when a connection breaks or slots move. So after either, and at its start, an instance
//! reads every slot of the shard, until its census has added those that are missing.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, atomic::Ordering::Relaxed},
};

use deadpool_redis::redis::{self, Cmd};
use futures_util::future::try_join_all;

use super::{
    Redis, keys,
    node::Node,
    primary::{Primary, Shard},
};
use crate::store::{Listing, Op, StoreError};

/// A slot stays if its number has changed, since it has then had a new grant.
const REMOVE_UNCHANGED: &str = "for at = 1, #ARGV, 2 do
  if redis.call('HGET', KEYS[1], ARGV[at]) == ARGV[at + 1] then redis.call('HDEL', KEYS[1], ARGV[at]) end
end";

struct Directory {
    key: String,
    shard: Arc<Shard>,
    slots: HashMap<u16, u64>,
}

/// The command that follows a batch. It must come after the script, or the census could see the slot
/// still empty and remove it.
pub fn note<'a>(primary: &Primary, ops: impl Iterator<Item = &'a Op>) -> Option<Cmd> {
    if !primary.context.is_cluster {
        return None;
    }
    let home_slot = primary.home_slot()?;
    let opening = ops.filter(|op| matches!(op.listing, Some(Listing::Open { .. })));
    let entries: Vec<_> = opening
        .map(|op| (keys::slot(&op.address), rand::random::<u64>()))
        .collect();
    let key = || keys::directory_key(&primary.context.settings.key_prefix, home_slot);
    (!entries.is_empty()).then(|| Cmd::hset_multiple(key(), &entries))
}

impl Redis {
    pub(super) async fn slots_to_read(&self) -> Result<Vec<u16>, StoreError> {
        if !self.context.is_cluster {
            return Ok(vec![0]);
        }
        let mut slots = BTreeSet::new();
        for node in self.routes.primaries()? {
            let directory = self.directory(&node).await?;
            slots.extend(directory.slots.keys());
            if node.primary.directory_doubts.load(Relaxed) > 0 {
                slots.extend(directory.every_slot());
            }
        }
        Ok(slots.into_iter().collect())
    }

    pub async fn tidy_directories(&self) -> Result<(), StoreError> {
        let primaries = if self.context.is_cluster {
            self.routes.primaries()?
        } else {
            Vec::new()
        };
        try_join_all(primaries.iter().map(|node| self.tidy(node)))
            .await
            .map(drop)
    }

    async fn tidy(&self, node: &Arc<Node>) -> Result<(), StoreError> {
        let doubts = node.primary.directory_doubts.load(Relaxed);
        let directory = self.directory(node).await?;
        let mut slots: BTreeSet<_> = directory.slots.keys().copied().collect();
        if doubts > 0 {
            slots.extend(directory.every_slot());
        }
        let slots = Vec::from_iter(slots);

        let (mut missing, mut emptied) = (Vec::new(), Vec::new());
        for (slot, size) in slots.iter().zip(self.index_sizes(&slots).await?) {
            match (directory.slots.get(slot), size) {
                (None, 1..) => missing.push((slot, rand::random::<u64>())),
                (Some(number), 0) => emptied.push((slot, number)),
                _ => {}
            }
        }
        let mut changes = Vec::from_iter(
            (!missing.is_empty()).then(|| Cmd::hset_multiple(&directory.key, &missing)),
        );
        for emptied in emptied.chunks(256) {
            changes.push(
                redis::cmd("EVAL")
                    .arg(REMOVE_UNCHANGED)
                    .arg(1)
                    .arg(&directory.key)
                    .arg(emptied)
                    .take(),
            );
        }
        self.ask_node(node, &changes).await?;
        // Those that arose meanwhile are left for the next round.
        node.primary.directory_doubts.fetch_sub(doubts, Relaxed);
        Ok(())
    }

    async fn directory(&self, node: &Arc<Node>) -> Result<Directory, StoreError> {
        let shard = node.primary.shard().expect("a routed primary has slots");
        let key = keys::directory_key(self.key_prefix(), shard.home_slot());
        let fields: HashMap<String, u64> = self.ask_once(node, Cmd::hgetall(&key)).await?;
        let slots = fields
            .into_iter()
            .filter_map(|(slot, number)| Some((slot.parse().ok()?, number)));
        Ok(Directory {
            key,
            shard,
            slots: slots.filter(|(slot, _)| *slot < keys::SLOTS).collect(),
        })
    }
}

impl Directory {
    fn every_slot(&self) -> impl Iterator<Item = u16> {
        self.shard.slots.iter().cloned().flatten()
    }
}
