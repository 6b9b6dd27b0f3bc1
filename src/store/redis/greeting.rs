//! Loads the scripts on a new connection, and learns from an empty batch what the server allows.

use deadpool_redis::redis::{self, RedisError, RedisResult, aio::MultiplexedConnection};

use super::{
    failure::Failure,
    primary::Primary,
    risks::TOO_OLD,
    script::{self, Returned, Script},
};
use crate::store::StoreError;

const NO_CROSS_SLOT_SCRIPTS: &str = "this Redis Cluster refuses a script that spans slots or names no key \
    (the flag allow-cross-slot-keys), without which a call cannot tell whether the store has lost records; \
    use a Cluster of Redis or Valkey nodes, or one that is not sharded";

/// Returns the scripts' hashes, in the order of [`Script::ALL`].
pub async fn greet(
    connection: &mut MultiplexedConnection,
    primary: &Primary,
) -> Result<Vec<String>, Failure> {
    let is_cluster = primary.context.is_cluster;
    load_and_run(connection, primary)
        .await
        .map_err(|error| explain(error, is_cluster))
}

async fn load_and_run(
    connection: &mut MultiplexedConnection,
    primary: &Primary,
) -> RedisResult<Vec<String>> {
    let (prefix, is_cluster) = (
        &primary.context.settings.key_prefix,
        primary.context.is_cluster,
    );
    let mut loads = redis::pipe();
    for script in Script::ALL {
        loads
            .cmd("SCRIPT")
            .arg("LOAD")
            .arg(script.source(is_cluster));
    }
    let hashes: Vec<RedisResult<String>> = loads.ignore_errors().query_async(connection).await?;
    let hashes = hashes.into_iter().collect::<RedisResult<Vec<_>>>()?;

    // Keys of many slots, as in a full batch, so that an endpoint which hides shards is found out at once.
    let key_count = if is_cluster { 0 } else { 16 };
    let keys: Vec<_> = (0..key_count)
        .map(|number| format!("{prefix}{{{number}}}"))
        .collect();
    let reply = script::greeting(&hashes[Script::ForFull as usize], &keys)
        .query_async(connection)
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
