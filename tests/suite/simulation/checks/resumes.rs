//! An operator's answer is taken where it can be, and refused where it must be. [`super::doubts`] has its effects.

use super::{Checked, doubts::noticed_by, require, witnesses};
use crate::simulation::{
    journal::{Event, EventKind, Evidence, Journal, Resume, ResumeEnd, Statement, Time},
    server::Product,
};

pub fn check(journal: &Journal, resume: &Resume) -> Option<(Time, &'static str)> {
    let (ended, end) = resume.end?;
    let checked = ending(journal, resume.statement, resume.started, ended, end);
    Some((ended, checked.err()?))
}

/// From then on, nothing is promised.
pub fn first_mistake_taken(journal: &Journal) -> Option<&Resume> {
    let mut resumes = journal.resumes.iter();
    resumes.find(|resume| resume.statement == Statement::Mistaken && !resume.was_refused())
}

fn ending(
    journal: &Journal,
    statement: Statement,
    started: Time,
    ended: Time,
    end: ResumeEnd,
) -> Checked {
    let last = journal.latest_events(started)[0];
    let mut events = journal.events.iter();
    let is_overtaken = events.any(|event| (started..ended).contains(&event.time));
    match (statement, end) {
        (Statement::Mistaken, ResumeEnd::Done) => require(
            is_overtaken || !cannot_be_undone(journal, last, ended),
            "a known loss was undone",
        ),
        (Statement::Mistaken, ResumeEnd::Refused) | (_, ResumeEnd::Done) => Ok(()),
        (_, ResumeEnd::Refused) => require(
            is_overtaken
                || is_being_noticed(journal, started)
                || statement == Statement::NothingWasLost
                    && (follows_a_loss_closely(journal, last)
                        || is_on_several_shards(journal, started)),
            "a true answer was refused",
        ),
        (_, ResumeEnd::Failed) => {
            // A migration ends the commands that are running, also if it fails.
            let mut stops = journal.instances.iter().filter_map(|life| life.stopped);
            require(
                journal.had_trouble(started, ended)
                    || journal.was_damaged(started, ended)
                    || stops.any(|time| (started..ended).contains(&time)),
                "an answer failed with no trouble",
            )
        }
    }
}

fn cannot_be_undone(journal: &Journal, event: &Event, now: Time) -> bool {
    // The answer itself must not come before the witness has looked.
    let mut notes = journal.notes.iter();
    let answer = notes.rfind(|note| note.instance.is_none() && note.time < now);
    let answered = answer.map_or(now, |note| note.time);
    let objects = |witness| {
        witnesses::runs_until(journal, witness, now.at)
            && witnesses::can_see(journal, event, witness, answered)
    };
    match event.kind {
        // An earlier event on another shard may have been noticed later, and count as the latest.
        _ if journal.setup.product == Product::RedisCluster => false,
        EventKind::Migration | EventKind::Damage => true,
        EventKind::Eviction => event.evidence != Evidence::None,
        _ => {
            !journal.had_trouble(event.time, now)
                && witnesses::of(journal, event).into_iter().any(objects)
        }
    }
}

/// An instance may then give an event a later date than the command did, which takes that for another event.
fn is_being_noticed(journal: &Journal, now: Time) -> bool {
    let mut events = journal.events.iter().filter(|event| event.time < now);
    events.any(|event| now.at <= noticed_by(journal, event))
}

/// Events of different kinds are not one event, so one of them stays in doubt.
fn is_on_several_shards(journal: &Journal, now: Time) -> bool {
    let latest = journal.latest_events(now);
    let is_elsewhere = |event: &&Event| event.shard != latest[0].shard;
    latest[0].kind != EventKind::Install && latest.iter().any(is_elsewhere)
}

/// An instance may then still come upon that loss, and take it for a part of this event.
fn follows_a_loss_closely(journal: &Journal, event: &Event) -> bool {
    let mut losses = journal
        .events
        .iter()
        .filter(|it| it.has_lost && it.time < event.time);
    losses.any(|loss| event.time.at <= noticed_by(journal, loss))
}
