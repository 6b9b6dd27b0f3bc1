//! What is particular to PostgreSQL. `scripts/test --all` runs these.

mod complete;
mod connecting;
mod exactly_once;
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

fn admit_callers(server: &Postgres) {
    server.query(
        "CREATE USER orders PASSWORD 'secret'; GRANT EXECUTE ON FUNCTION idemtoken.complete TO orders;
         CREATE TABLE orders (id bigint GENERATED ALWAYS AS IDENTITY, operation text); GRANT ALL ON orders TO orders",
    );
}
