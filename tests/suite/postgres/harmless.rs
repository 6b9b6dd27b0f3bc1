//! Whatever happens to an instance, the shop's database is not harmed.

use super::as_the_shop;
use crate::{harness::*, redis::topologies::serves};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn an_instance_that_freezes_before_its_commit_lets_go_of_its_locks() {
    let server = Postgres::start("");
    let proxy = Proxy::start(server.port);
    let service = Setup::on(&server.url_via(proxy.port)).start();
    let key = service.key("k");
    key.grant("a").await.is(200, "granted");
    let count = |from: &str| server.query(&format!("SELECT count(*) FROM {from}"));
    proxy.set(Mode::HoldCommits);
    let _frozen = tokio::spawn(Reply::try_of(
        key.request("complete", json!({"attempt": "a"})),
    ));
    wait_until("it has written", || {
        count("pg_stat_activity WHERE state = 'idle in transaction'") == "1"
    });
    service.process.signal("STOP");
    server.query("SET lock_timeout = '30s'; BEGIN; LOCK idemtoken.ledger; COMMIT");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_locked_table_or_a_missing_standby_piles_up_no_backends() {
    for (is_pooled, is_locked) in [(false, false), (false, true), (true, false), (true, true)] {
        let server = Postgres::start("");
        let mut pooler = Pooler::start(server.port, 3);
        let url = server.url_via(if is_pooled { pooler.port } else { server.port });
        drop(Setup::on(&url).start());
        let setup = Setup::new()
            .set("store.url", url)
            .set("store.timeout", "500ms");
        let service = setup.clone().start();
        let shop = as_the_shop(&server).await;
        match is_locked {
            true => shop
                .batch_execute("BEGIN; LOCK idemtoken.ledger")
                .await
                .unwrap(),
            false => server.set("synchronous_standby_names", "absent"),
        }
        for key in 0..6 {
            service
                .key(key)
                .grant("a")
                .await
                .is(503, "store_unavailable");
            service
                .post("/grants/list", "{}")
                .await
                .is(503, "store_unavailable");
            setup.clone().arg("check").refusal();
        }
        wait_until("at most the pool and the shop are left", || {
            server.backends() <= 4
        });
        assert!(!pooler.process.has_ended());

        shop.batch_execute("ROLLBACK").await.unwrap();
        server.set("synchronous_standby_names", "");
        service.until_ready().await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_publication_of_all_tables_changes_nothing() {
    let server = Postgres::start("wal_level = logical");
    server.query("CREATE PUBLICATION everything FOR ALL TABLES");
    serves(&Setup::on(&server.url()).start()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_sweep_gets_through_large_rows_under_a_roles_timeout_or_says_that_it_cannot() {
    let server = Postgres::start("");
    server.query("ALTER USER shop SET statement_timeout = '25ms'");
    let service = Setup::on(&server.url()).start();
    let fill = "ALTER TABLE idemtoken.ledger ALTER entry SET STORAGE EXTERNAL;
                INSERT INTO idemtoken.ledger SELECT int8send(n), n, repeat('x', 131072)::bytea FROM generate_series(1::bigint, 1000) n";
    server.query(fill);
    wait_until("they are swept", || {
        server.query("SELECT count(*) FROM idemtoken.ledger") == "0"
    });

    server.query("REVOKE DELETE ON idemtoken.ledger FROM shop");
    service
        .process
        .logs("the sweep of expired rows keeps failing");
}
