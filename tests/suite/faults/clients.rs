//! The callers: rivals race for each token or key, and repeat a call until it is answered.

use std::{
    collections::VecDeque,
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
const OPEN_PAGES: usize = 8;
const LONGEST_RUN: Duration = Duration::from_secs(3600);

pub const LEASE_MILLIS: i64 = 1000;

/// A call with its final answer.
#[derive(Clone, Debug, Default)]
pub struct Event {
    pub verb: &'static str,
    pub attempt: String,
    pub status: u16,
    pub outcome: String,
    // The rest is what the reply said.
    pub holder: Option<String>,
    pub result: Option<String>,
    pub fence: u64,
    pub takeover: bool,
    pub lease_end: Option<i64>,
    /// The token is void, or the key forgotten.
    pub is_in_doubt: bool,
    /// An earlier try got 503 or no reply, so it may have taken effect.
    pub was_repeated: bool,
    /// When it was first sent, and when it was answered.
    pub span: Option<(Instant, Instant)>,
}

/// All that happened to one token or key. It ends with a status and a new attempt, after the last fault.
#[derive(Clone, Debug)]
pub struct Story {
    pub identity: Value,
    pub events: Vec<Event>,
}

impl Story {
    pub fn is_token(&self) -> bool {
        self.identity.get("token").is_some()
    }

    pub fn first_sent_at(&self) -> Option<i64> {
        self.identity.get("first_sent_at").map(millis)
    }

    pub fn confirmed(&self, verb: &str) -> impl Iterator<Item = &Event> {
        self.events
            .iter()
            .filter(move |event| event.verb == verb && event.status == 200)
    }

    pub fn was_granted(&self, attempt: &str) -> bool {
        self.confirmed("grant")
            .any(|grant| grant.attempt == attempt)
    }

    pub fn was_cancelled(&self) -> bool {
        self.events.iter().any(|event| event.outcome == "cancelled")
    }

    /// The attempt that holds an open grant when the story is over.
    pub fn last_holder(&self) -> Option<&str> {
        match self.end() {
            _ if self.was_granted("audit") => Some("audit"),
            status => status
                .holder
                .as_deref()
                .filter(|_| status.outcome == "granted"),
        }
    }

    pub fn end(&self) -> &Event {
        self.events
            .iter()
            .rfind(|event| event.verb == "status")
            .expect("a story ends with a status")
    }
}

/// One token or key, and whether its attempts ask for a lease.
struct Order {
    operation: Operation,
    is_leased: bool,
}

/// What an attempt does with its grant.
#[derive(Clone, Copy)]
enum Ending {
    Completes,
    Releases,
    Dies,
}

impl Ending {
    fn draw(random: &mut StdRng) -> Self {
        match random.random_range(0..20) {
            0..3 => Self::Releases,
            3..8 => Self::Dies,
            _ => Self::Completes,
        }
    }
}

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
        let shared = Arc::new(Shared {
            apis,
            wanted_calls,
            calls: 0.into(),
            served: 0.into(),
            faults_are_over: false.into(),
        });
        let lanes = (0..LANES)
            .map(|lane| tokio::spawn(shared.clone().lane(seed * LANES + lane)))
            .collect();
        Self { shared, lanes }
    }

    pub async fn until_more_are_served(&self) {
        let before = self.shared.served.load(Relaxed);
        eventually("operations are served", async || {
            self.shared.served.load(Relaxed) > before + 2 * LANES
        })
        .await;
    }

    /// Returns the history, and the number of HTTP calls in it.
    pub async fn finish(self) -> (Vec<Story>, u64) {
        self.until_more_are_served().await;
        self.shared.faults_are_over.store(true, Relaxed);
        let history = join_all(self.lanes)
            .await
            .into_iter()
            .flat_map(Result::unwrap)
            .collect();
        (history, self.shared.calls.load(Relaxed))
    }
}

