//! 1,000 orders into a table with no UNIQUE column, by workers that die, stall and roll back.
//! A worker dies by dropping its connection, which is all that the database sees of a kill -9.

use futures_util::{StreamExt, stream};
use tokio_postgres::Client;

use super::{admit_callers, caller};
use crate::harness::*;

const ORDERS: usize = 1000;
const LANES: usize = 40;

#[derive(Clone, Copy, PartialEq)]
enum Completion {
    InTheTransaction,
    OverHttp,
}

#[derive(Clone, Copy, PartialEq)]
enum Mishap {
    DiesBeforeItsCommit,
    DiesAfterItsCommit,
    StallsPastItsLease,
    RollsBack,
}

struct Shop {
    server: Postgres,
    service: Service,
    completion: Completion,
}

impl Shop {
    async fn run(completion: Completion) -> Self {
        let server = Postgres::start("");
        let service = Setup::on(&server.url()).start();
        admit_callers(&server);
        let shop = Self {
            server,
            service,
            completion,
        };
        stream::iter(0..LANES)
            .for_each_concurrent(None, |lane| shop.lane(lane))
            .await;
        shop
    }

    async fn lane(&self, lane: usize) {
        use Mishap::*;
        let mut db = caller(&self.server).await;
        for order in (0..ORDERS).skip(lane * ORDERS / LANES).take(ORDERS / LANES) {
            let key = self.service.key(order);
            let mishap = [
                DiesBeforeItsCommit,
                DiesAfterItsCommit,
                StallsPastItsLease,
                RollsBack,
            ]
            .get(order % 16)
            .copied();
            let first = async {
                if mishap.is_some() {
                    self.work(&key, &mut caller(&self.server).await, mishap)
                        .await;
                }
            };
            let retries = async {
                while mishap.is_some() && key.status().await.outcome() == "unknown" {
                    pause(20).await;
                }
                eventually("the order is replayed", async || {
                    self.work(&key, &mut db, None).await
                })
                .await;
            };
            tokio::join!(first, retries);
        }
    }

    /// One attempt. Says whether it was told that the order is done.
    async fn work(&self, key: &Operation, db: &mut Client, mishap: Option<Mishap>) -> bool {
        let grant = key
            .call("grant", json!({"lease_seconds": 1, "wait_ms": 500}))
            .await;
        if grant.status != 200 {
            return grant.outcome() == "already_completed";
        }
        let transaction = db.transaction().await.unwrap();
        let insert = "INSERT INTO orders (operation) VALUES ($1) RETURNING id";
        let id: i64 = transaction
            .query_one(insert, &[&key.identity["key"].as_str()])
            .await
            .unwrap()
            .get(0);
        if mishap == Some(Mishap::StallsPastItsLease) {
            eventually("it is taken over", async || {
                key.status().await.json["takeover"] == true
            })
            .await;
        }
        if self.completion == Completion::InTheTransaction {
            let handle = grant.json["handle"].as_str();
            if let Err(error) = transaction
                .execute(
                    "SELECT idemtoken.complete($1, $2)",
                    &[&handle, &id.to_string()],
                )
                .await
            {
                assert_eq!(error.code().unwrap().code(), "ID409");
                return false;
            }
        }
        match mishap {
            Some(Mishap::DiesBeforeItsCommit) => std::mem::forget(transaction),
            Some(Mishap::RollsBack) => transaction.rollback().await.unwrap(),
            Some(Mishap::DiesAfterItsCommit) => transaction.commit().await.unwrap(),
            Some(Mishap::StallsPastItsLease) | None => {
                transaction.commit().await.unwrap();
                if self.completion == Completion::OverHttp {
                    key.complete(grant.json["attempt"].as_str().unwrap(), json!(id))
                        .await;
                }
            }
        }
        false
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn with_complete_in_the_transaction_there_is_one_row_for_each_order_and_its_replay_names_it()
{
    let shop = Shop::run(Completion::InTheTransaction).await;
    let rows = shop.server.query("SELECT operation, id FROM orders");
    assert_eq!(
        shop.server
            .query("SELECT count(*), count(DISTINCT operation) FROM orders"),
        "1000|1000"
    );
    for (key, id) in rows.lines().filter_map(|row| row.split_once('|')) {
        assert_eq!(
            shop.service
                .key(key)
                .grant("late")
                .await
                .is(409, "already_completed")
                .json["result"]
                .to_string(),
            id
        );
    }
    assert!(
        shop.service.metric("takeovers_total").await >= 189.0,
        "three of the mishaps end in a takeover"
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn with_the_http_complete_there_are_duplicates() {
    let shop = Shop::run(Completion::OverHttp).await;
    let duplicates: usize = shop
        .server
        .query("SELECT count(*) - count(DISTINCT operation) FROM orders")
        .parse()
        .unwrap();
    assert!(
        duplicates >= 126,
        "each death after a commit and each stall doubles its order: {duplicates}"
    );
}
