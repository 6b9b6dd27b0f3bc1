//! What each kind of store must do.

use std::{fmt::Display, sync::Arc};

use async_trait::async_trait;

use super::{Address, Content, Export, History, IndexEntry, Op, OpResult, StoreError, Warning};

pub type Wanted<'a> = &'a (dyn Fn(&IndexEntry) -> bool + Sync);

/// It displays its name, without its credentials. tests/suite/store/contract.rs holds every store to this.
#[async_trait]
pub trait Backend: Display + Send + Sync {
    /// Does the op atomically. A store that is only read answers a probe by whether it would take a write.
    async fn apply(&self, op: &Arc<Op>) -> Result<OpResult, StoreError>;

    /// The shard that has this address, as it was last seen.
    fn shard_of(&self, address: &Address) -> Shard;

    /// An address on each shard.
    fn shards(&self) -> Vec<Address> {
        vec![Address::default()]
    }

    /// What puts the promise at risk, as far as a probe has shown it.
    async fn check(&self) -> Vec<Warning>;

    /// The first entries of the index of open grants that come after `after`. A store for which each page is
    /// dear may leave out those that are not `wanted`.
    async fn list_open(
        &self,
        after: Option<&IndexEntry>,
        limit: usize,
        wanted: Wanted<'_>,
    ) -> Result<Vec<IndexEntry>, StoreError>;

    async fn count_open(&self) -> Result<u64, StoreError>;

    /// The next page of all that the store holds. A page can be empty before the export is done.
    async fn export(&self, export: &mut Export) -> Result<Vec<Content>, StoreError>;
}

/// A part of a store that has a history of its own. Only a Redis Cluster has several.
#[derive(Clone, Copy, Default)]
pub struct Shard {
    /// A failover keeps it.
    pub id: u16,
    pub history: Option<History>,
}
