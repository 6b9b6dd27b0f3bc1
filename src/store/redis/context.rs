//! What all the nodes of one deployment share.

use std::sync::{Arc, atomic::AtomicU64};

use super::dialer::Dialer;
use crate::{settings, telemetry::Metrics};

pub struct Context {
    pub settings: settings::Store,
    pub queue_capacity: u32,
    pub is_cluster: bool,
    /// Whether a primary can be replaced by a failover: with Sentinel or on a Cluster.
    pub has_failovers: bool,
    pub sentinels_replicas: AtomicU64,
    pub dialer: Dialer,
    pub metrics: Arc<Metrics>,
}
