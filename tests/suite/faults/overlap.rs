//! Small faults that strike at random while a large one is under way.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread::sleep,
    time::Duration,
};

use rand::{RngExt, rngs::StdRng, seq::IndexedRandom};

use crate::harness::*;

/// The servers' ports, since the large fault has the servers themselves.
#[derive(Default)]
pub struct Reach {
    pub redis: Vec<u16>,
    pub postgres: Vec<u16>,
}

impl Reach {
    pub fn of(nodes: &[Redis]) -> Self {
        Self {
            redis: nodes.iter().map(|node| node.port).collect(),
            ..Self::default()
        }
    }

    /// Returns how many faults it made. Only the first instance is ever killed, so the other counts every loss.
    pub fn harass(
        &self,
        instances: &mut [Service],
        is_over: &AtomicBool,
        random: &mut StdRng,
    ) -> u64 {
        let mut count = 0;
        while count == 0 || !is_over.load(Relaxed) {
            sleep(Duration::from_millis(random.random_range(50..500)));
            match random.random_range(0..12) {
                0 => instances[0].restart(),
                1 => {
                    let frozen = &instances.choose(random).unwrap().process;
                    frozen.signal("STOP");
                    sleep(Duration::from_millis(random.random_range(50..500)));
                    frozen.signal("CONT");
                }
                2..5 => self.stall_a_replica_and_lose_replies(random),
                _ => self.lose_replies(),
            }
            count += 1;
        }
        count
    }

    fn lose_replies(&self) {
        // A thread for each, which is not waited for, since a server may be frozen.
        for port in self.redis.clone() {
            std::thread::spawn(move || cut_connections(port, &["wait", "evalsha", "hmset"]));
        }
        for port in self.postgres.clone() {
            std::thread::spawn(move || end_backends(port));
        }
    }

    fn stall_a_replica_and_lose_replies(&self, random: &mut StdRng) {
        let Some(&port) = self.redis.choose(random) else {
            return self.lose_replies();
        };
        let seconds = random.random_range(0.3..0.8_f64).to_string();
        let is_replica = ask::<String>(port, &["INFO", "replication"])
            .is_ok_and(|info| info.contains("role:slave"));
        std::thread::scope(|threads| {
            if is_replica {
                threads.spawn(|| ask::<()>(port, &["DEBUG", "SLEEP", &seconds]).ok());
            }
            sleep(Duration::from_millis(100));
            self.lose_replies();
        });
    }
}
