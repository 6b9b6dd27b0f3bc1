//! A single server, a Sentinel group and a Cluster are all a map from slots to primaries. This keeps that map, and
//! sends plain commands to whichever node has their keys.
//!
//! The routing is ours, not the client library's, so that a batch and its WAIT share a connection,
//! each primary is inspected, and a dead shard holds up only its own calls.

use std::{collections::HashMap, ops::RangeInclusive, slice, sync::Arc};

use deadpool_redis::redis::{Cmd, FromRedisValue, Value};
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tracing::info;

use super::{
    config::Config,
    discovery::Layout,
    failure::{Failure, Routing},
    keys,
    server::Server,
    url::Endpoint,
};
use crate::store::{Address, StoreError};

/// Bounds the size of one reply, and how long it holds up a batch.
pub const SLOTS_IN_A_TRIP: usize = 256;

pub struct Routes {
    pub config: Arc<Config>,
    map: Mutex<Map>,
}

type Primaries = Vec<(RangeInclusive<u16>, Arc<Server>)>;

struct Map {
    /// Sorted by slot. An error until the first discovery succeeds.
    primaries: Result<Primaries, StoreError>,
    /// The primaries, and any server that a redirect has named since.
    servers: HashMap<Endpoint, Arc<Server>>,
    why_no_majority: &'static str,
}

impl Routes {
    pub fn new(config: Config) -> Self {
        Self {
            config: Arc::new(config),
            map: Mutex::new(Map {
                primaries: Err(no_primary()),
                servers: HashMap::new(),
                why_no_majority: "",
            }),
        }
    }

    pub fn key_prefix(&self) -> &str {
        &self.config.settings.key_prefix
    }

    pub fn primary_of(&self, address: &Address) -> Result<Arc<Server>, StoreError> {
        let slot = if self.config.is_cluster {
            keys::slot(address)
        } else {
            0
        };
        self.primary_of_slot(slot)
    }

    pub fn primary_of_slot(&self, slot: u16) -> Result<Arc<Server>, StoreError> {
        let map = self.map.lock();
        let primaries = map.primaries.as_ref().map_err(Clone::clone)?;
        let first_that_reaches_it = primaries.partition_point(|(slots, _)| *slots.end() < slot);
        match primaries.get(first_that_reaches_it) {
            Some((slots, primary)) if slots.contains(&slot) => Ok(primary.clone()),
            _ => Err(no_primary()),
        }
    }

    /// In the order of their addresses.
    pub fn primaries(&self) -> Result<Vec<Arc<Server>>, StoreError> {
        let routed = self.map.lock().primaries.clone()?;
        let mut primaries: Vec<_> = routed.into_iter().map(|(_, primary)| primary).collect();
        primaries.sort_by(|one, other| one.endpoint.cmp(&other.endpoint));
        primaries.dedup_by(|one, other| one.endpoint == other.endpoint);
        Ok(primaries)
    }

    pub fn redirected(&self, from: &Server, to: &str) -> Result<Arc<Server>, StoreError> {
        let to = Endpoint::parse(to, 0).ok_or(Failure::Migrating)?;
        Ok(self
            .map
            .lock()
            .server_at(&to.or_host_of(&from.endpoint), &self.config))
    }

    pub fn no_majority(&self) -> StoreError {
        StoreError::NoMajority(self.map.lock().why_no_majority)
    }

    pub fn follow(&self, discovered: Result<Layout, StoreError>) {
        let mut map = self.map.lock();
        match discovered {
            Ok(layout) => map.follow(layout, &self.config),
            // A failed discovery keeps the last view: tokens need no majority, and go on without the Sentinels.
            Err(_) if map.primaries.is_ok() => {}
            Err(error) => map.primaries = Err(error),
        }
    }

    pub async fn index_sizes(&self, slots: &[u16]) -> Result<Vec<u64>, StoreError> {
        let mut sizes = Vec::new();
        for slots in slots.chunks(SLOTS_IN_A_TRIP) {
            sizes.extend(self.ask_each::<u64>(slots, |key| Cmd::zcard(key)).await?);
        }
        Ok(sizes)
    }

