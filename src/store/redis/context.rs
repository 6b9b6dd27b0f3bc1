//! What all the nodes of one Redis deployment share.

use std::sync::{Arc, atomic::AtomicU64};

use super::dialer::Dialer;
use crate::{settings, telemetry::Metrics};

pub struct Context {
    pub settings: settings::Store,
    pub queue_capacity: u32,
    pub is_cluster: bool,
    /// The settings themselves speak of replicas, whatever a primary shows.
    pub expects_replicas: bool,
    pub dialer: Dialer,
    /// See [`crate::store::Store`].
    pub forgotten_before: Arc<AtomicU64>,
    pub metrics: Arc<Metrics>,
}
