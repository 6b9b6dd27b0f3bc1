//! Keeps each shard's [`Memory`] up to date in the store. The copy that an instance has is only its guess for the
//! next call: the store checks it in one step with that call's write.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::sleep;
use tracing::error;

use super::memory::{Memory, Moment, Retentions};
use crate::{
    background::Failures,
    settings::Settings,
    store::{Action, Address, History, MemoryCheck, Millis, Op, Outcome, Shown, Store, StoreError},
    telemetry::{Metrics, Throttle},
};

pub const NAME: &str = "the check for lost records";
/// Without this, an idle store's moment would start again at the next key, and make that key a forgotten one.
const REFRESH_INTERVAL: Duration = Duration::from_secs(1);

pub struct Memories {
    store: Arc<Store>,
    pub retentions: Retentions,
    assume_durable: bool,
    is_read_only: bool,
    seen: Mutex<Seen>,
    metrics: Arc<Metrics>,
    loss_lines: Throttle,
}

#[derive(Default)]
struct Seen {
    shards: HashMap<u16, Arc<Remembered>>,
    latest: Moment,
}

/// A memory that is up to date.
pub struct Remembered {
    pub memory: Memory,
    /// What the store shows while this memory holds.
    pub shown: Arc<Shown>,
    /// After this time, the memory lacks the retentions of this instance.
    pub good_until: Millis,
    /// The store had no memory before this one.
    pub is_first: bool,
}

impl Memories {
    pub fn new(store: Arc<Store>, settings: &Settings, metrics: Arc<Metrics>) -> Self {
        Self {
            store,
            retentions: Retentions::of(&settings.records),
            assume_durable: settings.store.assume_durable,
            is_read_only: settings.store.is_read_only,
            seen: Mutex::default(),
            metrics,
            loss_lines: Throttle::default(),
        }
    }

    /// None if another shard has shown a later moment since.
    pub fn last_seen(&self, address: &Address) -> Option<Arc<Remembered>> {
        let shard = self.store.shard_of(address).id;
        let seen = self.seen.lock();
        let is_current = |last: &&Arc<Remembered>| last.memory.moment.since >= seen.latest.since;
        seen.shards.get(&shard).filter(is_current).cloned()
    }

    /// The history that the store must have for a token with this mark to be good.
    pub fn history_for(&self, mark: History, address: &Address) -> History {
        let adopter = self
            .last_seen(address)
            .filter(|seen| seen.memory.has_adopted(mark));
        adopter.and_then(|seen| seen.shown.history).unwrap_or(mark)
    }

    pub async fn keep_fresh(self: Arc<Self>) {
        let mut failures = Failures::default();
        loop {
            sleep(REFRESH_INTERVAL).await;
            let failure = self.refresh().await.err();
            // An outage has its own log lines.
            failures.note(NAME, failure.filter(|_| self.store.is_up()));
        }
    }

    pub async fn refresh(&self) -> Result<Vec<Arc<Remembered>>, StoreError> {
        let shards = self.store.shards();
        join_all(shards.into_iter().map(|address| self.refresh_at(address)))
            .await
            .into_iter()
            .collect()
    }

    /// Brings the memory up to date with what a memory check has shown.
    pub async fn update(
        &self,
        address: Address,
        shown: &Shown,
        now: Millis,
    ) -> Result<Arc<Remembered>, StoreError> {
        let kept = Memory::decode(&shown.memory)?;
        let kept_moment = kept.as_ref().map(|kept| kept.moment);
        let mut memory = Memory::updated(kept, shown, now, self.assume_durable);
        // A Cluster's slot can bring its losses to any shard, so each takes the latest moment of them all.
        let latest = self.seen.lock().latest;
        if latest.since > memory.moment.since {
            memory.start_again(latest);
        }
        let good_until = if self.is_read_only {
            0
        } else {
            memory.note_in_use(&self.retentions, now)
        };

        let encoded = memory.encode();
        let is_stored = encoded == shown.memory
            || self.is_read_only
            || self.write(address, shown, &encoded).await?;
        let remembered = Arc::new(Remembered {
            memory,
            shown: Arc::new(Shown {
                memory: encoded,
                ..shown.clone()
            }),
            good_until,
            is_first: kept_moment.is_none(),
        });
        // If another call wrote first, this memory is still true, so an answer may rest on it. But a write that it
        // guards fails, and comes back with the other one.
        if is_stored {
            self.note(&address, kept_moment, &remembered);
        }
        Ok(remembered)
    }

    /// The last step of a migration to this store.
    pub async fn inherit(&self, source: &Self) -> Result<(), StoreError> {
        let sources: Vec<_> = source
            .refresh()
            .await?
            .iter()
            .map(|shard| shard.memory.clone())
            .collect();
        for address in self.store.shards() {
            let own = self.refresh_at(address).await?;
            let mut memory = own.memory.clone();
            memory.inherit(&sources);
            if !self.write(address, &own.shown, &memory.encode()).await? {
                return Err(StoreError::Unavailable("the target is in use".into()));
            }
        }
        Ok(())
    }

    async fn refresh_at(&self, address: Address) -> Result<Arc<Remembered>, StoreError> {
        let reply = self
            .store
            .apply_unmetered(Op::new(address, Action::Peek).with(MemoryCheck::Look))
            .await?;
        let shown = reply.shown.ok_or(StoreError::Unreadable)?;
        self.update(address, &shown, reply.now).await
    }

    async fn write(
        &self,
        address: Address,
        over: &Shown,
        memory: &[u8],
    ) -> Result<bool, StoreError> {
        let action = Action::Remember {
            over: over.memory.clone(),
            memory: memory.into(),
        };
        let reply = self
            .store
            .apply_unmetered(Op::new(address, action).with(MemoryCheck::Look))
            .await?;
        Ok(matches!(reply.outcome, Outcome::Applied { .. }))
    }

    fn note(&self, address: &Address, kept: Option<Moment>, remembered: &Arc<Remembered>) {
        let (shard, moment) = (self.store.shard_of(address).id, remembered.memory.moment);
        let mut seen = self.seen.lock();
        let seen_before = seen.shards.insert(shard, remembered.clone());
        if moment.since <= seen.latest.since {
            return;
        }
        seen.latest = moment;
        self.metrics
            .store_remembers_since
            .set(moment.since as f64 / 1000.0);
        // A store's first moment is no loss.
        let before = seen_before.map(|before| before.memory.moment).or(kept);
        if before.is_some_and(|before| before != moment) {
            self.tell_of_loss(moment);
        }
    }

    fn tell_of_loss(&self, moment: Moment) {
        self.metrics.store_losses.inc();
        if self.loss_lines.is_due() {
            let since =
                humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(moment.since));
            error!(cause = moment.cause.describe(), remembers_since = %since, "the store may have lost records");
        }
    }
}
