//! What one instance has seen of the store. It is its guess for the next call, and its evidence if the store goes back.

use std::{collections::HashMap, sync::Arc};

use super::{
    doubts::Losses,
    event::Event,
    last_record::{LastRecord, LastRecords},
    metadata::{Metadata, is_far_ahead},
    verdict::ShardView,
};
use crate::store::{History, Millis, Observation};

/// A shard is named by its id.
#[derive(Default)]
pub struct LastSeen {
    views: HashMap<u16, Arc<ShardView>>,
    records: HashMap<u16, LastRecords>,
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
        let records = self.records.get(&shard);
        let has_its_records = records.is_none_or(|it| it.are_all_of(view.observation.history));
        (has_its_records && view.metadata.losses == self.losses).then_some(view)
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

    pub fn records(&mut self, shard: u16) -> &mut LastRecords {
        self.records.entry(shard).or_default()
    }

    /// Those of the shard's last records since which the store may have gone back.
    pub fn records_in_doubt(
        &mut self,
        shard: u16,
        stored: Option<&Metadata>,
        history: Option<History>,
    ) -> Vec<LastRecord> {
        let follows =
            |view: &Arc<ShardView>| stored.is_some_and(|it| it.may_follow(&view.metadata));
        let has_gone_back = !self.view(shard).is_none_or(follows);
        let is_in_doubt = |record: &LastRecord| {
            let noted = stored.and_then(|it| it.losses.all.loss_after(record.seen_at));
            has_gone_back || record.history != history || noted.is_some()
        };
        self.records(shard).iter().filter(is_in_doubt).collect()
    }
}
