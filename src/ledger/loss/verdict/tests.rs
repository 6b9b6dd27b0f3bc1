//! The verdict at the last millisecond before each edge, and at the first one after.

use super::*;
use crate::ledger::{Grant, Stored};

const MOMENT: Millis = 1_000_000;
const RETENTION: Millis = 100_000;

fn verdict(first_sent_at: Option<Millis>, found: Found, now: Millis) -> &'static str {
    let mut metadata = Metadata::default();
    metadata.losses.moment.since = MOMENT;
    metadata.losses.promoted_at = Some(MOMENT);
    let known = ShardView {
        metadata,
        observation: Arc::default(),
        seen_at: now,
        good_until: Millis::MAX,
        assume_durable: false,
        moment_before: None,
    };
    let key = Key {
        scope: "pay",
        first_sent_at,
        retention: RETENTION,
    };
    match known.judge(&key, &found).map(|(verdict, _)| verdict) {
        Ok(Verdict::Trusted) => "trusted",
        Ok(Verdict::Forgotten(Some(_))) => "lost",
        Ok(Verdict::Forgotten(None)) => "expired",
        Ok(Verdict::Early(_)) => "early",
        Err(Refusal::FirstSentAhead(_)) => "ahead",
        Err(Refusal::AfterPromotion { .. }) => "promoted",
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
        "promoted"
    );
    assert_eq!(verdict(None, Found::Nothing, MOMENT + RETENTION), "trusted");
}
