//! What an answer ends, and what it leaves.

use super::{Event::*, *};

const RETENTION: Millis = 1_000_000;

fn after(events: &[(Event, Millis)]) -> Losses {
    let mut losses = Losses::default();
    for &(event, time) in events {
        losses.add(event, time, 0);
    }
    losses
}

fn undone(mut losses: Losses) -> Losses {
    losses.undo_latest();
    losses
}

fn merged(mut one: Losses, other: Losses) -> Losses {
    let mut reversed = other;
    reversed.include(&one);
    one.include(&other);
    assert_eq!(one, reversed);
    one
}

fn since(losses: Losses) -> Millis {
    losses.all.moment().since
}

fn is_paused(losses: Losses) -> bool {
    losses.all.pause(RETENTION).is_some()
}

#[test]
fn only_the_last_event_is_undone_and_only_if_it_may_have_been_harmless() {
    for event in [Created, Restarted, Promoted] {
        let losses = after(&[(Restarted, 10), (event, 20)]);
        assert_eq!((since(losses), since(undone(losses))), (21, 11));
        assert_eq!(since(undone(undone(losses))), 11);
    }
    for event in [GoneBack, Emptied, Evicted, ClockSetBack, Migrated, Repaired] {
        assert_eq!(since(undone(after(&[(event, 20)]))), 21);
        assert_eq!(since(undone(after(&[(event, 20), (Restarted, 30)]))), 21);
    }
}

#[test]
fn undoing_an_event_ends_its_own_pause_and_no_earlier_one() {
    assert!(!is_paused(undone(after(&[
        (Restarted, 10),
        (Promoted, 20)
    ]))));
    for earlier in [Promoted, Emptied] {
        for last in [Restarted, Promoted] {
            let mut losses = undone(after(&[(earlier, 10), (last, 20)]));
            assert_eq!(losses.all.pause(RETENTION).unwrap().moment.since, 11);
            losses.resume();
            assert!(!is_paused(losses));
        }
    }
}

#[test]
fn an_event_that_was_undone_stays_so_after_the_next() {
    let mut losses = undone(after(&[(Created, 10)]));
    losses.add(Restarted, 20, 0);
    assert_eq!((since(losses), since(undone(losses))), (21, 0));
}

#[test]
fn no_answer_covers_a_later_event_even_if_the_clock_says_that_it_is_earlier() {
    for event in [Promoted, Emptied, Evicted] {
        let mut answered = undone(after(&[(Promoted, 5_000)]));
        answered.resume();
        assert!(!is_paused(answered));
        let mut later = answered;
        later.add(event, 4_000, 0);
        let losses = merged(answered, later);
        assert!(is_paused(losses) && since(losses) > 5_001);
    }
}

#[test]
fn a_loss_that_is_seen_late_keeps_its_resume_but_can_no_longer_be_undone() {
    let mut losses = after(&[(Promoted, 20)]);
    losses.resume();
    losses.confirm_latest_as(GoneBack);
    assert!(!is_paused(losses));
    assert_eq!(since(undone(losses)), 21);
    assert_eq!(losses.if_durable.moment().since, 21);
}

#[test]
fn shards_that_restart_together_are_one_event_and_others_are_two() {
    let first = after(&[(Restarted, 1_000)]);
    for (second, expected) in [
        ((Restarted, 1_000 + TOGETHER), 0),
        ((Restarted, 1_001 + TOGETHER), 1_001),
        ((Created, 1_500), 1_001),
        ((Promoted, 1_500), 0),
    ] {
        assert_eq!(since(undone(merged(first, after(&[second])))), expected);
    }
}

#[test]
fn a_promotion_on_one_shard_pauses_keys_until_the_whole_event_is_answered() {
    let (promoted, restarted) = (after(&[(Promoted, 10)]), after(&[(Restarted, 20)]));
    let together = merged(promoted, restarted);
    assert!(is_paused(together) && !is_paused(undone(together)));

    let mut answered = promoted;
    answered.resume();
    assert!(!is_paused(merged(answered, restarted)));

    let in_turn = merged(promoted, after(&[(Promoted, 10), (Restarted, 20)]));
    assert_eq!(in_turn.all.latest.cause, Restarted);
    assert!(is_paused(undone(in_turn)));
}

#[test]
fn an_instance_that_trusts_the_store_counts_only_what_durability_does_not_rule_out() {
    let losses = after(&[(Created, 10), (Promoted, 20)]);
    assert_eq!(losses.if_durable.moment().since, 11);
    assert_eq!(losses.if_durable.pause(RETENTION), None);
    assert_eq!(undone(losses).if_durable.moment().since, 11);
    assert_eq!(undone(after(&[(Created, 10)])).if_durable.moment().since, 0);
    assert!(
        after(&[(Emptied, 10)])
            .if_durable
            .pause(RETENTION)
            .is_some()
    );
}

#[test]
fn a_former_primary_keeps_keys_in_doubt_for_longer_but_stretches_no_answer() {
    let mut answered = Losses::default();
    answered.add(Promoted, 1_000, 3_000);
    assert_eq!((since(answered), since(undone(answered))), (4_001, 0));
    answered.resume();
    let losses = merged(answered, after(&[(Emptied, 2_000)]));
    assert!(is_paused(losses));
    assert_eq!(since(losses), 4_001);
}
