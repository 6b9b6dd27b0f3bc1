//! The deployments, and what goes wrong in each. A strike ends once a primary is up, and
//! mending ends once the deployment is whole again.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    slice,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread::{self, sleep},
    time::Duration,
};

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use self::Fault::*;
use super::overlap::Reach;
use crate::harness::*;

/// Longer than a new primary puts its moment ahead.
const TWO_PRIMARIES_LAST: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    KillInstance,
    KillServer,
    FreezeServer,
    DropReplies,
    /// To the store, the instances freeze between a write and its COMMIT.
    FreezeBeforeCommit,
    StallReplica,
    /// The replicas miss the last writes, and then the primary dies.
    KillPrimaryAhead,
    ManualFailover,
    Reshard,
    Flush,
    Evict,
    /// The store goes back to a copy of its files.
    Restore,
    /// One instance is left with the former primary.
    Partition,
    /// A planned failover, with one Sentinel frozen.
    FrozenSentinel,
}

/// How much the operator has done for the promise.
#[derive(Clone, Copy, PartialEq)]
pub enum Care {
    /// Every condition of docs/redis.md.
    Full,
    /// No append-only file, and no waiting for a replica.
    Ordinary,
    /// The same, and tokens are not bound.
    Unbound,
}

impl Care {
    fn persistence(self) -> &'static str {
        if self == Self::Full { DURABLE } else { "" }
    }

    fn setup(self, url: &str, replicas: u32) -> Setup {
        match self {
            Self::Full => on(url).set("store.min_replicas", replicas),
            Self::Ordinary => on(url),
            Self::Unbound => on(url).set("store.bind_tokens", "never"),
        }
    }
}

pub trait Scenario {
    fn setup(&self) -> Setup;
    fn faults(&self) -> &'static [Fault];
    fn strike_store(&mut self, fault: Fault, random: &mut StdRng);

    fn reach(&self) -> Reach;

    fn mend(&mut self) {}

    fn care(&self) -> Care {
        Care::Full
    }

    /// Whether any of its faults begins a new history.
    fn may_void(&self) -> bool {
        true
    }

    fn instances(&self) -> Vec<Service> {
        vec![self.setup().start(), self.setup().start()]
    }

    /// Returns how many small faults overlapped with this one.
    fn strike(&mut self, fault: Fault, instances: &mut [Service], random: &mut StdRng) -> u64 {
        // An instance that starts in this partition is denied its login, and so would not start.
        if fault == Partition {
            self.strike_store(fault, random);
            return 0;
        }
        let (reach, is_over, mut own) = (
            self.reach(),
            AtomicBool::new(false),
            StdRng::from_rng(random),
        );
        thread::scope(|threads| {
            let overlapping = threads.spawn(|| {
                let count = reach.harass(instances, &is_over, &mut own);
                if fault == KillInstance {
                    instances[own.random_range(0..instances.len())].restart();
                }
                count
            });
            linger(random);
            let struck = catch_unwind(AssertUnwindSafe(|| {
                (fault != KillInstance).then(|| self.strike_store(fault, random))
            }));
            is_over.store(true, Relaxed);
            struck.unwrap();
            overlapping.join().unwrap()
        })
    }
}

pub fn linger(random: &mut StdRng) {
    sleep(Duration::from_millis(random.random_range(200..600)));
}

/// With the default deadline, so that calls do time out.
fn on(url: &str) -> Setup {
    // Keys without `first_sent_at` are let in, since their doubles show that a fault has lost records.
    Setup::new().set("store.url", url)
}

fn stall_for_a_while(process: &Redis, random: &mut StdRng) {
    process.process.signal("STOP");
    sleep(Duration::from_millis(random.random_range(1100..2600)));
    process.process.signal("CONT");
}

/// So that a fault has something to lose, however slow the machine is.
pub fn until_more_are_stored(count: impl Fn() -> u64) {
    let before = count();
    wait_until("more records are stored", || count() > before + 150);
}

