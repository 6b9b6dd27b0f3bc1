//! The rules that follow the clock, at the last millisecond before and the first one after.

use super::*;

const WRITTEN_AT: Millis = 1_000_000;
const LEASE_END: Millis = WRITTEN_AT + 60_000;
const TOKEN_END: Millis = WRITTEN_AT + 90_000;

fn claim(attempt: &str, lease_seconds: Option<u32>) -> Claim {
    Claim {
        attempt: attempt.into(),
        has_own_attempt: true,
        fingerprint: None,
        lease_seconds,
        recover_after_seconds: None,
    }
}

fn ask(attempt: &str) -> Call {
    Call::Grant(claim(attempt, None))
}

fn completion(attempt: &str) -> Call {
    Call::Complete {
        attempt: attempt.into(),
        result: None,
    }
}

fn leased() -> Grant {
    first_grant(&claim("a", Some(60)))
}

fn stored(record: Record) -> Found {
    Found::Record(Stored {
        record,
        result: None,
        revision: [0; 8],
        written_at: WRITTEN_AT,
        token_expires_at: Some(TOKEN_END),
        expires_at: Millis::MAX,
    })
}

fn at(now: Millis) -> Facts {
    Facts {
        is_token: true,
        verdict: Verdict::Trusted,
        now,
        called_at: now,
    }
}

fn ruling(call: Call, found: Found, facts: Facts) -> &'static str {
    match decide(&call, found, facts) {
        Ok(Decision::Write(Change::Grant(_))) => "grant",
        Ok(Decision::Write(Change::TakeOver(_))) => "take over",
        Ok(Decision::Write(Change::Renew(_))) => "renew",
        Ok(Decision::Write(Change::Complete { .. })) => "complete",
        Ok(Decision::Write(Change::Release(_))) => "release",
        Ok(Decision::Write(Change::Cancel)) => "cancel",
        Ok(Decision::Answer(Answer::Status(Found::Nothing))) => "unknown",
        Ok(Decision::Answer(_)) => "answer",
        Err(Refusal::AlreadyGranted { .. }) => "already granted",
        Err(Refusal::AlreadyCompleted { .. }) => "already completed",
        Err(Refusal::TokenInvalid) => "token invalid",
        Err(Refusal::TokenVoid) => "void",
        Err(Refusal::KeyForgotten(_)) => "forgotten",
        Err(Refusal::NotHolder) => "not holder",
        _ => "something else",
    }
}

#[test]
fn a_lease_can_be_taken_over_from_the_millisecond_that_it_ends() {
    assert_eq!(
        ruling(
            ask("b"),
            stored(Record::Granted(leased())),
            at(LEASE_END - 1)
        ),
        "already granted"
    );
    assert_eq!(
        ruling(ask("b"), stored(Record::Granted(leased())), at(LEASE_END)),
        "take over"
    );
}

#[test]
fn a_grant_without_a_lease_is_never_taken_over() {
    let held = Record::Granted(first_grant(&claim("a", None)));
    assert_eq!(
        ruling(ask("b"), stored(held), at(Millis::MAX)),
        "already granted"
    );
}

#[test]
fn a_lapsed_holder_keeps_its_rights_and_cancel_gains_none() {
    let lapsed = |call| ruling(call, stored(Record::Granted(leased())), at(LEASE_END));
    assert_eq!(lapsed(ask("a")), "renew");
    assert_eq!(lapsed(completion("a")), "complete");
    assert_eq!(
        lapsed(Call::Release {
            attempt: "a".into()
        }),
        "release"
    );
    assert_eq!(lapsed(Call::Cancel), "already granted");
}

#[test]
fn a_released_token_is_granted_until_the_millisecond_that_it_expires() {
    let released = || stored(Record::Released(retire(&leased())));
    assert_eq!(ruling(ask("b"), released(), at(TOKEN_END - 1)), "grant");
    assert_eq!(ruling(ask("b"), released(), at(TOKEN_END)), "token invalid");
}

#[test]
fn a_repeat_restarts_only_a_lease_that_was_written_before_the_call() {
    let repeat = |called_at| {
        ruling(
            ask("a"),
            stored(Record::Granted(leased())),
            Facts {
                called_at,
                ..at(LEASE_END)
            },
        )
    };
    assert_eq!(repeat(WRITTEN_AT), "answer");
    assert_eq!(repeat(WRITTEN_AT + 1), "renew");
}

#[test]
fn the_last_sixteen_attempts_stay_retired() {
    let mut last = retire(&first_grant(&claim("0", None)));
    for attempt in 1..=RETIRED_ATTEMPTS_KEPT {
        last = retire(&next_grant(
            &claim(&attempt.to_string(), None),
            last,
            at(WRITTEN_AT),
        ));
    }
    assert_eq!(
        ruling(
            ask("0"),
            stored(Record::Released(last.clone())),
            at(WRITTEN_AT)
        ),
        "grant"
    );
    assert_eq!(
        ruling(ask("1"), stored(Record::Released(last)), at(WRITTEN_AT)),
        "not holder"
    );
}

#[test]
fn a_void_token_starts_nothing_but_its_surviving_record_answers() {
    let void = |call, found| {
        ruling(
            call,
            found,
            Facts {
                verdict: Verdict::Void,
                ..at(LEASE_END)
            },
        )
    };
    let free = || {
        [
            Found::Nothing,
            Found::Issued {
                expires_at: TOKEN_END,
            },
            stored(Record::Released(retire(&leased()))),
        ]
    };
    assert_eq!(free().map(|found| void(ask("b"), found)), ["void"; 3]);
    assert_eq!(free().map(|found| void(Call::Cancel, found)), ["void"; 3]);
    assert_eq!(
        free().map(|found| void(Call::Status, found)),
        ["unknown"; 3]
    );

    let lapsed = || stored(Record::Granted(leased()));
    assert_eq!(void(ask("b"), lapsed()), "already granted");
    assert_eq!(void(ask("a"), lapsed()), "renew");
    assert_eq!(void(completion("a"), lapsed()), "complete");
    assert_eq!(
        void(ask("b"), stored(Record::Completed(leased()))),
        "already completed"
    );
}

#[test]
fn a_forgotten_key_is_taken_over_one_lease_after_the_moment() {
    let key = |call, now| {
        let moment = Moment {
            since: WRITTEN_AT,
            ..Moment::default()
        };
        let facts = Facts {
            is_token: false,
            verdict: Verdict::Forgotten(moment),
            ..at(now)
        };
        ruling(call, Found::Nothing, facts)
    };
    let leased = || Call::Grant(claim("b", Some(60)));
    assert_eq!(key(ask("b"), LEASE_END), "forgotten");
    assert_eq!(key(leased(), LEASE_END - 1), "already granted");
    assert_eq!(key(leased(), LEASE_END), "take over");
}
