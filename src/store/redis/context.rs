//! What all the nodes of one Redis deployment share.

use std::sync::Arc;

use super::dialer::Dialer;
use crate::{settings, telemetry::Metrics};

pub struct Context {
    pub settings: settings::Store,
    pub queue_capacity: u32,
    pub is_cluster: bool,
    /// The settings themselves speak of replicas, whatever a primary shows.
    pub expects_replicas: bool,
    pub dialer: Dialer,
    pub metrics: Arc<Metrics>,
}
