//! Takes an op to the primary that has its slot, and that a majority has named.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::time::sleep;
use tracing::debug;

use super::routes::Routes;
use crate::store::{
    Op, OpResult, Replicas, StoreError,
    redis::{
        failure::{Failure, Routing},
        node::Node,
    },
};

const PAUSE: Duration = Duration::from_millis(10);
/// Long enough for each voter to be asked again.
const MAJORITY_PATIENCE: Duration = Duration::from_secs(1);

/// The caller's deadline ends the loop.
pub async fn apply(routes: &Routes, op: &Arc<Op>) -> Result<OpResult, StoreError> {
    let (mut node, mut routing) = (routes.for_address(&op.address)?, Routing::Direct);
    let (mut was_redirected, mut waiting_since) = (false, None);
    let patience = MAJORITY_PATIENCE.min(routes.context.settings.timeout / 2);
    loop {
        if let Err(no_majority) = check_majority(routes, op, &node) {
            if waiting_since.get_or_insert_with(Instant::now).elapsed() > patience {
                return Err(no_majority);
            }
            sleep(PAUSE).await;
            (node, routing) = (routes.for_address(&op.address)?, Routing::Direct);
            continue;
        }
        match node.submit(op, routing).await {
            // The op may have been held up on its way, so only this second check is sure.
            Ok(result) => return check_majority(routes, op, &node).map(|()| result),
            Err(Failure::InSharedCall) => routing = Routing::Alone,
            Err(Failure::Redirected { to, routing: next }) => {
                debug!(from = %node.primary.endpoint, to, "Redis Cluster redirected the call");
                // Two nodes can point at each other until they hear the same news.
                if was_redirected {
                    sleep(PAUSE).await;
                }
                was_redirected = true;
                (node, routing) = (routes.redirected(&node, &to)?, next);
            }
            Err(Failure::Migrating) => {
                debug!(on = %node.primary.endpoint, "the slot is half moved");
                sleep(PAUSE).await;
                (node, routing) = (routes.for_address(&op.address)?, Routing::Alone);
            }
            Err(failure) => return Err(failure.into()),
        }
    }
}

fn check_majority(routes: &Routes, op: &Op, node: &Node) -> Result<(), StoreError> {
    // A former primary confirms nothing if it must wait for the replica that has replaced it.
    let awaits_all = || node.primary.seen.durability().replicas == Replicas::AllAwaited;
    if !op.precondition.shows_memory() || node.primary.has_majority() || awaits_all() {
        Ok(())
    } else {
        Err(routes.no_majority())
    }
}
