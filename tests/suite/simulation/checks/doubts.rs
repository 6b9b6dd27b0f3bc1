//! Which doubts the events of the world justify. The service dates an event by when it notices it, so each event has
//! a deadline for that.

use std::ops::Range;

use idemtoken::store::Millis;

use crate::simulation::{
    instance::Choices,
    journal::{Event, EventKind, Journal, Resume, Statement, Time},
};

/// All instances have followed a change within this time, and a few trips.
const FOLLOWING: Millis = 2_000;
const LEGS_TO_FOLLOW: u64 = 16;
/// No two events share a date, so each one that is noticed at the same time can add a millisecond.
const DATING_ERROR: Millis = 8;
const NEVER: Millis = Millis::MAX / 2;

pub struct Doubts<'a> {
    doubts: Vec<Doubt<'a>>,
}

struct Doubt<'a> {
    event: &'a Event,
    may_pause: bool,
    /// The latest date that the service may give it.
    latest_date: Millis,
    /// When every instance must have followed an operator's answer to it.
    resumed_by: Millis,
    undone_by: Millis,
}

impl<'a> Doubts<'a> {
    pub fn of(journal: &'a Journal) -> Self {
        let mut doubts: Vec<Doubt> = Vec::new();
        for event in &journal.events {
            let mut doubt = Doubt::of(journal, event);
            for earlier in &mut doubts {
                if may_be_one_event(journal, earlier.event, event) {
                    doubt.may_pause |= earlier.may_pause;
                    earlier.may_pause |= event.may_pause;
                }
            }
            doubts.push(doubt);
        }
        Self { doubts }
    }

    /// Whether such an instance may fear, at some time `during` a call, that a write at that time was lost.
    pub fn reach_back_to(&self, written_at: Millis, choices: Choices, during: Range<Time>) -> bool {
        self.known_to(choices, during.end)
            .any(|doubt| during.start.at <= doubt.undone_by && written_at <= doubt.latest_date)
    }

    pub fn justify_pause(&self, began_at: Millis, choices: Choices, during: Range<Time>) -> bool {
        self.known_to(choices, during.end).any(|doubt| {
            doubt.may_pause && during.start.at <= doubt.resumed_by && began_at <= doubt.latest_date
        })
    }

    /// The shards share their doubts, so any of them counts.
    fn known_to(&self, choices: Choices, now: Time) -> impl Iterator<Item = &Doubt<'a>> {
        self.doubts.iter().filter(move |Doubt { event, .. }| {
            let is_trusted = choices.assume_durable
                && !event.has_lost
                && matches!(event.kind, EventKind::Restart | EventKind::Promotion);
            event.time < now && !is_trusted
        })
    }
}

impl<'a> Doubt<'a> {
    fn of(journal: &Journal, event: &'a Event) -> Self {
        let noticed_by = noticed_by(journal, event);
        let is_answered_by = |resume: &Resume| {
            resume.statement == Statement::GoOn
                && event.time < resume.started
                && (!event.has_lost || noticed_by < resume.started.at)
        };
        let is_undone_by = |resume: &Resume| {
            if resume.statement != Statement::NothingWasLost || resume.started < event.time {
                return false;
            }
            let last = journal.latest_events(resume.started)[0];
            last.time == event.time || last.kind == EventKind::Install
        };
        let followed = |counts: &dyn Fn(&Resume) -> bool| {
            let resumes = journal.resumes.iter().filter(|resume| counts(resume));
            let first = resumes.filter_map(Resume::done_at).min();
            first.map_or(NEVER, |time| followed_by(journal, time.at))
        };
        Self {
            event,
            may_pause: event.may_pause,
            latest_date: noticed_by + DATING_ERROR + overlap(journal, noticed_by),
            resumed_by: followed(&|resume| is_answered_by(resume) || is_undone_by(resume)),
            undone_by: followed(&is_undone_by),
        }
    }
}

/// Two shards of a Cluster that start before either has heard of the other share their date, and any pause.
fn may_be_one_event(journal: &Journal, earlier: &Event, later: &Event) -> bool {
    let is_a_start =
        |event: &Event| matches!(event.kind, EventKind::Restart | EventKind::Promotion);
    earlier.shard != later.shard
        && is_a_start(earlier)
        && is_a_start(later)
        && later.time.at <= followed_by(journal, noticed_by(journal, earlier))
}

/// A promotion is dated ahead, and no later event gets an earlier date. Each of those adds a millisecond.
fn overlap(journal: &Journal, noticed_by: Millis) -> Millis {
    let earlier = journal.events.iter().filter(|it| it.time.at <= noticed_by);
    let since_promotion = earlier.skip_while(|it| it.kind != EventKind::Promotion);
    match (journal.setup.product.overlap(), since_promotion.count()) {
        (0, _) | (_, 0) => 0,
        (overlap, events) => overlap + events as Millis,
    }
}

/// Each instance may find out for itself that writes are gone. Any other event is dated once.
pub fn noticed_by(journal: &Journal, event: &Event) -> Millis {
    let noted_at = event.noted.map_or(NEVER, |time| time.at);
    if !event.has_lost {
        return noted_at;
    }
    // Nothing can be noted while the metadata is damaged.
    let mut deadline = followed_by(journal, event.time.at);
    for damage in journal
        .events
        .iter()
        .filter(|it| it.kind == EventKind::Damage)
    {
        if damage.time.at <= deadline {
            let repaired = damage.noted.map_or(NEVER, |time| time.at);
            deadline = deadline.max(followed_by(journal, repaired));
        }
    }
    noted_at.max(deadline)
}

/// The end of the first calm after that time which is long enough for every instance to look at the store.
pub fn followed_by(journal: &Journal, time: Millis) -> Millis {
    let needed = FOLLOWING + LEGS_TO_FOLLOW * journal.longest_leg;
    let mut calm_from = time;
    for trouble in &journal.troubles {
        if *trouble.start() > calm_from + needed {
            break;
        }
        calm_from = calm_from.max(*trouble.end());
    }
    calm_from + needed
}
