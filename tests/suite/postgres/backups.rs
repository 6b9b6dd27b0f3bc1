//! The steps of docs/postgresql.md, and restores that go otherwise.

use std::{env, process::Command};

use super::{as_the_shop, caller};
use crate::harness::*;

fn follow_the_docs(server: &Postgres, step: &str) {
    let path = format!("{}:/usr/bin:/bin", env::var("POSTGRES_BIN").unwrap());
    let steps = documented("docs/postgresql.md", step);
    succeeds(
        server
            .tool("/bin/sh", "shop", &["-ec", &steps])
            .env("PATH", path),
    );
}

fn pg_restore(server: &Postgres, options: &[&str]) -> Command {
    server.tool(
        "pg_restore",
        "shop",
        &[options, &["--exit-on-error", "--dbname=shop", "shop.dump"]].concat(),
    )
}

/// Its user does not own the database.
fn start_as_a_guest(server: &Postgres) -> Service {
    server.query("CREATE USER guest PASSWORD 'secret'; GRANT CREATE ON DATABASE shop TO guest");
    Setup::on(&format!(
        "postgres://guest:secret@127.0.0.1:{}/shop",
        server.port
    ))
    .start()
}

/// A restore builds this index after all keys and before any rights, and waits there while lock 7 is held.
const SLOW_INDEX: &str = "
    SET ROLE shop;
    CREATE FUNCTION slowly(n integer) RETURNS integer IMMUTABLE LANGUAGE plpgsql
        AS 'BEGIN PERFORM pg_advisory_xact_lock(7); RETURN n; END';
    CREATE TABLE orders AS SELECT 1 AS n; CREATE INDEX ON orders (slowly(n))";

async fn during_a_restore<T>(server: &Postgres, look: impl AsyncFnOnce() -> T) -> T {
    server.query(
        "DROP SCHEMA IF EXISTS idemtoken CASCADE; DROP FUNCTION slowly CASCADE; DROP TABLE orders",
    );
    let gate = as_the_shop(server).await;
    gate.batch_execute("SELECT pg_advisory_lock(7)")
        .await
        .unwrap();
    let mut command = pg_restore(server, &[]);
    let restoring = tokio::task::spawn_blocking(move || succeeds(&mut command));
    wait_until("the restore waits", || {
        server.query("SELECT count(*) FROM pg_locks WHERE NOT granted") == "1"
    });
    let seen = look().await;
    drop(gate);
    restoring.await.unwrap();
    seen
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_running_instance_leaves_the_rights_to_the_restore() {
    let server = Postgres::start("");
    let service = start_as_a_guest(&server);
    server.query("GRANT guest TO shop");
    server.query(SLOW_INDEX);
    let key = service.key("k");
    key.grant("a").await.is(200, "granted");
    follow_the_docs(&server, "pg_dump");
    during_a_restore(&server, async || {
        // Long enough for the instance to look at the schema twice.
        pause(2500).await;
        key.grant("b").await.is(503, "store_unavailable");
        let rights =
            "SELECT count(proacl) FROM pg_proc WHERE pronamespace = 'idemtoken'::regnamespace";
        assert_eq!(server.query(rights), "0");
    })
    .await;
    service.until_ready().await;
    key.grant("b").await.is(409, "already_granted");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_new_instance_makes_no_schema_until_the_restore_ends() {
    let server = Postgres::start("");
    server.query(SLOW_INDEX);
    follow_the_docs(&server, "pg_dump");
    let service = during_a_restore(&server, async || {
        let service = Setup::on(&server.url()).start();
        service
            .key("k")
            .grant("a")
            .await
            .is(503, "store_unavailable");
        service.process.logs("pg_restore is running");
        assert_eq!(
            server.query("SELECT to_regnamespace('idemtoken') IS NULL"),
            "t"
        );
        service
    })
    .await;
    service.until_ready().await;
    service.key("k").grant("a").await.is(200, "granted");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn the_owner_backs_up_and_restores_and_no_used_token_comes_back() {
    let server = Postgres::start("");
    let service = start_as_a_guest(&server);
    let (token, key) = (service.token(json!({})).await, service.key("k"));
    key.grant("a").await.is(200, "granted");
    follow_the_docs(&server, "pg_dump");
    token.grant("a").await.is(200, "granted");

    server.query("GRANT guest TO shop");
    follow_the_docs(&server, "pg_restore");
    service.until_ready().await;
    assert_has(
        &token.grant("b").await.is(410, "token_invalid").text,
        r#""reason":"void""#,
    );
    key.grant("b").await.is(409, "already_granted");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_running_instance_answers_503_until_the_restore_ends_and_then_closes_the_function() {
    let server = Postgres::start("");
    let service = Setup::on(&server.url()).start();
    let key = service.key("k");
    let handle = key.grant("a").await.json["handle"]
        .as_str()
        .unwrap()
        .to_owned();
    follow_the_docs(&server, "pg_dump");
    server.query("DROP SCHEMA idemtoken CASCADE; CREATE USER orders PASSWORD 'secret'");
    for section in ["pre-data", "data", "post-data"] {
        key.grant("b").await.is(503, "store_unavailable");
        pause(1200).await;
        succeeds(&mut pg_restore(
            &server,
            &["--no-acl", "--section", section],
        ));
    }
    service.until_ready().await;
    key.grant("b").await.is(409, "already_granted");
    let refused = caller(&server)
        .await
        .execute("SELECT idemtoken.complete($1, '7')", &[&handle])
        .await
        .unwrap_err();
    assert_eq!(refused.code().unwrap().code(), "42501");

    drop(service);
    server.query("DROP SCHEMA idemtoken CASCADE");
    succeeds(&mut pg_restore(&server, &["--schema-only"]));
    assert_has(
        &Setup::on(&server.url()).refusal(),
        "finish the restore with its data",
    );
}
