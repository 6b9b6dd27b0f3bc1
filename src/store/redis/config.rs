//! What the URL and the settings say of all the servers.

use std::sync::Arc;

use super::{
    dialer::Dialer,
    url::{Topology, Url},
};
use crate::{
    settings::{self, Settings},
    telemetry::Metrics,
};

pub struct Config {
    /// The URL, without its credentials.
    pub name: String,
    pub settings: settings::Store,
    pub is_cluster: bool,
    /// With Sentinel, or on a Cluster.
    pub plans_failover: bool,
    pub dialer: Dialer,
    pub queue_capacity: u32,
    pub metrics: Arc<Metrics>,
}

impl Config {
    pub fn new(url: &Url, settings: &Settings, metrics: Arc<Metrics>) -> anyhow::Result<Self> {
        Ok(Self {
            name: url.without_credentials.clone(),
            settings: settings.store.clone(),
            is_cluster: url.topology == Topology::Cluster,
            plans_failover: url.topology != Topology::Single,
            dialer: Dialer::new(url, &settings.store)?,
            queue_capacity: settings.limits.queued,
            metrics,
        })
    }
}
