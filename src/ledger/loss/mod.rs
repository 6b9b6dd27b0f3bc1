//! Decides whether a token or key that looks free may have been used in a part of the past that the store has lost.
//!
//! A store cannot show a record that it has lost. But it shows its *history*, which changes whenever it may have gone
//! back in time. A token names the history that issued it, and is *void* in any other. That is all there is to tokens.
//!
//! A key names nothing, so each shard keeps *metadata* about its own losses. Read these in order:
//!
//! 1. [`event`]: names what has happened to the store, with [`last_record`] as one sign. All else follows from that.
//! 2. [`doubts`]: which keys an event puts in doubt, and how an operator's answer ends that.
//! 3. [`metadata`]: what is stored, with the [`retentions`] that have been in use.
//! 4. [`verdict`]: what follows for one key.
//! 5. [`detector`] keeps the metadata up to date, with what this instance has [`last_seen`].
//! 6. [`resume`] writes an operator's answer into it.
//!
//! A verdict rests on the metadata that was seen, so the write that follows has that metadata as its precondition.
//! [`report`] and [`summary`] only tell the operator.

mod detector;
mod doubts;
mod event;
mod last_record;
mod last_seen;
mod metadata;
mod report;
mod resume;
mod retentions;
mod summary;
mod verdict;

pub use detector::{LossDetector, SignOfLife};
pub use doubts::{Doubts, Moment, Pause};
pub use event::Event;
pub use last_record::{LastRecord, Sighting};
pub use resume::{NotResumed, Resumed};
pub use summary::LossSummary;
pub use verdict::{Key, MOST_AHEAD, Verdict};
