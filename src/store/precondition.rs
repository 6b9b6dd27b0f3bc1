//! What a store shows of its own past, and how an op can depend on that. The stores only keep and compare it:
//! ledger/loss has the rules.

use std::{ops::RangeInclusive, sync::Arc};

use serde::{Deserialize, Serialize};

use super::Millis;

/// Metadata starts with this many bytes that change with each write of it.
pub const METADATA_REVISION_BYTES: usize = 9;

/// Names an unbroken run of a store's data. A store that may have gone back in time has another one.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct History(pub [u8; 5]);

impl History {
    pub fn to_text(self) -> String {
        hex::encode(self.0)
    }
}

/// The store checks it in one step with the op's action. If it fails, the op only reads.
#[derive(Clone)]
pub enum Precondition {
    None,
    /// The store has this history.
    History(History),
    /// Always holds, and has the result carry an [`Observation`].
    Look,
    /// The store still shows what was `seen`, and its clock is within the range. The result says what is shown.
    AsSeen {
        seen: Arc<Observation>,
        clock: RangeInclusive<Millis>,
    },
}

#[derive(Clone, Default, PartialEq)]
pub struct Observation {
    /// None if the store hides it.
    pub history: Option<History>,
    pub origin: Origin,
    /// Names a Redis process that has never been a replica, so that its data has only ever gone forward.
    pub process: Option<String>,
    /// On a Cluster, the shard's lowest and highest slot, which hold its metadata.
    pub slots: Option<(u16, u16)>,
    /// Redis's count of evicted keys.
    pub evictions: u64,
    /// How long a former primary may go on granting after this one has first been used.
    pub overlap: Millis,
    pub durability: Durability,
    /// What `Action::Remember` last wrote on this shard. Empty if there is nothing.
    pub metadata: Vec<u8>,
}

/// How the present history began.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Origin {
    #[default]
    NoPromotion,
    Promotion,
    /// Redis cannot tell a restart from a replica that was restarted, and promoted before or after that.
    Unclear,
    /// PostgreSQL's timeline, which rises with each promotion.
    Timeline(u32),
    /// The SQLite file has fewer commits than it once had.
    Restore,
}

/// What the last inspection of the server found.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Durability {
    /// Present if it can lose writes that it has confirmed: what was seen, as a clause that starts with "it".
    pub loses_writes: Option<&'static str>,
    pub replicas: Replicas,
}

/// It is stored in the metadata, with these names.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Replicas {
    #[default]
    None,
    AllAwaited,
    NotAwaited,
}

impl Precondition {
    pub fn shows_metadata(&self) -> bool {
        matches!(self, Self::Look | Self::AsSeen { .. })
    }

    pub fn names_another_history(&self, of_the_store: Option<History>) -> bool {
        matches!(self, Self::History(named) if Some(*named) != of_the_store)
    }

    /// For a store that checks it in Rust. Redis does the same in lua/batch.lua, and PostgreSQL in sql/run.sql.
    pub fn holds(&self, observation: &Observation, now: Millis) -> bool {
        match self {
            Self::None | Self::Look => true,
            Self::History(named) => observation.history == Some(*named),
            Self::AsSeen { seen, clock } => {
                seen.history == observation.history
                    && seen.evictions == observation.evictions
                    && seen.durability == observation.durability
                    && seen.metadata_revision() == observation.metadata_revision()
                    && clock.contains(&now)
            }
        }
    }
}

impl Replicas {
    pub const NOT_AWAITED: &str = "it has replicas that are not waited for";

    pub fn of(is_any_left_out: bool, is_any_awaited: bool) -> Self {
        match (is_any_left_out, is_any_awaited) {
            (true, _) => Self::NotAwaited,
            (false, true) => Self::AllAwaited,
            (false, false) => Self::None,
        }
    }
}

impl Observation {
    pub fn metadata_revision(&self) -> &[u8] {
        let revision = self.metadata.get(..METADATA_REVISION_BYTES);
        revision.unwrap_or(&self.metadata)
    }
}
