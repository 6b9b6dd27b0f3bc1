use std::ops::Range;

use deadpool_redis::redis::Value;

use super::{Mode, Proxy, Redis, free_port, wait_until};

/// Three primaries, each with `replicas` replicas.
pub struct Cluster {
    pub nodes: Vec<Redis>,
    replicas: usize,
    /// The way to each node's bus.
    buses: Vec<Proxy>,
}

impl Cluster {
    pub fn start(replicas: usize, persistence: &str) -> Self {
        let buses: Vec<_> = (0..3 + 3 * replicas).map(|_| free_port()).collect();
        let proxies: Vec<_> = buses.iter().map(|bus| Proxy::start(*bus)).collect();
        let config = "cluster-enabled yes\ncluster-node-timeout 1500\ncluster-allow-replica-migration no\n\
                      cluster-replica-validity-factor 0";
        let nodes: Vec<_> = buses
            .iter()
            .zip(&proxies)
            .map(|(bus, proxy)| {
                let ports = format!(
                    "cluster-port {bus}\ncluster-announce-bus-port {}",
                    proxy.port
                );
                Redis::start(&format!("{persistence}\n{config}\n{ports}"))
            })
            .collect();
        for (index, slots) in ["0 5460", "5461 10922", "10923 16383"].iter().enumerate() {
            nodes[index].run(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
            nodes[index].run(&format!("CLUSTER ADDSLOTSRANGE {slots}"));
        }
        for (index, node) in nodes.iter().enumerate() {
            for other in 0..index {
                node.run(&format!(
                    "CLUSTER MEET 127.0.0.1 {} {}",
                    nodes[other].port, proxies[other].port
                ));
            }
        }
        for (index, replica) in nodes.iter().enumerate().skip(3) {
            let primary = id(&nodes[index % 3]);
            wait_until("the replica knows its primary", || {
                replica
                    .try_query::<()>(&["CLUSTER", "REPLICATE", &primary])
                    .is_ok()
            });
        }
        let cluster = Self {
            nodes,
            replicas,
            buses: proxies,
        };
        cluster.settle();
        cluster
    }

    pub fn url(&self) -> String {
        format!(
            "redis+cluster://127.0.0.1:{},127.0.0.1:{}",
            self.nodes[0].port, self.nodes[1].port
        )
    }

    pub fn settle(&self) {
        wait_until("the Cluster settles", || {
            self.nodes.iter().all(|node| {
                let ask = |what| {
                    node.try_query::<String>(&["CLUSTER", what])
                        .unwrap_or_default()
                };
                let view = ask("NODES");
                node.is_settled(self.replicas)
                    && ask("INFO").contains("cluster_state:ok")
                    && !view.contains("fail")
                    && view.matches("slave").count() == 3 * self.replicas
            })
        });
    }

    /// Parts a primary from the other nodes, and has its replica take over. An instance that logs in as the insider
    /// is left with the old primary, which takes writes until the partition is healed.
    pub fn partition(&self, primary: usize) {
        let (old, new) = (&self.nodes[primary], &self.nodes[self.replica_of(primary)]);
        old.run("CONFIG SET cluster-node-timeout 60000");
        let sender = id(old).as_bytes().try_into().unwrap();
        for (index, node) in self
            .nodes
            .iter()
            .enumerate()
            .filter(|(index, _)| *index != primary)
        {
            self.buses[index].set(Mode::CutSender(sender));
            node.run("ACL SETUSER insider off");
            node.run("CLIENT KILL USER insider");
        }
        self.buses[primary].set(Mode::Cut);
        old.isolate();
        wait_until("the replica takes over", || new.info("role") == "master");
    }

    pub fn heal(&self) {
        self.buses.iter().for_each(|bus| bus.set(Mode::Pass));
        for node in &self.nodes {
            if node
                .try_query::<()>(&["ACL", "SETUSER", "insider", "on"])
                .is_err()
            {
                node.rejoin();
                node.run("CONFIG SET cluster-node-timeout 1500");
            }
        }
    }

    pub fn primaries(&self) -> Vec<usize> {
        (0..self.nodes.len())
            .filter(|index| self.nodes[*index].info("role") == "master")
            .collect()
    }

    pub fn replica_of(&self, primary: usize) -> usize {
        let port = self.nodes[primary].port.to_string();
        self.nodes
            .iter()
            .position(|node| node.info("master_port") == port)
            .expect("a replica")
    }

    pub fn owner(&self, slot: u16) -> &Redis {
        let owns = |node: &&Redis| {
            let view: String = node.query("CLUSTER NODES");
            let mine = view
                .lines()
                .find(|line| line.contains("myself,master"))
                .unwrap_or_default();
            mine.split(' ').skip(8).any(|range| {
                let (first, last) = range.split_once('-').unwrap_or((range, range));
                first
                    .parse()
                    .is_ok_and(|first| (first..=last.parse().unwrap()).contains(&slot))
            })
        };
        self.nodes.iter().find(owns).expect("an owner")
    }

    /// Moves each slot to another primary, calling `halfway` once its keys have gone over.
    pub fn reshard(&self, slots: Range<u16>, mut halfway: impl FnMut()) {
        for slot in slots {
            let moving = self.start_moving(slot);
            moving.move_every_key();
            halfway();
            moving.finish();
        }
    }

    pub fn start_moving(&self, slot: u16) -> MovingSlot<'_> {
        let primaries: Vec<_> = self
            .primaries()
            .into_iter()
            .map(|index| &self.nodes[index])
            .collect();
        let from = self.owner(slot);
        let to = primaries
            .iter()
            .find(|node| node.port != from.port)
            .unwrap();
        to.run(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", id(from)));
        from.run(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", id(to)));
        MovingSlot {
            slot,
            from,
            to,
            primaries,
        }
    }
}

pub struct MovingSlot<'a> {
    slot: u16,
    from: &'a Redis,
    to: &'a Redis,
    primaries: Vec<&'a Redis>,
}

impl MovingSlot<'_> {
    pub fn keys_left(&self) -> Vec<String> {
        self.from
            .query(&format!("CLUSTER GETKEYSINSLOT {} 100", self.slot))
    }

    pub fn move_keys(&self, keys: &[String]) {
        self.from.query::<Value>(&format!(
            "MIGRATE 127.0.0.1 {}  0 10000 KEYS {}",
            self.to.port,
            keys.join(" ")
        ));
    }

    pub fn move_every_key(&self) {
        while let keys @ [_, ..] = &self.keys_left()[..] {
            self.move_keys(keys);
        }
    }

    pub fn finish(self) {
        for node in [self.to, self.from].into_iter().chain(self.primaries) {
            node.run(&format!(
                "CLUSTER SETSLOT {} NODE {}",
                self.slot,
                id(self.to)
            ));
        }
    }
}

fn id(node: &Redis) -> String {
    node.query("CLUSTER MYID")
}
