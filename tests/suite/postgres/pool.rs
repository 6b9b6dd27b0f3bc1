//! A busy instance that is far from PostgreSQL uses several connections.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use futures_util::future::join_all;

use crate::harness::*;

const FAR_MILLIS: u64 = 15;
/// One for the batches, and one for the sweep.
const WHEN_QUIET: u32 = 2;

/// Sends new keys twice each, at staggered times. One copy must be granted.
async fn keep_busy(service: &Service) {
    static NEXT_KEY: AtomicU32 = AtomicU32::new(0);
    let caller = async |number: u64| {
        pause(number * 7).await;
        for _ in 0..10 {
            let key = service.key(NEXT_KEY.fetch_add(1, Relaxed));
            let later = async {
                pause(5).await;
                key.grant("another-attempt").await
            };
            let (one, other) = tokio::join!(key.grant("the-first-attempt"), later);
            let mut statuses = [one.status, other.status];
            statuses.sort();
            assert_eq!(statuses, [200, 409], "{} {}", one.text, other.text);
        }
    };
    join_all((0..4).map(caller)).await;
}

fn far_from(server: &Postgres) -> (Proxy, Service) {
    let proxy = Proxy::far_from(server.port, FAR_MILLIS);
    let setup = Setup::with_only(&server.url_via(proxy.port));
    let service = setup
        .set("store.timeout", "20s")
        .set("log.level", "debug")
        .start();
    wait_until("the sweep has connected", || {
        server.backends() >= WHEN_QUIET
    });
    (proxy, service)
}

async fn until_it_has_grown(service: &Service, server: &Postgres) {
    eventually("it opens more connections", async || {
        keep_busy(service).await;
        server.backends() > WHEN_QUIET
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn it_opens_a_few_more_while_it_is_busy_and_closes_them_afterwards() {
    let server = Postgres::start("");
    let (_proxy, service) = far_from(&server);
    until_it_has_grown(&service, &server).await;
    keep_busy(&service).await;
    assert!(server.backends() <= 5);
    wait_until("it closes them", || server.backends() == WHEN_QUIET);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_server_with_no_room_for_more_costs_no_call() {
    let server = Postgres::start("");
    let (_proxy, service) = far_from(&server);
    server.query(&format!("ALTER USER shop CONNECTION LIMIT {WHEN_QUIET}"));
    eventually("it has asked for more", async || {
        keep_busy(&service).await;
        server.process.log().contains("too many connections")
    })
    .await;
    keep_busy(&service).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn it_leaves_half_of_each_limit_on_connections_free() {
    for (config, statement) in [
        (
            "max_connections = 5\nsuperuser_reserved_connections = 0",
            "SELECT",
        ),
        ("", "ALTER USER shop CONNECTION LIMIT 5"),
        ("", "ALTER DATABASE shop CONNECTION LIMIT 5"),
    ] {
        let server = Postgres::start(config);
        server.query(statement);
        let (_proxy, service) = far_from(&server);
        eventually("it has thought of more", async || {
            keep_busy(&service).await;
            service.process.log().contains("going on without another")
        })
        .await;
        keep_busy(&service).await;
        assert_eq!(server.backends(), WHEN_QUIET);
    }
}

/// The standby has the schema, so a batch would run there.
fn promoted_copy_of(server: &Postgres) -> Postgres {
    let copy = server.standby();
    copy.query("SELECT pg_promote()");
    copy
}

fn records(server: &Postgres) -> String {
    server.query("SELECT count(*) FROM idemtoken.ledger")
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_connection_that_leads_to_another_server_is_not_used() {
    let server = Postgres::start("");
    let (proxy, service) = far_from(&server);
    let other = promoted_copy_of(&server);
    proxy.point_at(other.port);
    eventually("it has met the other", async || {
        keep_busy(&service).await;
        service
            .process
            .log()
            .contains("leads to another PostgreSQL")
    })
    .await;
    keep_busy(&service).await;
    assert_eq!(records(&other), "0");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn when_one_connection_breaks_none_serves_on_at_the_former_primary() {
    let former = Postgres::start("");
    let (proxy, service) = far_from(&former);
    let new = promoted_copy_of(&former);
    until_it_has_grown(&service, &former).await;
    // The others have then been opened too.
    keep_busy(&service).await;
    proxy.point_at(new.port);
    let issue_at_staggered_times = async || {
        let issue = async |number: u64| {
            pause(number * 7).await;
            service.post("/tokens", "{}").await.is(201, "")
        };
        join_all((0..30).map(issue)).await
    };
    former.query(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'shop' ORDER BY backend_start DESC LIMIT 1",
    );
    eventually("it has left the former primary", async || {
        issue_at_staggered_times().await;
        former.backends() == 0
    })
    .await;
}
