//! Reads the index of open grants. It is a sorted set of labels by the time of the grant. A Cluster has
//! one for each slot, since a script can write only to its record's slot.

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

/// Bounds the size of one reply.
const SLOTS_IN_A_TRIP: u16 = 1024;

type Entries = Vec<(Vec<u8>, f64)>;

impl Redis {
    pub async fn count_listed(&self) -> Result<u64, StoreError> {
        let mut count = 0;
        for slots in self.index_slots() {
            let sizes: Vec<u64> = self.ask_each(&slots, |key| command("ZCARD", key)).await?;
            count += sizes.iter().sum::<u64>();
        }
        Ok(count)
    }

    pub async fn listed(&self, after: Option<&Listed>, limit: usize) -> Result<Vec<Listed>, StoreError> {
        let mut oldest: Vec<Listed> = Vec::new();
        for slots in self.index_slots() {
            let from = after.map_or("-inf".into(), |after| format!("({}", after.since));
            // Once the page is full, nothing younger than its last entry can get in.
            let until = oldest.get(limit - 1).map_or("+inf".into(), |last| last.since.to_string());
            let mut found: Vec<Entries> = self.ask_each(&slots, |key| range(key, &from, &until, limit as i64)).await?;
            if let Some(after) = after {
                let same_moment = after.since.to_string();
                found.extend(self.ask_each::<Entries>(&slots, |key| range(key, &same_moment, &same_moment, -1)).await?);
            }
            let found = found.into_iter().flatten().map(|(label, since)| Listed { since: since as Millis, label });
            oldest.extend(found.filter(|entry| Some(entry) > after));
            oldest.sort();
            oldest.truncate(limit);
        }
        Ok(oldest)
    }

    /// The slots that have an index, a trip's worth at a time. None stands for a Redis without slots.
    fn index_slots(&self) -> Vec<Vec<Option<u16>>> {
        if !self.context.is_cluster {
            return vec![vec![None]];
        }
        // Every trip takes slots from all over the range, so that the shards work at the same time.
        let trips = keys::SLOTS / SLOTS_IN_A_TRIP;
        (0..trips).map(|first| (first..keys::SLOTS).step_by(trips.into()).map(Some).collect()).collect()
    }

    /// Runs a command on each slot's index, and returns the replies in any order.
    async fn ask_each<T: FromRedisValue>(
        &self,
        slots: &[Option<u16>],
        question: impl Fn(&str) -> Cmd,
    ) -> Result<Vec<T>, StoreError> {
        let mut by_node: HashMap<_, (Arc<Node>, Vec<Cmd>)> = HashMap::new();
        for slot in slots {
            let node = self.routes.for_slot(slot.unwrap_or(0))?;
            let (_, questions) = by_node.entry(Arc::as_ptr(&node).addr()).or_insert((node, Vec::new()));
            questions.push(question(&keys::index_key(self.key_prefix(), *slot)));
        }
        let asked = by_node.into_values().map(|(node, questions)| self.ask_node(node, questions));
        let replies = try_join_all(asked.collect::<Vec<_>>()).await?.into_iter().flatten();
        replies.map(|reply| T::from_redis_value(reply).map_err(|_| StoreError::Unreadable)).collect()
    }

    /// Follows a Cluster's redirects. The caller's deadline ends the loop.
    async fn ask_node(&self, node: Arc<Node>, questions: Vec<Cmd>) -> Result<Vec<Value>, StoreError> {
        let mut replies = node.read(&questions, Routing::Direct).await?;
        for (question, reply) in questions.iter().zip(&mut replies) {
            let mut asked = node.clone();
            while let Value::ServerError(error) = reply {
                let failure = Failure::from_redis(&error.clone().into());
                let Failure::Redirected { to, routing } = failure else { return Err(failure.into()) };
                asked = self.redirected(&asked, &to)?;
                *reply = asked.read(slice::from_ref(question), routing).await?.pop().unwrap_or_default();
            }
        }
        Ok(replies)
    }
}

fn command(name: &str, key: &str) -> Cmd {
    let mut command = redis::cmd(name);
    command.arg(key);
    command
}

fn range(key: &str, from: &str, until: &str, limit: i64) -> Cmd {
    let mut command = command("ZRANGE", key);
    command.arg(from).arg(until).arg("BYSCORE").arg("LIMIT").arg(0).arg(limit).arg("WITHSCORES");
    command
}
