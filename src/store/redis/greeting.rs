//! Loads the scripts on a new connection, and learns from an empty batch what the server allows.

use deadpool_redis::redis::{self, RedisError, RedisResult, aio::MultiplexedConnection};

use super::{
    failure::Failure,
    keys,
    primary::Primary,
    risks::TOO_OLD,
    script::{self, Returned, Script},
};
use crate::store::StoreError;

pub struct Scripts {
    /// In the order of [`Script::ALL`].
    pub hashes: Vec<String>,
    /// Whether this is a Cluster node that takes one call for many slots.
    pub cross_slots: bool,
}

pub async fn greet(
    connection: &mut MultiplexedConnection,
    primary: &Primary,
) -> Result<Scripts, Failure> {
    let prefix = &primary.context.settings.key_prefix;
    if !primary.context.is_cluster {
        // Keys of many slots, as in a full batch, so that an endpoint which hides shards is found out at once.
        let keys: Vec<_> = (0..16)
            .map(|number| format!("{prefix}{{{number}}}"))
            .collect();
        return load_and_run(connection, primary, false, &keys)
            .await
            .map_err(explain);
    }
    match load_and_run(connection, primary, true, &[]).await {
        // Some servers refuse the flag. ElastiCache Serverless refuses a call that names no key.
        Err(refusal) if refusal.code() == Some("ERR") => {
            let own_key = keys::index_key(prefix, Some(primary.home_slot().unwrap_or(0)));
            load_and_run(connection, primary, false, &[own_key])
                .await
                .map_err(explain)
        }
        greeted => greeted.map_err(explain),
    }
}

async fn load_and_run(
    connection: &mut MultiplexedConnection,
    primary: &Primary,
    cross_slots: bool,
    keys: &[String],
) -> RedisResult<Scripts> {
    let mut loads = redis::pipe();
    for script in Script::ALL {
        loads
            .cmd("SCRIPT")
            .arg("LOAD")
            .arg(script.source(cross_slots));
    }
    let hashes: Vec<RedisResult<String>> = loads.ignore_errors().query_async(connection).await?;
    let hashes = hashes.into_iter().collect::<RedisResult<Vec<_>>>()?;
    let reply = script::greeting(&hashes[Script::ForFull as usize], keys)
        .query_async(connection)
        .await?;
    primary.conditions.saw_history(
        Returned::parse(reply)
            .ok()
            .and_then(|returned| returned.history),
    );
    Ok(Scripts {
        hashes,
        cross_slots,
    })
}

/// With INFO hidden, the script's first line is what gives an old server away.
fn explain(error: RedisError) -> Failure {
    if error.to_string().contains("compiling") {
        StoreError::Refused(TOO_OLD.into()).into()
    } else {
        error.into()
    }
}
