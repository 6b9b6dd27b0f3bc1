//! What one Redis node shows of itself. Managed services hide CONFIG and an ACL may hide INFO, so any
//! part can be missing.

use std::collections::HashMap;

use deadpool_redis::redis::{self, RedisResult, aio::MultiplexedConnection};

use super::{
    failure::{Failure, unless_hidden},
    url::Endpoint,
};

#[derive(Default)]
pub struct Info {
    /// From INFO and CONFIG GET.
    fields: HashMap<String, String>,
    /// CLUSTER NODES: a line for each node, with `id address flags primary ping pong epoch link slots…`.
    cluster_nodes: String,
    /// How many replicas the Sentinels know, attached or not.
    pub sentinels_replicas: u64,
    /// Only the script can tell this.
    pub hides_history: bool,
}

pub struct Replica {
    pub endpoint: Endpoint,
    pub is_synced: bool,
}

impl Info {
    pub async fn of(
        connection: &mut MultiplexedConnection,
        is_cluster: bool,
    ) -> Result<Self, Failure> {
        let mut questions = redis::pipe();
        questions.ignore_errors().cmd("INFO");
        questions
            .cmd("CONFIG")
            .arg(("GET", "appendfsync", "no-appendfsync-on-rewrite"));
        let (info, config): (RedisResult<String>, RedisResult<HashMap<_, _>>) =
            questions.query_async(connection).await?;
        let cluster_nodes = match is_cluster {
            true => unless_hidden(
                redis::cmd("CLUSTER")
                    .arg("NODES")
                    .query_async(connection)
                    .await,
            )?,
            false => String::new(),
        };
        let info = unless_hidden(info)?;
        let shown = info
            .lines()
            .filter_map(|line| line.split_once(':'))
            .map(|(name, value)| (name.into(), value.into()));
        let node = Self {
            fields: shown.chain(unless_hidden(config)?).collect(),
            cluster_nodes,
            ..Self::default()
        };
        // Redis turns its log off while it loads, so what it shows then is not how it is set up.
        if node.is("loading", "1") || node.is("async_loading", "1") {
            return Err(Failure::loading());
        }
        Ok(node)
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.fields.get(name).map(String::as_str)
    }

    pub fn is(&self, name: &str, value: &str) -> bool {
        self.get(name) == Some(value)
    }

    /// False for what is hidden.
    pub fn differs(&self, name: &str, value: &str) -> bool {
        self.get(name).is_some_and(|shown| shown != value)
    }

    /// Of a version, this is the major number.
    pub fn number(&self, name: &str) -> Option<u64> {
        self.get(name)?.split('.').next()?.parse().ok()
    }

    /// The replicas that are attached now, from lines like `slave0:ip=…,port=…,state=online,…`.
    pub fn replicas(&self) -> Vec<Replica> {
        let replica = |index| {
            let fields = self.get(&format!("slave{index}"))?.split(',');
            let fields: HashMap<_, _> = fields.filter_map(|field| field.split_once('=')).collect();
            let endpoint = Endpoint {
                host: fields.get("ip")?.to_string(),
                port: fields.get("port")?.parse().ok()?,
            };
            Some(Replica {
                endpoint,
                is_synced: fields.get("state") == Some(&"online"),
            })
        };
        (0..self.number("connected_slaves").unwrap_or(0))
            .filter_map(replica)
            // A backup with `redis-cli --rdb` is listed too, with no port.
            .filter(|replica| replica.endpoint.port != 0)
            .collect()
    }

    /// Redis keeps its backlog for an hour after its last replica has gone.
    pub fn shows_replication(&self) -> bool {
        self.differs("connected_slaves", "0") || self.differs("repl_backlog_active", "0")
    }

    /// A node shows its own slot on the move as `[slot->-id]` or `[slot-<-id]`.
    pub fn has_half_moved_slot(&self) -> bool {
        self.cluster_nodes.contains("->-") || self.cluster_nodes.contains("-<-")
    }

    /// A Sentinel or a Cluster can promote a replica that is away, so this counts those too.
    pub fn known_replicas(&self) -> u64 {
        (self.replicas().len() as u64)
            .max(self.sentinels_replicas)
            .max(self.replicas_in_cluster())
    }

    fn replicas_in_cluster(&self) -> u64 {
        let nodes = || self.cluster_nodes.lines();
        let own_id = nodes()
            .find(|line| line.contains("myself"))
            .and_then(|line| line.split(' ').next());
        nodes()
            .filter(|line| own_id.is_some() && line.split(' ').nth(3) == own_id)
            .count() as u64
    }
}
