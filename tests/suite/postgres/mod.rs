//! What is particular to PostgreSQL. `scripts/test --all` runs these.

mod backups;
mod complete;
mod connecting;
mod exactly_once;
mod false_alarms;
mod harmless;
mod plans;
mod pool;
mod schema;
mod standby;

use tokio_postgres::{Client, NoTls};

use crate::harness::*;

/// A caller's connection, as a user who may call `idemtoken.complete` and nothing else of ours.
async fn caller(server: &Postgres) -> Client {
    let url = format!("postgres://orders:secret@127.0.0.1:{}/shop", server.port);
    let (client, connection) = tokio_postgres::connect(&url, NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

async fn as_the_shop(server: &Postgres) -> Client {
    let (client, connection) = tokio_postgres::connect(&server.url(), NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

fn admit_callers(server: &Postgres) {
    server.query(
        "CREATE USER orders PASSWORD 'secret'; GRANT EXECUTE ON FUNCTION idemtoken.complete TO orders;
         CREATE TABLE orders (id bigint GENERATED ALWAYS AS IDENTITY, operation text); GRANT ALL ON orders TO orders",
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_token_that_another_instance_consumes_during_the_read_is_not_called_unknown() {
    let server = Postgres::start("");
    let service = Setup::on(&server.url()).set("store.timeout", "20s").start();
    let token = service.token(json!({"subject": 1})).await;
    server.query("CREATE TABLE live AS TABLE idemtoken.live_tokens");
    token.grant("a").await.is(200, "granted");
    // The consume is undone, and then done again while a read of the live tokens has to wait for it.
    server.query(
        "CREATE TABLE record AS TABLE idemtoken.ledger; DELETE FROM idemtoken.ledger; GRANT ALL ON record TO shop;
         INSERT INTO idemtoken.live_tokens OVERRIDING SYSTEM VALUE TABLE live",
    );
    let other = as_the_shop(&server).await;
    let consume = "BEGIN; LOCK idemtoken.live_tokens; DELETE FROM idemtoken.live_tokens;
                   INSERT INTO idemtoken.ledger TABLE record";
    other.batch_execute(consume).await.unwrap();
    let commit_later = async {
        pause(500).await;
        other.batch_execute("COMMIT").await.unwrap();
    };
    let (duplicate, ()) = tokio::join!(token.grant("b"), commit_later);
    duplicate.is(409, "already_granted");
}
