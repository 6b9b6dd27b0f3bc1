//! Decides whether a token or key that looks free may have been used in a part of the past that the store has lost.
//!
//! A store cannot show a record that it has lost. But it shows its *history*, which changes whenever it may have gone
//! back in time. A token names the history that issued it, and is *void* in any other. That is all there is to tokens.
//!
//! A key names nothing, so each shard keeps a *metadata* of its own losses. Read these in order:
//!
//! 1. [`metadata`]: what is noted there, and how that follows from what the store shows.
//! 2. [`retentions`]: the part of it that says how long records have been kept.
//! 3. [`verdict`]: what follows for one key.
//! 4. [`detector`]: keeps the metadata up to date. Only this one does I/O.
//!
//! A verdict rests on the metadata that was seen, so the write that follows has that metadata as its precondition.
//! [`report`] only tells the operator.

mod detector;
mod metadata;
mod report;
mod retentions;
mod verdict;

pub use detector::LossDetector;
pub use metadata::{Cause, Moment};
pub use report::LossSummary;
pub use verdict::{Key, MOST_AHEAD, Verdict};
