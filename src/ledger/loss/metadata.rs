//! What a store notes about its own past. It follows from what the store shows and from no setting, so an instance
//! that trusts the store hides nothing from one that does not.
//!
//! It is stored as `version: 1 byte | revision: 8 random bytes | JSON`, with the names below. Times are milliseconds
//! since 1970. A *blank* has no JSON, and stands for no metadata.

use serde::{Deserialize, Serialize};

use super::retentions::RetentionsUsed;
use crate::store::{
    History, METADATA_REVISION_BYTES, Millis, Observation, Origin, Replicas, StoreError,
};

const VERSION: u8 = 3;
/// A noted time that is further ahead than this came from a wrong clock. A smaller error passes by itself, and
/// moving the moment back for it could hide a loss.
const MOST_NOTED_AHEAD: Millis = 60_000;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Metadata {
    pub losses: Losses,
    pub retentions: RetentionsUsed,
    /// Whether a key without `first_sent_at` has ever been taken.
    pub has_served_plain_keys: bool,
    // What the store showed when this was written. A replica has its own copy of that, however long it is away.
    history: Option<String>,
    evictions: u64,
    timeline: Option<u32>,
    replicas: Replicas,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Losses {
    pub moment: Moment,
    /// The same for an instance with `store.assume_durable`, to which a new history is no loss.
    moment_if_durable: Moment,
    /// The last promotion of a replica that may have lacked writes.
    pub promoted_at: Option<Millis>,
}

/// The store has lost nothing that was written from then on.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Moment {
    pub since: Millis,
    pub cause: Cause,
}

/// Why the store does not remember further back.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Cause {
    #[default]
    New,
    History,
    Eviction,
    Migration,
    Clock,
}

impl Cause {
    pub fn describe(self) -> &'static str {
        match self {
            Self::New => "the store, or a shard of its Cluster, was new or emptied",
            Self::History => "the store was restarted, promoted or restored",
            Self::Eviction => {
                "Redis evicted keys, and no key is granted for as long as it evicts; \
                 give it more memory, and set maxmemory-policy noeviction"
            }
            Self::Migration => "the records were migrated from another store",
            Self::Clock => "the store's clock was ahead, and has been set back",
        }
    }
}

impl Metadata {
    /// The metadata that is true of the store as it shows itself now. `last_seen` is this instance's own copy.
    pub fn updated(
        kept: Option<&Self>,
        last_seen: Option<&Self>,
        observation: &Observation,
        now: Millis,
    ) -> Self {
        let history = observation.history.map(History::to_text);
        let is_new_history = kept.is_none_or(|kept| kept.history != history);
        let mut metadata = kept.cloned().unwrap_or_default();

        if metadata.losses.are_from_a_wrong_clock(now)
            || is_far_ahead(metadata.retentions.noted_until(), now)
        {
            metadata.set_back_to(now);
        }
        let losses = &mut metadata.losses;
        match kept {
            None => losses.start_again(Cause::New, now),
            Some(kept) if kept.evictions != observation.evictions => {
                losses.start_again(Cause::Eviction, now)
            }
            Some(_) => {}
        }
        if is_new_history {
            let cause = kept.map_or(Cause::New, |_| Cause::History);
            losses
                .moment
                .move_on_to(Moment::after(now + observation.overlap, cause));
            // The replica may have left before its primary noted that it no longer waited for it.
            if kept
                .into_iter()
                .chain(last_seen)
                .any(|before| before.may_have_lost_by(observation.origin))
            {
                losses.promoted_at = Some(now);
            }
        }
        Self {
            history,
            evictions: observation.evictions,
            timeline: match observation.origin {
                Origin::Timeline(timeline) => Some(timeline),
                _ => None,
            },
            replicas: observation.durability.replicas,
            ..metadata
        }
    }

    /// Whether a history of this origin began with a promotion that may have lost writes.
    fn may_have_lost_by(&self, origin: Origin) -> bool {
        let was_promoted = match origin {
            Origin::NoPromotion => false,
            Origin::Promotion => true,
            Origin::Unclear => self.replicas == Replicas::NotAwaited,
            Origin::Timeline(present) => self.timeline.is_some_and(|noted| noted < present),
        };
        was_promoted && self.replicas != Replicas::AllAwaited
    }

