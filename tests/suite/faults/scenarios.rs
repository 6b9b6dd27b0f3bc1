//! The deployments, and what goes wrong in each. A strike ends once the deployment is whole again.

use std::{thread::sleep, time::Duration};

use rand::{RngExt, rngs::StdRng, seq::IndexedRandom};

use self::Fault::*;
use crate::harness::*;

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    KillInstance,
    KillRedis,
    FreezeRedis,
    DropReplies,
    StallReplica,
    /// The replicas miss the last writes, and then the primary dies.
    KillPrimaryAhead,
    ManualFailover,
    Reshard,
}

pub trait Scenario {
    fn setup(&self) -> Setup;
    fn faults(&self) -> &'static [Fault];
    fn strike_store(&mut self, fault: Fault, random: &mut StdRng);

    fn instances(&self) -> Vec<Service> {
        vec![self.setup().start(), self.setup().start()]
    }

    fn strike(&mut self, fault: Fault, instances: &mut [Service], random: &mut StdRng) {
        linger(random);
        match fault {
            KillInstance => instances[random.random_range(0..instances.len())].restart(),
            _ => self.strike_store(fault, random),
        }
    }
}

fn linger(random: &mut StdRng) {
    sleep(Duration::from_millis(random.random_range(200..600)));
}

/// With the default deadline, so that calls do time out.
fn on(url: &str) -> Setup {
    Setup::new().set("store.url", url)
}

fn stall_for_a_while(process: &Redis, random: &mut StdRng) {
    process.process.signal("STOP");
    sleep(Duration::from_millis(random.random_range(1100..2600)));
    process.process.signal("CONT");
}

fn kill_ahead(nodes: &mut [Redis], primary: usize, replicas: &[usize], random: &mut StdRng) {
    nodes[primary].stall(replicas.iter().map(|index| &nodes[*index]));
    linger(random);
    nodes[primary].process.kill();
    replicas.iter().for_each(|index| nodes[*index].process.signal("CONT"));
    wait_until("a replica is promoted", || replicas.iter().any(|index| nodes[*index].info("role") == "master"));
}

pub struct SqliteFaults;

impl Scenario for SqliteFaults {
    fn setup(&self) -> Setup {
        Setup::new()
    }

    fn faults(&self) -> &'static [Fault] {
        &[KillInstance; 3]
    }

    fn strike_store(&mut self, _: Fault, _: &mut StdRng) {
        unreachable!("the store lives in the instance");
    }

    fn instances(&self) -> Vec<Service> {
        vec![self.setup().start()]
    }
}

pub struct OneRedis(Redis, Proxy);

impl OneRedis {
    pub fn start() -> Self {
        let redis = Redis::start(DURABLE);
        let proxy = Proxy::start(redis.port);
        Self(redis, proxy)
    }
}

impl Scenario for OneRedis {
    fn setup(&self) -> Setup {
        on(&self.1.url())
    }

    fn faults(&self) -> &'static [Fault] {
        &[KillRedis, DropReplies, KillInstance, FreezeRedis]
    }

    fn strike_store(&mut self, fault: Fault, random: &mut StdRng) {
        match fault {
            KillRedis => self.0.restart(),
            FreezeRedis => stall_for_a_while(&self.0, random),
            _ => {
                self.1.set(Mode::DropReplies);
                linger(random);
                self.1.set(Mode::Pass);
            }
        }
    }
}

pub struct SnapshotsOnly(pub Redis);

impl Scenario for SnapshotsOnly {
    fn setup(&self) -> Setup {
        on(&self.0.url())
    }

    fn faults(&self) -> &'static [Fault] {
        &[KillRedis]
    }

    fn strike_store(&mut self, _: Fault, random: &mut StdRng) {
        self.0.run("SAVE");
        linger(random);
        linger(random);
        self.0.restart();
    }
}

pub struct SentinelFaults {
    pub group: Sentinels,
    pub min_replicas: u32,
}

impl Scenario for SentinelFaults {
    fn setup(&self) -> Setup {
        on(&self.group.url()).set("store.min_replicas", self.min_replicas)
    }

    fn faults(&self) -> &'static [Fault] {
        &[KillPrimaryAhead, StallReplica, KillInstance, ManualFailover]
    }

    fn strike_store(&mut self, fault: Fault, random: &mut StdRng) {
        let group = &mut self.group;
        let primary = group.settle();
        let replicas = [(primary + 1) % 3, (primary + 2) % 3];
        match fault {
            StallReplica => stall_for_a_while(&group.nodes[*replicas.choose(random).unwrap()], random),
            KillPrimaryAhead => kill_ahead(&mut group.nodes, primary, &replicas, random),
            _ => wait_until("a failover starts", || {
                group.sentinels[0].try_query::<()>(&["SENTINEL", "FAILOVER", "shop"]).is_ok()
            }),
        }
        if fault != StallReplica {
            wait_until("the Sentinels name another primary", || group.primary().is_some_and(|now| now != primary));
        }
        if fault == KillPrimaryAhead {
            // It comes back believing that it is still the primary.
            group.nodes[primary].restart();
        }
        group.settle();
    }
}

pub struct ClusterFaults(pub Cluster);

impl Scenario for ClusterFaults {
    fn setup(&self) -> Setup {
        on(&self.0.url()).set("store.min_replicas", 1)
    }

    fn faults(&self) -> &'static [Fault] {
        &[KillPrimaryAhead, Reshard, ManualFailover, StallReplica, KillInstance]
    }

    fn strike_store(&mut self, fault: Fault, random: &mut StdRng) {
        let cluster = &mut self.0;
        cluster.settle();
        let primary = *cluster.primaries().choose(random).unwrap();
        let replica = cluster.replica_of(primary);
        match fault {
            StallReplica => stall_for_a_while(&cluster.nodes[replica], random),
            KillPrimaryAhead => {
                kill_ahead(&mut cluster.nodes, primary, &[replica], random);
                cluster.nodes[primary].restart();
            }
            Reshard => {
                let first = random.random_range(0..16_000);
                cluster.reshard(first..first + 60, || sleep(Duration::from_millis(20)));
            }
            _ => wait_until("the replica takes over", || {
                cluster.nodes[replica].try_query::<()>(&["CLUSTER", "FAILOVER"]).ok();
                sleep(Duration::from_secs(1));
                cluster.nodes[primary].info("role") == "slave"
            }),
        }
        cluster.settle();
    }
}
