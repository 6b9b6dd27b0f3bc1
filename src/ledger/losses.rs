//! Notices when the store has lost writes that it confirmed.
//!
//! A store loses either everything or its newest writes. So it is enough to read the newest [`Witness`] of
//! each shard again every second. Older ones are read when that one has changed or expired, and to date a loss.

use std::{
    collections::HashMap,
    mem,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use futures_util::future::join_all;
use tokio::time::sleep;

use super::witness::{Fate, Witness};
use crate::{
    store::{Millis, Source, Store},
    telemetry::{Loss, Metrics},
};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const MAX_WITNESSES: usize = 64;
/// A full series keeps this many of its newest, in case the very newest are written again.
const NEWEST_KEPT: usize = 8;

/// Witnesses in the order of their writes.
#[derive(Default)]
struct Series {
    witnesses: Vec<Witness>,
    /// The store may have been emptied while these were written, which only the first would show.
    is_new: bool,
}

enum Finding {
    Whole(Series),
    Unknown(Series),
    /// With the first write that is gone.
    Loss(Loss, Witness),
}

/// What each connection has confirmed since the last check. Writes may have been lost between two connections.
#[derive(Default)]
pub struct Losses(Mutex<Vec<(Source, Series)>>);

impl Losses {
    pub fn note(&self, source: Source, witness: Witness) {
        let mut new = self.new_series();
        match new.iter_mut().rfind(|(known, _)| *known == source) {
            Some((_, series)) => series.add(witness),
            None => new.push((source, Series { witnesses: vec![witness], is_new: true })),
        }
    }

    pub async fn watch(self: Arc<Self>, store: Arc<Store>, metrics: Arc<Metrics>) {
        let mut watched = Vec::new();
        loop {
            sleep(CHECK_INTERVAL).await;
            watched.extend(mem::take(&mut *self.new_series()).into_iter().map(|(_, series)| series));
            let findings = join_all(watched.drain(..).map(|series: Series| series.check(&store))).await;

            let (mut by_shard, mut losses) = (HashMap::<_, Series>::new(), Vec::new());
            for finding in findings {
                match finding {
                    Finding::Whole(series) => {
                        let Some(newest) = series.witnesses.last() else { continue };
                        by_shard.entry(store.shard_of(&newest.address)).or_default().join(series);
                    }
                    Finding::Unknown(series) => watched.push(series),
                    Finding::Loss(mut loss, first_lost) => {
                        let survivors = by_shard.get(&store.shard_of(&first_lost.address));
                        loss.from = loss.from.or_else(|| survivors?.last_before(&first_lost));
                        losses.push(loss);
                    }
                }
            }
            // One event can end several series, and is told once, with the widest window.
            if let Some(loss) = losses.into_iter().min_by_key(|loss| loss.from) {
                loss.tell(&metrics);
            }
            watched.extend(by_shard.into_values());
        }
    }

    fn new_series(&self) -> MutexGuard<'_, Vec<(Source, Series)>> {
        self.0.lock().expect("nothing panics under this lock")
    }
}

impl Series {
    fn add(&mut self, witness: Witness) {
        if self.witnesses.len() == MAX_WITNESSES {
            self.thin_out();
        }
        self.witnesses.push(witness);
    }

    fn join(&mut self, other: Self) {
        let mut all = mem::take(&mut self.witnesses);
        all.extend(other.witnesses);
        all.sort_by_key(|witness| witness.written_at);
        all.into_iter().for_each(|witness| self.add(witness));
    }

    fn last_before(&self, other: &Witness) -> Option<Millis> {
        self.witnesses.iter().map(|witness| witness.written_at).rfind(|time| *time <= other.written_at)
    }

    /// Drops every other one of the older witnesses. One stays if it outlives all that follow it.
    fn thin_out(&mut self) {
        let mut latest_expiry = 0;
        for place in (1..MAX_WITNESSES).rev() {
            let kept_until = self.witnesses[place].kept_until;
            if place % 2 == 1 && place < MAX_WITNESSES - NEWEST_KEPT && kept_until <= latest_expiry {
                self.witnesses.remove(place);
            }
            latest_expiry = latest_expiry.max(kept_until);
        }
        if self.witnesses.len() == MAX_WITNESSES {
            self.witnesses.remove(1);
        }
    }

    async fn check(self, store: &Store) -> Finding {
        let ends = self.witnesses.first().filter(|_| self.is_new).into_iter().chain(self.witnesses.last());
        let fates = join_all(ends.map(|witness| witness.fate(store))).await;
        if fates.iter().all(|fate| matches!(fate, Fate::Kept)) {
            Finding::Whole(self)
        } else if fates.iter().all(|fate| matches!(fate, Fate::NoAnswer)) {
            Finding::Unknown(self)
        } else {
            self.check_each(store).await
        }
    }

    async fn check_each(self, store: &Store) -> Finding {
        let fates = join_all(self.witnesses.iter().map(|witness| witness.fate(store))).await;
        let (mut left, mut from) = (Self::default(), None);
        for (witness, fate) in self.witnesses.iter().zip(&fates) {
            match *fate {
                Fate::Kept => {
                    from = Some(witness.written_at);
                    left.add(*witness);
                }
                Fate::Changed(as_it_is_now) => left.add(as_it_is_now),
                Fate::Spent | Fate::NoAnswer => {}
                Fate::Lost { noticed_at } => {
                    let cause = "it was emptied, or has gone back in time";
                    return Finding::Loss(Loss { cause, from, until: noticed_at }, *witness);
                }
            }
        }
        if fates.iter().any(|fate| matches!(fate, Fate::NoAnswer)) {
            Finding::Unknown(self)
        } else {
            Finding::Whole(left)
        }
    }
}
