//! The script that runs a batch of ops. lua/batch.lua describes its arguments and its reply.

mod call;
mod reply;

use deadpool_redis::redis::{self, RedisError, RedisResult, aio::MultiplexedConnection};

pub use self::reply::Reply;
use super::{failure::Failure, risks::TOO_OLD, server::Server};
use crate::store::{Durability, StoreError, queue::MAX_BATCH_BYTES};

const LUA: &str = concat!(
    include_str!("../lua/format.lua"),
    include_str!("../lua/issue.lua"),
    include_str!("../lua/consume.lua"),
    include_str!("../lua/history.lua"),
    include_str!("../lua/records.lua"),
    include_str!("../lua/metadata.lua"),
    include_str!("../lua/batch.lua"),
);

const NO_CROSS_SLOT_SCRIPTS: &str = "this Redis Cluster refuses a script that spans slots or names no key \
    (the flag allow-cross-slot-keys), without which a call cannot tell whether the store has lost records; \
    use a Cluster of Redis or Valkey nodes, or one that is not sharded";

/// The script has two variants, since its first line says whether a full Redis may run it.
pub struct Hashes {
    pub usual: String,
    /// It makes no new token or record.
    pub for_full: String,
}

/// What holds for all the ops of one round trip.
pub struct Batch<'a> {
    pub server: &'a Server,
    pub hash: &'a str,
    pub durability: Durability,
    pub has_started_from_own_log: bool,
    /// The ops are in many slots of one Cluster node, so the call cannot declare their keys.
    pub is_cross_slot: bool,
    pub wait_follows: bool,
}

/// The `#!lua` line has a replica refuse the script up front. Without it, a demoted node would answer "not found".
/// With its flag, a Cluster checks the slot of each command inside the script, and not of the whole call.
fn source(is_full: bool, is_cluster: bool) -> String {
    let flags = [
        is_full.then_some("allow-oom"),
        is_cluster.then_some("allow-cross-slot-keys"),
    ];
    let flags = flags.into_iter().flatten().collect::<Vec<_>>().join(",");
    let constants = format!("local IS_FULL, MAX_BATCH_BYTES = {is_full}, {MAX_BATCH_BYTES}");
    format!("#!lua flags={flags}\n{constants}\n{LUA}")
}

/// Loads it, and learns from an empty batch what the server allows and shows.
pub async fn load(client: &mut MultiplexedConnection, server: &Server) -> Result<Hashes, Failure> {
    let loaded = load_and_try(client, server).await;
    loaded.map_err(|error| explain(error, server.config.is_cluster))
}

async fn load_and_try(client: &mut MultiplexedConnection, server: &Server) -> RedisResult<Hashes> {
    let (prefix, is_cluster) = (&server.config.settings.key_prefix, server.config.is_cluster);
    let load = |is_full| {
        redis::cmd("SCRIPT")
            .arg("LOAD")
            .arg(source(is_full, is_cluster))
            .take()
    };
    let hashes = Hashes {
        usual: load(false).query_async(client).await?,
        for_full: load(true).query_async(client).await?,
    };

    // Keys of many slots, as in a full batch, so that an endpoint which hides shards is found out at once.
    let key_count = if is_cluster { 0 } else { 16 };
    let keys: Vec<_> = (0..key_count)
        .map(|number| format!("{prefix}{{{number}}}"))
        .collect();
    let reply: Vec<_> = call::empty(&hashes.for_full, &keys)
        .query_async(client)
        .await?;
    server.state().history = reply.get(1).and_then(reply::history_in);
    Ok(hashes)
}

fn explain(error: RedisError, is_cluster: bool) -> Failure {
    // With INFO hidden, the script's first line is what gives an old server away.
    if error.to_string().contains("compiling") {
        StoreError::Refused(TOO_OLD.into()).into()
    } else if is_cluster && error.code() == Some("ERR") {
        StoreError::Refused(NO_CROSS_SLOT_SCRIPTS.into()).into()
    } else {
        error.into()
    }
}
