//! Notices when the store has lost writes that it confirmed.
//!
//! A store loses either everything or its newest writes. So it is enough to read the newest [`Witness`] of
//! each shard again every second. Older ones are read when that one has changed or expired, and to date a loss.

use std::{collections::HashMap, mem, sync::Arc, time::Duration};

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::{
    series::{Finding, Series},
    witness::Witness,
};
use crate::{
    store::{Recall, Source, Store},
    telemetry::{Loss, Metrics},
};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const MAX_READ: usize = 16;

#[derive(Default)]
pub struct Losses(Mutex<Noted>);

#[derive(Default)]
struct Noted {
    /// What each connection has confirmed since the last check. Writes may be lost between two connections.
    written: Vec<(Source, Series)>,
    /// The last records that others wrote and we read. Their order is not known, so each is checked.
    read: Vec<Witness>,
}

impl Losses {
    pub fn note(&self, source: Source, witness: Witness) {
        let written = &mut self.0.lock().written;
        match written.iter_mut().rfind(|(known, _)| *known == source) {
            Some((_, series)) => series.add(witness),
            None => written.push((source, Series::new(witness))),
        }
    }

    pub fn note_read(&self, witness: Witness) {
        let read = &mut self.0.lock().read;
        if read.iter().all(|known| known.revision != witness.revision) {
            read.push(witness);
            read.drain(..read.len().saturating_sub(MAX_READ));
        }
    }

    pub async fn watch(self: Arc<Self>, store: Arc<Store>, metrics: Arc<Metrics>) {
        let mut watched = Vec::new();
        loop {
            sleep(CHECK_INTERVAL).await;
            // An idle store learns of a restart from this, and a loss is judged by it. Calls report an outage.
            store.remembers_since(Recall::only()).await.ok();
            watched.extend(
                mem::take(&mut self.0.lock().written)
                    .into_iter()
                    .map(|(_, series)| series),
            );
            let of_written = check_written(&mut watched, &store).await;
            // One event can end several series, and is told once, with the widest window.
            if let Some(loss) = of_written
                .into_iter()
                .min_by_key(|loss| loss.from)
                .or(self.check_read(&store).await)
            {
                store.remembers_since(Recall::only()).await.ok();
                loss.tell(&metrics);
            }
        }
    }

    async fn check_read(&self, store: &Store) -> Option<Loss> {
        let read = mem::take(&mut self.0.lock().read);
        let (mut left, mut lost) = (Vec::new(), None);
        for finding in join_all(
            read.into_iter()
                .map(|witness| Series::new(witness).check(store)),
        )
        .await
        {
            match finding {
                Finding::Whole(series) | Finding::Unknown(series) => {
                    left.extend(series.newest().copied())
                }
                Finding::Loss(loss, witness) => {
                    store.has_lost(witness.written_at, loss.until);
                    lost = Some(loss);
                }
            }
        }
        let newer = mem::replace(&mut self.0.lock().read, left);
        newer
            .into_iter()
            .for_each(|witness| self.note_read(witness));
        lost
    }
}

/// Checks each series, and joins those of one shard that are whole. The older series come first.
async fn check_written(watched: &mut Vec<Series>, store: &Store) -> Vec<Loss> {
    let (mut by_shard, mut losses) = (HashMap::<_, Series>::new(), Vec::new());
    for finding in join_all(watched.drain(..).map(|series| series.check(store))).await {
        match finding {
            Finding::Whole(series) => {
                let Some(newest) = series.newest() else {
                    continue;
                };
                by_shard
                    .entry(store.shard_of(&newest.address))
                    .or_default()
                    .join(series);
            }
            Finding::Unknown(series) => watched.push(series),
            Finding::Loss(loss, lost) => {
                store.has_lost(lost.written_at, loss.until);
                let survivors = by_shard.get(&store.shard_of(&lost.address));
                losses.push(Loss {
                    from: loss.from.or_else(|| survivors?.last_before(&lost)),
                    ..loss
                });
            }
        }
    }
    watched.splice(..0, by_shard.into_values());
    losses
}
