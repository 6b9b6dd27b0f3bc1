//! Each row changes one untroubled shard, and lists the events that follow.

use super::{Event::*, *};

const NOW: Millis = 1_000_000;

/// A Redis with no replica, whose metadata is as this instance last saw it.
struct Shard {
    stored: Option<Metadata>,
    own_copy: Option<Metadata>,
    own_slots: Option<(u16, u16)>,
    has_lost_last_record: bool,
    seen: Observation,
}

impl Shard {
    fn untroubled() -> Self {
        let seen = Observation {
            history: Some(History([1; 5])),
            origin: Origin::Unclear,
            process: Some("first".into()),
            ..Observation::default()
        };
        let mut metadata = Metadata {
            writes: 7,
            ..Metadata::default()
        };
        metadata.note(&[Created], None, &seen, NOW - 1000);
        Self {
            stored: Some(metadata.clone()),
            own_copy: Some(metadata),
            own_slots: None,
            has_lost_last_record: false,
            seen,
        }
    }

    /// Changes the stored metadata and the instance's copy alike.
    fn noted(mut self, change: fn(&mut Metadata)) -> Self {
        self.stored
            .iter_mut()
            .chain(&mut self.own_copy)
            .for_each(change);
        self
    }

    fn stored(mut self, change: fn(&mut Metadata)) -> Self {
        self.stored.iter_mut().for_each(change);
        self
    }

    fn seen(mut self, change: fn(&mut Observation)) -> Self {
        change(&mut self.seen);
        self
    }

    fn restarted(mut self, origin: Origin) -> Self {
        self.seen.history = Some(History([2; 5]));
        self.seen.process = None;
        self.seen.origin = origin;
        self
    }

    fn emptied(mut self) -> Self {
        self.stored = None;
        self
    }

    fn seen_by_a_new_instance(mut self) -> Self {
        self.own_copy = None;
        self
    }

    fn without_the_last_record(mut self) -> Self {
        self.has_lost_last_record = true;
        self
    }

    fn in_a_cluster(mut self) -> Self {
        self.own_slots = Some((0, 5460));
        self.seen.slots = self.own_slots;
        self
    }

    fn events(&self) -> Vec<Event> {
        let earlier = Earlier {
            metadata: self.own_copy.as_ref(),
            slots: self.own_slots,
            has_lost_last_record: self.has_lost_last_record,
        };
        events(self.stored.as_ref(), earlier, &self.seen, NOW)
    }
}

fn older(metadata: &mut Metadata) {
    metadata.writes -= 1;
}

fn not_awaited(metadata: &mut Metadata) {
    metadata.replicas = Replicas::NotAwaited;
}

#[test]
#[rustfmt::skip]
fn what_happened_follows_from_what_is_stored_and_what_is_seen() {
    use Origin::{NoPromotion, Promotion, Restore, Timeline, Unclear};
    let shard = Shard::untroubled;
    let postgres = || shard().noted(|it| it.timeline = Some(1));
    let cluster = || shard().in_a_cluster();
    let rows: &[(&str, Shard, &[Event])] = &[
        ("nothing", shard(), &[]),
        ("another instance has written", shard().stored(|it| it.writes += 1), &[]),
        ("a first replica attaches", shard().seen(|it| it.history = Some(History([2; 5]))), &[]),

        ("a first install", shard().emptied().seen_by_a_new_instance(), &[Created]),
        ("FLUSHALL", shard().emptied(), &[Emptied]),
        ("a restart with no data", shard().emptied().restarted(Unclear), &[Emptied]),

        ("a restart", shard().restarted(Unclear), &[Restarted]),
        ("a restart from its own log, beside a replica", shard().noted(not_awaited).restarted(NoPromotion), &[Restarted]),
        ("a restart that may be the replica's", shard().noted(not_awaited).restarted(Unclear), &[Promoted]),
        ("a restart, of which another instance has seen more",
            shard().noted(not_awaited).stored(|it| (it.writes, it.replicas) = (8, Replicas::None)).restarted(Unclear), &[Restarted]),
        ("a promotion", shard().noted(not_awaited).restarted(Promotion), &[Promoted]),
        ("a promotion of a replica that was never noted", shard().restarted(Promotion), &[Promoted]),
        ("a promotion of a replica that was waited for",
            shard().noted(|it| it.replicas = Replicas::AllAwaited).restarted(Promotion), &[Restarted]),
        ("PostgreSQL restarts beside a standby", postgres().noted(not_awaited).restarted(Timeline(1)), &[Restarted]),
        ("a standby is promoted", postgres().noted(not_awaited).restarted(Timeline(2)), &[Promoted]),
        ("Patroni restarts a lone server", postgres().restarted(Timeline(2)), &[Restarted]),

        ("a restore", shard().stored(older).restarted(Unclear), &[Restarted, GoneBack]),
        ("a restore that no instance has lived through",
            shard().stored(older).restarted(Unclear).seen_by_a_new_instance(), &[Restarted]),
        ("a restore of the last second", shard().restarted(Unclear).without_the_last_record(), &[Restarted, GoneBack]),
        ("a restore that another instance has noted", shard().stored(|it| it.history = None).seen(|it| it.history = None), &[GoneBack]),
        ("a restore of a SQLite file", shard().restarted(Restore).seen_by_a_new_instance(), &[Restarted, GoneBack]),
        ("a promotion of a stalled replica", shard().noted(not_awaited).stored(older).restarted(Promotion), &[Promoted, GoneBack]),

        ("an eviction", shard().seen(|it| it.evictions = 1), &[Evicted]),
        ("a restart, long after an eviction", shard().noted(|it| it.evictions = 9).restarted(Unclear), &[Restarted]),
        ("a restart and an eviction", shard().restarted(Unclear).seen(|it| it.evictions = 1), &[Restarted, Evicted]),
        ("a restart and as many evictions as before",
            shard().noted(|it| it.evictions = 1).restarted(Unclear).seen(|it| it.evictions = 1), &[Restarted, Evicted]),
        ("the clock was a minute ahead", shard().noted(|it| it.losses.add(Restarted, NOW + 59_999, 0)), &[]),
        ("the clock was further ahead", shard().noted(|it| it.losses.add(Restarted, NOW + 60_000, 0)), &[ClockSetBack]),

        ("a shard is emptied", cluster().emptied(), &[Emptied]),
        ("a new shard takes the first slot", cluster().emptied().restarted(Unclear), &[Created]),
        ("a shard gets other slots", cluster().emptied().seen(|it| it.slots = Some((0, 9))), &[Created]),
        ("a slot brings older metadata", cluster().stored(older), &[]),
        ("a shard restarts with no data", cluster().emptied().restarted(Unclear).without_the_last_record(), &[Emptied]),
        ("a shard is restored", cluster().stored(older).restarted(Unclear).without_the_last_record(), &[Restarted, GoneBack]),
    ];
    for (what, shard, expected) in rows {
        assert_eq!(shard.events(), *expected, "{what}");
    }
}
