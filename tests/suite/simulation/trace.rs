//! What happened in one simulation, and the part of it that explains a failure.

use std::collections::BTreeMap;

use idemtoken::store::Millis;

pub struct Report {
    /// Trips to the store.
    pub steps: u64,
    /// How often each answer and each fault came.
    pub events: BTreeMap<&'static str, u64>,
    /// The first guarantee that was broken, and the trace of it.
    pub failure: Option<(String, String)>,
}

#[derive(Default)]
pub struct Trace {
    lines: Vec<Line>,
    events: BTreeMap<&'static str, u64>,
    failure: Option<(String, String)>,
}

struct Line {
    at: Millis,
    /// None for what happens to the store or an instance.
    order: Option<u64>,
    text: String,
}

impl Trace {
    pub fn count(&mut self, event: &'static str) {
        *self.events.entry(event).or_default() += 1;
    }

    pub fn note(&mut self, at: Millis, order: Option<u64>, text: String) {
        self.lines.push(Line { at, order, text });
    }

    /// The trace leaves out the other orders.
    pub fn fail(&mut self, order: u64, what: String) {
        let lines = self.lines.iter();
        let relevant = lines.filter(|line| line.order.is_none_or(|its| its == order));
        let text = |line: &Line| format!("{:>7} ms  {}\n", line.at, line.text);
        self.failure
            .get_or_insert_with(|| (what, relevant.map(text).collect()));
    }

    pub fn report(self, steps: u64) -> Report {
        Report {
            steps,
            events: self.events,
            failure: self.failure,
        }
    }
}
