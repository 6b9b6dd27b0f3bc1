//! The witnesses of one connection or one shard, and what a check of them finds.

use std::mem;

use futures_util::future::join_all;

use super::witness::{Fate, Witness};
use crate::{
    store::{Millis, Store},
    telemetry::Loss,
};

const MAX_WITNESSES: usize = 64;
/// A full series keeps this many of its newest, in case the very newest are written again.
const NEWEST_KEPT: usize = 8;

/// Witnesses in the order of their writes.
#[derive(Default)]
pub struct Series {
    witnesses: Vec<Witness>,
    /// The store may have been emptied while these were written, which only the first would show.
    is_new: bool,
}

pub enum Finding {
    Whole(Series),
    Unknown(Series),
    /// With the newest write that is gone.
    Loss(Loss, Witness),
}

impl Series {
    pub fn new(first: Witness) -> Self {
        Self {
            witnesses: vec![first],
            is_new: true,
        }
    }

    pub fn newest(&self) -> Option<&Witness> {
        self.witnesses.last()
    }

    pub fn add(&mut self, witness: Witness) {
        if self.witnesses.len() == MAX_WITNESSES {
            self.thin_out();
        }
        self.witnesses.push(witness);
    }

    pub fn join(&mut self, other: Self) {
        let mut all = mem::take(&mut self.witnesses);
        all.extend(other.witnesses);
        all.sort_by_key(|witness| witness.written_at);
        all.into_iter().for_each(|witness| self.add(witness));
    }

    pub fn last_before(&self, other: &Witness) -> Option<Millis> {
        self.witnesses
            .iter()
            .map(|witness| witness.written_at)
            .rfind(|time| *time <= other.written_at)
    }

    /// Drops every other one of the older witnesses. One stays if it outlives all that follow it.
    fn thin_out(&mut self) {
        let mut latest_expiry = 0;
        for place in (1..MAX_WITNESSES).rev() {
            let kept_until = self.witnesses[place].kept_until;
            if place % 2 == 1 && place < MAX_WITNESSES - NEWEST_KEPT && kept_until <= latest_expiry
            {
                self.witnesses.remove(place);
            }
            latest_expiry = latest_expiry.max(kept_until);
        }
        if self.witnesses.len() == MAX_WITNESSES {
            self.witnesses.remove(1);
        }
    }

    pub async fn check(self, store: &Store) -> Finding {
        let ends = self
            .witnesses
            .first()
            .filter(|_| self.is_new && self.witnesses.len() > 1)
            .into_iter()
            .chain(self.witnesses.last());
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
                    let newest = fates
                        .iter()
                        .rposition(|fate| matches!(fate, Fate::Lost { .. }));
                    let newest_lost = newest.map_or(*witness, |place| self.witnesses[place]);
                    return Finding::Loss(
                        Loss {
                            cause,
                            from,
                            until: noticed_at,
                        },
                        newest_lost,
                    );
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
