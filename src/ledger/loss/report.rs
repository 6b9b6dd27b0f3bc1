//! What an operator is told about losses: in the log, in the metrics and by `idemtoken check`. No answer rests on it.

use std::{
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use parking_lot::Mutex;
use tracing::{error, warn};

use super::{
    metadata::{Cause, Metadata, Moment},
    verdict::ShardView,
};
use crate::{
    ledger::Refusal,
    settings,
    store::Millis,
    telemetry::{Metrics, Throttle},
};

/// The shards' memories, taken together.
pub struct LossSummary {
    /// No shard had a metadata.
    pub is_new: bool,
    /// Only for a store that is opened to be read, since any other has just been upgraded.
    pub is_in_an_earlier_format: bool,
    /// Why the moment has moved, if it has.
    pub new_loss: Option<Cause>,
    pub has_served_plain_keys: bool,
    pub refusal_of_plain_keys: Option<Refusal>,
}

impl LossSummary {
    pub fn of(shards: &[Arc<ShardView>], settings: &settings::Store, retention: Millis) -> Self {
        let any = |holds: &dyn Fn(&ShardView) -> bool| shards.iter().any(|known| holds(known));
        let refusal = |known: &Arc<ShardView>| known.takes_plain_keys(retention).err();
        let new_loss = |known: &Arc<ShardView>| {
            (known.moment_before? != known.moment()).then_some(known.moment().cause)
        };
        Self {
            is_new: !any(&|known| known.moment_before.is_some()),
            is_in_an_earlier_format: any(&|known| {
                Metadata::is_in_an_earlier_format(&known.observation.metadata)
            }),
            new_loss: shards.iter().find_map(new_loss),
            has_served_plain_keys: any(&|known| known.metadata.has_served_plain_keys),
            refusal_of_plain_keys: match settings.allow_key_loss {
                true => None,
                false => shards.iter().find_map(refusal),
            },
        }
    }
}

pub struct Reporter {
    /// Whether the settings give up a protection, so that any lost record can mean a second grant.
    takes_risks: bool,
    last_moment: Mutex<Moment>,
    metrics: Arc<Metrics>,
    errors: Throttle,
    warnings: Throttle,
}

impl Reporter {
    pub fn new(settings: &settings::Store, metrics: Arc<Metrics>) -> Self {
        Self {
            takes_risks: settings.allow_key_loss || !settings.binds_tokens(),
            last_moment: Mutex::default(),
            metrics,
            errors: Throttle::default(),
            warnings: Throttle::default(),
        }
    }

    /// `moment` is that of the whole store. The shard had `kept`, and this instance last knew it as `before`.
    pub fn saw(
        &self,
        moment: Moment,
        known: &ShardView,
        kept: Option<&Metadata>,
        before: Option<&ShardView>,
    ) {
        if known.metadata.has_served_plain_keys {
            self.metrics.plain_keys_served.set(1);
        }
        if std::mem::replace(&mut *self.last_moment.lock(), moment) == moment {
            return;
        }
        self.metrics
            .store_remembers_since
            .set(moment.since as f64 / 1000.0);
        // A store's first moment is no loss.
        if before
            .map(ShardView::moment)
            .or(known.moment_before)
            .is_none_or(|earlier| earlier == moment)
        {
            return;
        }
        self.metrics.store_losses.inc();
        let (cause, since) = (
            moment.cause.describe(),
            UNIX_EPOCH + Duration::from_millis(moment.since),
        );
        let remembers_since = humantime::format_rfc3339_millis(since).to_string();
        if self.may_double_orders(moment, known, kept, before) {
            self.metrics.store_unguarded_losses.inc();
            if self.errors.is_due() {
                error!(
                    cause,
                    remembers_since,
                    "the store may have lost records, and their orders may be granted again"
                );
            }
        } else if self.warnings.is_due() {
            warn!(cause, remembers_since, "the store may have lost records");
        }
    }

    /// It takes a sign that records are gone, which a clean restart of a durable store does not give, and orders
    /// that nothing then protects.
    fn may_double_orders(
        &self,
        moment: Moment,
        known: &ShardView,
        kept: Option<&Metadata>,
        before: Option<&ShardView>,
    ) -> bool {
        let earlier = before.map(|before| &before.metadata).or(kept);
        let noted_until = |metadata: &Metadata| metadata.retentions.noted_until();
        let has_gone_back = kept.map(noted_until) < earlier.map(noted_until);
        let was_promoted = earlier
            .is_some_and(|earlier| earlier.losses.promoted_at != known.metadata.losses.promoted_at);
        let loses_writes = known.observation.durability.loses_writes.is_some();
        let records_are_gone = match moment.cause {
            Cause::New | Cause::Eviction | Cause::Clock => true,
            Cause::History => has_gone_back || was_promoted || loses_writes,
            Cause::Migration => false,
        };
        let serves_plain_keys = earlier.is_some_and(|earlier| earlier.has_served_plain_keys)
            && !was_promoted
            && !loses_writes;
        records_are_gone && (self.takes_risks || serves_plain_keys)
    }
}
