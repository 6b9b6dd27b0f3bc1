//! Keeps each shard's memory up to date in the store. The copy that an instance has is only its guess for the next call.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::{
    memory::{Cause, Losses, Memory},
    report::{Reporter, Survey},
    retentions::Retentions,
    verdict::{Key, Known, Verdict},
};
use crate::{
    background::Failures,
    ledger::{Found, Refusal},
    settings::{self, Settings},
    store::{
        Action, Address, Millis, Op, OpResult, Outcome, Precondition, Shown, Store, StoreError,
    },
    telemetry::Metrics,
};

/// Without this, an idle store's moment would start again at the next key, and make that key a forgotten one.
const REFRESH_INTERVAL: Duration = Duration::from_secs(1);

pub struct Watch {
    pub store: Arc<Store>,
    settings: settings::Store,
    retentions: Retentions,
    last_seen: Mutex<LastSeen>,
    reporter: Reporter,
}

#[derive(Default)]
struct LastSeen {
    shards: HashMap<u16, Arc<Known>>,
    /// A Cluster's slot can bring its losses to any shard, so each shard takes the latest of them all.
    losses: Losses,
}

impl Watch {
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
        if known.memory.losses != last_seen.losses || self.lacks_history(key, &known.shown) {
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
        shown: &Shown,
        now: Millis,
    ) -> Result<(Verdict, Precondition), Refusal> {
        if self.lacks_history(key, shown) {
            return Err(Refusal::HistoryHidden);
        }
        let note_plain_key = |known: &mut Known| {
            if key.first_sent_at.is_none() && known.takes_plain_keys(key.retention).is_ok() {
                known.memory.has_served_plain_keys = true;
            }
        };
        let (known, _) = self.update(address, shown, now, note_plain_key).await?;
        known.judge(key, found)
    }

    /// A plain key is refused there anyway, since such a store counts as one that can lose writes.
    fn lacks_history(&self, key: &Key<'_>, shown: &Shown) -> bool {
        let is_waived = self.settings.assume_durable || self.settings.allow_key_loss;
        key.first_sent_at.is_some() && shown.history.is_none() && !is_waived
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
    pub async fn refresh(&self) -> Result<Vec<Arc<Known>>, StoreError> {
        let refresh = async |address| Ok(self.look_and_update(address, |_| {}).await?.0);
        try_join_all(self.store.shards().into_iter().map(refresh)).await
    }

    /// Refreshes, and sums up what an operator should know.
    pub async fn survey(&self, scope: &str) -> Result<Survey, StoreError> {
        Ok(Survey::of(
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
            let start_again = |known: &mut Known| {
                let losses = &mut known.memory.losses;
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
        change: impl FnOnce(&mut Known),
    ) -> Result<(Arc<Known>, bool), StoreError> {
        let look = Op::new(address, Action::Peek).with(Precondition::Look);
        let reply = match self.store.apply_unmetered(look).await {
            Err(StoreError::Unreadable) => return Err(StoreError::MemoryUnreadable),
            reply => reply?,
        };
        let shown = reply.shown.ok_or(StoreError::Unreadable)?;
        self.update(address, &shown, reply.now, change).await
    }

    /// Brings the memory up to date, with a change of the caller's, and says whether the store now has it.
    /// If another call wrote first, this memory is still true, so an answer may rest on it. But a write that has it
    /// as its precondition fails, and comes back with the other one.
    async fn update(
        &self,
        address: Address,
        shown: &Shown,
        now: Millis,
        change: impl FnOnce(&mut Known),
    ) -> Result<(Arc<Known>, bool), StoreError> {
        let shard = self.store.shard_of(&address).id;
        let (shown, now) = self.with_a_revision(address, shown, now).await?;
        let kept = Memory::decode(&shown.memory)?;
        let mut known = self.work_out(shard, kept.as_ref(), &shown, now);
        change(&mut known);

        let mut is_stored = true;
        if let Some(memory) = known.memory.encode_over(&shown.memory)
            && !self.settings.is_read_only
        {
            Arc::make_mut(&mut known.shown).memory.clone_from(&memory);
            let reply = self.write(address, &shown.memory, memory).await?;
            is_stored = matches!(reply.outcome, Outcome::Applied { .. });
        }
        let known = Arc::new(known);
        if is_stored {
            self.note(shard, kept.as_ref(), &known);
        }
        Ok((known, is_stored))
    }

    /// An empty store looks the same each time that it is emptied. So a memory that was written over nothing could
    /// arrive after a second loss, and hide it. A blank goes first, and the moment is taken from the time of that write.
    async fn with_a_revision(
        &self,
        address: Address,
        shown: &Shown,
        now: Millis,
    ) -> Result<(Shown, Millis), StoreError> {
        let mut shown = shown.clone();
        if !shown.memory.is_empty() || self.settings.is_read_only {
            return Ok((shown, now));
        }
        shown.memory = Memory::new_blank();
        let reply = self.write(address, &[], shown.memory.clone()).await?;
        Ok((shown, reply.now))
    }

    fn work_out(&self, shard: u16, kept: Option<&Memory>, shown: &Shown, now: Millis) -> Known {
        let last_seen = self.last_seen.lock();
        let own_copy = last_seen.shards.get(&shard).map(|known| &known.memory);
        let mut memory = Memory::updated(kept, own_copy, shown, now);
        if !last_seen.losses.are_from_a_wrong_clock(now) {
            memory.losses.include(last_seen.losses);
        }
        Known {
            good_until: memory.retentions.note(&self.retentions, now),
            memory,
            shown: Arc::new(shown.clone()),
            seen_at: now,
            assume_durable: self.settings.assume_durable,
            moment_before: kept.map(|kept| kept.losses.moment_for(self.settings.assume_durable)),
        }
    }

    async fn write(
        &self,
        address: Address,
        over: &[u8],
        memory: Vec<u8>,
    ) -> Result<OpResult, StoreError> {
        let remember = Action::Remember {
            over: over.into(),
            memory,
        };
        let op = Op::new(address, remember).with(Precondition::Look);
        self.store.apply_unmetered(op).await
    }

    fn note(&self, shard: u16, kept: Option<&Memory>, known: &Arc<Known>) {
        let mut last_seen = self.last_seen.lock();
        let before = last_seen.shards.insert(shard, known.clone());
        if last_seen.losses.are_from_a_wrong_clock(known.seen_at) {
            last_seen.losses = Losses::default();
        }
        last_seen.losses.include(known.memory.losses);
        let moment = last_seen.losses.moment_for(self.settings.assume_durable);
        self.reporter.saw(moment, known, kept, before.as_deref());
    }
}
