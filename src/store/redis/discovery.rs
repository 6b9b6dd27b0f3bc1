//! Finds the primaries. A view can be stale. A node refuses slots that are not its own, but a deposed
//! primary goes on confirming writes unless `store.min_replicas` counts every replica.

use std::{collections::HashMap, ops::RangeInclusive, time::Duration};

use deadpool_redis::{
    Connection, Pool, PoolError,
    redis::{self, RedisResult, Value, from_redis_value_ref},
};
use futures_util::future::join_all;
use tokio::time::timeout;

use super::{
    dialer::Dialer,
    failure::Failure,
    keys::SLOTS,
    url::{Endpoint, Topology},
};
use crate::store::StoreError;

const PATIENCE: Duration = Duration::from_secs(1);
const ALL_SLOTS: RangeInclusive<u16> = 0..=SLOTS - 1;

pub type Shards<Primary = Endpoint> = Vec<(RangeInclusive<u16>, Primary)>;

pub struct Layout {
    pub shards: Shards,
    pub epoch: u64,
    pub is_failing_over: bool,
}

/// Which source's reply to believe, from the worst to the best.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Worth {
    NoAnswer,
    /// It says what the operator must change.
    Refusal,
    View {
        epoch: u64,
    },
}

pub struct Discovery {
    topology: Topology,
    dialer: Dialer,
    /// Whom to ask: the URL's addresses, then any Cluster nodes that they named.
    sources: Vec<(Endpoint, Pool)>,
    seed_count: usize,
}

impl Discovery {
    pub fn new(topology: Topology, seeds: Vec<Endpoint>, dialer: Dialer) -> Self {
        let sources: Vec<_> = seeds
            .into_iter()
            .map(|seed| (seed.clone(), dialer.pool(&seed)))
            .collect();
        Self {
            topology,
            dialer,
            seed_count: sources.len(),
            sources,
        }
    }

    /// Asks all sources at once, so that a dead one hides nothing, and believes the newest epoch.
    pub async fn layout(&mut self) -> Result<Layout, StoreError> {
        let views = join_all(self.sources.iter().map(|(endpoint, pool)| async {
            timeout(PATIENCE, self.ask(endpoint, pool))
                .await
                .unwrap_or_else(|_| {
                    Err(self
                        .dialer
                        .explain(Failure::HungUp("Redis gave no answer in time".into())))
                })
        }));
        let views = views.await;
        let is_failing_over = views.iter().flatten().any(|view| view.is_failing_over);
        let newest = views.into_iter().max_by_key(|view| match view {
            Ok(view) => Worth::View { epoch: view.epoch },
            Err(Failure::Final(_)) => Worth::Refusal,
            Err(_) => Worth::NoAnswer,
        });
        let View {
            epoch,
            shards,
            nodes,
            ..
        } = newest.expect("a URL has at least one address")?;
        let mut learnt: HashMap<_, _> = self.sources.drain(self.seed_count..).collect();
        for node in nodes {
            if self.sources.iter().all(|(known, _)| *known != node) {
                let pool = learnt
                    .remove(&node)
                    .unwrap_or_else(|| self.dialer.pool(&node));
                self.sources.push((node, pool));
            }
        }
        Ok(Layout {
            shards,
            epoch,
            is_failing_over,
        })
    }

    async fn ask(&self, endpoint: &Endpoint, pool: &Pool) -> Result<View, Failure> {
        if self.topology == Topology::Single {
            return Ok(View {
                shards: vec![(ALL_SLOTS, endpoint.clone())],
                ..View::default()
            });
        }
        let view = match (&self.topology, pool.get().await) {
            (Topology::Sentinel { master }, Ok(mut sentinel)) => {
                ask_sentinel(&mut sentinel, master).await
            }
            (Topology::Sentinel { .. }, Err(PoolError::Backend(error))) => {
                Err(Failure::of_sentinel(error))
            }
            (_, Ok(mut node)) => ask_cluster(&mut node, endpoint).await,
            (_, Err(error)) => Err(error.into()),
        };
        view.map_err(|failure| self.dialer.explain(failure))
    }
}

#[derive(Default)]
struct View {
    epoch: u64,
    shards: Shards,
    is_failing_over: bool,
    /// Others that can be asked next time.
    nodes: Vec<Endpoint>,
}

async fn ask_sentinel(sentinel: &mut Connection, master: &str) -> Result<View, Failure> {
    let mut questions = redis::pipe();
    questions.ignore_errors();
    questions.cmd("SENTINEL").arg("MASTER").arg(master);
    questions
        .cmd("SENTINEL")
        .arg("GET-MASTER-ADDR-BY-NAME")
        .arg(master);
    let (state, address): (RedisResult<HashMap<String, String>>, RedisResult<Option<_>>) =
        questions
            .query_async(sentinel)
            .await
            .map_err(Failure::of_sentinel)?;
    let unknown = || {
        StoreError::Refused(format!(
            "no Sentinel knows a master named {master}; check store.url"
        ))
    };
    let (host, port) = address.map_err(Failure::of_sentinel)?.ok_or_else(unknown)?;
    let state = state.unwrap_or_default();
    Ok(View {
        epoch: state
            .get("config-epoch")
            .and_then(|epoch| epoch.parse().ok())
            .unwrap_or(0),
        shards: vec![(ALL_SLOTS, Endpoint { host, port })],
        is_failing_over: state
            .get("flags")
            .is_some_and(|flags| flags.contains("failover_in_progress")),
        nodes: Vec::new(),
    })
}

/// Enough to find the Cluster when the URL's addresses are gone, and few to ask in a large one.
const MAX_LEARNT_NODES: usize = 6;

async fn ask_cluster(node: &mut Connection, asked: &Endpoint) -> Result<View, Failure> {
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
