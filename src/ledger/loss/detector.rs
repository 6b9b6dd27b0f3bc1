//! Keeps each shard's metadata up to date in the store, and judges keys by it.

mod update;

use std::{sync::Arc, time::Duration};

use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::time::sleep;

use self::update::Update;
use super::{
    doubts::Losses,
    event::Event,
    last_record::{LastRecord, Sighting},
    last_seen::LastSeen,
    metadata::Metadata,
    report::Reporter,
    retentions::Retentions,
    summary::LossSummary,
    verdict::{Key, ShardView, Verdict},
};
use crate::{
    background::Failures,
    ledger::{Found, MAX_ROUNDS, Refusal},
    settings::{self, Settings},
    store::{Action, Address, Millis, Observation, Op, Precondition, Store, StoreError},
    telemetry::Metrics,
};

/// Without this, an idle store's moment would start again at the next key, and make that key a forgotten one.
pub const REFRESH_INTERVAL: Duration = Duration::from_secs(1);

pub struct LossDetector {
    store: Arc<Store>,
    retentions: Retentions,
    settings: settings::Store,
    last_seen: Mutex<LastSeen>,
    reporter: Reporter,
}

/// The last trace of an instance in the store.
#[derive(Default)]
pub struct SignOfLife {
    /// Of each shard.
    pub metadata: Vec<Vec<u8>>,
    /// An instance that still runs changes the metadata within this time.
    pub lasts: Duration,
}

impl LossDetector {
    pub const NAME: &str = "the check for lost records";

    pub fn new(store: Arc<Store>, settings: &Settings, metrics: Arc<Metrics>) -> Self {
        let retentions = Retentions::of(&settings.records);
        Self {
            store,
            settings: settings.store.clone(),
            last_seen: Mutex::default(),
            reporter: Reporter::new(&settings.store, retentions.longest(), metrics),
            retentions,
        }
    }

    pub fn store(&self) -> &Arc<Store> {
        &self.store
    }

    pub fn retention(&self, scope: &str) -> Millis {
        self.retentions.of_scope(scope)
    }

    /// The precondition under which the key can be written without a read, if there is one.
    pub fn guess(&self, address: &Address, key: &Key<'_>) -> Option<Precondition> {
        let shard = self.store.shard_of(address).id;
        let last_seen = self.last_seen.lock();
        let view = last_seen.settled_view(shard)?;
        if self.lacks_history(key, &view.observation) {
            return None;
        }
        view.guess(key)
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
        if self.lacks_history(key, observation) && !found.is_granted() {
            return Err(Refusal::HistoryHidden);
        }
        if key.first_sent_at.is_none() && observation.durability.loses_writes.is_none() {
            self.last_seen.lock().has_served_plain_keys = true;
        }
        match self.update(address, observation, now, |_, _| {}).await? {
            Update::Stored(view) | Update::Overtaken(view) => view.judge(key, found),
            Update::Unproven(_) => Ok((Verdict::Later(0), Precondition::Look)),
        }
    }

    /// A plain key is refused there anyway, since such a store counts as one that can lose writes.
    fn lacks_history(&self, key: &Key<'_>, observation: &Observation) -> bool {
        let is_waived = self.settings.assume_durable || self.settings.allow_key_loss;
        key.first_sent_at.is_some() && observation.history.is_none() && !is_waived
    }

    /// The store has written or shown this record of a key.
    pub fn saw_record(&self, record: LastRecord) {
        let shard = self.store.shard_of(&record.address).id;
        self.last_seen.lock().records(shard).keep(record);
    }

    /// For every call, since a holder's repeat or release writes over an older record without a verdict.
    pub fn found_record(&self, found: &Sighting) {
        let shard = self.store.shard_of(&found.address);
        let mut last_seen = self.last_seen.lock();
        last_seen.records(shard.id).compare(found, shard.history);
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
        self.change_each_shard(|_, _| {}).await
    }

