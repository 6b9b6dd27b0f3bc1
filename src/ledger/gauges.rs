//! Keeps the gauges of open grants fresh, so that a scrape only reads them, and sweeps the index a piece at a time.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::StreamExt;
use tokio::time::sleep;

use super::open_grants::{Purpose, check_all};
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

struct Recount {
    store: Arc<Store>,
    metrics: Arc<Metrics>,
    swept_until: Option<IndexEntry>,
    /// There are open grants, and as many as in the round before.
    is_quiet: bool,
    /// A failure that this round went past, so that it hides no other grant.
    passed_over: Option<StoreError>,
}

pub async fn keep(store: Arc<Store>, metrics: Arc<Metrics>) {
    let mut recount = Recount {
        store,
        metrics,
        swept_until: None,
        is_quiet: false,
        passed_over: None,
    };
    let mut failures = Failures::default();
    loop {
        let started = Instant::now();
        let failure = recount.take().await.err().or(recount.passed_over.take());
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
        let before = self.metrics.open_grants.get() as u64;
        let count = self.count().await?;
        self.is_quiet = count > 0 && count == before;
        if count == 0 {
            self.metrics.oldest_open_grant_age.set(0);
            return Ok(());
        }
        let oldest_age = self.oldest_age().await?;
        self.metrics
            .oldest_open_grant_age
            .set((oldest_age / 1000) as i64);
        self.sweep().await?;
        self.count().await.map(drop)
    }

    async fn count(&self) -> Result<u64, StoreError> {
        let count = self.store.count_open().await?;
        self.metrics.open_grants.set(count as i64);
        Ok(count)
    }

    async fn oldest_age(&mut self) -> Result<u64, StoreError> {
        // The first entry is usually still open.
        let (mut after, mut page) = (None, 1);
        loop {
            let entries = self.store.list_open(after.as_ref(), page).await?;
            after = entries.get(page - 1).cloned();
            page = ENTRIES_IN_A_SWEEP;
            let mut checked = check_all(&self.store, entries, Purpose::Gauges);
            while let Some(still_open) = checked.next().await {
                match still_open {
                    Ok(Some(oldest)) => return Ok(oldest.age()),
                    Ok(None) => {}
                    Err(error) => self.passed_over = Some(error),
                }
            }
            if after.is_none() {
                return Ok(0);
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
