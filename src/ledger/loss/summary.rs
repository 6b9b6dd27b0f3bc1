//! The shards' metadata, taken together, for a start and for `idemtoken check`.

use std::sync::Arc;

use super::{doubts::Doubts, event::Event, metadata::Metadata, verdict::ShardView};
use crate::{ledger::Refusal, settings, store::Millis};

pub struct LossSummary {
    /// No shard had metadata.
    pub is_new: bool,
    /// Only for a store that is opened to be read, since any other has just been upgraded.
    pub is_in_an_earlier_format: bool,
    /// What has happened since the metadata was last written.
    pub new_event: Option<Event>,
    /// Present while a doubt reaches keys that are still within their retention.
    pub forgets_older_keys: Option<Doubts>,
    pub has_served_plain_keys: bool,
    pub refusal_of_plain_keys: Option<Refusal>,
}

impl LossSummary {
    pub fn of(shards: &[Arc<ShardView>], settings: &settings::Store, retention: Millis) -> Self {
        let any = |holds: &dyn Fn(&ShardView) -> bool| shards.iter().any(|view| holds(view));
        let refusal = |view: &Arc<ShardView>| view.takes_plain_keys(retention).err();
        let new_event = |view: &Arc<ShardView>| {
            let latest = view.doubts().latest;
            (view.doubts_before?.latest != latest).then_some(latest.cause)
        };
        let recent_doubts = shards
            .iter()
            .filter(|view| view.doubts().moment().since + retention > view.seen_at)
            .map(|view| view.doubts());
        Self {
            forgets_older_keys: recent_doubts.max_by_key(Doubts::moment),
            is_new: !any(&|view| view.doubts_before.is_some()),
            is_in_an_earlier_format: any(&|view| {
                Metadata::is_in_an_earlier_format(&view.observation.metadata)
            }),
            new_event: shards.iter().find_map(new_event),
            has_served_plain_keys: any(&|view| view.metadata.has_served_plain_keys),
            refusal_of_plain_keys: match settings.allow_key_loss {
                true => None,
                false => shards.iter().find_map(refusal),
            },
        }
    }
}
