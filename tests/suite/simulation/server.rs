//! One server of the store in memory. It shows its past as Redis does, or as PostgreSQL does.

use std::sync::Arc;

use idemtoken::store::*;

use super::{data::Data, dice::Dice};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Product {
    Redis,
    /// It has two shards, and cannot show that a server has started from its own log.
    RedisCluster,
    #[default]
    Postgres,
    /// It starts each server in recovery and then promotes it, so a restart raises the timeline too.
    Patroni,
}

impl Product {
    /// How long a former primary may go on granting after a promotion.
    pub fn overlap(self) -> Millis {
        if self == Self::RedisCluster { 3_000 } else { 0 }
    }

    pub fn is_redis(self) -> bool {
        matches!(self, Self::Redis | Self::RedisCluster)
    }
}

/// How the servers of a store are set up.
#[derive(Clone, Copy, Debug, Default)]
pub struct Setup {
    pub product: Product,
    pub loses_writes: bool,
    pub awaits_replicas: bool,
}

#[derive(Default)]
pub struct Server {
    pub setup: Setup,
    shard: u16,
    pub data: Data,
    pub history: History,
    pub clock_error: Millis,
    /// One that is not waited for.
    pub has_replica: bool,
    /// PostgreSQL's.
    timeline: u32,
    /// The rest is Redis's, and starts anew with each process.
    process: Process,
    own_log_mark: OwnLogMark,
}

#[derive(Default)]
struct Process {
    id: u64,
    evictions: u64,
    was_promoted: bool,
    /// Redis draws a new replication id when it makes a backlog, which it does for its first replica.
    has_backlog: bool,
}

/// The key by which Redis shows that it has started from its own log. See lua/metadata.lua.
#[derive(Default)]
struct OwnLogMark {
    is_in_memory: bool,
    is_in_log: bool,
}

impl Server {
    pub fn new(setup: Setup, shard: u16, history: History) -> Self {
        Self {
            setup,
            shard,
            history,
            ..Self::default()
        }
    }

    pub fn restart(&mut self, dice: &Dice) {
        self.history = dice.history();
        self.process = Process {
            id: dice.within(1..=u64::MAX),
            ..Process::default()
        };
        self.own_log_mark.is_in_memory = self.own_log_mark.is_in_log;
        if self.setup.product == Product::Patroni {
            self.timeline += 1;
        }
    }

    pub fn rewrite_log(&mut self) {
        self.own_log_mark.is_in_log = self.own_log_mark.is_in_memory;
    }

    pub fn restore(&mut self, backup: Data, dice: &Dice) {
        self.data = backup;
        self.own_log_mark.is_in_log &= dice.percent(50);
        self.restart(dice);
    }

    pub fn empty(&mut self) {
        self.data = Data::default();
        self.own_log_mark = OwnLogMark::default();
    }

    pub fn evict(&mut self, dice: &Dice) {
        self.data.evict(|| dice.percent(30));
        self.process.evictions += 1;
    }

    /// A replica with this data takes the server's place.
    pub fn promote(&mut self, data: Data, dice: &Dice) {
        (self.data, self.history) = (data, dice.history());
        self.has_replica = false;
        self.timeline += 1;
        self.own_log_mark = OwnLogMark::default();
        self.process = Process {
            was_promoted: true,
            has_backlog: true,
            ..Process::default()
        };
    }

    /// Returns whether that began a new history.
    pub fn attach_replica(&mut self, dice: &Dice) -> bool {
        let draws_an_id = self.setup.product.is_redis() && !self.process.has_backlog;
        if draws_an_id {
            self.history = dice.history();
        }
        (self.has_replica, self.process.has_backlog) = (true, true);
        draws_an_id
    }

    /// Whether its last start looks no different from a promotion.
    pub fn may_seem_promoted(&self) -> bool {
        match self.setup.product {
            Product::Redis | Product::RedisCluster => !self.own_log_mark.is_in_memory,
            Product::Postgres => false,
            Product::Patroni => true,
        }
    }

    pub fn apply(&mut self, op: &Op, true_time: Millis) -> OpResult {
        let now = true_time + self.clock_error;
        self.data.expire(now);
        let observation = self.observation();
        let action = if op.precondition.holds(&observation, now) {
            &op.action
        } else {
            &Action::Read
        };
        let outcome = self.data.act(op.address, action, now);
        if let Some(index_update) = &op.index_update {
            self.data.update_index(index_update, &outcome, now);
        }
        if let (Action::Remember { .. }, Outcome::Applied { .. }) = (action, &outcome)
            && (self.has_replica || self.own_log_mark.is_in_memory)
        {
            self.own_log_mark = OwnLogMark {
                is_in_memory: false,
                is_in_log: self.setup.product == Product::Redis && !self.setup.loses_writes,
            };
        }
        OpResult {
            now,
            outcome,
            has_other_history: op.precondition.names_another_history(observation.history),
            observation: op
                .precondition
                .shows_metadata()
                .then(|| Arc::new(observation)),
        }
    }

    fn observation(&self) -> Observation {
        let origin = match self.setup.product.is_redis() {
            false => Origin::Timeline(self.timeline),
            true if self.process.was_promoted => Origin::Promotion,
            true if self.own_log_mark.is_in_memory => Origin::NoPromotion,
            true => Origin::Unclear,
        };
        Observation {
            history: Some(self.history),
            origin,
            process: (self.setup.product.is_redis() && !self.process.was_promoted)
                .then(|| self.process.id.to_string()),
            slots: (self.setup.product == Product::RedisCluster)
                .then_some((self.shard, self.shard)),
            evictions: self.process.evictions,
            overlap: if self.process.was_promoted {
                self.setup.product.overlap()
            } else {
                0
            },
            durability: Durability {
                loses_writes: self.setup.loses_writes.then_some("it is simulated so"),
                replicas: Replicas::of(self.has_replica, self.setup.awaits_replicas),
            },
            metadata: self.data.metadata.clone(),
        }
    }
}