fn kill_ahead(
    nodes: &mut [Redis],
    primary: usize,
    replicas: &[usize],
    care: Care,
    random: &mut StdRng,
) {
    nodes[primary].stall(replicas.iter().map(|index| &nodes[*index]));
    match care {
        Care::Full => linger(random),
        _ => until_more_are_stored(|| nodes[primary].query("DBSIZE")),
    }
    nodes[primary].process.kill();
    replicas
        .iter()
        .for_each(|index| nodes[*index].process.signal("CONT"));
    wait_until("a replica is promoted", || {
        replicas
            .iter()
            .any(|index| nodes[*index].info("role") == "master")
    });
}

pub struct SqliteFaults;

impl Scenario for SqliteFaults {
    fn reach(&self) -> Reach {
        Reach::default()
    }

    fn setup(&self) -> Setup {
        Setup::new()
    }

    fn faults(&self) -> &'static [Fault] {
        &[KillInstance; 3]
    }

    fn may_void(&self) -> bool {
        false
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
    fn reach(&self) -> Reach {
        Reach::of(slice::from_ref(&self.0))
    }

    fn setup(&self) -> Setup {
        on(&self.1.url())
    }

    fn faults(&self) -> &'static [Fault] {
        &[KillServer, DropReplies, KillInstance, FreezeServer]
    }

    fn strike_store(&mut self, fault: Fault, random: &mut StdRng) {
        match fault {
            KillServer => self.0.restart(),
            FreezeServer => stall_for_a_while(&self.0, random),
            _ => {
                self.1.set(Mode::DropReplies);
                linger(random);
                self.1.set(Mode::Pass);
            }
        }
    }
}

fn restart_the_dead(nodes: &mut [Redis]) {
    for node in nodes {
        if node.process.has_ended() {
            // It comes back believing that it is still the primary.
            node.restart();
        }
    }
}

fn go_back_to_a_snapshot(redis: &mut Redis) {
    redis.run("SAVE");
    until_more_are_stored(|| redis.query("DBSIZE"));
    redis.restart();
}

pub struct SnapshotsOnly(pub Redis, pub Care);

impl Scenario for SnapshotsOnly {
    fn reach(&self) -> Reach {
        Reach::of(slice::from_ref(&self.0))
    }

    fn setup(&self) -> Setup {
        self.1.setup(&self.0.url(), 0)
    }

    fn care(&self) -> Care {
        self.1
    }

    fn faults(&self) -> &'static [Fault] {
        &[KillServer, KillInstance, Flush, Evict, Restore]
    }

    fn strike_store(&mut self, fault: Fault, _: &mut StdRng) {
        match fault {
            Flush => self.0.run("FLUSHALL"),
            Evict => {
                self.0.run("CONFIG SET maxmemory-policy volatile-random");
                self.0.evict_all();
            }
            Restore => {
                self.0.run("SAVE");
                let backup = self.0.back_up();
                until_more_are_stored(|| self.0.query("DBSIZE"));
                self.0.run("SAVE");
                self.0.restore(&backup);
            }
            _ => go_back_to_a_snapshot(&mut self.0),
        }
    }
}

