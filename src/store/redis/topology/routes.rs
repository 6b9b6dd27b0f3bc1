//! Which primary serves which slot, as last discovered.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use parking_lot::Mutex;
use tracing::info;

use super::{discovery::Layout, view::Shards};
use crate::store::{
    Address, StoreError,
    redis::{
        context::Context, failure::Failure, keys, node::Node, primary::Primary, url::Endpoint,
    },
};

pub struct Routes {
    pub context: Arc<Context>,
    table: Mutex<Table>,
}

struct Table {
    /// Sorted by slot. An error until the first discovery succeeds.
    shards: Result<Shards<Arc<Node>>, StoreError>,
    /// The primaries, and any node that a redirect has named since.
    nodes: HashMap<Endpoint, Arc<Node>>,
    why_no_majority: &'static str,
}

impl Routes {
    pub fn new(context: Arc<Context>) -> Self {
        let table = Table {
            shards: Err(no_primary()),
            nodes: HashMap::new(),
            why_no_majority: "",
        };
        Self {
            context,
            table: Mutex::new(table),
        }
    }

    pub fn no_majority(&self) -> StoreError {
        StoreError::NoMajority(self.table.lock().why_no_majority)
    }

    pub fn key_prefix(&self) -> &str {
        &self.context.settings.key_prefix
    }

    pub fn for_address(&self, address: &Address) -> Result<Arc<Node>, StoreError> {
        let slot = self.context.is_cluster.then(|| keys::slot(address));
        self.for_slot(slot.unwrap_or(0))
    }

    pub fn redirected(&self, from: &Node, to: &str) -> Result<Arc<Node>, StoreError> {
        let to = Endpoint::parse(to, 0).ok_or(Failure::Migrating)?;
        Ok(self.at(&to.or_host_of(&from.primary.endpoint)))
    }

    pub fn for_slot(&self, slot: u16) -> Result<Arc<Node>, StoreError> {
        let table = self.table.lock();
        let shards = table.shards.as_ref().map_err(Clone::clone)?;
        let first_that_reaches_it = shards.partition_point(|(slots, _)| *slots.end() < slot);
        match shards.get(first_that_reaches_it) {
            Some((slots, primary)) if slots.contains(&slot) => Ok(primary.clone()),
            _ => Err(no_primary()),
        }
    }

    /// Starts a worker for the node, if it has none yet.
    fn at(&self, endpoint: &Endpoint) -> Arc<Node> {
        let mut table = self.table.lock();
        let start = || {
            Arc::new(Node::start(Primary::new(
                endpoint.clone(),
                self.context.clone(),
            )))
        };
        table
            .nodes
            .entry(endpoint.clone())
            .or_insert_with(start)
            .clone()
    }

    pub fn primaries(&self) -> Result<Vec<Arc<Node>>, StoreError> {
        let mut nodes: Vec<_> = self
            .table
            .lock()
            .shards
            .clone()?
            .into_iter()
            .map(|(_, node)| node)
            .collect();
        nodes.sort_by_key(Arc::as_ptr);
        nodes.dedup_by_key(|node| Arc::as_ptr(node));
        Ok(nodes)
    }

    pub fn update(&self, discovered: Result<Layout, StoreError>) {
        match discovered {
            Ok(layout) => self.follow(layout),
            Err(error) => {
                // A failed discovery keeps the last view: tokens need no majority, and go on without the Sentinels.
                let mut table = self.table.lock();
                if table.shards.is_err() {
                    table.shards = Err(error);
                }
            }
        }
    }

    fn follow(&self, layout: Layout) {
        let Layout {
            mut shards,
            named_at,
            sentinels_replicas,
            why_no_majority,
        } = layout;
        self.context
            .sentinels_replicas
            .store(sentinels_replicas, Relaxed);
        let old_primaries = self.primaries().unwrap_or_default();
        shards.sort_by_key(|(slots, _)| *slots.start());
        let routed = shards
            .iter()
            .map(|(slots, endpoint)| (slots.clone(), self.at(endpoint)))
            .collect();

        let is_primary =
            |endpoint: &Endpoint| shards.iter().any(|(_, primary)| primary == endpoint);
        let mut table = self.table.lock();
        table.shards = Ok(routed);
        table.why_no_majority = why_no_majority;
        table.nodes.retain(|endpoint, _| is_primary(endpoint));

        let is_first_layout = old_primaries.is_empty();
        for (primary, node) in &table.nodes {
            let own = shards.iter().filter(|(_, endpoint)| endpoint == primary);
            node.primary
                .serves(own.map(|(slots, _)| slots.clone()).collect());
            node.primary.was_named_at(named_at.get(primary).copied());
            let is_new = old_primaries
                .iter()
                .all(|old| old.primary.endpoint != *primary);
            if is_new && !is_first_layout {
                info!(%primary, "Redis has a new primary");
            }
        }
    }
}

fn no_primary() -> StoreError {
    StoreError::Unavailable("no Redis primary serves this slot".into())
}
