//! What a store shows of its own past. The stores only keep and compare it: ledger/memory.rs has the rules.

use std::{ops::RangeInclusive, sync::Arc};

use super::{History, Millis};

/// Makes an op return what is [`Shown`], in one step with its action.
#[derive(Clone)]
pub enum MemoryCheck {
    Look,
    /// The op only reads unless the store still shows what was `seen`, and its clock is within the range.
    Guard {
        seen: Arc<Shown>,
        clock: RangeInclusive<Millis>,
    },
}

#[derive(Clone, Default, PartialEq)]
pub struct Shown {
    /// None if the store hides it.
    pub history: Option<History>,
    /// Redis's count of evicted keys.
    pub evictions: u64,
    /// How long a former primary may go on granting after this one has first been used.
    pub overlap: Millis,
    /// What `Action::Remember` last wrote on this shard. Empty if there is nothing.
    pub memory: Vec<u8>,
}
