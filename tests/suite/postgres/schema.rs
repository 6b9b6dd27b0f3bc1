//! Making and upgrading the schema.

use super::{admit_callers, as_the_shop, caller};
use crate::{harness::*, redis::topologies::serves};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and RELEASES"]
async fn an_upgrade_waits_for_no_lock_and_the_last_release_serves_on() {
    let server = Postgres::start("");
    let mut old = Setup::on(&server.url()).released(LAST_RELEASE).start();
    admit_callers(&server);
    let (token, key) = (old.token(json!({})).await, old.key("k"));
    let handle = key.grant("a").await.json["handle"]
        .as_str()
        .unwrap()
        .to_owned();

    let backup = as_the_shop(&server).await;
    backup
        .batch_execute("BEGIN; LOCK idemtoken.touches IN ACCESS SHARE MODE")
        .await
        .unwrap();
    let new = Setup::on(&server.url()).start();
    new.key("early")
        .grant("a")
        .await
        .is(503, "store_unavailable");
    serves(&old).await;
    backup.batch_execute("COMMIT").await.unwrap();

    serves(&new).await;
    assert_eq!(
        server.query("SELECT * FROM idemtoken.version, idemtoken.steps"),
        "1|2"
    );
    caller(&server)
        .await
        .execute("SELECT idemtoken.complete($1, '7')", &[&handle])
        .await
        .unwrap();
    assert_eq!(
        key.via(&new)
            .grant("b")
            .await
            .is(409, "already_completed")
            .json["result"],
        7
    );
    token.via(&new).grant("a").await.is(200, "granted");

    let newer = new.token(json!({})).await;
    drop(new);
    old.restart();
    newer.via(&old).grant("a").await.is(200, "granted");
    serves(&old).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn with_the_printed_sql_applied_a_user_needs_no_right_to_create() {
    let server = Postgres::start("");
    let (printed, sql) = Setup::new().arg("schema").finish();
    assert!(printed);
    server
        .psql(
            "shop",
            &[&sql, &sql, "CREATE USER idemtoken PASSWORD 'secret'"],
        )
        .unwrap();
    let setup = Setup::on(&format!(
        "postgres://idemtoken:secret@127.0.0.1:{}/shop",
        server.port
    ));
    assert_has(&setup.refusal(), "grant the user its tables and functions");
    server.query(&documented("docs/postgresql.md", "GRANT SELECT, INSERT"));
    serves(&setup.start()).await;
}
