//! The Redis store. A single server, Sentinel and Cluster are all a map from slots to primaries.
//!
//! The routing is ours, not the client library's, so that a batch and its WAIT share a connection,
//! each primary is inspected, and a dead shard holds up only its own calls.

mod dialer;
mod discovery;
mod failure;
mod keys;
mod node;
mod risks;
mod routes;
mod script;
mod url;
mod worker;

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use tokio::time::sleep;

use self::{
    dialer::Dialer,
    discovery::Discovery,
    failure::Failure,
    node::Asking,
    risks::Risk,
    routes::Routes,
    url::{Endpoint, Topology, Url},
};
use super::{Address, Op, Reply, StoreError};
use crate::{
    settings::{self, Settings},
    telemetry::Metrics,
};

const DISCOVERY_INTERVAL: Duration = Duration::from_millis(500);
const MIGRATION_PAUSE: Duration = Duration::from_millis(10);

pub struct Redis {
    name: String,
    is_cluster: bool,
    routes: Routes,
}

/// What all primaries share.
struct Context {
    settings: settings::Store,
    queued: u32,
    is_cluster: bool,
    dialer: Dialer,
    metrics: Arc<Metrics>,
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

        let dialer = Dialer::new(&url, &store.ca_file)?;
        let source_dialer = match url.topology {
            Topology::Sentinel { .. } => dialer.for_sentinels(store),
            _ => dialer.clone(),
        };
        let is_cluster = url.topology == Topology::Cluster;
        let context = Context { settings: store.clone(), queued: limits.queued, is_cluster, dialer, metrics };
        let mut discovery = Discovery::new(url.topology.clone(), url.endpoints, source_dialer);
        let redis = Arc::new(Self { name: url.without_credentials, is_cluster, routes: Routes::new(context) });
        redis.routes.update(discovery.shards().await);
        if url.topology != Topology::Single {
            tokio::spawn(follow(Arc::downgrade(&redis), discovery));
        }
        Ok(redis)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Follows a Cluster's redirects. The caller's deadline ends the loop.
    pub async fn run(&self, op: &Arc<Op>) -> Result<Reply, StoreError> {
        let slot = if self.is_cluster { keys::slot(&op.address) } else { 0 };
        let mut redirect = None;
        loop {
            let was_redirected = redirect.is_some();
            let (node, asking) = match redirect.take() {
                Some(redirect) => redirect,
                None => (self.routes.for_slot(slot)?, false),
            };
            match node.run(op, Asking(asking)).await {
                Ok(reply) => return Ok(reply),
                Err(Failure::Redirected { to, asking }) => {
                    // Two nodes can point at each other until they hear the same news.
                    if was_redirected {
                        sleep(MIGRATION_PAUSE).await;
                    }
                    let to = Endpoint::parse(&to, 0).map(|to| to.or_host_of(&node.primary.endpoint));
                    redirect = to.map(|to| (self.routes.at(&to), asking));
                }
                Err(Failure::Migrating) => sleep(MIGRATION_PAUSE).await,
                Err(failure) => return Err(failure.into()),
            }
        }
    }

    pub fn address_on_each_primary(&self) -> Result<Vec<Address>, StoreError> {
        let mut unreached = self.routes.primaries()?;
        let mut addresses = Vec::new();
        // Far more tries than it takes to hit a node that has a single slot.
        for number in 0..u128::from(keys::SLOTS) * 32 {
            let address = Address { owner: number.to_be_bytes(), token: None };
            let node = self.routes.for_slot(keys::slot(&address))?;
            if unreached.extract_if(.., |other| Arc::ptr_eq(other, &node)).count() > 0 {
                addresses.push(address);
            }
            if unreached.is_empty() {
                break;
            }
        }
        Ok(addresses)
    }

    pub fn warnings(&self) -> Vec<String> {
        self.routes.primaries().unwrap_or_default().iter().flat_map(|node| node.primary.warnings()).collect()
    }
}

async fn follow(redis: Weak<Redis>, mut discovery: Discovery) {
    loop {
        sleep(DISCOVERY_INTERVAL).await;
        let shards = discovery.shards().await;
        let Some(redis) = redis.upgrade() else { return };
        redis.routes.update(shards);
    }
}
