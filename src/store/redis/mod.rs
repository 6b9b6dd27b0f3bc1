//! The Redis store. A single server, Sentinel and Cluster are all a map from slots to primaries.
//!
//! The routing is ours, not the client library's, so that a batch and its WAIT share a connection,
//! each primary is inspected, and a dead shard holds up only its own calls.

mod conditions;
mod dialer;
mod directory;
mod discovery;
mod evictions;
mod failure;
mod greeting;
mod index;
mod info;
mod keys;
mod link;
mod node;
mod primary;
mod risks;
mod routes;
mod scan;
mod script;
mod url;
mod worker;

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use deadpool_redis::Connection;
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};
use tracing::debug;

use self::{
    dialer::Dialer,
    discovery::Discovery,
    failure::{Failure, Routing},
    info::Info,
    node::Node,
    routes::Routes,
    url::{Endpoint, Topology, Url},
};
use super::{Address, History, Op, Reply, StoreError, Warning};
use crate::{
    background,
    settings::{self, Settings},
    telemetry::Metrics,
};

const DISCOVERY_INTERVAL: Duration = Duration::from_millis(500);
/// Until every instance has followed a planned failover, there are two primaries.
const DISCOVERY_INTERVAL_IN_A_FAILOVER: Duration = Duration::from_millis(20);
const MIGRATION_PAUSE: Duration = Duration::from_millis(10);

pub struct Redis {
    name: String,
    context: Arc<Context>,
    routes: Routes,
}

/// What all the nodes of one deployment share.
pub struct Context {
    settings: settings::Store,
    queue_capacity: u32,
    is_cluster: bool,
    /// The settings themselves speak of replicas, whatever a primary shows.
    expects_replicas: bool,
    dialer: Dialer,
    /// See [`crate::store::Store`].
    forgotten_before: Arc<AtomicU64>,
    metrics: Arc<Metrics>,
}

