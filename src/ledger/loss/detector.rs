//! Keeps each shard's metadata up to date in the store, and judges keys by it.

use std::{sync::Arc, time::Duration};

use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::{
    doubts::Losses,
    event::{Earlier, Event, events},
    last_record::LastRecord,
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
    store::{
        Action, Address, Millis, Observation, Op, OpResult, Outcome, Precondition, Store,
        StoreError,
    },
    telemetry::Metrics,
};

/// Without this, an idle store's moment would start again at the next key, and make that key a forgotten one.
pub const REFRESH_INTERVAL: Duration = Duration::from_secs(1);

/// A precondition needs some latest time, and no trip takes this long.
const LONGEST_SAVE: Millis = 3_600_000;

pub struct LossDetector {
    store: Arc<Store>,
    retentions: Retentions,
    settings: settings::Store,
    last_seen: Mutex<LastSeen>,
    reporter: Reporter,
}

/// What came of bringing the metadata up to date.
enum Update {
    Stored(Arc<ShardView>),
    /// Another call wrote first. This view is still true, so an answer may rest on it. But a write that has it as its
    /// precondition fails, and comes back with the other one.
    Overtaken(Arc<ShardView>),
    /// The same, but this view has an event that the store does not. That may only be a reply that came late, and
    /// seems to show a loss, or one that has been answered since.
    Unproven(Arc<ShardView>),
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
        self.last_seen.lock().keep_record(shard, record);
    }

    /// For every call, since a holder's repeat or release writes over an older record without a verdict.
    pub fn found_record(&self, address: Address, written_at: Millis, now: Millis) {
        let shard = self.store.shard_of(&address).id;
        self.last_seen
            .lock()
            .compare_record(shard, address, written_at, now);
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

    async fn update(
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
        let history = observation.history;
        let in_doubt = self
            .last_seen
            .lock()
            .record_in_doubt(shard, stored.as_ref(), history);
        let is_gone = match in_doubt {
            Some(record) => record.is_lost_by(&self.store).await?,
            None => false,
        };
        // On a Cluster, the known loss may be another shard's, and explains nothing after this one's new history.
        let is_explained = |record: LastRecord| {
            record.may_be_in_a_known_loss(stored.as_ref())
                && (observation.slots.is_none() || record.history == history)
        };
        let earlier = Earlier {
            metadata: own_copy.as_ref().map(|view| &view.metadata),
            slots: own_copy.as_ref().and_then(|view| view.observation.slots),
            has_lost_last_record: is_gone && !in_doubt.is_some_and(is_explained),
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
        match in_doubt {
            Some(record) if is_gone => self.last_seen.lock().record_was_lost(shard, record),
            Some(record) => self
                .last_seen
                .lock()
                .record_was_found(shard, record, history, now),
            None => {}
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

    pub(super) async fn write(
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
