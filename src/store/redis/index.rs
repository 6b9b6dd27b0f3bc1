//! Reads the index of open grants. It is a sorted set of labels by the time of the grant. A Cluster has
//! one for each slot, since it must move together with its records.

use std::{collections::HashMap, slice, sync::Arc};

use deadpool_redis::redis::{self, Cmd, FromRedisValue, Value};
use futures_util::future::try_join_all;

use super::{
    Redis,
    failure::{Failure, Routing},
    keys,
    node::Node,
};
use crate::store::{Listed, Millis, StoreError};

/// Bounds the size of one reply, and how long it holds up a batch.
const SLOTS_IN_A_TRIP: usize = 256;

type Entries = Vec<(Vec<u8>, f64)>;

impl Redis {
    pub async fn count_listed(&self) -> Result<u64, StoreError> {
        Ok(self
            .index_sizes(&self.slots_to_read().await?)
            .await?
            .iter()
            .sum())
    }

    pub async fn listed(
        &self,
        after: Option<&Listed>,
        limit: usize,
    ) -> Result<Vec<Listed>, StoreError> {
        let mut oldest: Vec<Listed> = Vec::new();
        for slots in self.slots_to_read().await?.chunks(SLOTS_IN_A_TRIP) {
            let from = after.map_or("-inf".into(), |after| format!("({}", after.since));
            // Once the page is full, nothing younger than its last entry can get in.
            let until = oldest
                .get(limit - 1)
                .map_or("+inf".into(), |last| last.since.to_string());
            let mut found: Vec<Entries> = self
                .ask_each(slots, |key| range(key, &from, &until, limit as i64))
                .await?;
            if let Some(after) = after {
                let same_moment = after.since.to_string();
                found.extend(
                    self.ask_each::<Entries>(slots, |key| {
                        range(key, &same_moment, &same_moment, -1)
                    })
                    .await?,
                );
            }
            let found = found.into_iter().flatten().map(|(label, since)| Listed {
                since: since as Millis,
                label,
            });
            oldest.extend(found.filter(|entry| Some(entry) > after));
            oldest.sort();
            oldest.truncate(limit);
        }
        Ok(oldest)
    }

    pub(super) async fn index_sizes(&self, slots: &[u16]) -> Result<Vec<u64>, StoreError> {
        let mut sizes = Vec::new();
        for slots in slots.chunks(SLOTS_IN_A_TRIP) {
            sizes.extend(self.ask_each::<u64>(slots, |key| Cmd::zcard(key)).await?);
        }
        Ok(sizes)
    }

    /// Runs a command on each slot's index, and returns the replies in the order of the slots.
    async fn ask_each<T: FromRedisValue>(
        &self,
        slots: &[u16],
        question: impl Fn(&str) -> Cmd,
    ) -> Result<Vec<T>, StoreError> {
        let mut by_node: HashMap<_, (Arc<Node>, Vec<usize>, Vec<Cmd>)> = HashMap::new();
        for (place, slot) in slots.iter().enumerate() {
            let node = self.routes.for_slot(*slot)?;
            let (_, places, questions) =
                by_node
                    .entry(Arc::as_ptr(&node).addr())
                    .or_insert((node, vec![], vec![]));
            places.push(place);
            questions.push(question(&keys::index_key(
                self.key_prefix(),
                self.context.is_cluster.then_some(*slot),
            )));
        }
        let asked: Vec<_> = by_node
            .values()
            .map(|(node, _, questions)| self.ask_node(node, questions))
            .collect();
        let places = by_node
            .values()
            .flat_map(|(_, places, _)| places.clone())
            .collect::<Vec<_>>();
        let mut replies: Vec<_> = places
            .into_iter()
            .zip(try_join_all(asked).await?.into_iter().flatten())
            .collect();
        replies.sort_by_key(|(place, _)| *place);
        replies.into_iter().map(|(_, reply)| parse(reply)).collect()
    }

    pub(super) async fn ask_once<T: FromRedisValue>(
        &self,
        node: &Arc<Node>,
        question: Cmd,
    ) -> Result<T, StoreError> {
        parse(self.ask_node(node, &[question]).await?.remove(0))
    }

    /// Follows a Cluster's redirects. The caller's deadline ends the loop.
    pub(super) async fn ask_node(
        &self,
        node: &Arc<Node>,
        questions: &[Cmd],
    ) -> Result<Vec<Value>, StoreError> {
        let mut replies = node.ask(questions, Routing::Direct).await?;
        for (question, reply) in questions.iter().zip(&mut replies) {
            let mut asked = node.clone();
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

pub fn parse<T: FromRedisValue>(reply: Value) -> Result<T, StoreError> {
    T::from_redis_value(reply).map_err(|_| StoreError::Unreadable)
}

fn range(key: &str, from: &str, until: &str, limit: i64) -> Cmd {
    let mut command = redis::cmd("ZRANGE");
    command
        .arg(key)
        .arg(from)
        .arg(until)
        .arg("BYSCORE")
        .arg("LIMIT")
        .arg(0)
        .arg(limit)
        .arg("WITHSCORES");
    command
}
