use super::{INSIDER, Mode, Proxy, Redis, wait_until};

/// A primary, two replicas and three Sentinels.
pub struct Sentinels {
    pub nodes: Vec<Redis>,
    pub sentinels: Vec<Redis>,
    /// The way to each Sentinel for an instance that can be cut off.
    proxies: Vec<Proxy>,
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
        let sentinels: Vec<_> = (0..3).map(|_| Redis::start(&config)).collect();
        let group = Self {
            nodes: [primary].into_iter().chain(replicas).collect(),
            proxies: sentinels
                .iter()
                .map(|sentinel| Proxy::start(sentinel.port))
                .collect(),
            sentinels,
        };
        group.settle();
        group
    }

    pub fn url(&self) -> String {
        url_of(self.sentinels.iter().map(|sentinel| sentinel.port))
    }

    /// For an instance that `cut_off` parts from the Sentinels, and that still reaches an isolated node.
    pub fn remote_url(&self) -> String {
        url_of(self.proxies.iter().map(|proxy| proxy.port)).replace("://", INSIDER)
    }

    pub fn cut_off(&self, is_cut: bool) {
        for proxy in &self.proxies {
            proxy.set(if is_cut { Mode::Cut } else { Mode::Pass });
        }
    }

    /// Through the first Sentinel. Returns once that one names another primary.
    pub fn fail_over(&self, old: usize) {
        wait_until("a failover starts", || {
            self.sentinels[0]
                .try_query::<()>(&["SENTINEL", "FAILOVER", "shop"])
                .is_ok()
        });
        self.until_replaced(old);
    }

    pub fn until_replaced(&self, old: usize) {
        wait_until("another primary is named", || {
            named_by(&self.sentinels[0]) != self.nodes[old].port
        });
    }

    /// The index of the node that all Sentinels name, if they agree.
    pub fn primary(&self) -> Option<usize> {
        self.nodes.iter().position(|node| {
            self.sentinels
                .iter()
                .all(|sentinel| named_by(sentinel) == node.port)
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

fn named_by(sentinel: &Redis) -> u16 {
    sentinel
        .query::<(String, u16)>("SENTINEL GET-MASTER-ADDR-BY-NAME shop")
        .1
}

fn url_of(ports: impl Iterator<Item = u16>) -> String {
    let addresses: Vec<_> = ports.map(|port| format!("127.0.0.1:{port}")).collect();
    format!("redis+sentinel://{}/shop", addresses.join(","))
}