impl Shared {
    async fn lane(self: Arc<Self>, seed: u64) -> Vec<Story> {
        let (mut random, started) = (StdRng::seed_from_u64(seed), Instant::now());
        let mut stories: Vec<(Order, Vec<Event>)> = Vec::new();
        // Tokens are issued well ahead, as pages are, so that a fault falls between issue and use.
        let mut open_pages = VecDeque::new();
        while !self.faults_are_over.load(Relaxed) || self.calls.load(Relaxed) < self.wanted_calls {
            assert!(started.elapsed() < LONGEST_RUN);
            while open_pages.len() < OPEN_PAGES {
                open_pages.push_back(
                    self.new_operation(seed, stories.len() + open_pages.len(), random.random())
                        .await,
                );
            }
            let order = Order {
                operation: open_pages.pop_front().unwrap(),
                is_leased: random.random_bool(0.3),
            };
            // Each rival has an ending of its own, since the same one can win nearly every race.
            let (ending_a, ending_b) = (Ending::draw(&mut random), Ending::draw(&mut random));
            let cancels = random.random_bool(0.15);
            let cancel = async {
                if cancels {
                    vec![self.call(&order, "cancel", "").await]
                } else {
                    Vec::new()
                }
            };
            let (first, second, cancel) = join!(
                self.work(&order, "a", ending_a),
                self.work(&order, "b", ending_b),
                cancel
            );
            stories.push((order, [first, second, cancel].concat()));

            let (late_attempt, back) = (
                format!("late{}", stories.len()),
                random.random_range(0..stories.len().min(50)),
            );
            let (earlier, events) = stories.iter_mut().nth_back(back).unwrap();
            events.extend(self.work(earlier, &late_attempt, Ending::Completes).await);
            self.served.fetch_add(1, Relaxed);
            if self.calls.load(Relaxed) > self.wanted_calls {
                pause(20).await;
            }
        }
        // A whole run can be shorter than a lease, and the audit must meet some that have lapsed.
        pause(LEASE_MILLIS as u64).await;
        for (order, events) in &mut stories {
            events.push(self.call(order, "status", "").await);
            events.push(self.call(order, "grant", "audit").await);
        }
        stories
            .into_iter()
            .map(|(order, events)| Story {
                identity: order.operation.identity,
                events,
            })
            .collect()
    }

    async fn new_operation(&self, lane: u64, number: usize, is_token: bool) -> Operation {
        let mut operation = self.apis[0].key(format!("{lane}-{number}"));
        if is_token {
            let subject = format!("{lane}-{}", number % 500);
            let issue = json!({"subject": subject, "ttl_seconds": 2 * LONGEST_RUN.as_secs()});
            let issued = self
                .answered(|api| api.json_request("/tokens", &issue))
                .await
                .0
                .is(201, "");
            operation.identity = json!({"subject": subject, "token": issued.json["token"]});
        } else if number.is_multiple_of(2) {
            operation = operation.first_sent_at(&now().await);
        }
        operation
    }

    async fn work(&self, order: &Order, attempt: &str, ending: Ending) -> Vec<Event> {
        let mut events = vec![self.call(order, "grant", attempt).await];
        match ending {
            Ending::Completes if events[0].status == 200 => {
                events.push(self.call(order, "complete", attempt).await)
            }
            Ending::Releases if events[0].status == 200 => {
                events.push(self.call(order, "release", attempt).await)
            }
            _ => {}
        }
        events
    }

    async fn call(&self, order: &Order, verb: &'static str, attempt: &str) -> Event {
        let fields = match verb {
            "grant" => {
                json!({"attempt": attempt, "lease_seconds": order.is_leased.then_some(LEASE_MILLIS / 1000)})
            }
            "release" => json!({"attempt": attempt}),
            "complete" => json!({"attempt": attempt, "result": attempt}),
            _ => json!({}),
        };
        let sent_at = Instant::now();
        let (reply, was_repeated) = self
            .answered(|api| order.operation.via(api).request(verb, fields.clone()))
            .await;
        let text = |field: &str| reply.json[field].as_str().map(String::from);
        Event {
            verb,
            attempt: attempt.into(),
            status: reply.status,
            outcome: reply.outcome().into(),
            holder: text("attempt"),
            result: text("result"),
            fence: reply.json["fence"].as_u64().unwrap_or(0),
            takeover: reply.json["takeover"] == true,
            lease_end: reply.json.get("lease_expires_at").map(millis),
            is_in_doubt: reply.json["reason"].is_string() || reply.outcome().contains("forgotten"),
            was_repeated,
            span: Some((sent_at, Instant::now())),
        }
    }

    /// Also says whether the call had to be repeated.
    async fn answered(&self, request: impl Fn(&Api) -> reqwest::RequestBuilder) -> (Reply, bool) {
        let (started, mut was_repeated) = (Instant::now(), false);
        loop {
            let turn = self.calls.fetch_add(1, Relaxed) as usize;
            match Reply::try_of(request(&self.apis[turn % self.apis.len()])).await {
                Ok(reply) if reply.status != 503 => return (reply, was_repeated),
                unanswered => assert!(
                    started.elapsed() < 2 * TIMEOUT,
                    "a retry never got through: {unanswered:?}"
                ),
            }
            was_repeated = true;
            pause(100).await;
        }
    }
}
