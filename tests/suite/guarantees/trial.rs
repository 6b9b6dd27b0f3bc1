//! Sends the same tokens and keys before and after a fault, and holds the result to a row of docs/guarantees.md.

use std::time::{Duration, Instant};

use futures_util::future::join_all;

use crate::harness::*;

/// Enough to reach every shard.
const ORDERS: u64 = 24;

struct Order {
    operation: Operation,
    is_timed: bool,
    outcomes: Vec<String>,
    /// Whether it first came while the store was failing over.
    came_during_the_fault: bool,
}

impl Order {
    fn count(&self, outcome: &str) -> usize {
        self.outcomes.iter().filter(|got| *got == outcome).count()
    }

    /// One that came during a failover may be told of the doubt instead. Any other must get its grant.
    fn was_served(&self) -> bool {
        let doubts = ["token_invalid", "key_forgotten", "store_unavailable"];
        let was_told_of_doubt = doubts.iter().any(|doubt| self.count(doubt) > 0);
        self.count("granted") > 0 || self.came_during_the_fault && was_told_of_doubt
    }

    async fn stamp_once(&mut self, ahead_millis: u64) {
        if self.is_timed && self.operation.identity.get("first_sent_at").is_none() {
            // The store may have just forgotten, in this very millisecond.
            pause(3).await;
            self.operation = self
                .operation
                .clone()
                .first_sent_at(&in_millis(ahead_millis));
        }
    }
}

pub struct Trial {
    /// Tokens, keys with `first_sent_at`, and keys without.
    kinds: [Vec<Order>; 3],
    /// How far the callers' clock is ahead.
    pub ahead_millis: u64,
}

impl Trial {
    pub async fn new(service: &Service) -> Self {
        until_new_keys_are_served(service).await;
        let mut kinds = [const { Vec::new() }; 3];
        for number in 0..ORDERS {
            let token = service.token(json!({"subject": number})).await;
            let keys = ["timed", "plain"]
                .map(|kind| service.key(format!("{kind} {}", rand::random::<u64>())));
            for (kind, operation) in [token].into_iter().chain(keys).enumerate() {
                kinds[kind].push(Order {
                    operation,
                    is_timed: kind == 1,
                    outcomes: Vec::new(),
                    came_during_the_fault: false,
                });
            }
        }
        Self {
            kinds,
            ahead_millis: 0,
        }
    }

    /// A new attempt asks for each grant.
    pub async fn send(&mut self, service: &Service) {
        service.until_ready().await;
        self.spread(&[service], 0).await;
    }

    /// A new attempt on each instance asks for each grant. The orders come one by one, over this time.
    pub async fn spread(&mut self, instances: &[&Service], millis: u64) {
        let ahead_millis = self.ahead_millis;
        let orders = self
            .kinds
            .iter_mut()
            .flat_map(|orders| orders.iter_mut().zip(0..));
        join_all(orders.map(async |(order, number)| {
            pause(millis * number / ORDERS).await;
            order.came_during_the_fault |= millis > 0 && order.outcomes.is_empty();
            order.stamp_once(ahead_millis).await;
            let ask = async |instance: &&Service| {
                order.operation.via(instance).call("grant", json!({})).await
            };
            let replies = join_all(instances.iter().map(ask)).await;
            order
                .outcomes
                .extend(replies.iter().map(|reply| reply.outcome().to_owned()));
        }))
        .await;
    }

    /// One attempt, whose work leaves no effect, makes this call for each order.
    pub async fn send_from_a_failing_attempt(&mut self, service: &Service, verb: &str) {
        service.until_ready().await;
        for order in self.kinds.iter_mut().flatten() {
            order.stamp_once(0).await;
            order
                .operation
                .via(service)
                .call(verb, json!({"attempt": "an-attempt-that-fails"}))
                .await;
        }
    }

    /// New attempts ask for each grant without a pause, until its record has long been gone.
    pub async fn send_through_the_end_of(&mut self, retention: Duration, service: &Service) {
        self.kinds.iter_mut().for_each(|orders| orders.truncate(8));
        for order in self.kinds.iter_mut().flatten() {
            order.stamp_once(self.ahead_millis).await;
            let (operation, started) = (order.operation.via(service), Instant::now());
            let mut is_last = false;
            while !is_last {
                is_last = started.elapsed() > retention * 3 / 2;
                let reply = operation.call("grant", json!({})).await;
                order.outcomes.push(reply.outcome().into());
            }
        }
    }

    /// Also makes sure that new orders are served again.
    pub async fn matches_row(self, service: &Service, store: &str, fault: &str) {
        let row = rows().into_iter().find(|row| row[..2] == [store, fault]);
        let documented = &row.expect("such a row")[2..];
        let [tokens, timed, plain] = self.kinds.each_ref().map(|orders| cell(orders));
        // This shows that the fault did lose records, and that the page owns up to it.
        let plain = if plain == "twice" {
            "not covered"
        } else {
            plain
        };
        assert_eq!([tokens, timed, plain], documented);
        assert!(![tokens, timed].contains(&"twice"));

        until_new_keys_are_served(service).await;
        service
            .token(json!({}))
            .await
            .call("grant", json!({}))
            .await
            .is(200, "granted");
    }
}

/// After a store's restart, a key is forgotten if it was first sent before the service saw the new history.
async fn until_new_keys_are_served(service: &Service) {
    eventually("new keys are served", async || {
        let key = service
            .key(rand::random::<u64>())
            .first_sent_at(&now().await);
        key.call("grant", json!({})).await.status == 200
    })
    .await;
}

/// The cells of each row of the table.
pub fn rows() -> Vec<Vec<String>> {
    let page = std::fs::read_to_string("docs/guarantees.md").unwrap();
    let table = page
        .lines()
        .skip_while(|line| !line.starts_with("| store | fault |"));
    table
        .skip(2)
        .take_while(|line| line.starts_with('|'))
        .map(|line| {
            line.trim_matches(['|', ' '])
                .split(" | ")
                .map(Into::into)
                .collect()
        })
        .collect()
}

fn cell(orders: &[Order]) -> &'static str {
    let any = |outcome| orders.iter().any(|order| order.count(outcome) > 0);
    let is_refused =
        |order: &Order| order.count("first_sent_at_required") > 0 || order.was_served();
    if orders.iter().any(|order| order.count("granted") > 1) {
        "twice"
    } else if !any("granted") && any("first_sent_at_required") && orders.iter().all(is_refused) {
        "refused"
    } else if !any("granted") || !orders.iter().all(Order::was_served) {
        "not always served"
    } else if any("keys_paused") {
        "once, then paused"
    } else {
        "once"
    }
}
