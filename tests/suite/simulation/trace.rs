//! The part of a journal that explains a failure, as text.

use std::env;

use idemtoken::{
    ledger::{Answer, Call, Found, Moment, Pause, Record, Refusal},
    store::Millis,
};

use super::{
    checks::Failure,
    journal::{Event, Exchange, Journal, ResumeEnd, Time},
    store::EPOCH,
};

/// It ends with the failure, and leaves out the other orders unless `ALL_ORDERS` is set.
pub fn of(journal: &Journal, failure: &Failure) -> String {
    let has_all_orders = env::var_os("ALL_ORDERS").is_some();
    let mut lines = lines_of_the_world(journal);
    for (number, exchange) in journal.exchanges.iter().enumerate() {
        if has_all_orders || Some(exchange.order) == failure.order {
            lines.extend(lines_of_exchange(number, exchange));
        }
    }
    lines.retain(|(time, _)| *time <= failure.time);
    lines.sort();

    let mut trace = format!("{:?}\n", journal.setup);
    if let Some(number) = failure.order {
        let order = &journal.orders[number];
        let (kind, scope, shard) = (order.kind, order.scope, order.shard);
        trace += &format!("order {number}: a {kind:?} in {scope}, on shard {shard}\n");
    }
    for (time, text) in lines {
        trace += &format!("{:>7} ms  {text}\n", since_start(time.at));
    }
    trace
}

fn lines_of_the_world(journal: &Journal) -> Vec<(Time, String)> {
    let mut lines = journal.remarks.clone();
    for (number, life) in journal.instances.iter().enumerate() {
        let start = format!("instance {number} starts with {:?}", life.choices);
        lines.push((life.started, start));
        lines.extend(
            life.stopped
                .map(|time| (time, format!("instance {number} stops"))),
        );
    }
    for event in &journal.events {
        lines.push((event.time, describe_event(event)));
    }
    for note in &journal.notes {
        let writer = note
            .instance
            .map_or("the operator".into(), |number| format!("instance {number}"));
        let (shard, seen_at) = (note.shard, since_start(note.sight.time.at));
        let text = format!("shard {shard}: {writer} notes what it saw at {seen_at} ms");
        lines.push((note.time, text));
    }
    for resume in &journal.resumes {
        let text = format!("the operator resumes: {:?}", resume.statement);
        lines.push((resume.started, text));
        lines.extend(
            resume
                .end
                .map(|(time, end)| (time, name_of_end(end).into())),
        );
    }
    lines
}

fn describe_event(event: &Event) -> String {
    let place = event
        .shard
        .map_or("the store".into(), |shard| format!("shard {shard}"));
    let loss = if event.has_lost { "a" } else { "no" };
    format!("{place}: {:?}, with {loss} loss", event.kind)
}

fn lines_of_exchange(number: usize, exchange: &Exchange) -> Vec<(Time, String)> {
    let (attempt, instance) = (&exchange.attempt, exchange.instance);
    let call = format!("order {}, {}", exchange.order, describe_call(exchange));
    let sent = format!("  #{number} {attempt} sends to instance {instance}: {call}");
    let mut lines = vec![(exchange.sent, sent)];
    for trip in &exchange.trips {
        let text = match &trip.written {
            Some(written) => format!("  #{number} writes {}", describe_record(written)),
            None => format!("  #{number} finds {}", describe_record(&trip.found)),
        };
        lines.push((trip.time, text));
    }
    if let Some((time, answer)) = &exchange.answer {
        let mut text = format!("  #{number} is told: {}", name_of(answer));
        if let Err(Refusal::KeysPaused(Pause { moment, .. })) = answer {
            text += &format!(", for {}", describe_moment(*moment));
        }
        lines.push((*time, text));
    }
    lines
}

fn describe_call(exchange: &Exchange) -> String {
    let mut text = String::from(match &*exchange.call {
        Call::Grant(_) => "claim",
        Call::Complete { .. } => "complete",
        Call::Release { .. } => "release",
        Call::Cancel => "cancel",
        Call::Status => "status",
        Call::Override { .. } => "override",
    });
    if let Some(time) = exchange.first_sent_at {
        text += &format!(", first sent at {} ms", since_start(time));
    }
    if let Some(claim) = exchange.claim() {
        if let Some(seconds) = claim.lease_seconds {
            text += &format!(", lease of {seconds} s");
        }
        if let Some(seconds) = claim.recover_after_seconds {
            text += &format!(", recover after {seconds} s");
        }
    }
    if !exchange.is_careful {
        text += ", careless";
    }
    text
}

fn describe_record(found: &Found) -> String {
    let (state, grant) = match found {
        Found::Nothing => return "nothing".into(),
        Found::Issued { .. } => return "a live token".into(),
        Found::Record(stored) => match &stored.record {
            Record::Granted(grant) => ("a grant", grant),
            Record::Released(grant) => ("a release", grant),
            Record::Completed(grant) => ("a result", grant),
            Record::Cancelled => return "a cancel".into(),
        },
    };
    let mark = if grant.takeover { ", marked" } else { "" };
    format!("{state} of {}, fence {}{mark}", grant.attempt, grant.fence)
}

pub fn describe_moment(moment: Moment) -> String {
    format!("{:?} at {} ms", moment.cause, since_start(moment.since))
}

fn since_start(time: Millis) -> i64 {
    time as i64 - EPOCH as i64
}

pub fn name_of_end(end: ResumeEnd) -> &'static str {
    match end {
        ResumeEnd::Done => "resumed",
        ResumeEnd::Refused => "resume refused",
        ResumeEnd::Failed => "resume failed",
    }
}

pub fn name_of(answer: &Result<Answer, Refusal>) -> &'static str {
    match answer {
        Ok(Answer::Granted { grant, .. }) if grant.takeover => "taken over",
        Ok(Answer::Granted { .. }) => "granted",
        Ok(Answer::Completed) => "completed",
        Ok(Answer::Released) => "released",
        Ok(Answer::Cancelled) => "cancelled",
        Ok(Answer::Status(_)) => "status",
        Ok(Answer::Forgotten) => "status forgotten",
        Err(Refusal::TokenInvalid) => "token invalid",
        Err(Refusal::TokenVoid) => "void",
        Err(Refusal::KeyForgotten(_)) => "key forgotten",
        Err(Refusal::FirstSentAhead(_)) => "too far ahead",
        Err(Refusal::FirstSentRequired(_)) => "needs a time",
        Err(Refusal::KeysPaused(_)) => "paused",
        Err(Refusal::AlreadyGranted {
            forgotten: Some(_), ..
        }) => "may be held",
        Err(Refusal::AlreadyGranted { .. }) => "already granted",
        Err(Refusal::AlreadyCompleted { .. }) => "already completed",
        Err(Refusal::Cancelled) => "already cancelled",
        Err(Refusal::NotHolder) => "not holder",
        Err(Refusal::FingerprintMismatch) => "another fingerprint",
        Err(Refusal::Overloaded | Refusal::Store(_) | Refusal::HistoryHidden) => "unavailable",
    }
}
