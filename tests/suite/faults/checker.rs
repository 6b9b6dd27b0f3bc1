//! The promise, as a check on each token's or key's story.

use super::clients::{Event, Story};

#[derive(Debug)]
#[expect(dead_code, reason = "the stories are read in a failure's message")]
pub enum Violation {
    GrantedTwice(Story),
    ResultLost(Story),
    CancelLost(Story),
    /// A holder, or a valid token, was turned away.
    OrderLost(Story),
}

pub fn check(history: &[Story]) -> Vec<Violation> {
    history.iter().filter_map(|story| Some(judge(story)?(story.clone()))).collect()
}

fn judge(story: &Story) -> Option<fn(Story) -> Violation> {
    let confirmed = |verb: &'static str| story.iter().filter(move |event| event.verb == verb && event.status == 200);
    let gave_up =
        |holder: &&Event| story.iter().any(|event| event.verb == "release" && event.attempt == holder.attempt);
    let holders: Vec<_> = confirmed("grant").filter(|holder| !gave_up(holder)).collect();
    let end = &story[story.len() - 2];

    if holders.len() > 1 {
        return Some(Violation::GrantedTwice);
    }
    // A result is its attempt's name, so every copy must name the one holder, and be there at the end.
    let mut results =
        confirmed("complete").map(|done| &done.attempt).chain(story.iter().flat_map(|event| &event.result));
    if results.any(|result| {
        Some(result) != end.result.as_ref() || holders.first().is_none_or(|holder| holder.attempt != *result)
    }) {
        return Some(Violation::ResultLost);
    }
    let cancelled = story.iter().any(|event| event.outcome == "cancelled");
    if cancelled && (end.outcome != "cancelled" || !holders.is_empty()) {
        return Some(Violation::CancelLost);
    }
    let turned_away = story.iter().any(|event| event.outcome == "not_holder" || !matches!(event.status, 200 | 409));
    let never_told = end.holder.as_ref().is_some_and(|holder| confirmed("grant").all(|grant| grant.attempt != *holder));
    (turned_away || never_told || holders.is_empty() && !cancelled).then_some(Violation::OrderLost as fn(_) -> _)
}