impl Redis {
    pub async fn open(
        url: &str,
        settings: &Settings,
        metrics: Arc<Metrics>,
        forgotten_before: Arc<AtomicU64>,
    ) -> Result<Arc<Self>, String> {
        let Settings { store, limits, .. } = settings;
        let url = Url::parse(url)?;
        if store.key_prefix.contains(['{', '}']) {
            return Err("store.key_prefix cannot hold braces, which would put every record in one Cluster slot".into());
        }
        for risk in risks::ALL {
            metrics.store_risk(risk.label).set(0);
        }

        let dialer = Dialer::new(&url, store)?;
        let source_dialer = match url.topology {
            Topology::Sentinel { .. } => dialer.for_sentinels(store)?,
            _ => dialer.clone(),
        };
        let context = Arc::new(Context {
            settings: store.clone(),
            queue_capacity: limits.queued,
            is_cluster: url.topology == Topology::Cluster,
            expects_replicas: store.min_replicas > 0
                || matches!(url.topology, Topology::Sentinel { .. }),
            dialer,
            forgotten_before,
            metrics,
        });
        let (topology, seeds) = (url.topology.clone(), url.endpoints);
        let discovery =
            move || Discovery::new(topology.clone(), seeds.clone(), source_dialer.clone());
        let mut first = discovery();
        let redis = Arc::new(Self {
            name: url.without_credentials,
            routes: Routes::new(context.clone()),
            context,
        });
        redis.routes.update(first.layout().await);
        if url.topology != Topology::Single {
            let (weak, mut first) = (Arc::downgrade(&redis), Some(first));
            background::spawn("discovery", move || {
                follow(weak.clone(), first.take().unwrap_or_else(&discovery))
            });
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
        let has_answered = self
            .routes
            .primaries()
            .unwrap_or_default()
            .iter()
            .any(|node| node.primary.conditions.was_seen());
        (!has_answered).then_some(self.context.dialer.likely_mismatch())
    }

    /// Follows a Cluster's redirects. The caller's deadline ends the loop.
    pub async fn run(&self, op: &Arc<Op>) -> Result<Reply, StoreError> {
        let (mut node, mut routing) = (self.node_for(&op.address)?, Routing::Direct);
        let mut was_redirected = false;
        loop {
            match node.run(op, routing).await {
                Ok(reply) => {
                    // A slot can bring its losses to any shard, so each takes the latest moment of them all.
                    if let Some(moment) = reply.remembers_since.filter(|_| self.context.is_cluster)
                    {
                        self.context.forgotten_before.fetch_max(moment, Relaxed);
                    }
                    return Ok(reply);
                }
                Err(Failure::InSharedCall) => routing = Routing::Alone,
                Err(Failure::Redirected { to, routing: next }) => {
                    debug!(from = %node.primary.endpoint, to, "Redis Cluster redirected the call");
                    // Two nodes can point at each other until they hear the same news.
                    if was_redirected {
                        sleep(MIGRATION_PAUSE).await;
                    }
                    was_redirected = true;
                    (node, routing) = (self.redirected(&node, &to)?, next);
                }
                Err(Failure::Migrating) => {
                    debug!(on = %node.primary.endpoint, "the slot is half moved");
                    sleep(MIGRATION_PAUSE).await;
                    (node, routing) = (self.node_for(&op.address)?, Routing::Alone);
                }
                Err(failure) => return Err(failure.into()),
            }
        }
    }

    fn redirected(&self, from: &Node, to: &str) -> Result<Arc<Node>, StoreError> {
        let to = Endpoint::parse(to, 0).ok_or(Failure::Migrating)?;
        Ok(self.routes.at(&to.or_host_of(&from.primary.endpoint)))
    }

    pub fn binding(&self, address: &Address) -> Option<History> {
        self.node_for(address).ok()?.primary.conditions.binding()
    }

    pub fn shard_of(&self, address: &Address) -> Option<u16> {
        self.node_for(address).ok()?.primary.home_slot()
    }

    fn node_for(&self, address: &Address) -> Result<Arc<Node>, StoreError> {
        self.routes.for_slot(if self.context.is_cluster {
            keys::slot(address)
        } else {
            0
        })
    }

    /// If no primary is known, this gives one address, on which an op then fails with the reason.
    pub fn address_on_each_primary(&self) -> Vec<Address> {
        match self.routes.primaries() {
            Ok(nodes) if self.context.is_cluster => nodes
                .iter()
                .filter_map(|node| Some(node.primary.shard()?.home_address()))
                .collect(),
            _ => vec![Address::default()],
        }
    }

    /// The primaries' risks, and those of their replicas, since any of them may be the next primary.
    pub async fn inspect(&self) -> Vec<Warning> {
        let primaries = self.routes.primaries().unwrap_or_default();
        let conditions = || primaries.iter().map(|node| &node.primary.conditions);
        let replicas = conditions()
            .flat_map(|seen| seen.replicas())
            .filter(|_| !self.context.settings.assume_durable);
        let of_replicas = join_all(replicas.map(|replica| self.inspect_replica(replica))).await;
        conditions()
            .map(|seen| seen.warnings())
            .chain(of_replicas)
            .flatten()
            .collect()
    }

    async fn inspect_replica(&self, replica: Endpoint) -> Vec<Warning> {
        let look = async {
            let mut connection =
                Connection::take(self.context.dialer.pool(&replica).get().await.ok()?);
            Some(risks::of(
                &Info::of(&mut connection, false).await.ok()?,
                &self.context.settings,
            ))
        };
        let risks = timeout(self.context.settings.timeout, look)
            .await
            .ok()
            .flatten()
            .unwrap_or(vec![&risks::UNKNOWN]);
        risks.iter().map(|risk| risk.warning(&replica)).collect()
    }
}

async fn follow(redis: Weak<Redis>, mut discovery: Discovery) {
    let mut is_failing_over = false;
    loop {
        sleep(if is_failing_over {
            DISCOVERY_INTERVAL_IN_A_FAILOVER
        } else {
            DISCOVERY_INTERVAL
        })
        .await;
        let layout = discovery.layout().await;
        is_failing_over = layout.as_ref().is_ok_and(|layout| layout.is_failing_over);
        let Some(redis) = redis.upgrade() else { return };
        redis.routes.update(layout);
    }
}
