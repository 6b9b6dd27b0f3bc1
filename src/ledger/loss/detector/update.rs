//! Brings one shard's metadata up to date with an observation.

use std::sync::Arc;

use futures_util::future::try_join_all;

use super::LossDetector;
use crate::{
    ledger::loss::{
        doubts::Losses,
        event::{Earlier, Event, events},
        last_record::Search,
        metadata::Metadata,
        verdict::ShardView,
    },
    store::{
        Action, Address, Millis, Observation, Op, OpResult, Outcome, Precondition, StoreError,
    },
};

/// A precondition needs some latest time, and no trip takes this long.
const LONGEST_SAVE: Millis = 3_600_000;

/// What came of bringing the metadata up to date.
pub enum Update {
    Stored(Arc<ShardView>),
    /// Another call wrote first. This view is still true, so an answer may rest on it. But a write that has it as its
    /// precondition fails, and comes back with the other one.
    Overtaken(Arc<ShardView>),
    /// The same, but this view has an event that the store does not. That may only be a reply that came late, and
    /// seems to show a loss, or one that has been answered since.
    Unproven(Arc<ShardView>),
}

impl LossDetector {
    pub(super) async fn update(
        &self,
        address: Address,
        observation: &Observation,
        now: Millis,
        change: impl Fn(&mut Losses, Millis),
    ) -> Result<Update, StoreError> {
        // After a redirect, another shard has answered than the routes name.
        let shard = match observation.slots {
            Some((home_slot, _)) => home_slot,
            None => self.store.shard_of(&address).id,
        };
        let (observation, now) = self.with_a_revision(address, observation, now).await?;
        let stored = Metadata::decode(&observation.metadata)?;
        let own_copy = self.own_copy(shard);
        let in_doubt =
            self.last_seen
                .lock()
                .records_in_doubt(shard, stored.as_ref(), observation.history);
        let searches =
            try_join_all(in_doubt.into_iter().map(|it| it.look_for(&self.store))).await?;
        let is_a_new_loss =
            |search: &Search| search.shows_a_new_loss(stored.as_ref(), &observation);
        let earlier = Earlier {
            metadata: own_copy.as_ref().map(|view| &view.metadata),
            slots: own_copy.as_ref().and_then(|view| view.observation.slots),
            has_lost_last_record: searches.iter().any(is_a_new_loss),
        };
        let events = events(stored.as_ref(), earlier, &observation, now);
        let mut view = self.view_after(&events, stored.as_ref(), earlier, observation, now);
        change(&mut view.metadata.losses, now);

        // On a Cluster, other slots mean other keys. Only once both are written does their absence show a loss.
        let is_unchanged = stored.as_ref() == Some(&view.metadata)
            && earlier.slots == view.observation.slots
            && !Metadata::is_in_an_earlier_format(&view.observation.metadata);
        if !is_unchanged && !self.settings.is_read_only && !self.save(address, &mut view).await? {
            // A Redis that never stops evicting would leave no round in which to say so.
            return Ok(match events.iter().all(|event| *event == Event::Evicted) {
                true => Update::Overtaken(Arc::new(view)),
                false => Update::Unproven(Arc::new(view)),
            });
        }
        let view = Arc::new(view);
        for search in searches {
            let found = self.last_seen.lock().records(shard).settle(search);
            // Its slot may have moved to another shard.
            if let Some(record) = found {
                self.saw_record(record);
            }
        }
        self.keep_as_own_copy(shard, &view);
        Ok(Update::Stored(view))
    }

    /// An empty store looks the same each time that it is emptied. So metadata that was written over nothing could
    /// arrive after a second loss, and hide it. A blank goes first, and the moment is taken from the time of that write.
    async fn with_a_revision(
        &self,
        address: Address,
        observation: &Observation,
        now: Millis,
    ) -> Result<(Observation, Millis), StoreError> {
        let mut observation = observation.clone();
        if !observation.metadata.is_empty() || self.settings.is_read_only {
            return Ok((observation, now));
        }
        observation.metadata = Metadata::new_blank();
        let blank = observation.metadata.clone();
        let reply = self.write(address, Precondition::Look, &[], blank).await?;
        // If something else is there by now, this view is never stored, and speaks only for the time of its look.
        let is_stored = matches!(reply.outcome, Outcome::Applied { .. });
        Ok((observation, if is_stored { reply.now } else { now }))
    }

    fn view_after(
        &self,
        events: &[Event],
        stored: Option<&Metadata>,
        earlier: Earlier<'_>,
        observation: Observation,
        now: Millis,
    ) -> ShardView {
        let assume_durable = self.settings.assume_durable;
        let mut last_seen = self.last_seen.lock();
        let mut metadata =
            last_seen.metadata_after(events, stored, earlier.metadata, &observation, now);
        // A command writes no record, and a shorter retention of its own would make keys forgotten.
        let good_until = match self.settings.is_guest {
            true => now,
            false => metadata.retentions.note(&self.retentions, now),
        };
        ShardView {
            good_until,
            metadata,
            observation: Arc::new(observation),
            seen_at: now,
            assume_durable,
            doubts_before: stored.map(|stored| stored.losses.doubts(assume_durable)),
        }
    }

    /// Writes the view's metadata over what it was worked out from, and says whether the store took it.
    async fn save(&self, address: Address, view: &mut ShardView) -> Result<bool, StoreError> {
        view.metadata.writes += 1;
        let encoded = view.metadata.encode();
        // On a replica that has been promoted meanwhile, it could erase the note that there was one.
        let as_seen = Precondition::AsSeen {
            seen: view.observation.clone(),
            clock: 0..=view.seen_at + LONGEST_SAVE,
        };
        let observation = Arc::make_mut(&mut view.observation);
        let over = std::mem::replace(&mut observation.metadata, encoded.clone());
        let reply = self.write(address, as_seen, &over, encoded).await?;
        Ok(matches!(reply.outcome, Outcome::Applied { .. }))
    }

    pub(in crate::ledger::loss) async fn write(
        &self,
        address: Address,
        precondition: Precondition,
        over: &[u8],
        metadata: Vec<u8>,
    ) -> Result<OpResult, StoreError> {
        let remember = Action::Remember {
            over: over.into(),
            metadata,
        };
        let op = Op::new(address, remember).with(precondition);
        self.store.apply_unmetered(op).await
    }

    fn keep_as_own_copy(&self, shard: u16, view: &Arc<ShardView>) {
        let mut last_seen = self.last_seen.lock();
        let before = last_seen.keep_view(shard, view.clone());
        let doubts = last_seen.losses.doubts(self.settings.assume_durable);
        let doubts_before = before.map(|view| view.doubts()).or(view.doubts_before);
        self.reporter.saw(doubts, doubts_before, view);
    }
}
