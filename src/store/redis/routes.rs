//! Which primary serves which slot, as last discovered.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
};

use tracing::info;

use super::{
    context::Context,
    discovery::{Layout, Shards},
    node::Node,
    url::Endpoint,
};
use crate::store::StoreError;

pub struct Routes {
    context: Arc<Context>,
    table: Mutex<Table>,
}

struct Table {
    /// Sorted by slot. An error until the first discovery succeeds.
    shards: Result<Shards<Arc<Node>>, StoreError>,
    /// The primaries, and any node that a redirect has named since.
    nodes: HashMap<Endpoint, Arc<Node>>,
}

impl Routes {
    pub fn new(context: Context) -> Self {
        let table = Table { shards: Err(no_primary()), nodes: HashMap::new() };
        Self { context: Arc::new(context), table: Mutex::new(table) }
    }

    pub fn for_slot(&self, slot: u16) -> Result<Arc<Node>, StoreError> {
        let table = self.table();
        let shards = table.shards.as_ref().map_err(Clone::clone)?;
        let shard = shards.get(shards.partition_point(|(slots, _)| *slots.end() < slot));
        shard.filter(|(slots, _)| slots.contains(&slot)).map(|(_, node)| node.clone()).ok_or_else(no_primary)
    }

    pub fn at(&self, endpoint: &Endpoint) -> Arc<Node> {
        let start = || Arc::new(Node::start(endpoint.clone(), self.context.clone()));
        self.table().nodes.entry(endpoint.clone()).or_insert_with(start).clone()
    }

    pub fn primaries(&self) -> Result<Vec<Arc<Node>>, StoreError> {
        let mut nodes: Vec<_> = self.table().shards.clone()?.into_iter().map(|(_, node)| node).collect();
        nodes.sort_by_key(Arc::as_ptr);
        nodes.dedup_by_key(|node| Arc::as_ptr(node));
        Ok(nodes)
    }

    /// A failed discovery keeps the last view: the primaries may well outlive the Sentinels.
    pub fn update(&self, discovered: Result<Layout, StoreError>) {
        let before = self.primaries();
        let Layout { mut shards, sentinel_replicas } = match discovered {
            Ok(layout) => layout,
            Err(error) => {
                if before.is_err() {
                    self.table().shards = Err(error);
                }
                return;
            }
        };
        shards.sort_by_key(|(slots, _)| *slots.start());
        let routed: Shards<_> = shards.iter().map(|(slots, endpoint)| (slots.clone(), self.at(endpoint))).collect();
        if let Some(count) = sentinel_replicas {
            routed[0].1.conditions.sentinel_lists(count);
        }
        let mut table = self.table();
        table.shards = Ok(routed);
        table.nodes.retain(|endpoint, _| shards.iter().any(|(_, primary)| primary == endpoint));

        let Ok(before) = before else { return };
        let is_new = |endpoint: &&Endpoint| before.iter().all(|old| old.endpoint != **endpoint);
        for primary in table.nodes.keys().filter(is_new) {
            info!(%primary, "Redis has a new primary");
        }
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock().expect("nothing panics under this lock")
    }
}

fn no_primary() -> StoreError {
    StoreError::Unavailable("no Redis primary serves this slot".into())
}
