//! Asks one Sentinel or one Cluster node where the primaries are.

use std::{collections::HashMap, ops::RangeInclusive};

use deadpool_redis::redis::{
    self, RedisResult, Value, aio::MultiplexedConnection, from_redis_value_ref,
};

use crate::store::{
    StoreError,
    redis::{failure::Failure, slots::ALL_SLOTS, url::Endpoint},
};

pub type Shards = Vec<(RangeInclusive<u16>, Endpoint)>;

type Fields = HashMap<String, String>;
/// An ACL may deny the last two, which we can do without.
type SentinelAnswers = (
    RedisResult<Fields>,
    RedisResult<Option<(String, u16)>>,
    RedisResult<Vec<Fields>>,
    RedisResult<String>,
);

#[derive(Default)]
pub struct View {
    /// Rises with each failover.
    pub epoch: u64,
    pub shards: Shards,
    /// A Cluster's nodes, which can be asked too.
    pub nodes: Vec<Endpoint>,
    pub sentinel_id: Option<String>,
    /// How many Sentinels this one knows, itself included.
    pub sentinels: usize,
    /// How many of those it cannot reach. Zero if it does not say.
    pub sentinels_down: usize,
    pub sentinels_replicas: u64,
}

pub async fn ask_sentinel(
    sentinel: &mut MultiplexedConnection,
    master: &str,
) -> Result<View, Failure> {
    let mut questions = redis::pipe();
    questions.ignore_errors();
    questions.cmd("SENTINEL").arg("MASTER").arg(master);
    questions
        .cmd("SENTINEL")
        .arg("GET-MASTER-ADDR-BY-NAME")
        .arg(master);
    questions.cmd("SENTINEL").arg("SENTINELS").arg(master);
    questions.cmd("SENTINEL").arg("MYID");
    let answers: SentinelAnswers = questions
        .query_async(sentinel)
        .await
        .map_err(Failure::of_sentinel)?;
    let (state, address, peers, id) = answers;
    let unknown = || {
        StoreError::Refused(format!(
            "no Sentinel knows a master named {master}; check store.url"
        ))
    };
    let (host, port) = address.map_err(Failure::of_sentinel)?.ok_or_else(unknown)?;
    let state = state.map_err(Failure::of_sentinel)?;
    let number = |name| {
        state
            .get(name)
            .and_then(|text| text.parse().ok())
            .unwrap_or(0)
    };
    let is_down = |peer: &&Fields| {
        peer.get("flags")
            .is_some_and(|flags| flags.contains("s_down"))
    };
    Ok(View {
        epoch: number("config-epoch"),
        shards: vec![(ALL_SLOTS, Endpoint { host, port })],
        nodes: Vec::new(),
        sentinel_id: id.ok(),
        sentinels: 1 + number("num-other-sentinels") as usize,
        sentinels_down: peers.unwrap_or_default().iter().filter(is_down).count(),
        sentinels_replicas: number("num-slaves"),
    })
}

/// Enough to find the Cluster when the URL's addresses are gone, and few to ask in a large one.
const MAX_LEARNT_NODES: usize = 6;

pub async fn ask_cluster(
    node: &mut MultiplexedConnection,
    asked: &Endpoint,
) -> Result<View, Failure> {
    let mut questions = redis::pipe();
    questions
        .ignore_errors()
        .cmd("CLUSTER")
        .arg("INFO")
        .cmd("CLUSTER")
        .arg("SLOTS");
    let (info, ranges): (RedisResult<String>, RedisResult<Vec<Vec<Value>>>) =
        questions.query_async(node).await?;
    if info
        .as_ref()
        .is_err_and(|error| error.to_string().contains("cluster support disabled"))
    {
        return Err(StoreError::Refused(
            "this Redis is not a Cluster; use redis:// in store.url".into(),
        )
        .into());
    }
    let epoch = info?
        .lines()
        .find_map(|line| line.strip_prefix("cluster_current_epoch:")?.parse().ok());
    let mut view = View {
        epoch: epoch.unwrap_or(0),
        ..View::default()
    };
    for range in ranges? {
        let [Value::Int(first), Value::Int(last), nodes @ ..] = &range[..] else {
            continue;
        };
        let nodes: Vec<_> = nodes
            .iter()
            .map_while(|node| cluster_endpoint(node, asked))
            .collect();
        view.shards.extend(
            nodes
                .first()
                .map(|primary| (*first as u16..=*last as u16, primary.clone())),
        );
        view.nodes.extend(nodes);
    }
    view.nodes.truncate(MAX_LEARNT_NODES);
    if view.shards.is_empty() {
        return Err(StoreError::Unavailable("Redis Cluster has no slots assigned".into()).into());
    }
    Ok(view)
}

fn cluster_endpoint(node: &Value, asked: &Endpoint) -> Option<Endpoint> {
    let [host, Value::Int(port), ..] = node.as_sequence()? else {
        return None;
    };
    let host = from_redis_value_ref::<Option<String>>(host)
        .ok()?
        .unwrap_or_default();
    Some(
        Endpoint {
            host,
            port: *port as u16,
        }
        .or_host_of(asked),
    )
}
