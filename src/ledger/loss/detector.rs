//! Keeps each shard's metadata up to date in the store. The copy that an instance has is only its guess for the next call.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::{
    metadata::{Cause, Losses, Metadata},
    report::{LossSummary, Reporter},
    retentions::Retentions,
    verdict::{Key, ShardView, Verdict},
};
use crate::{
    background::Failures,
    ledger::{Found, Refusal},
    settings::{self, Settings},
    store::{
        Action, Address, Millis, Observation, Op, OpResult, Outcome, Precondition, Store,
        StoreError,
    },
    telemetry::Metrics,
};

/// Without this, an idle store's moment would start again at the next key, and make that key a forgotten one.
const REFRESH_INTERVAL: Duration = Duration::from_secs(1);

pub struct LossDetector {
    pub store: Arc<Store>,
    settings: settings::Store,
    retentions: Retentions,
    last_seen: Mutex<LastSeen>,
    reporter: Reporter,
}

#[derive(Default)]
struct LastSeen {
    shards: HashMap<u16, Arc<ShardView>>,
    /// A Cluster's slot can bring its losses to any shard, so each shard takes the latest of them all.
    losses: Losses,
}

impl LossDetector {
    pub const NAME: &str = "the check for lost records";

    pub fn new(store: Arc<Store>, settings: &Settings, metrics: Arc<Metrics>) -> Self {
        Self {
            store,
            settings: settings.store.clone(),
            retentions: Retentions::of(&settings.records),
            last_seen: Mutex::default(),
            reporter: Reporter::new(&settings.store, metrics),
        }
    }

    pub fn retention(&self, scope: &str) -> Millis {
        self.retentions.of_scope(scope)
    }

    /// The precondition under which the key can be written without a read, if there is one.
    pub fn guess(&self, address: &Address, key: &Key<'_>) -> Option<Precondition> {
        let shard = self.store.shard_of(address).id;
        let last_seen = self.last_seen.lock();
        let known = last_seen.shards.get(&shard)?;
        if known.metadata.losses != last_seen.losses || self.lacks_history(key, &known.observation)
        {
            return None;
        }
        known.guess(key)
    }

    /// Judges a key by what the store showed together with `found`.
    pub async fn judge(
        &self,
        address: Address,
        key: &Key<'_>,
        found: &Found,
        observation: &Observation,
        now: Millis,
    ) -> Result<(Verdict, Precondition), Refusal> {
        if self.lacks_history(key, observation) {
            return Err(Refusal::HistoryHidden);
        }
        let note_plain_key = |known: &mut ShardView| {
            if key.first_sent_at.is_none() && known.takes_plain_keys(key.retention).is_ok() {
                known.metadata.has_served_plain_keys = true;
            }
        };
        let (known, _) = self
            .update(address, observation, now, note_plain_key)
            .await?;
        known.judge(key, found)
    }

    /// A plain key is refused there anyway, since such a store counts as one that can lose writes.
    fn lacks_history(&self, key: &Key<'_>, observation: &Observation) -> bool {
        let is_waived = self.settings.assume_durable || self.settings.allow_key_loss;
        key.first_sent_at.is_some() && observation.history.is_none() && !is_waived
    }

    pub async fn keep_fresh(self: Arc<Self>) {
        let mut failures = Failures::default();
        loop {
            sleep(REFRESH_INTERVAL).await;
            let failure = self.refresh().await.err();
            // An outage has its own log lines.
            if self.store.is_up() {
                failures.note(Self::NAME, failure);
            }
        }
    }

    /// Returns what is known of each shard.
    pub async fn refresh(&self) -> Result<Vec<Arc<ShardView>>, StoreError> {
        let refresh = async |address| Ok(self.look_and_update(address, |_| {}).await?.0);
        try_join_all(self.store.shards().into_iter().map(refresh)).await
    }

    /// Refreshes, and sums up what an operator should know.
    pub async fn summary(&self, scope: &str) -> Result<LossSummary, StoreError> {
        Ok(LossSummary::of(
            &self.refresh().await?,
            &self.settings,
            self.retention(scope),
        ))
    }

