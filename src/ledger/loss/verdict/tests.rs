//! The verdict at the last millisecond before each edge, and at the first one after.

use super::*;
use crate::ledger::{Event, Grant, Stored};

const MOMENT: Millis = 1_000_000;
const RETENTION: Millis = 100_000;

fn verdict(first_sent_at: Option<Millis>, found: Found, now: Millis) -> &'static str {
    let mut metadata = Metadata::default();
    metadata.losses.add(Event::Promoted, MOMENT - 1, 0);
    let view = ShardView {
        metadata,
        observation: Arc::default(),
        seen_at: now,
        good_until: Millis::MAX,
        assume_durable: false,
        doubts_before: None,
    };
    let key = Key {
        scope: "pay",
        first_sent_at,
        retention: RETENTION,
    };
    match view.judge(&key, &found).map(|(verdict, _)| verdict) {
        Ok(Verdict::Trusted) => "trusted",
        Ok(Verdict::Forgotten(_)) => "lost",
        Ok(Verdict::Outdated) => "outdated",
        Ok(Verdict::Expired) => "expired",
        Ok(Verdict::Later(_)) => "early",
        Err(Refusal::FirstSentAhead(_)) => "ahead",
        Err(Refusal::KeysPaused(_)) => "paused",
        _ => "something else",
    }
}

fn released(granted_at: Millis, takeover: bool) -> Found {
    Found::Record(Stored {
        record: Record::Released(Grant {
            attempt: "a".into(),
            fence: 1,
            takeover,
            granted_at: Some(granted_at),
            lease_seconds: None,
            fingerprint: None,
            retired: Vec::new(),
        }),
        result: None,
        revision: [0; 8],
        written_at: MOMENT + 5,
        token_expires_at: None,
        expires_at: Millis::MAX,
    })
}

#[test]
fn a_key_is_trusted_from_its_own_time_and_the_moment_until_a_record_of_it_may_have_expired() {
    for (first_sent_at, now, expected) in [
        (MOMENT - 1, MOMENT, "lost"),
        (MOMENT, MOMENT, "trusted"),
        (MOMENT, MOMENT + RETENTION - 1, "trusted"),
        (MOMENT, MOMENT + RETENTION, "expired"),
        (MOMENT + 1, MOMENT, "early"),
        (MOMENT + 5_000, MOMENT, "early"),
        (MOMENT + 5_001, MOMENT, "ahead"),
    ] {
        assert_eq!(verdict(Some(first_sent_at), Found::Nothing, now), expected);
    }
}

#[test]
fn a_release_clears_a_doubt_only_after_a_takeover_since_the_moment() {
    for (first_sent_at, granted_at, takeover, expected) in [
        (MOMENT, MOMENT, false, "trusted"),
        (MOMENT - 1, MOMENT, false, "lost"),
        (MOMENT, MOMENT - 1, false, "lost"),
        (MOMENT - 1, MOMENT - 1, true, "lost"),
        (MOMENT - 1, MOMENT, true, "trusted"),
    ] {
        let found = released(granted_at, takeover);
        assert_eq!(verdict(Some(first_sent_at), found, MOMENT + 9), expected);
    }
}

#[test]
fn a_plain_key_is_refused_for_one_retention_after_a_promotion() {
    assert_eq!(
        verdict(None, Found::Nothing, MOMENT + RETENTION - 1),
        "paused"
    );
    assert_eq!(verdict(None, Found::Nothing, MOMENT + RETENTION), "trusted");
}

#[test]
fn the_release_of_a_plain_key_is_outdated_if_its_grant_came_before_the_moment() {
    for (granted_at, expected) in [(MOMENT - 1, "outdated"), (MOMENT, "trusted")] {
        let found = released(granted_at, false);
        assert_eq!(verdict(None, found, MOMENT + RETENTION), expected);
    }
}