pub struct SentinelFaults(Sentinels, Care, &'static [Fault]);

impl SentinelFaults {
    pub fn start(care: Care) -> Self {
        let faults: &[Fault] = match care {
            Care::Full => &[KillPrimaryAhead, StallReplica, KillInstance, ManualFailover],
            _ => &[KillPrimaryAhead, KillInstance, KillServer],
        };
        Self(Sentinels::start(care.persistence()), care, faults)
    }

    pub fn with_two_primaries() -> Self {
        Self(
            Sentinels::start(""),
            Care::Ordinary,
            &[ManualFailover, FrozenSentinel, Partition],
        )
    }
}

impl Scenario for SentinelFaults {
    fn reach(&self) -> Reach {
        Reach::of(&self.0.nodes)
    }

    fn setup(&self) -> Setup {
        self.1.setup(&self.0.url(), 2)
    }

    fn instances(&self) -> Vec<Service> {
        vec![
            self.setup().start(),
            self.1.setup(&self.0.remote_url(), 2).start(),
        ]
    }

    fn care(&self) -> Care {
        self.1
    }

    fn faults(&self) -> &'static [Fault] {
        self.2
    }

    fn strike_store(&mut self, fault: Fault, random: &mut StdRng) {
        let group = &mut self.0;
        let primary = group.settle();
        let replicas = [(primary + 1) % 3, (primary + 2) % 3];
        match fault {
            StallReplica => {
                return stall_for_a_while(&group.nodes[*replicas.choose(random).unwrap()], random);
            }
            KillServer => return go_back_to_a_snapshot(&mut group.nodes[primary]),
            KillPrimaryAhead => kill_ahead(&mut group.nodes, primary, &replicas, self.1, random),
            FrozenSentinel => {
                group.sentinels[2].process.signal("STOP");
                group.fail_over(primary);
                sleep(TWO_PRIMARIES_LAST);
                group.sentinels[2].process.signal("CONT");
            }
            Partition => {
                group.cut_off(true);
                group.nodes[primary].isolate();
                group.until_replaced(primary);
                sleep(TWO_PRIMARIES_LAST);
                group.nodes[primary].rejoin();
                group.cut_off(false);
            }
            _ => group.fail_over(primary),
        }
        wait_until("the Sentinels name another primary", || {
            group.primary().is_some_and(|now| now != primary)
        });
    }

    fn mend(&mut self) {
        restart_the_dead(&mut self.0.nodes);
        self.0.settle();
    }
}

pub struct ClusterFaults(Cluster, Care);

impl ClusterFaults {
    pub fn start(care: Care) -> Self {
        Self(Cluster::start(1, care.persistence()), care)
    }
}

impl Scenario for ClusterFaults {
    fn reach(&self) -> Reach {
        Reach::of(&self.0.nodes)
    }

    fn setup(&self) -> Setup {
        self.1.setup(&self.0.url(), 1)
    }

    fn instances(&self) -> Vec<Service> {
        let remote_url = self.0.url().replace("://", INSIDER);
        vec![self.setup().start(), self.1.setup(&remote_url, 1).start()]
    }

    fn care(&self) -> Care {
        self.1
    }

    fn faults(&self) -> &'static [Fault] {
        match self.1 {
            Care::Full => &[
                KillPrimaryAhead,
                Reshard,
                ManualFailover,
                StallReplica,
                KillInstance,
            ],
            _ => &[
                KillPrimaryAhead,
                Reshard,
                ManualFailover,
                KillServer,
                KillInstance,
                Partition,
            ],
        }
    }

    fn strike_store(&mut self, fault: Fault, random: &mut StdRng) {
        let cluster = &mut self.0;
        cluster.settle();
        let primary = *cluster.primaries().choose(random).unwrap();
        let replica = cluster.replica_of(primary);
        match fault {
            StallReplica => stall_for_a_while(&cluster.nodes[replica], random),
            KillServer => go_back_to_a_snapshot(&mut cluster.nodes[primary]),
            KillPrimaryAhead => kill_ahead(&mut cluster.nodes, primary, &[replica], self.1, random),
            Partition => {
                cluster.partition(primary);
                sleep(TWO_PRIMARIES_LAST);
                cluster.heal();
            }
            Reshard => {
                let first = random.random_range(0..16_000);
                cluster.reshard(first..first + 60, || sleep(Duration::from_millis(20)));
            }
            _ => wait_until("the replica takes over", || {
                cluster.nodes[replica]
                    .try_query::<()>(&["CLUSTER", "FAILOVER"])
                    .ok();
                sleep(Duration::from_secs(1));
                cluster.nodes[primary].info("role") == "slave"
            }),
        }
    }

    fn mend(&mut self) {
        restart_the_dead(&mut self.0.nodes);
        self.0.settle();
    }
}
