//! Sends plain commands beside the batches, to whichever node has their keys.

use std::{collections::HashMap, slice, sync::Arc};

use deadpool_redis::redis::{Cmd, FromRedisValue, Value};
use futures_util::future::try_join_all;

use super::{
    deployment::Deployment,
    failure::{Failure, Routing},
    keys,
    server::Server,
};
use crate::store::StoreError;

/// Bounds the size of one reply, and how long it holds up a batch.
pub const SLOTS_IN_A_TRIP: usize = 256;

impl Deployment {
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

pub fn parse<T: FromRedisValue>(reply: Value) -> Result<T, StoreError> {
    T::from_redis_value(reply).map_err(|_| StoreError::Unreadable)
}
