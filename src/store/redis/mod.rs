//! The Redis store. A single server, Sentinel and Cluster are all a map from slots to primaries.
//!
//! The routing is ours, not the client library's, so that a batch and its WAIT share a connection,
//! each primary is inspected, and a dead shard holds up only its own calls.

mod conditions;
mod context;
mod dialer;
mod discovery;
mod evictions;
mod failure;
mod index;
mod info;
mod keys;
mod link;
mod node;
mod replicas;
mod risks;
mod routes;
mod scan;
mod script;
mod url;
mod worker;

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::future::join_all;
use tokio::time::sleep;
use tracing::debug;

use self::{
    context::Context,
    dialer::Dialer,
    discovery::Discovery,
    failure::{Failure, Routing},
    node::Node,
    risks::Risk,
    routes::Routes,
    url::{Endpoint, Topology, Url},
};
use super::{Address, History, Op, Reply, StoreError, Warning};
use crate::{settings::Settings, telemetry::Metrics};

const DISCOVERY_INTERVAL: Duration = Duration::from_millis(500);
const MIGRATION_PAUSE: Duration = Duration::from_millis(10);

pub struct Redis {
    name: String,
    context: Arc<Context>,
    routes: Routes,
}

impl Redis {
    pub async fn open(url: &str, settings: &Settings, metrics: Arc<Metrics>) -> Result<Arc<Self>, String> {
        let Settings { store, limits, .. } = settings;
        let url = Url::parse(url)?;
        if store.key_prefix.contains(['{', '}']) {
            return Err("store.key_prefix cannot hold braces, which would put every record in one Cluster slot".into());
        }
        for risk in Risk::ALL {
            metrics.store_risk(risk.label()).set(0);
        }

        let dialer = Dialer::new(&url, store)?;
        let source_dialer = match url.topology {
            Topology::Sentinel { .. } => dialer.for_sentinels(store)?,
            _ => dialer.clone(),
        };
        let is_cluster = url.topology == Topology::Cluster;
        let context =
            Arc::new(Context { settings: store.clone(), queue_capacity: limits.queued, is_cluster, dialer, metrics });
        let mut discovery = Discovery::new(url.topology.clone(), url.endpoints, source_dialer);
        let redis = Arc::new(Self { name: url.without_credentials, routes: Routes::new(context.clone()), context });
        redis.routes.update(discovery.layout().await);
        if url.topology != Topology::Single {
            tokio::spawn(follow(Arc::downgrade(&redis), discovery));
        }
        Ok(redis)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    fn key_prefix(&self) -> &str {
        &self.context.settings.key_prefix
    }

    /// Why Redis may be silent, if it has never answered.
    pub fn hint_on_silence(&self) -> Option<&'static str> {
        let has_answered = self.routes.primaries().unwrap_or_default().iter().any(|node| node.conditions.was_seen());
        (!has_answered).then_some(self.context.dialer.likely_mismatch())
    }

    /// Follows a Cluster's redirects. The caller's deadline ends the loop.
    pub async fn run(&self, op: &Arc<Op>) -> Result<Reply, StoreError> {
        let (mut node, mut routing) = (self.node_for(&op.address)?, Routing::Direct);
        let mut was_redirected = false;
        loop {
            match node.run(op, routing).await {
                Ok(reply) => return Ok(reply),
                Err(Failure::InSharedCall) => routing = Routing::Alone,
                Err(Failure::Redirected { to, routing: next }) => {
                    debug!(from = %node.endpoint, to, "Redis Cluster redirected the call");
                    // Two nodes can point at each other until they hear the same news.
                    if was_redirected {
                        sleep(MIGRATION_PAUSE).await;
                    }
                    was_redirected = true;
                    (node, routing) = (self.redirected(&node, &to)?, next);
                }
                Err(Failure::Migrating) => {
                    debug!(on = %node.endpoint, "the slot is half moved");
                    sleep(MIGRATION_PAUSE).await;
                    (node, routing) = (self.node_for(&op.address)?, Routing::Alone);
                }
                Err(failure) => return Err(failure.into()),
            }
        }
    }

    fn redirected(&self, from: &Node, to: &str) -> Result<Arc<Node>, StoreError> {
        let to = Endpoint::parse(to, 0).ok_or(Failure::Migrating)?;
        Ok(self.routes.at(&to.or_host_of(&from.endpoint)))
    }

    pub fn binding(&self, address: &Address) -> Option<History> {
        self.node_for(address).ok()?.conditions.binding()
    }

    fn node_for(&self, address: &Address) -> Result<Arc<Node>, StoreError> {
        self.routes.for_slot(if self.context.is_cluster { keys::slot(address) } else { 0 })
    }

    /// If no primary is known, this gives one address, on which an op then fails with the reason.
    pub fn address_on_each_primary(&self) -> Vec<Address> {
        let Ok(mut unreached) = self.routes.primaries() else { return vec![Address::default()] };
        let mut addresses = Vec::new();
        // Far more tries than it takes to hit a node that has a single slot.
        for number in 0..u128::from(keys::SLOTS) * 32 {
            let address = Address { owner: number.to_be_bytes(), token: None };
            let Ok(node) = self.node_for(&address) else { continue };
            if let Some(index) = unreached.iter().position(|other| Arc::ptr_eq(other, &node)) {
                unreached.swap_remove(index);
                addresses.push(address);
            }
            if unreached.is_empty() {
                break;
            }
        }
        addresses
    }

    pub async fn inspect(&self) -> Vec<Warning> {
        let primaries = self.routes.primaries().unwrap_or_default();
        join_all(primaries.iter().map(|node| node.replicas.inspect())).await;
        primaries.iter().flat_map(|node| node.conditions.warnings()).collect()
    }
}

async fn follow(redis: Weak<Redis>, mut discovery: Discovery) {
    loop {
        sleep(DISCOVERY_INTERVAL).await;
        let layout = discovery.layout().await;
        let Some(redis) = redis.upgrade() else { return };
        redis.routes.update(layout);
    }
}
