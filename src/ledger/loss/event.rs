//! Names what has happened to a shard since its metadata was last written.

#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

use super::metadata::Metadata;
use crate::store::{History, Millis, Observation, Origin, Replicas};

/// Something that may have cost records. Of two names for one event, the later one in this list says more, and wins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// There is no metadata, and no instance is known to have seen any.
    #[default]
    #[serde(rename = "new")]
    Created,
    /// A new history with no sign of a loss. A restore can look like this too.
    #[serde(rename = "history")]
    Restarted,
    /// A new history that may have begun on a replica which lacked writes.
    Promoted,
    /// The store lacks something that it once confirmed.
    GoneBack,
    /// The metadata that an instance has seen is gone.
    Emptied,
    #[serde(rename = "eviction")]
    Evicted,
    #[serde(rename = "clock")]
    ClockSetBack,
    /// A command causes each of these two.
    #[serde(rename = "migration")]
    Migrated,
    Repaired,
}

/// What an instance has seen of a shard before.
#[derive(Clone, Copy, Default)]
pub struct Earlier<'a> {
    pub metadata: Option<&'a Metadata>,
    /// On a Cluster, the slots that it was read from.
    pub slots: Option<(u16, u16)>,
    /// The newest record that the store had shown it is missing now, or is older.
    pub has_lost_last_record: bool,
}

pub fn events(
    stored: Option<&Metadata>,
    earlier: Earlier<'_>,
    seen: &Observation,
    now: Millis,
) -> Vec<Event> {
    let Some(stored) = stored else {
        let had_data = had_metadata_here(earlier, seen) || earlier.has_lost_last_record;
        return vec![if had_data {
            Event::Emptied
        } else {
            Event::Created
        }];
    };

    let has_restarted = has_restarted(stored, seen);
    let is_promoted = has_restarted && may_be_a_lagging_replica(stored, seen.origin);
    let has_gone_back = is_older_than_own_copy(stored, earlier, seen)
        || earlier.has_lost_last_record
        || has_restarted && seen.origin == Origin::Restore;
    // Redis counts its evictions from zero after a restart.
    let evictions_before = if has_restarted { 0 } else { stored.evictions };
    let has_evicted = seen.evictions != evictions_before;
    let signs = [
        (Event::ClockSetBack, stored.is_from_a_wrong_clock(now)),
        (Event::Restarted, has_restarted && !is_promoted),
        (Event::Promoted, is_promoted),
        (Event::GoneBack, has_gone_back),
        (Event::Evicted, has_evicted),
    ];
    signs
        .into_iter()
        .filter_map(|(event, has_happened)| has_happened.then_some(event))
        .collect()
}

/// A Cluster's metadata moves with its slots, so another server or other slots may never have had any.
fn had_metadata_here(earlier: Earlier<'_>, seen: &Observation) -> bool {
    earlier.metadata.is_some_and(|copy| {
        seen.slots.is_none() || earlier.slots == seen.slots && !has_new_history(copy, seen)
    })
}

/// On a Cluster, a slot that moves can bring an older copy, or that of another shard.
fn is_older_than_own_copy(stored: &Metadata, earlier: Earlier<'_>, seen: &Observation) -> bool {
    seen.slots.is_none()
        && earlier
            .metadata
            .is_some_and(|copy| !stored.may_follow(copy))
}

fn has_new_history(metadata: &Metadata, seen: &Observation) -> bool {
    metadata.history != seen.history.map(History::to_text)
}

/// Redis also begins a new history when its first replica attaches, which leaves its data as it is.
fn has_restarted(stored: &Metadata, seen: &Observation) -> bool {
    let is_same_process = seen.process.is_some() && stored.process == seen.process;
    has_new_history(stored, seen) && !is_same_process
}

/// A promoted replica has its own copy of what its primary noted about it, however long it was away.
fn may_be_a_lagging_replica(stored: &Metadata, origin: Origin) -> bool {
    let had_lagging_replica = stored.replicas == Replicas::NotAwaited;
    match origin {
        Origin::NoPromotion | Origin::Restore => false,
        Origin::Promotion => stored.replicas != Replicas::AllAwaited,
        Origin::Unclear => had_lagging_replica,
        // Patroni promotes a lone server at each start.
        Origin::Timeline(present) => {
            had_lagging_replica && stored.timeline.is_some_and(|noted| noted < present)
        }
    }
}

impl Event {
    /// Whether writes are known to be gone.
    pub fn is_seen_loss(self) -> bool {
        matches!(self, Self::GoneBack | Self::Emptied | Self::Evicted)
    }

    /// Whether it stops keys without `first_sent_at`. A restart does not, since they are served only on a durable store.
    pub fn pauses_plain_keys(self) -> bool {
        self.is_seen_loss() || matches!(self, Self::Promoted | Self::Repaired)
    }

    /// Whether two shards of a Cluster can show these for one event. A restart can look like a promotion.
    pub fn is_alike(self, other: Self) -> bool {
        let is_a_start = |event| matches!(event, Self::Restarted | Self::Promoted);
        self == other || is_a_start(self) && is_a_start(other)
    }

    /// Whether an operator can know that it cost no record.
    pub fn may_be_harmless(self) -> bool {
        matches!(self, Self::Created | Self::Restarted | Self::Promoted)
    }

    /// Whether `store.assume_durable` says that it cost no record.
    pub fn is_harmless_if_durable(self) -> bool {
        matches!(self, Self::Restarted | Self::Promoted)
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::Created => "the store (or one shard of a Cluster) was new or emptied",
            Self::Restarted => "the store was restarted, promoted or restored",
            Self::Promoted => "a replica that was not waited for may have been promoted",
            Self::GoneBack => "the store lost writes that it had confirmed, as in a restore",
            Self::Emptied => "the store (or one shard of a Cluster) was emptied",
            Self::Evicted => {
                "Redis evicted keys, and no key is granted for as long as it evicts; \
                 give it more memory, and set maxmemory-policy noeviction"
            }
            Self::ClockSetBack => "the store's clock was ahead, and has been set back",
            Self::Migrated => "the records were migrated from another store",
            Self::Repaired => "the store's damaged metadata was replaced",
        }
    }
}
