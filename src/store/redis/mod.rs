//! The Redis store. An op waits in its [`node`]'s queue, and goes with its batch into one call of the [`script`].
//!
//! [`topology`] is only for Sentinel and Cluster.

mod connection;
mod context;
mod dialer;
mod export;
mod failure;
mod index;
mod info;
mod keys;
mod loading;
mod node;
mod primary;
mod risks;
mod script;
mod seen;
mod topology;
mod url;

use std::{fmt, sync::Arc};

use anyhow::ensure;
use async_trait::async_trait;
use futures_util::future::join_all;
use tokio::time::timeout;

use self::{
    context::Context,
    dialer::Dialer,
    failure::Routing,
    info::Info,
    topology::Routes,
    url::{Endpoint, Topology, Url},
};
use super::{Address, Backend, Content, Export, Listed, Op, OpResult, Shard, StoreError, Warning};
use crate::{background::Task, settings::Settings, telemetry::Metrics};

pub struct Redis {
    name: String,
    context: Arc<Context>,
    routes: Arc<Routes>,
}

impl Redis {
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
        let context = Arc::new(Context {
            settings: settings.store.clone(),
            queue_capacity: settings.limits.queued,
            is_cluster: url.topology == Topology::Cluster,
            has_failovers: url.topology != Topology::Single,
            sentinels_replicas: 0.into(),
            dialer: Dialer::new(&url, &settings.store)?,
            metrics,
        });
        Ok(Self {
            routes: topology::find_primaries(&url, &context, tasks).await?,
            name: url.without_credentials,
            context,
        })
    }

    async fn check_replica(&self, replica: Endpoint) -> Vec<Warning> {
        let Context {
            dialer, settings, ..
        } = &*self.context;
        let look = async {
            let mut connection = dialer.connect(&replica).await.ok()?;
            let info = Info::of(&mut connection, false).await.ok()?;
            Some(risks::of(&info, settings))
        };
        let risks = timeout(settings.timeout, look).await.ok().flatten();
        let risks = risks.unwrap_or(vec![&risks::UNKNOWN]);
        risks.iter().map(|risk| risk.warning(&replica)).collect()
    }
}

#[async_trait]
impl Backend for Redis {
    async fn apply(&self, op: &Arc<Op>) -> Result<OpResult, StoreError> {
        if self.context.has_failovers {
            // Boxed, so that a call on a single server does not carry its state.
            return Box::pin(topology::apply(&self.routes, op)).await;
        }
        let node = self.routes.for_address(&op.address)?;
        Ok(node.submit(op, Routing::Direct).await?)
    }

    fn shard_of(&self, address: &Address) -> Shard {
        let Ok(node) = self.routes.for_address(address) else {
            return Shard::default();
        };
        let id = node.primary.home_slot().unwrap_or_default();
        Shard {
            id,
            history: *node.primary.history.lock(),
        }
    }

    /// If no primary is known, this gives one address, on which an op then fails with the reason.
    fn shards(&self) -> Vec<Address> {
        match self.routes.primaries() {
            Ok(nodes) if self.context.is_cluster => nodes
                .iter()
                .filter_map(|node| Some(node.primary.slots()?.any_address()))
                .collect(),
            _ => vec![Address::default()],
        }
    }

    /// The primaries' risks, and those of their replicas, since any of them may be the next primary.
    async fn check(&self) -> Vec<Warning> {
        let (mut warnings, mut replicas) = (Vec::new(), Vec::new());
        for node in self.routes.primaries().unwrap_or_default() {
            warnings.extend(node.primary.seen.warnings());
            replicas.extend(node.primary.seen.replicas());
        }
        if !self.context.settings.assume_durable {
            let checks = replicas
                .into_iter()
                .map(|replica| self.check_replica(replica));
            warnings.extend(join_all(checks).await.concat());
        }
        warnings
    }

    async fn list_open(
        &self,
        after: Option<&Listed>,
        limit: usize,
    ) -> Result<Vec<Listed>, StoreError> {
        index::list(&self.routes, after, limit).await
    }

    async fn count_open(&self) -> Result<u64, StoreError> {
        index::count(&self.routes).await
    }

    async fn export(&self, export: &mut Export) -> Result<Vec<Content>, StoreError> {
        export::next_page(&self.routes, export).await
    }
}

impl fmt::Display for Redis {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.name)
    }
}
