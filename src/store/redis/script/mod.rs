//! The script that runs a batch of ops. lua/batch.lua describes its arguments and its reply.

mod call;
mod reply;

use deadpool_redis::redis::{self, RedisError, RedisResult, Value, aio::MultiplexedConnection};

pub use self::{
    call::Batch,
    reply::{Output, Reply},
};
use super::{config::Config, failure::Failure, risks::TOO_OLD};
use crate::store::{History, StoreError};

/// A batch ends once it has sent or read this much. Several are in flight, and the client library copies each.
pub const MAX_BATCH_BYTES: usize = 512 * 1024;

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

/// As in a full batch.
const KEYS_OF_MANY_SLOTS: usize = 16;

/// The script has two variants, since its first line says whether a full Redis may run it.
pub struct Hashes {
    pub usual: String,
    /// It makes no new token or record.
    pub for_full: String,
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

/// Loads it, and learns from an empty batch what the server allows, and its history unless that is hidden.
pub async fn load(
    client: &mut MultiplexedConnection,
    config: &Config,
) -> Result<(Hashes, Option<History>), Failure> {
    let is_cluster = config.is_cluster;
    let mut load = async |is_full| {
        let mut command = redis::cmd("SCRIPT");
        command.arg("LOAD").arg(source(is_full, is_cluster));
        let hash = command.query_async(client).await;
        hash.map_err(|error| explain(error, is_cluster))
    };
    let hashes = Hashes {
        usual: load(false).await?,
        for_full: load(true).await?,
    };
    let history = history(client, config, &hashes).await?;
    if is_cluster {
        return Ok((hashes, history));
    }
    // Each proxy that hides shards words its refusal in its own way. But the same call has just passed with one key.
    match run_empty(client, config, &hashes, KEYS_OF_MANY_SLOTS).await {
        Ok(_) => Ok((hashes, history)),
        Err(error) if error.code() == Some("ERR") => Err(Failure::hides_shards()),
        Err(error) => Err(error.into()),
    }
}

pub async fn history(
    client: &mut MultiplexedConnection,
    config: &Config,
    hashes: &Hashes,
) -> Result<Option<History>, Failure> {
    let is_cluster = config.is_cluster;
    let reply = run_empty(client, config, hashes, if is_cluster { 0 } else { 1 }).await;
    let reply = reply.map_err(|error| explain(error, is_cluster))?;
    Ok(reply.get(1).and_then(reply::history_in))
}

async fn run_empty(
    client: &mut MultiplexedConnection,
    config: &Config,
    hashes: &Hashes,
    key_count: usize,
) -> RedisResult<Vec<Value>> {
    let prefix = &config.settings.key_prefix;
    let keys = Vec::from_iter((0..key_count).map(|number| format!("{prefix}{{{number}}}")));
    call::empty(&hashes.for_full, &keys)
        .query_async(client)
        .await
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
