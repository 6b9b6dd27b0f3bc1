//! Which slots of a Cluster have open grants, so that a list need not read all 16,384.
//!
//! Each shard has a *directory*: a hash from such a slot to a random number. A batch that lists a grant also
//! writes its slot there. The census removes the slots that have emptied, and adds those that are missing.
//! A directory names the layout that it was made for. Under any other, every slot of the shard is read.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, atomic::Ordering::Relaxed},
};

use deadpool_redis::redis::{self, Cmd};
use futures_util::future::try_join_all;
use sha2::{Digest, Sha256};

use super::{
    Redis, keys,
    node::Node,
    primary::{Primary, Shard},
};
use crate::store::{Listing, Op, StoreError};

const LAYOUT: &str = "layout";
const KEYS_IN_A_SEARCH: usize = 1000;
/// A slot stays if its number has changed, since it has then had a new grant.
const REMOVE_UNCHANGED: &str = "for at = 1, #ARGV, 2 do
  if redis.call('HGET', KEYS[1], ARGV[at]) == ARGV[at + 1] then redis.call('HDEL', KEYS[1], ARGV[at]) end
end";

struct Directory {
    key: String,
    shard: Arc<Shard>,
    slots: HashMap<u16, u64>,
    is_for_this_layout: bool,
}

/// The command that follows a batch. It must come after the script, or the census could see the slot
/// still empty and remove it.
pub fn note<'a>(primary: &Primary, ops: impl Iterator<Item = &'a Op>) -> Option<Cmd> {
    let home_slot = primary.context.is_cluster.then(|| primary.home_slot())??;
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
            // A migration cannot wait for the search to find what is missing.
            if !directory.is_for_this_layout || self.context.settings.is_read_only {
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
        let directory = self.directory(node).await?;
        let (mut slots, searched_everything) = self.search(node).await?;
        slots.extend(directory.slots.keys());
        if !directory.is_for_this_layout && !searched_everything {
            slots.extend(directory.every_slot());
        }
        let slots = Vec::from_iter(slots);

        let (mut missing, mut emptied) = (Vec::new(), Vec::new());
        for (slot, size) in slots.iter().zip(self.index_sizes(&slots).await?) {
            match (directory.slots.get(slot), size) {
                (None, 1..) => missing.push((slot.to_string(), rand::random())),
                (Some(number), 0) => emptied.push((slot, number)),
                _ => {}
            }
        }
        if !directory.is_for_this_layout {
            missing.push((LAYOUT.into(), layout_number(&directory.shard)));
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
        self.ask_node(node, &changes).await.map(drop)
    }

    /// One step of a slow walk through the node's keys. It finds the indexes that release 0.1.0 writes, which
    /// has no directory. Also says whether this one step covered the whole node.
    async fn search(&self, node: &Arc<Node>) -> Result<(BTreeSet<u16>, bool), StoreError> {
        let (cursor, pattern) = (
            node.search_cursor.load(Relaxed),
            keys::pattern(&format!("{}open", self.key_prefix())),
        );
        let step = redis::cmd("SCAN")
            .arg(cursor)
            .arg("MATCH")
            .arg(pattern)
            .arg("COUNT")
            .arg(KEYS_IN_A_SEARCH)
            .take();
        let (next, found): (u64, Vec<String>) = self.ask_once(node, step).await?;
        node.search_cursor.store(next, Relaxed);
        let slots = found
            .iter()
            .filter_map(|key| keys::slot_of_index(key, self.key_prefix()));
        Ok((slots.collect(), cursor == 0 && next == 0))
    }

    async fn directory(&self, node: &Arc<Node>) -> Result<Directory, StoreError> {
        let shard = node.primary.shard().expect("a routed primary has slots");
        let key = keys::directory_key(self.key_prefix(), shard.home_slot());
        let fields: HashMap<String, u64> = self.ask_once(node, Cmd::hgetall(&key)).await?;
        let is_for_this_layout = fields.get(LAYOUT) == Some(&layout_number(&shard));
        let slots = fields
            .into_iter()
            .filter_map(|(slot, number)| Some((slot.parse().ok()?, number)));
        Ok(Directory {
            key,
            shard,
            slots: slots.filter(|(slot, _)| *slot < keys::SLOTS).collect(),
            is_for_this_layout,
        })
    }
}

impl Directory {
    fn every_slot(&self) -> impl Iterator<Item = u16> {
        self.shard.slots.iter().cloned().flatten()
    }
}

fn layout_number(shard: &Shard) -> u64 {
    let hash = Sha256::digest(format!("{} {:?}", shard.epoch, shard.slots));
    u64::from_be_bytes(*hash.first_chunk().expect("SHA-256 has 32 bytes"))
}