    /// Records may have expired early while the clock was ahead, so this is a loss too.
    fn set_back_to(&mut self, now: Millis) {
        self.losses = Losses {
            promoted_at: self.losses.promoted_at.map(|time| time.min(now)),
            ..Losses::default()
        };
        self.losses.start_again(Cause::Clock, now);
        self.retentions.set_back_to(now);
    }

    /// None if the store has none.
    pub fn decode(stored: &[u8]) -> Result<Option<Self>, StoreError> {
        let metadata = match stored.first() {
            None => return Ok(None),
            Some(&VERSION) if stored.len() == METADATA_REVISION_BYTES => return Ok(None),
            Some(1) => Self::from_version_1(stored),
            Some(b'{') => Self::from_version_2(stored),
            Some(&VERSION) => stored
                .get(METADATA_REVISION_BYTES..)
                .and_then(|json| serde_json::from_slice(json).ok()),
            Some(_) => None,
        };
        metadata.map(Some).ok_or(StoreError::MetadataUnreadable)
    }

    pub fn is_in_an_earlier_format(stored: &[u8]) -> bool {
        stored.first().is_some_and(|version| *version != VERSION)
    }

    /// None if this is what is stored already.
    pub fn encode_over(&self, stored: &[u8]) -> Option<Vec<u8>> {
        let json = serde_json::to_vec(self).expect("its keys are text");
        if stored.get(METADATA_REVISION_BYTES..) == Some(&json) {
            return None;
        }
        Some([Self::new_blank(), json].concat())
    }

    pub fn new_blank() -> Vec<u8> {
        let revision: [u8; METADATA_REVISION_BYTES - 1] = rand::random();
        [&[VERSION][..], &revision].concat()
    }

    /// After its version, it has the moment in 6 bytes, a byte that is not used, and the history after a length byte.
    fn from_version_1(stored: &[u8]) -> Option<Self> {
        let &[_, a, b, c, d, e, f, _, _, ref history @ ..] = stored else {
            return None;
        };
        let since = Millis::from_be_bytes([0, 0, a, b, c, d, e, f]);
        Some(Self {
            losses: Losses::at(Moment {
                since,
                cause: Cause::New,
            }),
            history: history.try_into().ok().map(|mark| History(mark).to_text()),
            ..Self::default()
        })
    }

    fn from_version_2(stored: &[u8]) -> Option<Self> {
        #[derive(Deserialize)]
        struct Version2 {
            #[serde(flatten)]
            moment: Moment,
            history: Option<String>,
            evictions: u64,
            retentions: RetentionsUsed,
        }
        let old: Version2 = serde_json::from_slice(stored).ok()?;
        Some(Self {
            losses: Losses::at(old.moment),
            retentions: old.retentions,
            history: old.history,
            evictions: old.evictions,
            ..Self::default()
        })
    }
}

impl Losses {
    fn at(moment: Moment) -> Self {
        Self {
            moment,
            moment_if_durable: moment,
            promoted_at: None,
        }
    }

    pub fn moment_for(self, assume_durable: bool) -> Moment {
        if assume_durable {
            self.moment_if_durable
        } else {
            self.moment
        }
    }

    /// For a loss that no durability rules out.
    pub fn start_again(&mut self, cause: Cause, now: Millis) {
        self.include(Self::at(Moment::after(now, cause)));
    }

    pub fn include(&mut self, other: Self) {
        self.moment.move_on_to(other.moment);
        self.moment_if_durable.move_on_to(other.moment_if_durable);
        self.promoted_at = self.promoted_at.max(other.promoted_at);
    }

    pub fn are_from_a_wrong_clock(self, now: Millis) -> bool {
        is_far_ahead(self.moment.since.max(self.promoted_at.unwrap_or(0)), now)
    }
}

impl Moment {
    /// A write in that same millisecond may be lost too.
    fn after(time: Millis, cause: Cause) -> Self {
        Self {
            since: time + 1,
            cause,
        }
    }

    fn move_on_to(&mut self, other: Self) {
        if other.since >= self.since {
            *self = other;
        }
    }
}

fn is_far_ahead(time: Millis, now: Millis) -> bool {
    time > now + MOST_NOTED_AHEAD
}
