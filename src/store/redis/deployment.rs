//! A single server, a Sentinel group and a Cluster are all a map from slots to primaries.
//!
//! The routing is ours, not the client library's, so that a batch and its WAIT share a connection,
//! each primary is inspected, and a dead shard holds up only its own calls.

use std::{collections::HashMap, fmt, ops::RangeInclusive, sync::Arc};

use anyhow::ensure;
use async_trait::async_trait;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tracing::info;

use super::{
    discovery::{Discovery, Layout},
    export,
    failure::{Failure, Routing},
    index, keys, redirects, risks,
    server::{Config, Server},
    slot_index,
    slots::ALL_SLOTS,
    url::{Endpoint, Topology, Url},
};
use crate::{
    background::Task,
    settings::Settings,
    store::{
        Address, Backend, Content, Export, IndexEntry, Op, OpResult, Shard, StoreError, Wanted,
        Warning,
    },
    telemetry::Metrics,
};

/// Its clones share their routes.
#[derive(Clone)]
pub struct Deployment {
    pub config: Arc<Config>,
    routes: Arc<Mutex<Routes>>,
}

type Primaries = Vec<(RangeInclusive<u16>, Arc<Server>)>;

struct Routes {
    /// Sorted by slot. An error until the first discovery succeeds.
    primaries: Result<Primaries, StoreError>,
    /// The primaries, and any server that a redirect has named since.
    servers: HashMap<Endpoint, Arc<Server>>,
    why_no_majority: &'static str,
}

impl Deployment {
    /// Adds the tasks that keep the routes true.
    pub async fn open(
        url: &str,
        settings: &Settings,
        metrics: Arc<Metrics>,
        tasks: &mut Vec<Task>,
    ) -> anyhow::Result<Self> {
        let url = Url::parse(url)?;
        ensure!(
            !settings.store.key_prefix.contains(['{', '}']),
            "store.key_prefix cannot hold braces, which would put every record in one Cluster slot"
        );
        for risk in risks::ALL {
            metrics.store_risk(risk.label).set(0);
        }
        let deployment = Self {
            config: Arc::new(Config::new(&url, settings, metrics)?),
            routes: Arc::new(Mutex::new(Routes {
                primaries: Err(no_primary()),
                servers: HashMap::new(),
                why_no_majority: "",
            })),
        };
        if url.topology == Topology::Single {
            let shards = vec![(ALL_SLOTS, url.endpoints[0].clone())];
            deployment.follow(Ok(Layout {
                shards,
                ..Layout::default()
            }));
        } else {
            tasks.push(deployment.discover(url).await?);
        }
        if deployment.config.is_cluster && !settings.store.is_read_only {
            let repaired = deployment.clone();
            tasks.push(Task::new(slot_index::REPAIR, move || {
                slot_index::keep_repairing(repaired.clone())
            }));
        }
        Ok(deployment)
    }

    /// Finds the primaries, and returns the task that goes on doing so.
    async fn discover(&self, url: Url) -> anyhow::Result<Task> {
        let dialer = match url.topology {
            Topology::Sentinel { .. } => self.config.dialer.for_sentinels()?,
            _ => self.config.dialer.clone(),
        };
        let new_discovery =
            move || Discovery::new(url.topology.clone(), url.endpoints.clone(), dialer.clone());
        let mut first = new_discovery();
        self.follow(first.first_layout().await);

        let (deployment, mut first) = (self.clone(), Some(first));
        Ok(Task::new("discovery", move || {
            let mut discovery = first.take().unwrap_or_else(&new_discovery);
            let deployment = deployment.clone();
            async move {
                loop {
                    deployment.follow(discovery.next_layout().await);
                }
            }
        }))
    }

    pub fn key_prefix(&self) -> &str {
        &self.config.settings.key_prefix
    }

    pub fn primary_of(&self, address: &Address) -> Result<Arc<Server>, StoreError> {
        let slot = if self.config.is_cluster {
            keys::slot(address)
        } else {
            0
        };
        self.primary_of_slot(slot)
    }

    pub fn primary_of_slot(&self, slot: u16) -> Result<Arc<Server>, StoreError> {
        let routes = self.routes.lock();
        let primaries = routes.primaries.as_ref().map_err(Clone::clone)?;
        let first_that_reaches_it = primaries.partition_point(|(slots, _)| *slots.end() < slot);
        match primaries.get(first_that_reaches_it) {
            Some((slots, primary)) if slots.contains(&slot) => Ok(primary.clone()),
            _ => Err(no_primary()),
        }
    }

