//! Opens a single server, a Sentinel group or a Cluster, and offers it as a [`Backend`].

use std::{fmt, sync::Arc};

use anyhow::ensure;
use async_trait::async_trait;
use futures_util::future::join_all;

use super::{
    config::Config,
    discovery::{Discovery, Layout},
    export,
    failure::Routing,
    index, redirects, risks,
    routes::Routes,
    slot_index,
    slots::ALL_SLOTS,
    url::{Topology, Url},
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

pub struct Deployment {
    routes: Arc<Routes>,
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
        let routes = Arc::new(Routes::new(Config::new(&url, settings, metrics)?));
        if url.topology == Topology::Single {
            let shards = vec![(ALL_SLOTS, url.endpoints[0].clone())];
            routes.follow(Ok(Layout {
                shards,
                ..Layout::default()
            }));
        } else {
            tasks.push(discover(url, routes.clone()).await?);
        }
        if routes.config.is_cluster && !settings.store.is_read_only {
            let routes = routes.clone();
            tasks.push(Task::new(slot_index::REPAIR, move || {
                slot_index::keep_repairing(routes.clone())
            }));
        }
        Ok(Self { routes })
    }
}

/// Finds the primaries, and returns the task that goes on doing so.
async fn discover(url: Url, routes: Arc<Routes>) -> anyhow::Result<Task> {
    let dialer = match url.topology {
        Topology::Sentinel { .. } => routes.config.dialer.for_sentinels()?,
        _ => routes.config.dialer.clone(),
    };
    let new_discovery =
        move || Discovery::new(url.topology.clone(), url.endpoints.clone(), dialer.clone());
    let mut first = new_discovery();
    routes.follow(first.first_layout().await);

    let mut first = Some(first);
    Ok(Task::new("discovery", move || {
        let mut discovery = first.take().unwrap_or_else(&new_discovery);
        let routes = routes.clone();
        async move {
            loop {
                routes.follow(discovery.next_layout().await);
            }
        }
    }))
}

#[async_trait]
impl Backend for Deployment {
    async fn apply(&self, op: &Arc<Op>) -> Result<OpResult, StoreError> {
        if self.routes.config.plans_failover {
            // Boxed, so that a call on a single server does not carry its state.
            return Box::pin(redirects::apply(&self.routes, op)).await;
        }
        let primary = self.routes.primary_of(&op.address)?;
        Ok(primary.submit(op, Routing::Direct).await?)
    }

    fn shard_of(&self, address: &Address) -> Shard {
        self.routes
            .primary_of(address)
            .map(|primary| primary.status.shard())
            .unwrap_or_default()
    }

    /// If no primary is known, this gives one address, on which an op then fails with the reason.
    fn shards(&self) -> Vec<Address> {
        match self.routes.primaries() {
            Ok(primaries) if self.routes.config.is_cluster => {
                let slots = primaries
                    .iter()
                    .filter_map(|primary| primary.status.slots());
                slots.map(|slots| slots.any_address()).collect()
            }
            _ => vec![Address::default()],
        }
    }

    async fn check(&self) -> Vec<Warning> {
        let primaries = self.routes.primaries().unwrap_or_default();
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
        index::list(&self.routes, after, limit, wanted).await
    }

    async fn count_open(&self) -> Result<u64, StoreError> {
        index::count(&self.routes).await
    }

    async fn export(&self, export: &mut Export) -> Result<Vec<Content>, StoreError> {
        export::next_page(&self.routes, export).await
    }
}

impl fmt::Display for Deployment {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.routes.config.name)
    }
}
