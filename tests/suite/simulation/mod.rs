//! The real ledger, on a store in memory and on a clock that runs only while everything waits.
//!
//! A seed chooses everything, so `SEED=N SEEDS=1 scripts/test simulation` plays a failure again.
//!
//! - [`world`] plays a run: [`rivals`] make the calls, [`faults`] strike the store, and the [`operator`] runs commands.
//! - Each [`instance`] reaches the [`store`] through the [`network`].
//! - All of that goes into the [`journal`], which the [`checks`] then hold to the guarantees.

mod checks;
mod data;
mod dice;
mod emptying;
mod faults;
mod instance;
mod journal;
mod network;
mod operator;
mod rivals;
mod server;
pub mod store;
mod trace;
mod world;

use std::{collections::BTreeMap, env, thread};

use tokio::{runtime, task::LocalSet};

use self::{
    checks::Failure,
    journal::Time,
    world::{Run, World},
};

fn number_in(variable: &str) -> Option<u64> {
    let text = env::var(variable).ok()?;
    Some(text.parse().expect("a number"))
}

fn run(seed: u64) -> Run {
    let runtime = runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build();
    LocalSet::new().block_on(&runtime.unwrap(), World::play(seed))
}

/// Plays seeds until it has made this many trips to the store.
fn run_until(steps: u64, seeds: impl Iterator<Item = u64>) -> Totals {
    let mut totals = Totals::default();
    for seed in seeds {
        totals.add(Totals::of(seed, run(seed)));
        if totals.steps >= steps {
            break;
        }
    }
    totals
}

#[derive(Default)]
struct Totals {
    seeds: u64,
    steps: u64,
    events: BTreeMap<&'static str, u64>,
    /// For each broken guarantee: the seeds that broke it, and the shortest trace.
    failures: BTreeMap<String, (Vec<u64>, String)>,
}

impl Totals {
    fn of(seed: u64, run: Run) -> Self {
        let (journal, mut events) = (run.journal, run.counts);
        for (_, answer) in journal.exchanges.iter().flat_map(|it| &it.answer) {
            *events.entry(trace::name_of(answer)).or_default() += 1;
        }
        for (_, end) in journal.resumes.iter().filter_map(|it| it.end) {
            *events.entry(trace::name_of_end(end)).or_default() += 1;
        }
        let unserved = run.unserved.iter().map(|kind| Failure {
            what: format!("after the faults, a new {kind:?} was not served"),
            order: journal.orders.iter().rposition(|it| it.kind == *kind),
            time: Time::END,
        });
        let mut failures = BTreeMap::new();
        for failure in checks::failures_in(&journal).into_iter().chain(unserved) {
            let trace = || format!("SEED={seed}\n{}", trace::of(&journal, &failure));
            failures
                .entry(failure.what.clone())
                .or_insert_with(|| (vec![seed], trace()));
        }
        Self {
            seeds: 1,
            steps: run.trips,
            events,
            failures,
        }
    }

    fn add(&mut self, other: Self) {
        self.seeds += other.seeds;
        self.steps += other.steps;
        for (event, count) in other.events {
            *self.events.entry(event).or_default() += count;
        }
        for (what, (seeds, trace)) in other.failures {
            let (all_seeds, shortest) = self.failures.entry(what).or_default();
            all_seeds.extend(seeds);
            if shortest.is_empty() || trace.len() < shortest.len() {
                *shortest = trace;
            }
        }
    }
}

#[test]
fn no_seed_breaks_a_guarantee() {
    const THREADS: u64 = 2;
    let first = number_in("SEED").unwrap_or(1);
    let last = number_in("SEEDS").map_or(u64::MAX, |count| first + count - 1);
    let steps = number_in("STEPS").unwrap_or(300_000);
    let threads = (0..THREADS).map(|offset| {
        let seeds = (first + offset..=last).step_by(THREADS as usize);
        thread::spawn(move || run_until(steps / THREADS, seeds))
    });
    let mut totals = Totals::default();
    for thread in Vec::from_iter(threads) {
        totals.add(thread.join().unwrap());
    }

    println!(
        "{} seeds, {} steps: {:?}",
        totals.seeds, totals.steps, totals.events
    );
    for (what, (seeds, trace)) in &totals.failures {
        let (count, some) = (seeds.len(), &seeds[..seeds.len().min(10)]);
        println!("\n{what}, with {count} seeds, such as {some:?}. One of them:\n{trace}");
    }
    assert!(totals.failures.is_empty(), "a guarantee was broken");
}

#[test]
fn a_seed_plays_the_same_way_each_time_and_a_few_seeds_meet_every_answer_and_fault() {
    let [once, again] = [(); 2].map(|()| run_until(u64::MAX, 1..=60));
    assert_eq!((once.steps, &once.events), (again.steps, &again.events));
    let answers = [
        "granted",
        "taken over",
        "completed",
        "released",
        "cancelled",
        "void",
        "key forgotten",
        "too far ahead",
        "needs a time",
        "paused",
        "may be held",
        "status forgotten",
        "another fingerprint",
        "already completed",
        "not holder",
        "token invalid",
        "unavailable",
        "resumed",
        "resume refused",
        "resume failed",
    ];
    for event in answers.iter().chain(&world::EVENTS) {
        assert!(once.events.contains_key(event), "no seed met {event:?}");
    }
}
