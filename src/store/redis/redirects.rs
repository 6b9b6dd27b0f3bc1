//! Takes an op to the primary that has its slot, and that a majority has named.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::time::sleep;
use tracing::debug;

use super::{
    failure::{Failure, Routing},
    routes::Routes,
    server::Server,
};
use crate::store::{Op, OpResult, StoreError};

const PAUSE: Duration = Duration::from_millis(10);
/// Long enough for each voter to be asked again.
const MAJORITY_TIMEOUT: Duration = Duration::from_secs(1);
const SLOTS_UNKNOWN: &str =
    "Redis Cluster redirected the call to a node that it does not list as a primary yet";

/// The caller's deadline ends the loop.
pub async fn apply(routes: &Routes, op: &Arc<Op>) -> Result<OpResult, StoreError> {
    let (mut server, mut routing) = (routes.primary_of(&op.address)?, Routing::Direct);
    let (mut was_redirected, mut waiting_since) = (false, None);
    let timeout = MAJORITY_TIMEOUT.min(routes.config.settings.timeout / 2);
    loop {
        if let Err(not_yet) = check_primary(routes, op, &server) {
            if waiting_since.get_or_insert_with(Instant::now).elapsed() > timeout {
                return Err(not_yet);
            }
            sleep(PAUSE).await;
            (server, routing) = (routes.primary_of(&op.address)?, Routing::Direct);
            continue;
        }
        match server.submit(op, routing).await {
            // The op may have been held up on its way, so only this second check is sure.
            Ok(result) => return check_primary(routes, op, &server).map(|()| result),
            Err(Failure::InSharedCall) => routing = Routing::Alone,
            Err(Failure::Redirected { to, routing: next }) => {
                debug!(from = %server.endpoint, to, "Redis Cluster redirected the call");
                // Two nodes can point at each other until they hear the same news.
                if was_redirected {
                    sleep(PAUSE).await;
                }
                was_redirected = true;
                (server, routing) = (routes.redirected(&server, &to)?, next);
            }
            Err(Failure::Migrating) => {
                debug!(on = %server.endpoint, "the slot is half moved");
                sleep(PAUSE).await;
                (server, routing) = (routes.primary_of(&op.address)?, Routing::Alone);
            }
            Err(failure) => return Err(failure.into()),
        }
    }
}

fn check_primary(routes: &Routes, op: &Op, server: &Server) -> Result<(), StoreError> {
    if !op.precondition.shows_metadata() {
        return Ok(());
    }
    // The keys of a shard's metadata are named after its slots, and a redirect does not tell those.
    if server.status.slots().is_none() {
        return Err(StoreError::Unavailable(SLOTS_UNKNOWN.into()));
    }
    if !server.status.is_surely_the_primary() {
        return Err(routes.no_majority());
    }
    Ok(())
}