    /// Refreshes, and sums up what an operator should know.
    pub async fn summary(&self) -> Result<LossSummary, StoreError> {
        let shards = self.refresh().await?;
        Ok(LossSummary::of(
            &shards,
            &self.settings,
            self.longest_retention(),
        ))
    }

    /// A command may have been given other settings than the service has, so the stored ones count too.
    pub(super) fn longest_retention(&self) -> Millis {
        self.retentions
            .longest()
            .max(self.last_seen.lock().longest_retention())
    }

    /// Refreshes, and returns the losses of all shards together with the store's time.
    pub(super) async fn losses(&self) -> Result<(Losses, Millis), StoreError> {
        let shards = self.refresh().await?;
        let now = shards.iter().map(|view| view.seen_at).max();
        Ok((self.last_seen.lock().losses, now.unwrap_or_default()))
    }

    /// The same for one shard, with nothing that has happened after this observation.
    pub(super) async fn losses_as_of(
        &self,
        address: Address,
        observation: &Observation,
        now: Millis,
    ) -> Result<Losses, StoreError> {
        match self.update(address, observation, now, |_, _| {}).await? {
            Update::Stored(view) | Update::Overtaken(view) | Update::Unproven(view) => {
                Ok(view.metadata.losses)
            }
        }
    }

    /// Only reads. Each running instance writes the metadata again before its note of the retentions has run out.
    pub async fn sign_of_life(&self) -> Result<SignOfLife, StoreError> {
        let mut sign = SignOfLife::default();
        for address in self.store.shards() {
            let (observation, now) = self.look(address).await?;
            let stored = Metadata::decode(&observation.metadata)?;
            let left = stored.map_or(0, |stored| stored.retentions.time_left(now));
            sign.lasts = sign.lasts.max(Duration::from_millis(left));
            sign.metadata.push(observation.metadata.clone());
        }
        Ok(sign)
    }

    /// The last step of a migration to this store. Its source may have had losses of its own, or be out of date.
    pub async fn begin_after_migration(&self, source: &Self) -> Result<(), StoreError> {
        let (of_the_source, _) = source.losses().await?;
        let begin = |losses: &mut Losses, now| {
            losses.add(Event::Migrated, now, 0);
            losses.take_pause(&of_the_source, now);
        };
        self.change_each_shard(begin).await.map(drop)
    }

    /// Brings each shard's metadata up to date, with a change of the caller's that is given the store's time.
    pub(super) async fn change_each_shard(
        &self,
        change: impl Fn(&mut Losses, Millis),
    ) -> Result<Vec<Arc<ShardView>>, StoreError> {
        let until_stored = async |address| {
            for _ in 0..MAX_ROUNDS {
                let (observation, now) = self.look(address).await?;
                let update = self.update(address, &observation, now, &change).await?;
                if let Update::Stored(view) = update {
                    return Ok(view);
                }
            }
            Err(StoreError::Overloaded)
        };
        try_join_all(self.store.shards().into_iter().map(until_stored)).await
    }

    pub(super) async fn look(
        &self,
        address: Address,
    ) -> Result<(Arc<Observation>, Millis), StoreError> {
        let look = async |action| {
            let op = Op::new(address, action).with(Precondition::Look);
            let reply = self.store.apply_unmetered(op).await?;
            Ok((reply.observation.ok_or(StoreError::Unreadable)?, reply.now))
        };
        let (seen, now) = look(Action::Peek).await?;
        let is_known = self
            .own_copy(self.store.shard_of(&address).id)
            .is_some_and(|view| view.observation.metadata == seen.metadata);
        if is_known || self.settings.is_read_only {
            return Ok((seen, now));
        }
        // A peek can show a write that the replicas never get. That one would look like a loss after a failover.
        look(Action::Read).await
    }

    fn own_copy(&self, shard: u16) -> Option<Arc<ShardView>> {
        self.last_seen.lock().view(shard).cloned()
    }
}
