//! Each store *remembers since* some moment: it has lost nothing that was written from then on.
//!
//! The moment is kept in the store. It starts again when it is missing, as in a new or emptied store, and when
//! the history has changed on a store that may go back in time.

use std::ops::RangeInclusive;

use super::Millis;

/// The latest time that fits the stored six bytes.
const END_OF_TIME: Millis = (1 << 48) - 1;

/// Makes an op bring the moment up to date and return it, in one step with its write.
#[derive(Clone)]
pub struct Recall {
    /// The op only reads unless the store remembers since this time or earlier,
    pub since: Millis,
    /// and unless the store's clock is within this range.
    pub clock: RangeInclusive<Millis>,
    /// The moment is moved into this range first, though never into the future. Its end has the last word.
    pub moment: RangeInclusive<Millis>,
}

impl Recall {
    /// Holds back no write.
    pub fn only() -> Self {
        Self::since(END_OF_TIME)
    }

    pub fn since(since: Millis) -> Self {
        Self {
            since,
            clock: 0..=END_OF_TIME,
            moment: 0..=END_OF_TIME,
        }
    }

    /// `kept` is None if the moment must start again. A write in this same millisecond may be lost too.
    pub fn moment_from(&self, kept: Option<Millis>, now: Millis) -> Millis {
        kept.unwrap_or(now + 1)
            .max((now + 1).min(*self.moment.start()))
            .min(*self.moment.end())
    }

    pub fn allows_write(&self, moment: Millis, now: Millis) -> bool {
        moment <= self.since && self.clock.contains(&now)
    }
}
