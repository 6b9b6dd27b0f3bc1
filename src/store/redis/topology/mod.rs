//! Sentinel and Cluster. They and a single server are all a map from slots to primaries: the [`Routes`].
//!
//! The routing is ours, not the client library's, so that a batch and its WAIT share a connection,
//! each primary is inspected, and a dead shard holds up only its own calls.

mod commands;
pub mod directory;
mod discovery;
mod redirects;
mod routes;
mod view;

use std::sync::Arc;

pub use commands::{SLOTS_IN_A_TRIP, parse};
pub use redirects::apply;
pub use routes::Routes;

use self::{
    discovery::{Discovery, Layout},
    view::ALL_SLOTS,
};
use super::{
    context::Context,
    url::{Topology, Url},
};
use crate::background::Task;

/// Adds the tasks that keep the routes true.
pub async fn find_primaries(
    url: &Url,
    context: &Arc<Context>,
    tasks: &mut Vec<Task>,
) -> anyhow::Result<Arc<Routes>> {
    let routes = Arc::new(Routes::new(context.clone()));
    let dialer = match url.topology {
        Topology::Single => {
            let shards = vec![(ALL_SLOTS, url.endpoints[0].clone())];
            routes.update(Ok(Layout {
                shards,
                ..Layout::default()
            }));
            return Ok(routes);
        }
        Topology::Sentinel { .. } => context.dialer.for_sentinels(&context.settings)?,
        Topology::Cluster => context.dialer.clone(),
    };
    let (topology, seeds) = (url.topology.clone(), url.endpoints.clone());
    let new_discovery = move || Discovery::new(topology.clone(), seeds.clone(), dialer.clone());
    let mut first = new_discovery();
    routes.update(first.first_layout().await);

    let (followed, mut first) = (routes.clone(), Some(first));
    tasks.push(Task::new("discovery", move || {
        follow(
            followed.clone(),
            first.take().unwrap_or_else(&new_discovery),
        )
    }));
    if context.is_cluster && !context.settings.is_read_only {
        let tidied = routes.clone();
        tasks.push(Task::new(directory::TIDYING, move || {
            directory::keep_tidy(tidied.clone())
        }));
    }
    Ok(routes)
}

async fn follow(routes: Arc<Routes>, mut discovery: Discovery) {
    loop {
        routes.update(discovery.next_layout().await);
    }
}
