//! The callers: rivals race for each token or key, and repeat a call until it is answered.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use futures_util::{future::join_all, join};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use tokio::task::JoinHandle;

use crate::harness::*;

const LANES: u64 = 16;
const LONGEST_RUN: Duration = Duration::from_secs(3600);

/// A call with its final answer.
#[derive(Clone, Debug)]
pub struct Event {
    pub verb: &'static str,
    pub attempt: String,
    pub status: u16,
    pub outcome: String,
    /// What the reply named of the holder and the result.
    pub holder: Option<String>,
    pub result: Option<String>,
}

/// All that happened to one token or key. It ends with a status and a new attempt, after the last fault.
pub type Story = Vec<Event>;

struct Shared {
    apis: Vec<Api>,
    calls: AtomicU64,
    wanted_calls: u64,
    served: AtomicU64,
    faults_are_over: AtomicBool,
}

pub struct Clients {
    shared: Arc<Shared>,
    lanes: Vec<JoinHandle<Vec<Story>>>,
}

impl Clients {
    pub fn start(apis: Vec<Api>, seed: u64, wanted_calls: u64) -> Self {
        let shared =
            Arc::new(Shared { apis, wanted_calls, calls: 0.into(), served: 0.into(), faults_are_over: false.into() });
        let lanes = (0..LANES).map(|lane| tokio::spawn(shared.clone().lane(seed * LANES + lane))).collect();
        Self { shared, lanes }
    }

    pub async fn until_more_are_served(&self) {
        let before = self.shared.served.load(Relaxed);
        eventually("operations are served", async || self.shared.served.load(Relaxed) > before + 2 * LANES).await;
    }

    /// Returns the history, and the number of HTTP calls in it.
    pub async fn finish(self) -> (Vec<Story>, u64) {
        self.until_more_are_served().await;
        self.shared.faults_are_over.store(true, Relaxed);
        let history = join_all(self.lanes).await.into_iter().flat_map(Result::unwrap).collect();
        (history, self.shared.calls.load(Relaxed))
    }
}

impl Shared {
    async fn lane(self: Arc<Self>, seed: u64) -> Vec<Story> {
        let (mut random, started) = (StdRng::seed_from_u64(seed), Instant::now());
        let mut stories: Vec<(Operation, Story)> = Vec::new();
        while !self.faults_are_over.load(Relaxed) || self.calls.load(Relaxed) < self.wanted_calls {
            assert!(started.elapsed() < LONGEST_RUN);
            let operation = self.new_operation(seed, stories.len(), random.random()).await;
            let (fails, cancels) = (random.random_bool(0.15), random.random_bool(0.15));
            let cancel = async { if cancels { vec![self.call(&operation, "cancel", "").await] } else { Vec::new() } };
            let (first, second, cancel) =
                join!(self.work(&operation, "a", fails), self.work(&operation, "b", false), cancel);
            stories.push((operation, [first, second, cancel].concat()));

            let (late_attempt, back) =
                (format!("late{}", stories.len()), random.random_range(0..stories.len().min(50)));
            let (earlier, story) = stories.iter_mut().nth_back(back).unwrap();
            story.extend(self.work(earlier, &late_attempt, false).await);
            self.served.fetch_add(1, Relaxed);
            if self.calls.load(Relaxed) > self.wanted_calls {
                pause(20).await;
            }
        }
        for (operation, story) in &mut stories {
            story.push(self.call(operation, "status", "").await);
            story.push(self.call(operation, "grant", "audit").await);
        }
        stories.into_iter().map(|(_, story)| story).collect()
    }

    async fn new_operation(&self, lane: u64, number: usize, is_token: bool) -> Operation {
        let mut operation = self.apis[0].key(format!("{lane}-{number}"));
        if is_token {
            let subject = format!("{lane}-{}", number % 500);
            let issue = json!({"subject": subject, "ttl_seconds": 2 * LONGEST_RUN.as_secs()});
            let issued = self.answered(|api| api.json_request("/tokens", &issue)).await.is(201, "");
            operation.identity = json!({"subject": subject, "token": issued.json["token"]});
        }
        operation
    }

    async fn work(&self, operation: &Operation, attempt: &str, fails: bool) -> Story {
        let mut story = vec![self.call(operation, "grant", attempt).await];
        if story[0].status == 200 {
            story.push(self.call(operation, if fails { "release" } else { "complete" }, attempt).await);
        }
        story
    }

    async fn call(&self, operation: &Operation, verb: &'static str, attempt: &str) -> Event {
        let fields = match verb {
            "grant" | "release" => json!({"attempt": attempt}),
            "complete" => json!({"attempt": attempt, "result": attempt}),
            _ => json!({}),
        };
        let reply = self.answered(|api| operation.via(api).request(verb, fields.clone())).await;
        let text = |field: &str| reply.json[field].as_str().map(String::from);
        Event {
            verb,
            attempt: attempt.into(),
            status: reply.status,
            outcome: reply.outcome().into(),
            holder: text("attempt"),
            result: text("result"),
        }
    }

    async fn answered(&self, request: impl Fn(&Api) -> reqwest::RequestBuilder) -> Reply {
        let started = Instant::now();
        loop {
            let turn = self.calls.fetch_add(1, Relaxed) as usize;
            match Reply::try_of(request(&self.apis[turn % self.apis.len()])).await {
                Ok(reply) if reply.status != 503 => return reply,
                unanswered => assert!(started.elapsed() < 2 * PATIENCE, "a retry never got through: {unanswered:?}"),
            }
            pause(100).await;
        }
    }
}
