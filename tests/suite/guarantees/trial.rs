//! Sends the same tokens and keys before and after a fault, and holds the result to a row of docs/guarantees.md.

use futures_util::future::join_all;

use crate::harness::*;

/// Enough to reach every shard.
const ORDERS: u64 = 24;

struct Order {
    operation: Operation,
    is_timed: bool,
    outcomes: Vec<String>,
}

pub struct Trial {
    /// Tokens, keys with `first_sent_at`, and keys without.
    kinds: [Vec<Order>; 3],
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
                });
            }
        }
        Self { kinds }
    }

    /// A new attempt asks for each grant.
    pub async fn send(&mut self, service: &Service) {
        service.until_ready().await;
        self.spread(&[service], 0).await;
    }

    /// A new attempt on each instance asks for each grant. The orders come one by one, over this time.
    pub async fn spread(&mut self, instances: &[&Service], millis: u64) {
        let orders = self
            .kinds
            .iter_mut()
            .flat_map(|orders| orders.iter_mut().zip(0..));
        join_all(orders.map(async |(order, number)| {
            pause(millis * number / ORDERS).await;
            if order.is_timed && order.outcomes.is_empty() {
                order.operation = order.operation.clone().first_sent_at(&now().await);
            }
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

    /// Also makes sure that new orders are served again.
    pub async fn matches_row(self, service: &Service, store: &str, fault: &str) {
        let page = std::fs::read_to_string("docs/guarantees.md").unwrap();
        let row = page
            .lines()
            .find_map(|line| line.strip_prefix(&format!("| {store} | {fault} | ")));
        let documented: Vec<_> = row
            .expect("such a row")
            .trim_end_matches(" |")
            .split(" | ")
            .collect();
        let [tokens, timed, plain] = self.kinds.each_ref().map(|orders| cell(orders));
        // This shows that the fault did lose records, and that the page owns up to it.
        let plain = if plain == "twice" {
            "not covered"
        } else {
            plain
        };
        assert_eq!([tokens, timed, plain], documented[..]);
        assert!(!documented.contains(&"twice"));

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

fn cell(orders: &[Order]) -> &'static str {
    let count = |order: &Order, wanted| {
        order
            .outcomes
            .iter()
            .filter(|outcome| *outcome == wanted)
            .count()
    };
    match orders.iter().map(|order| count(order, "granted")).max() {
        Some(0)
            if orders
                .iter()
                .any(|order| count(order, "first_sent_at_required") > 0) =>
        {
            "refused"
        }
        Some(0) => "never served",
        Some(1) => "once",
        _ => "twice",
    }
}