    /// Runs a command on each slot's index, and returns the replies in the order of the slots.
    pub async fn ask_each<T: FromRedisValue>(
        &self,
        slots: &[u16],
        question: impl Fn(&str) -> Cmd,
    ) -> Result<Vec<T>, StoreError> {
        let mut by_server: HashMap<_, (Arc<Server>, Vec<usize>, Vec<Cmd>)> = HashMap::new();
        for (position, slot) in slots.iter().enumerate() {
            let server = self.primary_of_slot(*slot)?;
            let (_, positions, questions) = by_server
                .entry(Arc::as_ptr(&server).addr())
                .or_insert((server, vec![], vec![]));
            positions.push(position);
            questions.push(question(&keys::open_grants_key(
                self.key_prefix(),
                self.config.is_cluster.then_some(*slot),
            )));
        }
        let asked: Vec<_> = by_server
            .values()
            .map(|(server, _, questions)| self.ask_server(server, questions))
            .collect();
        let positions = by_server
            .values()
            .flat_map(|(_, positions, _)| positions.clone())
            .collect::<Vec<_>>();
        let mut replies: Vec<_> = positions
            .into_iter()
            .zip(try_join_all(asked).await?.into_iter().flatten())
            .collect();
        replies.sort_by_key(|(position, _)| *position);
        replies.into_iter().map(|(_, reply)| parse(reply)).collect()
    }

    pub async fn ask_once<T: FromRedisValue>(
        &self,
        server: &Arc<Server>,
        question: Cmd,
    ) -> Result<T, StoreError> {
        parse(self.ask_server(server, &[question]).await?.remove(0))
    }

    /// Follows a Cluster's redirects. The caller's deadline ends the loop.
    pub async fn ask_server(
        &self,
        server: &Arc<Server>,
        questions: &[Cmd],
    ) -> Result<Vec<Value>, StoreError> {
        let mut replies = server.ask(questions, Routing::Direct).await?;
        for (question, reply) in questions.iter().zip(&mut replies) {
            let mut asked = server.clone();
            while let Value::ServerError(error) = reply {
                let failure = Failure::from_redis(&error.clone().into());
                let Failure::Redirected { to, routing } = failure else {
                    return Err(failure.into());
                };
                asked = self.redirected(&asked, &to)?;
                *reply = asked
                    .ask(slice::from_ref(question), routing)
                    .await?
                    .pop()
                    .unwrap_or_default();
            }
        }
        Ok(replies)
    }
}

impl Map {
    /// Starts the server's worker, if it has none yet.
    fn server_at(&mut self, endpoint: &Endpoint, config: &Arc<Config>) -> Arc<Server> {
        let start = || Server::start(endpoint.clone(), config.clone());
        self.servers
            .entry(endpoint.clone())
            .or_insert_with(start)
            .clone()
    }

    fn follow(&mut self, mut layout: Layout, config: &Arc<Config>) {
        layout.shards.sort_by_key(|(slots, _)| *slots.start());
        let route = |(slots, endpoint): &(RangeInclusive<u16>, _)| {
            (slots.clone(), self.server_at(endpoint, config))
        };
        let primaries = layout.shards.iter().map(route).collect();
        let former = std::mem::replace(&mut self.primaries, Ok(primaries));
        self.servers
            .retain(|endpoint, _| layout.shards.iter().any(|(_, primary)| primary == endpoint));
        self.why_no_majority = layout.why_no_majority;

        for (primary, server) in &self.servers {
            server.status.follow(&layout);
            if former
                .as_ref()
                .is_ok_and(|former| former.iter().all(|(_, old)| old.endpoint != *primary))
            {
                info!(%primary, "Redis has a new primary");
            }
        }
    }
}

pub fn parse<T: FromRedisValue>(reply: Value) -> Result<T, StoreError> {
    T::from_redis_value(reply).map_err(|_| StoreError::Unreadable)
}

fn no_primary() -> StoreError {
    StoreError::Unavailable("no Redis primary serves this slot".into())
}
