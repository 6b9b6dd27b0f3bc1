//! The promise, as a check on each token's or key's story.

use super::clients::{Event, LEASE_MILLIS, Story};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Violation {
    /// A new attempt was granted, though the holder had neither released nor let a lease lapse.
    GrantedTwice,
    TakenOverEarly,
    /// An attempt followed a lapsed holder, and was not told so.
    TakeoverHidden,
    FenceReused,
    ResultLost,
    CancelLost,
    /// A holder, or a valid token, was turned away.
    OrderLost,
}

impl Violation {
    /// Whether it lets work run twice. The others only forget what happened.
    pub fn repeats_work(self) -> bool {
        matches!(
            self,
            Self::GrantedTwice | Self::TakenOverEarly | Self::TakeoverHidden | Self::FenceReused
        )
    }
}

/// Whether a second attempt was granted with no `takeover`, though another had not even tried to release.
/// Fences say nothing here, since a store that loses writes uses them again.
pub fn is_doubled_in_silence(story: &Story) -> bool {
    let has_released = |grant: &Event| {
        story
            .events
            .iter()
            .any(|event| event.verb == "release" && event.attempt == grant.attempt)
    };
    story
        .confirmed("grant")
        .filter(|second| !second.takeover && !has_released(second))
        .any(|second| {
            let mut others = story
                .confirmed("grant")
                .filter(|first| first.attempt != second.attempt && !has_released(first));
            others.any(|first| !first.takeover || came_first(first, second))
        })
}

/// `may_void` allows for the tokens and the keys that a failover puts in doubt.
pub fn check(story: &Story, may_void: bool) -> Vec<Violation> {
    let mut grants: Vec<_> = story.confirmed("grant").collect();
    grants.sort_by_key(|grant| grant.fence);
    let mut violations: Vec<_> = grants
        .windows(2)
        .flat_map(|pair| succession(story, pair[0], pair[1]))
        .collect();
    violations.extend(loses_result(story).then_some(Violation::ResultLost));
    violations.extend(loses_cancel(story).then_some(Violation::CancelLost));
    violations.extend(loses_order(story, may_void).then_some(Violation::OrderLost));
    violations
}

fn came_first(one: &Event, other: &Event) -> bool {
    one.span
        .zip(other.span)
        .is_some_and(|(one, other)| one.1 < other.0)
}

/// Whether the holder's release can have made way for `next`. A try that got no sure answer may have taken
/// effect, and its repeat then meets `next`.
fn released_for(story: &Story, holder: &Event, next: &Event) -> bool {
    let mut releases = story
        .events
        .iter()
        .filter(|event| event.verb == "release" && event.attempt == holder.attempt);
    releases.any(|release| {
        let met_next =
            release.was_repeated && release.outcome == "not_holder" && !came_first(release, next);
        (release.status == 200 || met_next) && !came_first(next, release)
    })
}

fn succession(story: &Story, holder: &Event, next: &Event) -> Vec<Violation> {
    let has_completed = story
        .confirmed("complete")
        .any(|event| event.attempt == holder.attempt);
    let mut violations =
        Vec::from_iter((next.fence == holder.fence).then_some(Violation::FenceReused));
    match holder.lease_end {
        _ if released_for(story, holder, next) => {}
        Some(lease_end) if !has_completed && next.fence > holder.fence => {
            let taken_at = next.lease_end.map(|end| end - LEASE_MILLIS);
            violations.extend(
                taken_at
                    .is_some_and(|time| time < lease_end)
                    .then_some(Violation::TakenOverEarly),
            );
            violations.extend((!next.takeover).then_some(Violation::TakeoverHidden));
        }
        _ => violations.push(Violation::GrantedTwice),
    }
    violations
}

/// A result is its attempt's name, so every copy must name a holder, and be there at the end.
fn loses_result(story: &Story) -> bool {
    let completed = story.confirmed("complete").map(|done| &done.attempt);
    let mut results = completed.chain(story.events.iter().flat_map(|event| &event.result));
    results.any(|result| Some(result) != story.end().result.as_ref() || !story.was_granted(result))
}

fn loses_cancel(story: &Story) -> bool {
    let released = |grant: &Event| {
        story
            .confirmed("cancel")
            .any(|cancel| released_for(story, grant, cancel))
    };
    story.was_cancelled()
        && (story.end().outcome != "cancelled" || !story.confirmed("grant").all(released))
}

