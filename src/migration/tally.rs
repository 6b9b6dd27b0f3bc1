//! Counts what became of each item, and shows the progress.

use std::{
    collections::HashMap,
    fmt,
    time::{Duration, Instant},
};

use anyhow::bail;

const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub enum Pass {
    Copy,
    Verify,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    Record,
    LiveToken,
    OpenGrant,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Finding {
    InTarget,
    /// It has expired, is void, or is no longer what the walk took it for.
    Gone,
    Missing,
    Differs,
    Unreadable,
}

pub struct Tally {
    pub pass: Pass,
    counts: HashMap<(Kind, Finding), u64>,
    shown_at: Instant,
}

impl Tally {
    pub fn new(pass: Pass) -> Self {
        Self {
            pass,
            counts: HashMap::new(),
            shown_at: Instant::now(),
        }
    }

    pub fn count(&mut self, kind: Kind, finding: Finding) {
        *self.counts.entry((kind, finding)).or_default() += 1;
        if self.shown_at.elapsed() >= PROGRESS_INTERVAL {
            self.shown_at = Instant::now();
            eprintln!(
                "{}: {self}",
                if self.pass == Pass::Copy {
                    "copying"
                } else {
                    "verifying"
                }
            );
        }
    }

    pub fn is_empty(&self) -> bool {
        self.counts.is_empty()
    }

    pub fn open_grants(&self) -> u64 {
        self.of(Kind::OpenGrant, Finding::InTarget)
    }

    pub fn verdict(&self) -> anyhow::Result<()> {
        let faults = [
            (
                Finding::Differs,
                "differ in the target, and were left as they are; was either store in use?",
            ),
            (
                Finding::Missing,
                "are missing in the target; stop every instance, and run the migration again",
            ),
            (
                Finding::Unreadable,
                "in the source are damaged or from a newer release, and were not copied",
            ),
        ];
        let found = faults.iter().filter(|(finding, _)| self.all(*finding) > 0);
        let sentences: Vec<_> = found
            .map(|(finding, meaning)| format!("{} {meaning}", self.all(*finding)))
            .collect();
        if sentences.is_empty() {
            Ok(())
        } else {
            bail!(sentences.join("; "))
        }
    }

    fn of(&self, kind: Kind, finding: Finding) -> u64 {
        self.counts.get(&(kind, finding)).copied().unwrap_or(0)
    }

    fn all(&self, finding: Finding) -> u64 {
        self.of(Kind::Record, finding) + self.of(Kind::LiveToken, finding)
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [records, tokens, open] = [Kind::Record, Kind::LiveToken, Kind::OpenGrant]
            .map(|kind| self.of(kind, Finding::InTarget));
        write!(
            out,
            "{records} records, {tokens} live tokens, {open} open grants ({} expired or void)",
            self.all(Finding::Gone)
        )
    }
}
