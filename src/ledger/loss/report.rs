//! Tells of events and answers in the log and in the metrics. No answer to a call rests on it.

use std::sync::Arc;

use parking_lot::Mutex;
use tracing::{error, info, warn};

use super::{
    doubts::{Doubts, Moment, Pause},
    event::Event,
    verdict::ShardView,
};
use crate::{
    settings,
    store::Millis,
    telemetry::{Metrics, Throttle, Time},
};

pub struct Reporter {
    /// Whether the settings give up a protection, so that any lost record can mean a second grant.
    takes_risks: bool,
    allows_key_loss: bool,
    longest_retention: Millis,
    told: Mutex<Told>,
    metrics: Arc<Metrics>,
    evictions: Throttle,
}

/// What the log has had already.
#[derive(Default)]
struct Told {
    doubts: Option<Doubts>,
    pause: Option<Pause>,
}

impl Reporter {
    pub fn new(
        settings: &settings::Store,
        longest_retention: Millis,
        metrics: Arc<Metrics>,
    ) -> Self {
        Self {
            takes_risks: settings.allow_key_loss || !settings.binds_tokens(),
            allows_key_loss: settings.allow_key_loss,
            longest_retention,
            told: Mutex::default(),
            metrics,
            evictions: Throttle::default(),
        }
    }

    /// `doubts` are those of the whole store. `before` is what this shard had, and None for a new store, which is no loss.
    pub fn saw(&self, doubts: Doubts, before: Option<Doubts>, view: &ShardView) {
        let mut told = self.told.lock();
        if view.metadata.has_served_plain_keys {
            self.metrics.plain_keys_served.set(1);
        }
        // Zero would say that the store has not been reached yet.
        let since = doubts.moment().since.max(1);
        let gauge = &self.metrics.store_remembers_since;
        gauge.set(since as f64 / 1000.0);

        if let Some(before) = before
            && before != doubts
        {
            self.tell_of_change(told.doubts.unwrap_or(before), doubts, view);
        }
        told.doubts = Some(doubts);
        self.tell_of_pause(&mut told.pause, doubts, view);
    }

    fn tell_of_change(&self, before: Doubts, doubts: Doubts, view: &ShardView) {
        let latest = doubts.latest;
        if latest.since != before.latest.since {
            self.metrics.store_losses.inc();
        }
        if latest != before.latest {
            self.tell_of_event(latest, view);
        }
        if doubts.is_undone() && doubts.moment() != before.moment() {
            warn!(
                event = latest.cause.describe(),
                event_at = %Time(latest.since),
                "an operator has said that nothing was lost, with `idemtoken resume --nothing-was-lost`"
            );
        }
    }

    fn tell_of_event(&self, event: Moment, view: &ShardView) {
        let (cause, remembers_since) = (event.cause.describe(), Time(event.since));
        // Only evictions come without end. An operator may have to answer each of the others.
        let is_logged = event.cause != Event::Evicted || self.evictions.is_due();
        if self.may_double_orders(event.cause, view) {
            self.metrics.store_unguarded_losses.inc();
            if is_logged {
                error!(
                    cause,
                    %remembers_since,
                    "the store may have lost records, and their orders may be granted again"
                );
            }
        } else if is_logged {
            warn!(cause, %remembers_since, "the store may have lost records");
        }
    }

    /// It takes a sign that records are gone, which a clean restart of a durable store does not give, and orders
    /// that nothing then protects.
    fn may_double_orders(&self, event: Event, view: &ShardView) -> bool {
        let loses_writes = view.observation.durability.loses_writes.is_some();
        match event {
            Event::Migrated | Event::Repaired => false,
            Event::Restarted => self.takes_risks && loses_writes,
            Event::Created
            | Event::Promoted
            | Event::GoneBack
            | Event::Emptied
            | Event::Evicted => self.takes_risks,
            // Records expire while the clock is ahead, which is too early for a pause to help.
            Event::ClockSetBack => {
                self.takes_risks || view.metadata.has_served_plain_keys && !loses_writes
            }
        }
    }

    fn tell_of_pause(&self, told: &mut Option<Pause>, doubts: Doubts, view: &ShardView) {
        let pause = doubts.pause_at(view.seen_at, self.longest_retention);
        // A store that can lose writes refuses these keys anyway, so `resume` would not help.
        let matters = !self.allows_key_loss && view.observation.durability.loses_writes.is_none();
        let gauge = &self.metrics.plain_keys_paused;
        gauge.set((matters && pause.is_some()).into());
        match (*told, pause) {
            (None, Some(pause)) if matters => {
                error!(
                    cause = pause.moment.cause.describe(),
                    until = %Time(pause.until),
                    "new keys without first_sent_at get 503, since one that the store has lost would be granted again; \
                     run `idemtoken resume` to accept that, or add --nothing-was-lost after a clean switchover"
                );
                *told = Some(pause);
            }
            (Some(ended), None) => {
                let cause = ended.moment.cause.describe();
                match doubts.pause(self.longest_retention) {
                    None => warn!(
                        cause,
                        "an operator has ended the pause of keys without first_sent_at, with `idemtoken resume`"
                    ),
                    Some(_) => info!(
                        cause,
                        "the pause of keys without first_sent_at has lasted one retention, and has ended"
                    ),
                }
                *told = None;
            }
            _ => {}
        }
    }
}