fn loses_order(story: &Story, may_void: bool) -> bool {
    let was_taken_over = story.events.iter().any(|event| event.takeover);
    let is_excused = |event: &Event| may_void && event.is_in_doubt;
    let is_turned_away = |event: &Event| match event.outcome.as_str() {
        "not_holder" if event.verb == "release" && event.was_repeated => {
            let later_grants = story
                .confirmed("grant")
                .filter(|grant| grant.attempt != event.attempt);
            !later_grants
                .chain(story.confirmed("cancel"))
                .any(|next| released_for(story, event, next))
                && !was_taken_over
        }
        "not_holder" => !was_taken_over,
        _ => !matches!(event.status, 200 | 409) && !is_excused(event),
    };
    let never_told = story
        .end()
        .holder
        .as_ref()
        .is_some_and(|holder| !story.was_granted(holder));
    let nobody_won = story.confirmed("grant").next().is_none() && !story.was_cancelled();
    story.events.iter().any(is_turned_away)
        || never_told
        || nobody_won && !story.events.iter().any(is_excused)
}

/// Each story differs from a sound one in one way.
#[test]
fn every_kind_of_violation_is_found() {
    use Violation::*;
    let event = |verb, attempt: &str, status, outcome: &str| Event {
        verb,
        attempt: attempt.into(),
        status,
        outcome: outcome.into(),
        ..Event::default()
    };
    let grant = |attempt, fence| Event {
        fence,
        ..event("grant", attempt, 200, "granted")
    };
    let lease = |attempt, fence, at, takeover| Event {
        lease_end: Some(at + LEASE_MILLIS),
        takeover,
        ..grant(attempt, fence)
    };
    let status = |state| event("status", "", 200, state);
    let (release, cancel) = (
        event("release", "a", 200, "released"),
        event("cancel", "", 200, "cancelled"),
    );
    let complete = event("complete", "a", 200, "completed");
    let unsure_release = Event {
        was_repeated: true,
        ..event("release", "a", 409, "not_holder")
    };
    let start = std::time::Instant::now();
    let at = |second, event| Event {
        span: Some([start + std::time::Duration::from_secs(second); 2].into()),
        ..event
    };
    for (events, expected) in [
        (
            vec![
                grant("a", 1),
                unsure_release.clone(),
                grant("b", 2),
                status("granted"),
            ],
            None,
        ),
        (
            vec![
                grant("a", 1),
                unsure_release.clone(),
                cancel.clone(),
                status("cancelled"),
            ],
            None,
        ),
        (
            vec![grant("a", 1), unsure_release, status("granted")],
            Some(OrderLost),
        ),
        (
            vec![
                grant("a", 1),
                at(1, grant("b", 2)),
                at(2, release.clone()),
                status("granted"),
            ],
            Some(GrantedTwice),
        ),
        (
            vec![
                grant("a", 1),
                release.clone(),
                grant("b", 2),
                status("granted"),
            ],
            None,
        ),
        (
            vec![grant("a", 1), grant("b", 2), status("granted")],
            Some(GrantedTwice),
        ),
        (
            vec![grant("a", 1), release, grant("b", 1), status("granted")],
            Some(FenceReused),
        ),
        (
            vec![
                lease("a", 1, 0, false),
                lease("b", 2, LEASE_MILLIS, true),
                status("granted"),
            ],
            None,
        ),
        (
            vec![
                lease("a", 1, 0, false),
                lease("b", 2, LEASE_MILLIS - 1, true),
                status("granted"),
            ],
            Some(TakenOverEarly),
        ),
        (
            vec![
                lease("a", 1, 0, false),
                lease("b", 2, LEASE_MILLIS, false),
                status("granted"),
            ],
            Some(TakeoverHidden),
        ),
        (
            vec![
                grant("a", 1),
                complete.clone(),
                Event {
                    result: Some("a".into()),
                    ..status("completed")
                },
            ],
            None,
        ),
        (
            vec![grant("a", 1), complete, status("granted")],
            Some(ResultLost),
        ),
        (vec![cancel.clone(), status("cancelled")], None),
        (vec![cancel, status("unknown")], Some(CancelLost)),
        (
            vec![
                grant("a", 1),
                event("complete", "a", 409, "not_holder"),
                status("granted"),
            ],
            Some(OrderLost),
        ),
        (
            vec![event("grant", "a", 410, "token_invalid"), status("unknown")],
            Some(OrderLost),
        ),
    ] {
        let story = Story {
            identity: Default::default(),
            events,
        };
        assert_eq!(check(&story, true), Vec::from_iter(expected), "{story:#?}");
    }
}
