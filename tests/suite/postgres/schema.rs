//! Making the schema by hand.

use crate::{harness::*, redis::topologies::serves};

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
