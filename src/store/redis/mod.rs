//! The Redis store. A single server, Sentinel and Cluster are all a map from slots to primaries.
//!
//! The routing is ours, not the client library's, so that a batch and its WAIT share a connection,
//! each primary is inspected, and a dead shard holds up only its own calls.

mod dialer;
mod directory;
mod discovery;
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
mod seen;
mod url;
mod view;
mod worker;

use std::{
    sync::{Arc, Weak, atomic::AtomicU64},
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};
use tracing::debug;

use self::{
    dialer::Dialer,
    discovery::{Discovery, Layout},
    failure::{Failure, Routing},
    info::Info,
    node::Node,
    routes::Routes,
    url::{Endpoint, Topology, Url},
    view::ALL_SLOTS,
};
use super::{Address, History, Op, Reply, StoreError, Warning};
use crate::{
    background,
    settings::{self, Settings},
    telemetry::Metrics,
};

const MIGRATION_PAUSE: Duration = Duration::from_millis(10);
/// Long enough for each voter to be asked again.
const MAJORITY_PATIENCE: Duration = Duration::from_secs(1);

const NO_SENTINEL_MAJORITY: &str = "no majority of the Sentinels has just named this Redis as the primary, so there \
    may be two; store.url must list every Sentinel, and most of them must answer";
const NO_CLUSTER_MAJORITY: &str = "no majority of the Cluster's primaries has just named this Redis as a primary, so \
    there may be two; most of them must answer";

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
    /// Present where a primary needs a majority: what to say while it has none.
    no_majority: Option<&'static str>,
    sentinels_replicas: AtomicU64,
    dialer: Dialer,
    metrics: Arc<Metrics>,
}

impl Redis {
    pub async fn open(
        url: &str,
        settings: &Settings,
        metrics: Arc<Metrics>,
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
            no_majority: match url.topology {
                Topology::Single => None,
                Topology::Sentinel { .. } => Some(NO_SENTINEL_MAJORITY),
                Topology::Cluster => Some(NO_CLUSTER_MAJORITY),
            },
            sentinels_replicas: 0.into(),
            dialer,
            metrics,
        });
        let redis = Arc::new(Self {
            name: url.without_credentials,
            routes: Routes::new(context.clone()),
            context,
        });
        if url.topology == Topology::Single {
            redis.routes.update(Ok(Layout {
                shards: vec![(ALL_SLOTS, url.endpoints[0].clone())],
                ..Layout::default()
            }));
            return Ok(redis);
        }
        let discovery = move || {
            Discovery::new(
                url.topology.clone(),
                url.endpoints.clone(),
                source_dialer.clone(),
            )
        };
        let mut first = discovery();
        redis.routes.update(first.first_layout().await);
        let (weak, mut first) = (Arc::downgrade(&redis), Some(first));
        background::spawn("discovery", move || {
            follow(weak.clone(), first.take().unwrap_or_else(&discovery))
        });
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
            .any(|node| node.primary.seen.has_answered());
        (!has_answered).then_some(self.context.dialer.likely_mismatch())
    }

    /// Follows a Cluster's redirects. The caller's deadline ends the loop.
    pub async fn run(&self, op: &Arc<Op>) -> Result<Reply, StoreError> {
        let (mut node, mut routing) = (self.node_for(&op.address)?, Routing::Direct);
        let (mut was_redirected, mut waiting_since) = (false, None);
        let patience = MAJORITY_PATIENCE.min(self.context.settings.timeout / 2);
        loop {
            if let Err(no_majority) = self.check_majority(op, &node) {
                if waiting_since.get_or_insert_with(Instant::now).elapsed() > patience {
                    return Err(no_majority);
                }
                sleep(MIGRATION_PAUSE).await;
                (node, routing) = (self.node_for(&op.address)?, Routing::Direct);
                continue;
            }
            match node.run(op, routing).await {
                // The op may have been held up on its way, so only this second check is sure.
                Ok(reply) => return self.check_majority(op, &node).map(|()| reply),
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

    /// See [`discovery`].
    fn check_majority(&self, op: &Op, node: &Node) -> Result<(), StoreError> {
        match self.context.no_majority {
            Some(why) if op.recall.is_some() && !node.primary.has_majority() => {
                Err(StoreError::NoMajority(why))
            }
            _ => Ok(()),
        }
    }

    fn redirected(&self, from: &Node, to: &str) -> Result<Arc<Node>, StoreError> {
        let to = Endpoint::parse(to, 0).ok_or(Failure::Migrating)?;
        Ok(self.routes.at(&to.or_host_of(&from.primary.endpoint)))
    }

    pub fn history(&self, address: &Address) -> Option<History> {
        *self.node_for(address).ok()?.primary.history.lock()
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
        let seen = || primaries.iter().map(|node| &node.primary.seen);
        let replicas = seen()
            .flat_map(|seen| seen.replicas())
            .filter(|_| !self.context.settings.assume_durable);
        let of_replicas = join_all(replicas.map(|replica| self.inspect_replica(replica))).await;
        seen()
            .map(|seen| seen.warnings())
            .chain(of_replicas)
            .flatten()
            .collect()
    }

    async fn inspect_replica(&self, replica: Endpoint) -> Vec<Warning> {
        let look = async {
            let mut connection = self.context.dialer.connect(&replica).await.ok()?;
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
    loop {
        let layout = discovery.next_layout().await;
        let Some(redis) = redis.upgrade() else { return };
        redis.routes.update(layout);
    }
}
