//! A store in memory. It passes the same contract as the real ones, and its data can be copied and put back.

use std::{fmt, sync::Arc};

use async_trait::async_trait;
use idemtoken::store::*;
use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

use super::{
    dice::Dice,
    server::{Product, Server, Setup},
};

/// The store's clock at its start.
pub const EPOCH: Millis = 1_800_000_000_000;

#[derive(Clone)]
pub struct InMemory {
    /// One for each shard.
    servers: Arc<[Mutex<Server>]>,
    started: Instant,
}

impl InMemory {
    pub fn new(history: History, started: Instant) -> Self {
        let servers = Arc::new([Mutex::new(Server::new(Setup::default(), 0, history))]);
        Self { servers, started }
    }

    pub fn with(setup: Setup, dice: &Dice, started: Instant) -> Self {
        let shards = if setup.product == Product::RedisCluster {
            2
        } else {
            1
        };
        let server = |shard| Mutex::new(Server::new(setup, shard, dice.history()));
        let servers = (0..shards).map(server).collect();
        Self { servers, started }
    }

    pub fn true_time(&self) -> Millis {
        EPOCH + self.started.elapsed().as_millis() as Millis
    }

    pub fn shard_count(&self) -> usize {
        self.servers.len()
    }

    pub fn shard_number(&self, address: &Address) -> usize {
        usize::from(address.owner[0]) % self.servers.len()
    }

    pub fn server(&self, shard: usize) -> MutexGuard<'_, Server> {
        self.servers[shard].lock()
    }

    pub fn servers(&self) -> impl Iterator<Item = MutexGuard<'_, Server>> {
        self.servers.iter().map(Mutex::lock)
    }

    fn index(&self) -> Vec<IndexEntry> {
        let servers = self.servers();
        servers.flat_map(|server| server.data.index()).collect()
    }
}

#[async_trait]
impl Backend for InMemory {
    async fn apply(&self, op: &Arc<Op>) -> Result<OpResult, StoreError> {
        let shard = self.shard_number(&op.address);
        Ok(self.server(shard).apply(op, self.true_time()))
    }

    fn shard_of(&self, address: &Address) -> Shard {
        let shard = self.shard_number(address);
        Shard {
            id: shard as u16,
            history: Some(self.server(shard).history),
        }
    }

    fn shards(&self) -> Vec<Address> {
        let address_on = |shard| Address {
            owner: [shard as u8; 16],
            token: None,
        };
        (0..self.shard_count()).map(address_on).collect()
    }

    async fn check(&self) -> Vec<Warning> {
        Vec::new()
    }

    async fn list_open(
        &self,
        after: Option<&IndexEntry>,
        limit: usize,
        _: Wanted<'_>,
    ) -> Result<Vec<IndexEntry>, StoreError> {
        let mut entries = self.index();
        entries.retain(|entry| Some(entry) > after);
        entries.sort();
        entries.truncate(limit);
        Ok(entries)
    }

    async fn count_open(&self) -> Result<u64, StoreError> {
        Ok(self.index().len() as u64)
    }

    async fn export(&self, export: &mut Export) -> Result<Vec<Content>, StoreError> {
        export.advance(None, 1);
        let servers = self.servers();
        Ok(servers.flat_map(|server| server.data.contents()).collect())
    }
}

impl fmt::Display for InMemory {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a store in memory")
    }
}
