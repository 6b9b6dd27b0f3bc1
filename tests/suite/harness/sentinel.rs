use super::{Redis, wait_until};

/// A primary, two replicas and three Sentinels.
pub struct Sentinels {
    pub nodes: Vec<Redis>,
    pub sentinels: Vec<Redis>,
}

impl Sentinels {
    pub fn start(persistence: &str) -> Self {
        let primary = Redis::start(persistence);
        let replicas = [primary.replica(persistence), primary.replica(persistence)];
        let config = format!(
            "sentinel monitor shop 127.0.0.1 {} 2\nsentinel down-after-milliseconds shop 1000\n\
             sentinel failover-timeout shop 3000\nsentinel parallel-syncs shop 2",
            primary.port
        );
        let sentinels = (0..3).map(|_| Redis::start(&config)).collect();
        let group = Self {
            nodes: [primary].into_iter().chain(replicas).collect(),
            sentinels,
        };
        group.settle();
        group
    }

    pub fn url(&self) -> String {
        let addresses: Vec<_> = self
            .sentinels
            .iter()
            .map(|sentinel| format!("127.0.0.1:{}", sentinel.port))
            .collect();
        format!("redis+sentinel://{}/shop", addresses.join(","))
    }

    /// The index of the node that all Sentinels name, if they agree.
    pub fn primary(&self) -> Option<usize> {
        let named = |sentinel: &Redis| {
            sentinel
                .query::<(String, u16)>("SENTINEL GET-MASTER-ADDR-BY-NAME shop")
                .1
        };
        self.nodes.iter().position(|node| {
            self.sentinels
                .iter()
                .all(|sentinel| named(sentinel) == node.port)
        })
    }

    pub fn settle(&self) -> usize {
        let mut primary = None;
        wait_until("the Sentinels and their nodes settle", || {
            primary = self
                .primary()
                .filter(|index| self.nodes[*index].info("role") == "master");
            primary.is_some()
                && self.nodes.iter().all(|node| node.is_settled(2))
                && self.sentinels.iter().all(|sentinel| {
                    let view = sentinel.info("master0");
                    view.contains("status=ok") && view.contains("slaves=2,sentinels=3")
                })
        });
        primary.unwrap()
    }
}
