//! Keeps the gauges of open grants fresh, so that a scrape only reads them, and sweeps the index a piece at a time.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::StreamExt;
use tokio::time::sleep;

use super::open_grants::{OpenGrant, Purpose, check, check_all};
use crate::{
    background::Failures,
    store::{IndexEntry, Store, StoreError},
    telemetry::Metrics,
};

pub const NAME: &str = "the count of open grants";
const ENTRIES_IN_A_SWEEP: usize = 1000;
/// While the count stands still, so that grants which stay open cost an idle instance little.
const ENTRIES_IN_A_QUIET_SWEEP: usize = 8;
/// The recount rests this many times as long as it worked, within the bounds below.
const REST_FACTOR: u32 = 200;
const REST: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(15));
/// On a Cluster, a count asks each slot that has an open grant. So an idle instance counts that much more rarely.
const IDLE_REST_FOR_EACH_GRANT: Duration = Duration::from_secs(2);

struct Recount {
    store: Arc<Store>,
    metrics: Arc<Metrics>,
    swept_until: Option<IndexEntry>,
    /// There are open grants, and as many as in the round before.
    is_quiet: bool,
    counted_at: Instant,
    /// None if the last count found no open grant.
    oldest: Option<IndexEntry>,
    /// A failure that this round went past, so that it hides no other grant.
    passed_over: Option<StoreError>,
}

pub async fn keep(store: Arc<Store>, metrics: Arc<Metrics>) {
    let mut recount = Recount {
        store,
        metrics,
        swept_until: None,
        is_quiet: false,
        counted_at: Instant::now(),
        oldest: None,
        passed_over: None,
    };
    let mut failures = Failures::default();
    loop {
        let started = Instant::now();
        let failure = recount.take().await.err().or(recount.passed_over.take());
        recount.is_quiet &= failure.is_none();
        let rest = if failure.is_some() {
            REST.0
        } else if recount.is_quiet {
            REST.1
        } else {
            (started.elapsed() * REST_FACTOR).clamp(REST.0, REST.1)
        };
        // An outage has its own log lines. The gauges keep their last values through it.
        if recount.store.is_up() {
            failures.note(NAME, failure);
        }
        sleep(rest).await;
    }
}

impl Recount {
    async fn take(&mut self) -> Result<(), StoreError> {
        if self.may_skip_the_count() && self.follow_the_oldest().await? {
            return Ok(());
        }
        let before = self.metrics.open_grants.get() as u64;
        let count = self.count().await?;
        self.is_quiet = count > 0 && count == before;
        self.counted_at = Instant::now();
        if count == 0 {
            self.show_oldest(None);
            return Ok(());
        }
        let oldest = self.find_the_oldest().await?;
        self.show_oldest(oldest);
        self.sweep().await?;
        self.count().await.map(drop)
    }

    fn may_skip_the_count(&self) -> bool {
        let rest = IDLE_REST_FOR_EACH_GRANT * self.metrics.open_grants.get() as u32;
        let has_changed_grants = self.store.take_has_changed_grants();
        self.is_quiet
            && !has_changed_grants
            && self.store.shards().len() > 1
            && self.counted_at.elapsed() < rest
    }

    /// Keeps the age true with one read, since an alert rests on it. Says whether that grant is still open.
    async fn follow_the_oldest(&mut self) -> Result<bool, StoreError> {
        let Some(entry) = self.oldest.clone() else {
            return Ok(false);
        };
        let checked = check(&self.store, entry.clone(), Purpose::Gauges).await?;
        // One that has been granted again may no longer be the oldest.
        let Some(oldest) = checked.filter(|open| open.granted_at <= entry.since) else {
            return Ok(false);
        };
        self.show_oldest(Some(oldest));
        Ok(true)
    }

    fn show_oldest(&mut self, oldest: Option<OpenGrant>) {
        let age = oldest.as_ref().map_or(0, OpenGrant::age);
        self.metrics.oldest_open_grant_age.set((age / 1000) as i64);
        self.oldest = oldest.map(|oldest| oldest.entry);
    }

    async fn count(&self) -> Result<u64, StoreError> {
        let count = self.store.count_open().await?;
        self.metrics.open_grants.set(count as i64);
        Ok(count)
    }

    async fn find_the_oldest(&mut self) -> Result<Option<OpenGrant>, StoreError> {
        // The first entry is usually still open.
        let (mut after, mut page) = (None, 1);
        loop {
            let entries = self.store.list_open(after.as_ref(), page).await?;
            after = entries.get(page - 1).cloned();
            page = ENTRIES_IN_A_SWEEP;
            let mut checked = check_all(&self.store, entries, Purpose::Gauges);
            while let Some(still_open) = checked.next().await {
                match still_open {
                    Ok(Some(oldest)) => return Ok(Some(oldest)),
                    Ok(None) => {}
                    Err(error) => self.passed_over = Some(error),
                }
            }
            if after.is_none() {
                return Ok(None);
            }
        }
    }

    /// Goes on for as long as it finds much to remove, so it keeps up with any rate of expiry.
    async fn sweep(&mut self) -> Result<(), StoreError> {
        let mut page = match self.is_quiet {
            true => ENTRIES_IN_A_QUIET_SWEEP,
            false => ENTRIES_IN_A_SWEEP,
        };
        loop {
            let entries = self
                .store
                .list_open(self.swept_until.as_ref(), page)
                .await?;
            self.swept_until = entries.get(page - 1).cloned();
            let checked: Vec<_> = check_all(&self.store, entries, Purpose::Gauges)
                .collect()
                .await;
            let removed = checked
                .iter()
                .filter(|still_open| matches!(still_open, Ok(None)))
                .count();
            self.passed_over = checked
                .into_iter()
                .find_map(Result::err)
                .or(self.passed_over.take());
            if self.swept_until.is_none() || removed < page / 4 {
                return Ok(());
            }
            page = ENTRIES_IN_A_SWEEP;
        }
    }
}
