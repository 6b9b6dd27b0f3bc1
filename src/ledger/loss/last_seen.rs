//! What one instance has seen of the store. It is its guess for the next call, and its evidence if the store goes back.

use std::{collections::HashMap, sync::Arc};

use super::{
    doubts::Losses,
    event::Event,
    last_record::LastRecord,
    metadata::{Metadata, is_far_ahead},
    verdict::ShardView,
};
use crate::store::{Address, History, Millis, Observation};

/// A shard is named by its id.
#[derive(Default)]
pub struct LastSeen {
    views: HashMap<u16, Arc<ShardView>>,
    records: HashMap<u16, LastRecord>,
    /// A Cluster's slot can bring its losses to any shard, so each shard takes the latest of them all.
    pub losses: Losses,
    pub has_served_plain_keys: bool,
}

impl LastSeen {
    pub fn view(&self, shard: u16) -> Option<&Arc<ShardView>> {
        self.views.get(&shard)
    }

    /// The shard's view, unless this instance has learned something that it lacks.
    pub fn settled_view(&self, shard: u16) -> Option<&Arc<ShardView>> {
        let view = self.view(shard)?;
        let record = self.records.get(&shard);
        let has_its_record = record.is_none_or(|it| it.history == view.observation.history);
        (has_its_record && view.metadata.losses == self.losses).then_some(view)
    }

    /// Of those that the store has noted as in use.
    pub fn longest_retention(&self) -> Millis {
        let noted = self
            .views
            .values()
            .map(|view| view.metadata.retentions.longest());
        noted.max().unwrap_or(0)
    }

    /// Takes a view whose metadata the store has, and returns the one before it.
    pub fn keep_view(&mut self, shard: u16, view: Arc<ShardView>) -> Option<Arc<ShardView>> {
        self.losses.include(&view.metadata.losses);
        self.has_served_plain_keys |= view.metadata.has_served_plain_keys;
        self.views.insert(shard, view)
    }

    /// What the shard should have after these events, with all that this instance knows.
    pub fn metadata_after(
        &mut self,
        events: &[Event],
        stored: Option<&Metadata>,
        own_copy: Option<&Metadata>,
        observation: &Observation,
        now: Millis,
    ) -> Metadata {
        if is_far_ahead(self.losses.latest_time(), now) {
            self.losses = self.losses.with_only_the_pause(now);
        }
        let mut metadata = stored.cloned().unwrap_or_default();
        // The answers come first, so that each new event gets a later time than theirs.
        metadata.losses.take_answers(&self.losses);
        metadata.note(events, own_copy, observation, now);
        metadata.losses.include(&self.losses);
        metadata.has_served_plain_keys |= self.has_served_plain_keys;
        metadata
    }

    /// A record from a later history does not replace one that has yet to be looked for. One from a late reply does.
    pub fn keep_record(&mut self, shard: u16, record: LastRecord) {
        let now = record.seen_at;
        let view = self.views.get(&shard);
        let last = self.records.entry(shard).or_insert(record);
        let replaces = if record.history == last.history {
            record.written_at >= last.written_at || is_far_ahead(last.written_at, now)
        } else {
            view.is_some_and(|view| now < view.seen_at && view.observation.history == last.history)
        };
        if replaces {
            *last = record;
        }
    }

    /// The store showed a record that was written at this time. A reply from before the last record proves nothing.
    pub fn compare_record(
        &mut self,
        shard: u16,
        address: Address,
        written_at: Millis,
        now: Millis,
    ) {
        if let Some(last) = self.records.get_mut(&shard)
            && last.address == address
        {
            last.was_found_older |= written_at < last.written_at && last.written_at < now;
        }
    }

    /// The shard's last record, if the store may have gone back since it showed that.
    pub fn record_in_doubt(
        &self,
        shard: u16,
        stored: Option<&Metadata>,
        history: Option<History>,
    ) -> Option<LastRecord> {
        let record = *self.records.get(&shard)?;
        let follows =
            |view: &Arc<ShardView>| stored.is_some_and(|it| it.may_follow(&view.metadata));
        let is_untroubled = record.history == history && self.view(shard).is_none_or(follows);
        (!is_untroubled || record.may_be_in_a_known_loss(stored)).then_some(record)
    }

    /// A newer record may have come in while this one was looked for, and stays.
    pub fn record_was_found(
        &mut self,
        shard: u16,
        record: LastRecord,
        history: Option<History>,
        seen_at: Millis,
    ) {
        if self.records.get(&shard) == Some(&record) {
            self.records.insert(
                shard,
                LastRecord {
                    seen_at,
                    history,
                    ..record
                },
            );
        }
    }

    pub fn record_was_lost(&mut self, shard: u16, record: LastRecord) {
        if self.records.get(&shard) == Some(&record) {
            self.records.remove(&shard);
        }
    }
}