    /// The last step of a migration to this store. Its source may have had losses of its own, or be out of date.
    pub async fn begin_after_migration(&self, source: &Self) -> Result<(), StoreError> {
        source.refresh().await?;
        let promoted_at = source.last_seen.lock().losses.promoted_at;
        for address in self.store.shards() {
            let start_again = |known: &mut ShardView| {
                let losses = &mut known.metadata.losses;
                losses.start_again(Cause::Migration, known.seen_at);
                losses.promoted_at = losses.promoted_at.max(promoted_at);
            };
            let (_, is_stored) = self.look_and_update(address, start_again).await?;
            if !is_stored {
                return Err(StoreError::Unavailable("the target is in use".into()));
            }
        }
        Ok(())
    }

    async fn look_and_update(
        &self,
        address: Address,
        change: impl FnOnce(&mut ShardView),
    ) -> Result<(Arc<ShardView>, bool), StoreError> {
        let look = Op::new(address, Action::Peek).with(Precondition::Look);
        let reply = match self.store.apply_unmetered(look).await {
            Err(StoreError::Unreadable) => return Err(StoreError::MetadataUnreadable),
            reply => reply?,
        };
        let observation = reply.observation.ok_or(StoreError::Unreadable)?;
        self.update(address, &observation, reply.now, change).await
    }

    /// Brings the metadata up to date, with a change of the caller's, and says whether the store now has it.
    /// If another call wrote first, this metadata is still true, so an answer may rest on it. But a write that has it
    /// as its precondition fails, and comes back with the other one.
    async fn update(
        &self,
        address: Address,
        observation: &Observation,
        now: Millis,
        change: impl FnOnce(&mut ShardView),
    ) -> Result<(Arc<ShardView>, bool), StoreError> {
        let shard = self.store.shard_of(&address).id;
        let (observation, now) = self.with_a_revision(address, observation, now).await?;
        let kept = Metadata::decode(&observation.metadata)?;
        let mut known = self.work_out(shard, kept.as_ref(), &observation, now);
        change(&mut known);

        let mut is_stored = true;
        if let Some(metadata) = known.metadata.encode_over(&observation.metadata)
            && !self.settings.is_read_only
        {
            Arc::make_mut(&mut known.observation)
                .metadata
                .clone_from(&metadata);
            let reply = self.write(address, &observation.metadata, metadata).await?;
            is_stored = matches!(reply.outcome, Outcome::Applied { .. });
        }
        let known = Arc::new(known);
        if is_stored {
            self.note(shard, kept.as_ref(), &known);
        }
        Ok((known, is_stored))
    }

    /// An empty store looks the same each time that it is emptied. So a metadata that was written over nothing could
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
        let reply = self
            .write(address, &[], observation.metadata.clone())
            .await?;
        Ok((observation, reply.now))
    }

    fn work_out(
        &self,
        shard: u16,
        kept: Option<&Metadata>,
        observation: &Observation,
        now: Millis,
    ) -> ShardView {
        let last_seen = self.last_seen.lock();
        let own_copy = last_seen.shards.get(&shard).map(|known| &known.metadata);
        let mut metadata = Metadata::updated(kept, own_copy, observation, now);
        if !last_seen.losses.are_from_a_wrong_clock(now) {
            metadata.losses.include(last_seen.losses);
        }
        ShardView {
            good_until: metadata.retentions.note(&self.retentions, now),
            metadata,
            observation: Arc::new(observation.clone()),
            seen_at: now,
            assume_durable: self.settings.assume_durable,
            moment_before: kept.map(|kept| kept.losses.moment_for(self.settings.assume_durable)),
        }
    }

    async fn write(
        &self,
        address: Address,
        over: &[u8],
        metadata: Vec<u8>,
    ) -> Result<OpResult, StoreError> {
        let remember = Action::Remember {
            over: over.into(),
            metadata,
        };
        let op = Op::new(address, remember).with(Precondition::Look);
        self.store.apply_unmetered(op).await
    }

    fn note(&self, shard: u16, kept: Option<&Metadata>, known: &Arc<ShardView>) {
        let mut last_seen = self.last_seen.lock();
        let before = last_seen.shards.insert(shard, known.clone());
        if last_seen.losses.are_from_a_wrong_clock(known.seen_at) {
            last_seen.losses = Losses::default();
        }
        last_seen.losses.include(known.metadata.losses);
        let moment = last_seen.losses.moment_for(self.settings.assume_durable);
        self.reporter.saw(moment, known, kept, before.as_deref());
    }
}
