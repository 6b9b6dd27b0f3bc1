//! What a shard notes about its own past.
//!
//! It is stored as `version: 1 byte | revision: 8 random bytes | JSON`, with the names below. Times are milliseconds
//! since 1970. A *blank* has no JSON, and stands for no metadata.

mod earlier_formats;

use serde::{Deserialize, Serialize, de::IgnoredAny};

use super::{doubts::Losses, event::Event, retentions::RetentionsUsed};
use crate::store::{
    History, METADATA_REVISION_BYTES, Millis, Observation, Origin, Replicas, StoreError,
};

const VERSION: u8 = 4;
/// A noted time that is further ahead than this came from a wrong clock. A smaller error passes by itself, and
/// moving the moment back for it could hide a loss.
const MOST_NOTED_AHEAD: Millis = 60_000;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Metadata {
    /// How many times it has been written, so that an older copy can be told from a newer one.
    pub writes: u64,
    pub losses: Losses,
    pub retentions: RetentionsUsed,
    /// Only for alerts and `idemtoken check`. No answer to a call rests on it.
    pub has_served_plain_keys: bool,
    // What the store showed when this was written.
    pub history: Option<String>,
    pub process: Option<String>,
    pub evictions: u64,
    pub timeline: Option<u32>,
    pub replicas: Replicas,
}

impl Metadata {
    /// Takes in what has happened. `own_copy` is what this instance had seen before.
    pub fn note(
        &mut self,
        events: &[Event],
        own_copy: Option<&Self>,
        seen: &Observation,
        now: Millis,
    ) {
        for &event in events {
            match event {
                // Records may have expired early while the clock was ahead, so this is a loss too.
                Event::ClockSetBack => {
                    self.losses = self.losses.with_only_the_pause(now);
                    self.losses.add(event, now, 0);
                    self.retentions.set_back_to(now);
                }
                Event::GoneBack if self.has_open_doubt_since(own_copy) => {
                    self.losses.confirm_latest_as(event)
                }
                Event::Evicted => self.losses.add(event, now, 0),
                _ => self.losses.add(event, now, seen.overlap),
            }
        }
        self.history = seen.history.map(History::to_text);
        self.process.clone_from(&seen.process);
        self.evictions = seen.evictions;
        self.timeline = match seen.origin {
            Origin::Timeline(timeline) => Some(timeline),
            _ => None,
        };
        self.replicas = seen.durability.replicas;
    }

    /// If so, that doubt was noted after the store went back. Each instance that then finds the loss finds the same one.
    fn has_open_doubt_since(&self, own_copy: Option<&Self>) -> bool {
        let known = own_copy.map_or(0, |copy| copy.losses.all.latest.since);
        self.losses.all.latest.since > known && !self.losses.all.is_undone()
    }

    /// Whether this can be `earlier` itself, or have been written after it.
    pub fn may_follow(&self, earlier: &Self) -> bool {
        self.writes > earlier.writes || self == earlier
    }

    pub fn is_from_a_wrong_clock(&self, now: Millis) -> bool {
        let latest = self.losses.latest_time().max(self.retentions.noted_until());
        is_far_ahead(latest, now)
    }

    /// None if the store has none.
    pub fn decode(stored: &[u8]) -> Result<Option<Self>, StoreError> {
        let json = stored.get(METADATA_REVISION_BYTES..).unwrap_or_default();
        let metadata = match stored.first() {
            None => return Ok(None),
            Some(3 | &VERSION) if stored.len() == METADATA_REVISION_BYTES => return Ok(None),
            Some(1) => earlier_formats::version_1(stored),
            Some(b'{') => earlier_formats::version_2(stored),
            Some(3) => earlier_formats::version_3(json),
            Some(&VERSION) => serde_json::from_slice(json).ok(),
            Some(&version) if version > VERSION && is_json_object(json) => {
                return Err(StoreError::NewerMetadata);
            }
            Some(_) => None,
        };
        metadata.map(Some).ok_or(StoreError::DamagedMetadata)
    }

    pub fn is_in_an_earlier_format(stored: &[u8]) -> bool {
        stored.first().is_some_and(|version| *version != VERSION)
    }

    pub fn encode(&self) -> Vec<u8> {
        let json = serde_json::to_vec(self).expect("its keys are text");
        [Self::new_blank(), json].concat()
    }

    pub fn new_blank() -> Vec<u8> {
        let revision: [u8; METADATA_REVISION_BYTES - 1] = rand::random();
        [&[VERSION][..], &revision].concat()
    }
}

fn is_json_object(bytes: &[u8]) -> bool {
    bytes.starts_with(b"{") && serde_json::from_slice::<IgnoredAny>(bytes).is_ok()
}

pub fn is_far_ahead(time: Millis, now: Millis) -> bool {
    time > now + MOST_NOTED_AHEAD
}
