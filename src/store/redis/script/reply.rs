//! What one call of the script returned.

use std::{sync::Arc, vec};

use deadpool_redis::redis::{Value, from_redis_value};
use hex::FromHex;

use super::call::Batch;
use crate::store::{
    Entry, History, Millis, Observation, Op, OpResult, Origin, Outcome, Precondition, Snapshot,
    StoreError,
    redis::{discovery::OVERLAP, failure::Failure},
};

pub type Output = Result<OpResult, Failure>;

pub struct Reply {
    now: Millis,
    /// None if it is hidden, or was not read.
    pub history: Option<History>,
    pub has_read_history: bool,
    /// The script sends the metadata only if some op has not seen it.
    observation: Option<Arc<Observation>>,
    /// What Redis said to the writes that end the script, if it refused them.
    refused_write: Value,
    outcomes: vec::IntoIter<Value>,
}

impl Reply {
    pub fn parse(reply: Value, batch: &Batch<'_>) -> Result<Self, Failure> {
        let Value::Array(parts) = reply else {
            return Err(unexpected(reply));
        };
        let mut parts = parts.into_iter();
        let (Some(first), Some(mark)) = (parts.next(), parts.next()) else {
            return Err(StoreError::Unreadable.into());
        };
        let first = match first {
            Value::Array(with_more) => with_more.try_into().ok(),
            now => Some([now, Value::Nil, Value::Nil]),
        };
        let Some([Value::Int(now), observation, refused_write]) = first else {
            return Err(StoreError::Unreadable.into());
        };
        let history = history_in(&mark);
        Ok(Self {
            now: now as Millis,
            history,
            has_read_history: mark != Value::Nil,
            observation: match observation {
                Value::Nil => None,
                observation => Some(Arc::new(observation_in(observation, history, batch)?)),
            },
            refused_write,
            outcomes: parts,
        })
    }

    /// The ops have run, so they must not be sent again, but the WAIT proves nothing.
    pub fn unconfirmed(&self) -> Option<Failure> {
        let Value::ServerError(error) = &self.refused_write else {
            return None;
        };
        Some(Failure::Final(
            Failure::from_redis(&error.clone().into()).into(),
        ))
    }

    /// The answers to the first of the ops that were sent. The script may have left the last ones undone.
    pub fn answers<'a>(self, ops: impl Iterator<Item = &'a Op>) -> Vec<Output> {
        let answer = |(op, reply): (&Op, Value)| {
            Ok(OpResult {
                now: self.now,
                outcome: outcome(reply)?,
                has_other_history: op.precondition.names_another_history(self.history),
                observation: match (&self.observation, &op.precondition) {
                    (None, Precondition::AsSeen { seen, .. }) => Some(seen.clone()),
                    (observation, _) => observation.clone(),
                },
            })
        };
        ops.zip(self.outcomes).map(answer).collect()
    }
}

pub fn history_in(mark: &Value) -> Option<History> {
    let Value::BulkString(digits) = mark else {
        return None;
    };
    FromHex::from_hex(digits).ok().map(History)
}

fn observation_in(
    observation: Value,
    history: Option<History>,
    batch: &Batch<'_>,
) -> Result<Observation, StoreError> {
    // A primary keeps its former replication id when it is promoted, and also when it starts from a snapshot.
    // The process is named only if it has never been a replica.
    let (evictions, metadata, has_former_id, process): (u64, Vec<u8>, bool, Option<String>) =
        from_redis_value(observation).map_err(|_| StoreError::Unreadable)?;
    let config = batch.config;
    let has_former_primary = has_former_id && config.plans_failover;
    let slots = batch
        .slots
        .filter(|_| config.is_cluster)
        .map(|slots| (slots.home_slot(), slots.last_slot()));
    Ok(Observation {
        history,
        origin: match has_former_id {
            true if process.is_none() => Origin::Promotion,
            false if batch.has_started_from_own_log => Origin::NoPromotion,
            _ => Origin::Unclear,
        },
        process: process.filter(|_| !has_former_id),
        slots,
        evictions,
        overlap: if has_former_primary { OVERLAP } else { 0 },
        durability: batch.durability,
        metadata,
    })
}

fn outcome(reply: Value) -> Result<Outcome, Failure> {
    let mut parts = match reply {
        Value::Int(pushed_out) => {
            return Ok(Outcome::Applied {
                pushed_out: pushed_out as u64,
            });
        }
        Value::Array(parts) => parts.into_iter(),
        other => return Err(unexpected(other)),
    };
    let snapshot = match (parts.next(), parts.next()) {
        (None, _) => Snapshot::Nothing,
        (Some(Value::Int(time @ 0..)), None) => Snapshot::LiveToken {
            expires_at: time as Millis,
        },
        (Some(Value::Int(time @ 0..)), Some(Value::BulkString(bytes))) => {
            let (entry, expires_at) = (Entry::decode(bytes)?, time as Millis);
            if parts.next().is_some() {
                return Ok(Outcome::Edited {
                    before: entry,
                    expires_at,
                });
            }
            Snapshot::Record { entry, expires_at }
        }
        _ => return Err(StoreError::Unreadable.into()),
    };
    Ok(Outcome::Found(snapshot))
}

fn unexpected(reply: Value) -> Failure {
    match reply {
        Value::ServerError(error) => Failure::from_redis(&error.into()),
        _ => StoreError::Unreadable.into(),
    }
}
