//! What a call reads does not depend on when the tables were last analysed, or on a long transaction.

use super::{admit_callers, as_the_shop, caller};
use crate::harness::*;

const ROWS: u64 = 20_000;

/// Adds records and live tokens that expire one after the other from this time.
fn fill(server: &Postgres, expiry: &str) {
    server.query(&format!(
        "INSERT INTO idemtoken.ledger SELECT sha256(int8send(n)), {expiry} + n, '' FROM generate_series(1, {ROWS}) n;
         INSERT INTO idemtoken.live_tokens SELECT sha256(int8send(n)), '', {expiry} + n FROM generate_series(1, {ROWS}) n"
    ));
}

/// The rows and index entries read in our schema. A session's counts are sure to be in once it has ended.
fn reads(server: &Postgres) -> u64 {
    let others = "FROM pg_stat_activity WHERE usename IN ('shop', 'orders')";
    wait_until("the sessions have ended", || {
        server.query(&format!("SELECT count(*) {others}")) == "0"
    });
    let sum = "SELECT (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE schemaname = 'idemtoken')
                    + (SELECT sum(seq_tup_read) FROM pg_stat_user_tables WHERE schemaname = 'idemtoken')";
    server.query(sum).parse().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn no_call_reads_a_table_that_was_tiny_when_it_was_analysed() {
    let server = Postgres::start("autovacuum = off");
    let service = Setup::on(&server.url()).start();
    admit_callers(&server);
    for subject in 0..2 {
        service.token(json!({"subject": subject})).await;
        service.key(subject).grant("a").await.is(200, "granted");
    }
    drop(service);
    server.query("VACUUM ANALYZE");
    fill(&server, "idemtoken.now() + 3600000");
    let before = reads(&server);

    let (service, orders) = (Setup::on(&server.url()).start(), caller(&server).await);
    for operation in service.token_and_key().await {
        operation.status().await;
        operation.lease("a", 60).await.is(200, "granted");
        operation.release("a").await.is(200, "released");
        let grant = operation.grant("b").await.is(200, "granted");
        let handle = grant.json["handle"].as_str().unwrap();
        let complete = "SELECT idemtoken.complete($1, NULL)";
        orders.execute(complete, &[&handle]).await.unwrap();
    }
    let key = service.key("timed").first_sent_at(&now().await);
    key.grant("a").await.is(200, "granted");
    key.complete("a", json!(1)).await.is(200, "completed");
    assert_eq!(service.open_grants(json!({})).await.len(), 2);
    eventually("they are counted", async || {
        service.metric("open_grants").await == 2.0
    })
    .await;
    pause(1500).await;
    drop((service, orders));
    let read = reads(&server) - before;
    assert!(read < ROWS / 2, "{read}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn beside_a_long_transaction_the_sweep_is_linear() {
    let server = Postgres::start("autovacuum = off");
    drop(Setup::on(&server.url()).start());
    fill(&server, "0");
    let before = reads(&server);
    let dump = as_the_shop(&server).await;
    let snapshot = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1";
    dump.batch_execute(snapshot).await.unwrap();

    let service = Setup::on(&server.url()).start();
    // Counting the rows would add to the reads. The last token goes in the last round.
    let last = format!("SELECT count(*) FROM idemtoken.live_tokens WHERE expires_at = {ROWS}");
    wait_until("it has swept", || server.query(&last) == "0");
    drop((service, dump));
    let read = reads(&server) - before;
    assert!(read < 4 * ROWS, "{read}");
}
