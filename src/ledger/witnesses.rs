//! Notices when the store has lost writes that it confirmed.
//!
//! A store loses either everything or its newest writes. So it is enough to remember the newest write
//! that each connection confirmed, its *witness*, and to read that record again every second. This
//! stores nothing, and follows a record through failovers and resharding as any other read does.

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use futures_util::future::join_all;
use tokio::time::sleep;

use super::{Record, Stored, rules::RETIRED_ATTEMPTS_KEPT};
use crate::{
    store::{Action, Address, Millis, Op, Outcome, Snapshot, Source, Store},
    telemetry::{Loss, Metrics},
};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const MAX_TRAILS: usize = 64;
const MAX_SAMPLES: usize = 64;

/// A write that the store confirmed.
#[derive(Clone, PartialEq)]
pub struct Witness {
    pub address: Address,
    pub deed: Deed,
    pub written_at: Millis,
    pub kept_until: Millis,
}

/// What was written, and by which attempt.
#[derive(Clone, PartialEq)]
pub enum Deed {
    Granted(String),
    Released(String),
    Completed(String),
    Cancelled,
}

/// The witnesses of one connection, oldest first.
#[derive(Clone)]
struct Trail {
    source: Source,
    /// The last one shows a store that was emptied and then written to again. The others date a loss.
    samples: Vec<Witness>,
    newest: Witness,
}

enum Fate {
    Kept,
    Expired,
    Lost { noticed_at: Millis },
    NoAnswer,
}

#[derive(Default)]
pub struct Witnesses(Mutex<Vec<Trail>>);

impl Witnesses {
    pub fn note(&self, source: Source, witness: Witness) {
        let mut trails = self.trails();
        if let Some(trail) = trails.iter_mut().rfind(|trail| trail.source == source) {
            trail.newest = witness;
            return;
        }
        if trails.len() == MAX_TRAILS {
            trails.sort_by_key(|trail| trail.newest.written_at);
            trails.remove(0);
        }
        trails.push(Trail { source, samples: vec![witness.clone()], newest: witness });
    }

    pub async fn watch(self: Arc<Self>, store: Arc<Store>, metrics: Arc<Metrics>) {
        loop {
            sleep(CHECK_INTERVAL).await;
            let trails = self.trails().clone();
            let losses = join_all(trails.iter().map(|trail| self.check(trail, &store))).await;
            // One event can end several trails, and is told once, with the widest window.
            if let Some(loss) = losses.into_iter().flatten().min_by_key(|loss| loss.from) {
                loss.tell(&metrics);
            }
        }
    }

    async fn check(&self, trail: &Trail, store: &Store) -> Option<Loss> {
        let last_sample = trail.samples.last().filter(|sample| **sample != trail.newest);
        for witness in last_sample.into_iter().chain([&trail.newest]) {
            match fate(witness, store).await {
                Fate::Kept => {}
                Fate::NoAnswer => return None,
                Fate::Expired => self.update(trail.source, |samples| samples.retain(|sample| sample != witness)),
                Fate::Lost { noticed_at } => {
                    self.trails().retain(|other| other.source != trail.source);
                    let from = last_survivor_before(witness, trail, store).await;
                    return Some(Loss { cause: "it was emptied, or has gone back in time", from, until: noticed_at });
                }
            }
        }
        self.update(trail.source, |samples| add_sample(samples, &trail.newest));
        None
    }

    fn update(&self, source: Source, change: impl FnOnce(&mut Vec<Witness>)) {
        if let Some(trail) = self.trails().iter_mut().find(|trail| trail.source == source) {
            change(&mut trail.samples);
        }
    }

    fn trails(&self) -> MutexGuard<'_, Vec<Trail>> {
        self.0.lock().expect("nothing panics under this lock")
    }
}

/// When the list is full, every other sample goes, so older ones grow sparser.
fn add_sample(samples: &mut Vec<Witness>, witness: &Witness) {
    if samples.last() == Some(witness) {
        return;
    }
    if samples.len() == MAX_SAMPLES {
        *samples = samples.iter().step_by(2).cloned().collect();
    }
    samples.push(witness.clone());
}

async fn last_survivor_before(lost: &Witness, trail: &Trail, store: &Store) -> Option<Millis> {
    let earlier: Vec<_> = trail.samples.iter().filter(|sample| sample.written_at <= lost.written_at).collect();
    let fates = join_all(earlier.iter().map(|sample| fate(sample, store))).await;
    let before_the_loss = earlier.iter().zip(fates).take_while(|(_, fate)| !matches!(fate, Fate::Lost { .. }));
    before_the_loss.filter(|(_, fate)| matches!(fate, Fate::Kept)).map(|(sample, _)| sample.written_at).last()
}

async fn fate(witness: &Witness, store: &Store) -> Fate {
    let Ok(reply) = store.run_aside(Op::new(witness.address, Action::Peek)).await else { return Fate::NoAnswer };
    if reply.now >= witness.kept_until {
        return Fate::Expired;
    }
    let lost = Fate::Lost { noticed_at: reply.now };
    let Outcome::Found(Snapshot::Record { entry, expires_at }) = reply.outcome else { return lost };
    match Stored::decode(entry, expires_at) {
        Ok(stored) if witness.deed.is_remembered_by(&stored.record) => Fate::Kept,
        Ok(_) => lost,
        Err(_) => Fate::NoAnswer,
    }
}

impl Deed {
    /// Whether the record is this deed, or can have followed from it.
    fn is_remembered_by(&self, record: &Record) -> bool {
        let last = match record {
            Record::Granted(grant) | Record::Released(grant) | Record::Completed(grant) => grant,
            Record::Cancelled => return true,
        };
        let has_retired = |attempt| last.retired.contains(attempt) || last.retired.len() == RETIRED_ATTEMPTS_KEPT;
        match self {
            Self::Granted(attempt) => last.attempt == *attempt || has_retired(attempt),
            Self::Released(attempt) => has_retired(attempt),
            Self::Completed(attempt) => {
                let was_overridden = last.takeover && has_retired(attempt);
                was_overridden || matches!(record, Record::Completed(_)) && last.attempt == *attempt
            }
            Self::Cancelled => false,
        }
    }
}
