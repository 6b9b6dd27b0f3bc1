//! Reads the metadata that earlier releases stored. Each function gives None for a damaged value.

use serde::Deserialize;

use super::Metadata;
use crate::{
    ledger::loss::{
        doubts::{Losses, Moment},
        event::Event,
        retentions::RetentionsUsed,
    },
    store::{History, Millis, Replicas},
};

/// After its version, it has the moment in 6 bytes, a byte that is not used, and the history after a length byte.
pub fn version_1(stored: &[u8]) -> Option<Metadata> {
    let &[_, a, b, c, d, e, f, _, _, ref history @ ..] = stored else {
        return None;
    };
    let moment = Moment {
        since: Millis::from_be_bytes([0, 0, a, b, c, d, e, f]),
        cause: Event::Created,
    };
    Some(Metadata {
        losses: Losses::lasting(moment, moment, None),
        history: history.try_into().ok().map(|mark| History(mark).to_text()),
        ..Metadata::default()
    })
}

/// It is JSON from its first byte on.
pub fn version_2(stored: &[u8]) -> Option<Metadata> {
    #[derive(Deserialize)]
    struct Version2 {
        #[serde(flatten)]
        moment: Moment,
        history: Option<String>,
        evictions: u64,
        retentions: RetentionsUsed,
    }
    let old: Version2 = serde_json::from_slice(stored).ok()?;
    Some(Metadata {
        losses: Losses::lasting(old.moment, old.moment, None),
        retentions: old.retentions,
        history: old.history,
        evictions: old.evictions,
        ..Metadata::default()
    })
}

pub fn version_3(json: &[u8]) -> Option<Metadata> {
    #[derive(Deserialize)]
    struct Version3 {
        losses: Losses3,
        retentions: RetentionsUsed,
        has_served_plain_keys: bool,
        history: Option<String>,
        evictions: u64,
        timeline: Option<u32>,
        replicas: Replicas,
    }
    #[derive(Deserialize)]
    struct Losses3 {
        moment: Moment,
        moment_if_durable: Moment,
        promoted_at: Option<Millis>,
    }
    let old: Version3 = serde_json::from_slice(json).ok()?;
    let losses = old.losses;
    Some(Metadata {
        losses: Losses::lasting(losses.moment, losses.moment_if_durable, losses.promoted_at),
        retentions: old.retentions,
        has_served_plain_keys: old.has_served_plain_keys,
        history: old.history,
        evictions: old.evictions,
        timeline: old.timeline,
        replicas: old.replicas,
        ..Metadata::default()
    })
}
