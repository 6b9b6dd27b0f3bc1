//! When in doubt, it says so: after a loss, a key that looks free is treated as one that the loss may have taken,
//! whether it did or not.

use idemtoken::{
    ledger::{Answer, Found},
    store::Millis,
};

use super::{
    Case, Checked, doubts::followed_by, grant_in, is_free, new_holder_in, require, witnesses,
};
use crate::simulation::{
    journal::{Event, EventKind, Evidence, Journal, Resume, Statement, Time, Trip},
    server::Product,
};

pub fn check(case: Case) -> Option<(Time, &'static str)> {
    let exchange = case.exchange;
    let trip = exchange.trips.last().filter(|_| !case.is_token())?;
    let is_granted = is_free(&trip.found) && new_holder_in(trip).is_some();
    let is_called_unused = match &exchange.answer {
        Some((_, Ok(Answer::Cancelled))) => true,
        Some((_, Ok(Answer::Status(found)))) => says_unused(case, found),
        _ => false,
    };
    if !is_granted && !is_called_unused {
        return None;
    }
    let checked = match case.may_be_used_from(&trip.found) {
        Some(from) => timed_key(case, trip, from),
        None => plain_key(case, trip),
    };
    Some((trip.time, checked.err()?))
}

/// A former primary may go on granting for a while, though not in a store that the records were migrated to.
/// A further event may hide that there was one.
fn end_of(journal: &Journal, loss: &Event, now: Time) -> Millis {
    let mut later = journal
        .events
        .iter()
        .filter(|it| loss.time < it.time && it.time < now);
    let is_over = later.any(|event| {
        event.kind == EventKind::Migration || loss.noted.is_none_or(|noted| event.time < noted)
    });
    match loss.kind {
        EventKind::Promotion if !is_over => loss.time.at + journal.setup.product.overlap(),
        _ => loss.time.at,
    }
}

/// To an instance that assumes a durable store, a new history alone is no loss.
fn is_heeded(case: Case, event: &Event) -> bool {
    // Going back can take the signs of the event away, and leave only a new history.
    let takes_it_back = |later: &Event| {
        let goes_back = matches!(later.kind, EventKind::Restore | EventKind::Promotion);
        goes_back && later.has_lost && event.time < later.time
    };
    match event.kind {
        _ if !case.choices().assume_durable => true,
        _ if case.journal.events.iter().any(takes_it_back) => false,
        EventKind::Restart | EventKind::Promotion | EventKind::Restore => false,
        EventKind::Eviction => event.evidence != Evidence::None,
        _ => true,
    }
}

fn may_be_undone(journal: &Journal, event: &Event, now: Time) -> bool {
    let is_for_it = |resume: &Resume| {
        // The shards of a Cluster that are restarted in turn count as one event.
        journal.setup.product == Product::RedisCluster
            || journal
                .latest_events(resume.started)
                .iter()
                .any(|it| it.time == event.time)
    };
    !event.has_lost
        && event.kind.may_be_undone()
        && journal.resumes.iter().any(|resume| {
            resume.statement == Statement::NothingWasLost
                && (event.time..now).contains(&resume.started)
                && !resume.was_refused()
                && is_for_it(resume)
        })
}

/// A holder whose record was lost may have been at work until that loss. A restart may hide a loss, so it counts as
/// one until it is undone.
fn timed_key(case: Case, trip: &Trip, used_from: Millis) -> Checked {
    let (journal, now, decided) = (case.journal, trip.time, case.deciding(trip).end);
    let mut events = journal.events.iter();
    let last_doubt = events.rfind(|event| {
        event.time < now
            && event.strikes(case.order.shard)
            && is_heeded(case, event)
            && !may_be_undone(journal, event, decided)
    });
    let lost_at = last_doubt.map(|event| end_of(journal, event, now));
    let Some(lost_at) = lost_at.filter(|lost_at| used_from < *lost_at) else {
        return Ok(());
    };
    let grant = new_holder_in(trip).ok_or("a forgotten key was called unused")?;
    require(grant.takeover, "a forgotten key's grant was not marked")?;
    let longest_work = case.exchange.longest_work();
    require(
        longest_work.is_some_and(|work| lost_at + work <= now.at),
        "a forgotten key was granted while its holder may be at work",
    )
}

/// A promotion that lost nothing looks the same as one that did, so it pauses them too until it is undone.
fn plain_key(case: Case, trip: &Trip) -> Checked {
    let (journal, shard, now) = (case.journal, case.order.shard, trip.time);
    let decided = case.deciding(trip).end;
    let is_shown = |event: &Event| event.evidence != Evidence::None && is_heeded(case, event);
    let is_witnessed = |loss: &Event| {
        let mut all = witnesses::of(journal, loss).into_iter();
        all.any(|witness| witnesses::is_heard(journal, loss, witness, case.exchange.instance, now))
    };
    let calls_for_a_pause = |event: &Event| {
        now.at < event.time.at + case.retention()
            && !is_accepted(journal, event, decided)
            && !may_be_undone(journal, event, decided)
            && (event.may_pause && is_shown(event) || is_witnessed(event))
    };
    // A loss can take the pause of an earlier event with it.
    let from = journal.last_loss(shard, now).map(|loss| loss.time);
    let mut events = journal.events.iter().filter(|event| {
        event.strikes(shard) && (from.unwrap_or_default()..now).contains(&event.time)
    });
    require(
        case.choices().allow_key_loss || !events.any(calls_for_a_pause),
        "plain keys were not paused after a loss",
    )
}

/// Otherwise an idle store would date it by the next key, and make that one a forgotten key.
pub fn check_noted(journal: &Journal, event: &Event) -> Option<(Time, &'static str)> {
    let deadline = Time {
        at: followed_by(journal, event.time.at),
        ..Time::END
    };
    let is_late = event.noted.is_none_or(|noted| deadline < noted)
        && !journal.was_damaged(event.time, deadline);
    is_late.then_some((deadline, "an event was not noted in time"))
}

/// Whether an operator has let plain keys go on since the loss.
pub fn is_accepted(journal: &Journal, loss: &Event, now: Time) -> bool {
    let mut resumes = journal
        .resumes
        .iter()
        .filter(|it| it.statement == Statement::GoOn);
    resumes.any(|resume| (loss.time..now).contains(&resume.started) && !resume.was_refused())
}

/// Of a token or a plain key, no record means only that nothing is known.
pub fn says_unused(case: Case, status: &Found) -> bool {
    match status {
        _ if case.is_plain() => false,
        Found::Nothing => !case.is_token(),
        _ => is_free(status) && grant_in(status).is_none_or(|last| !last.takeover),
    }
}
