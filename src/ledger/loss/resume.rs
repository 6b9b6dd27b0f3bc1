//! An operator's answer to a doubt. It goes into the metadata, where each running instance finds it.

use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::sleep;

use super::{
    detector::{LossDetector, REFRESH_INTERVAL},
    doubts::{Doubts, Losses, Moment, Pause},
    event::Event,
    metadata::Metadata,
};
use crate::store::{Address, Millis, Observation, Precondition, StoreError};

/// In this time after an event, each running instance has looked at the store, and noted any loss that it sees.
const TIME_TO_OBJECT: Millis = 2 * REFRESH_INTERVAL.as_millis() as Millis;
/// An event's time can be ahead of the store's clock, if that was set back a little.
const LONGEST_WAIT: Millis = 5_000;

/// What an answer has done.
pub struct Resumed {
    pub has_replaced_metadata: bool,
    pub ended: Option<Pause>,
    pub undone: Option<Moment>,
}

pub enum NotResumed {
    /// The operator said that nothing was lost, but the last event is one that no answer undoes. Nothing has changed.
    CannotUndo(Moment),
    /// This was noted after the command had started, so it has had no answer.
    LaterEvent(Moment),
    /// The answer may have been stored.
    Store(StoreError),
}

/// A shard as the command found it. The answer is for nothing later.
struct FirstLook {
    last_event_at: Millis,
    was_damaged: bool,
}

impl From<StoreError> for NotResumed {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

impl LossDetector {
    pub async fn resume(&self, nothing_was_lost: bool) -> Result<Resumed, NotResumed> {
        let shards = self.store().shards().into_iter();
        let found =
            try_join_all(shards.map(|shard| self.first_look(shard, nothing_was_lost))).await?;
        let (asked, now) = self.losses().await?;
        if found
            .iter()
            .all(|shard| shard.last_event_at < asked.all.latest.since)
        {
            return Err(NotResumed::LaterEvent(asked.all.latest));
        }
        let mut answered = asked;
        let undoes = nothing_was_lost && !asked.all.is_undone();
        if undoes {
            self.wait_for_objections(&asked, now).await?;
            answered.undo_latest();
        } else if !nothing_was_lost {
            answered.resume();
        }
        let shards = self
            .change_each_shard(|losses, _| losses.take_answers(&answered))
            .await?;
        // An event that came just before that write has made the earlier doubt last.
        for shard in shards {
            let doubts = shard.metadata.losses.all;
            if undoes && doubts.lasting.since >= asked.all.latest.since {
                check_still_last(asked.all.latest, doubts)?;
            }
        }

        let retention = self.longest_retention();
        let pause_before = asked.all.pause_at(now, retention);
        Ok(Resumed {
            has_replaced_metadata: found.iter().any(|shard| shard.was_damaged),
            ended: pause_before.filter(|_| answered.all.pause_at(now, retention) != pause_before),
            undone: undoes.then_some(asked.all.latest),
        })
    }

    /// Fails unless the last event may have been harmless, and the running instances have seen nothing against that.
    async fn wait_for_objections(&self, asked: &Losses, now: Millis) -> Result<(), NotResumed> {
        let event = asked.all.latest;
        if !asked.all.can_be_undone() {
            return Err(NotResumed::CannotUndo(asked.all.lasting));
        }
        let wait = (asked.all.moment().since + TIME_TO_OBJECT).saturating_sub(now);
        sleep(Duration::from_millis(wait.min(LONGEST_WAIT))).await;
        check_still_last(event, self.losses().await?.0.all)
    }

    async fn first_look(
        &self,
        address: Address,
        nothing_was_lost: bool,
    ) -> Result<FirstLook, StoreError> {
        let (seen, now) = self.look(address).await?;
        let (losses, was_damaged) = match self.losses_as_of(address, &seen, now).await {
            Err(StoreError::DamagedMetadata) if !nothing_was_lost => {
                (self.replace_metadata(address, &seen, now).await?, true)
            }
            losses => (losses?, false),
        };
        Ok(FirstLook {
            last_event_at: losses.all.latest.since,
            was_damaged,
        })
    }

    /// The damaged value may have held any doubt, so older keys are forgotten for good, and the others are paused
    /// until the answer is stored.
    async fn replace_metadata(
        &self,
        address: Address,
        seen: &Observation,
        now: Millis,
    ) -> Result<Losses, StoreError> {
        // The time is above any count of writes, so no instance takes this for older than its own copy.
        let mut metadata = Metadata {
            writes: now,
            ..Metadata::default()
        };
        metadata.note(&[Event::Repaired], None, seen, now);
        self.write(
            address,
            Precondition::Look,
            &seen.metadata,
            metadata.encode(),
        )
        .await?;
        Ok(metadata.losses)
    }
}

fn check_still_last(event: Moment, doubts: Doubts) -> Result<(), NotResumed> {
    if doubts.latest.since > event.since {
        Err(NotResumed::LaterEvent(doubts.latest))
    } else if !doubts.can_be_undone() {
        Err(NotResumed::CannotUndo(doubts.lasting))
    } else {
        Ok(())
    }
}