    /// In the order of their addresses.
    pub fn primaries(&self) -> Result<Vec<Arc<Server>>, StoreError> {
        let routed = self.routes.lock().primaries.clone()?;
        let mut primaries: Vec<_> = routed.into_iter().map(|(_, primary)| primary).collect();
        primaries.sort_by(|one, other| one.endpoint.cmp(&other.endpoint));
        primaries.dedup_by(|one, other| one.endpoint == other.endpoint);
        Ok(primaries)
    }

    pub fn redirected(&self, from: &Server, to: &str) -> Result<Arc<Server>, StoreError> {
        let to = Endpoint::parse(to, 0).ok_or(Failure::Migrating)?;
        Ok(self
            .routes
            .lock()
            .server_at(&to.or_host_of(&from.endpoint), &self.config))
    }

    pub fn no_majority(&self) -> StoreError {
        StoreError::NoMajority(self.routes.lock().why_no_majority)
    }

    fn follow(&self, discovered: Result<Layout, StoreError>) {
        let mut routes = self.routes.lock();
        match discovered {
            Ok(layout) => routes.follow(layout, &self.config),
            // A failed discovery keeps the last view: tokens need no majority, and go on without the Sentinels.
            Err(_) if routes.primaries.is_ok() => {}
            Err(error) => routes.primaries = Err(error),
        }
    }
}

impl Routes {
    /// Starts the server's worker, if it has none yet.
    fn server_at(&mut self, endpoint: &Endpoint, config: &Arc<Config>) -> Arc<Server> {
        let start = || Server::start(endpoint.clone(), config.clone());
        self.servers
            .entry(endpoint.clone())
            .or_insert_with(start)
            .clone()
    }

    fn follow(&mut self, mut layout: Layout, config: &Arc<Config>) {
        layout.shards.sort_by_key(|(slots, _)| *slots.start());
        let route = |(slots, endpoint): &(RangeInclusive<u16>, _)| {
            (slots.clone(), self.server_at(endpoint, config))
        };
        let primaries = layout.shards.iter().map(route).collect();
        let former = std::mem::replace(&mut self.primaries, Ok(primaries));
        self.servers
            .retain(|endpoint, _| layout.shards.iter().any(|(_, primary)| primary == endpoint));
        self.why_no_majority = layout.why_no_majority;

        for (primary, server) in &self.servers {
            server.follow(&layout);
            if former
                .as_ref()
                .is_ok_and(|former| former.iter().all(|(_, old)| old.endpoint != *primary))
            {
                info!(%primary, "Redis has a new primary");
            }
        }
    }
}

#[async_trait]
impl Backend for Deployment {
    async fn apply(&self, op: &Arc<Op>) -> Result<OpResult, StoreError> {
        if self.config.plans_failover {
            // Boxed, so that a call on a single server does not carry its state.
            return Box::pin(redirects::apply(self, op)).await;
        }
        let primary = self.primary_of(&op.address)?;
        Ok(primary.submit(op, Routing::Direct).await?)
    }

    fn shard_of(&self, address: &Address) -> Shard {
        self.primary_of(address)
            .map(|primary| primary.shard())
            .unwrap_or_default()
    }

    /// If no primary is known, this gives one address, on which an op then fails with the reason.
    fn shards(&self) -> Vec<Address> {
        match self.primaries() {
            Ok(primaries) if self.config.is_cluster => {
                let slots = primaries
                    .iter()
                    .filter_map(|primary| primary.state().slots.clone());
                slots.map(|slots| slots.any_address()).collect()
            }
            _ => vec![Address::default()],
        }
    }

    async fn check(&self) -> Vec<Warning> {
        let primaries = self.primaries().unwrap_or_default();
        join_all(primaries.iter().map(|primary| primary.check()))
            .await
            .concat()
    }

    async fn list_open(
        &self,
        after: Option<&IndexEntry>,
        limit: usize,
        wanted: Wanted<'_>,
    ) -> Result<Vec<IndexEntry>, StoreError> {
        index::list(self, after, limit, wanted).await
    }

    async fn count_open(&self) -> Result<u64, StoreError> {
        index::count(self).await
    }

    async fn export(&self, export: &mut Export) -> Result<Vec<Content>, StoreError> {
        export::next_page(self, export).await
    }
}

impl fmt::Display for Deployment {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.config.name)
    }
}

fn no_primary() -> StoreError {
    StoreError::Unavailable("no Redis primary serves this slot".into())
}
