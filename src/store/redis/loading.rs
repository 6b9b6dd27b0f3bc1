//! Loads the script on a new connection, and learns from an empty batch what the server allows.

use deadpool_redis::redis::{self, RedisError, RedisResult, aio::MultiplexedConnection};

use super::{
    failure::Failure,
    primary::Primary,
    risks::TOO_OLD,
    script::{self, Hashes, Returned},
};
use crate::store::StoreError;

const NO_CROSS_SLOT_SCRIPTS: &str = "this Redis Cluster refuses a script that spans slots or names no key \
    (the flag allow-cross-slot-keys), without which a call cannot tell whether the store has lost records; \
    use a Cluster of Redis or Valkey nodes, or one that is not sharded";

pub async fn load_script(
    client: &mut MultiplexedConnection,
    primary: &Primary,
) -> Result<Hashes, Failure> {
    let loaded = load_and_try(client, primary).await;
    loaded.map_err(|error| explain(error, primary.context.is_cluster))
}

async fn load_and_try(
    client: &mut MultiplexedConnection,
    primary: &Primary,
) -> RedisResult<Hashes> {
    let (prefix, is_cluster) = (
        &primary.context.settings.key_prefix,
        primary.context.is_cluster,
    );
    let load = |is_full| {
        redis::cmd("SCRIPT")
            .arg("LOAD")
            .arg(script::source(is_full, is_cluster))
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
    let reply = script::empty_batch(&hashes.for_full, &keys)
        .query_async(client)
        .await?;
    *primary.history.lock() = Returned::parse(reply)
        .ok()
        .and_then(|returned| returned.history);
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
