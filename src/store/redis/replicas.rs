//! Looks at a primary's replicas, since any of them may be the next primary. It runs beside the
//! worker, so a replica that cannot be reached holds up no call.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use deadpool_redis::Pool;
use futures_util::future::join_all;
use tokio::{
    sync::Mutex,
    time::{sleep, timeout},
};

use super::{
    conditions::{Conditions, InspectedReplica},
    context::Context,
    info::Info,
    risks::{self, Risk},
    url::Endpoint,
};
use crate::store::worker::INSPECTION_INTERVAL;

pub struct Replicas {
    context: Arc<Context>,
    conditions: Arc<Conditions>,
    pools: Mutex<HashMap<Endpoint, Pool>>,
}

impl Replicas {
    pub fn watched(context: Arc<Context>, conditions: Arc<Conditions>) -> Arc<Self> {
        let replicas = Arc::new(Self { context, conditions, pools: Mutex::default() });
        tokio::spawn(watch(Arc::downgrade(&replicas)));
        replicas
    }

    pub async fn inspect(&self) {
        let mut pools = self.pools.lock().await;
        let endpoints = self.conditions.replicas_to_inspect();
        pools.retain(|endpoint, _| endpoints.contains(endpoint));
        for endpoint in endpoints {
            pools.entry(endpoint).or_insert_with_key(|endpoint| self.context.dialer.pool(endpoint));
        }
        let inspections = pools.iter().map(async |(endpoint, pool)| {
            let risks = timeout(INSPECTION_INTERVAL, self.risks_of(pool)).await.ok().flatten();
            InspectedReplica { endpoint: endpoint.clone(), risks: risks.unwrap_or(vec![Risk::Unknown]) }
        });
        self.conditions.saw_replicas(join_all(inspections.collect::<Vec<_>>()).await);
    }

    async fn risks_of(&self, pool: &Pool) -> Option<Vec<Risk>> {
        let info = Info::of(&mut pool.get().await.ok()?, false).await.ok()?;
        Some(risks::of(&info, &self.context.settings))
    }
}

async fn watch(replicas: Weak<Replicas>) {
    loop {
        sleep(INSPECTION_INTERVAL).await;
        let Some(replicas) = replicas.upgrade() else { return };
        replicas.inspect().await;
    }
}
