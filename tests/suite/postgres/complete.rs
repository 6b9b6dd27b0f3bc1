//! `idemtoken.complete`, inside a caller's transaction.

use tokio_postgres::Client;

use super::{admit_callers, caller};
use crate::harness::*;

async fn shop() -> (Postgres, Service, Client) {
    let server = Postgres::start("");
    let service = Setup::on(&server.url())
        .set("records.scopes.brief.retention", "1s")
        .start();
    admit_callers(&server);
    let db = caller(&server).await;
    (server, service, db)
}

fn handle(grant: Reply) -> String {
    let handle = grant.is(200, "granted").json["handle"]
        .as_str()
        .unwrap()
        .to_owned();
    assert!(
        handle
            .chars()
            .all(|char| char.is_ascii_alphanumeric() || char == '_'),
        "{handle}"
    );
    handle
}

/// Returns the SQLSTATE, which is 00000 for a success.
async fn complete(db: &Client, handle: &str, result: Option<&str>) -> String {
    let outcome = db
        .execute("SELECT idemtoken.complete($1, $2)", &[&handle, &result])
        .await;
    outcome.map_or_else(
        |error| error.code().unwrap().code().into(),
        |_| "00000".into(),
    )
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn it_completes_if_and_only_if_the_transaction_commits() {
    let (server, service, db) = shop().await;
    let attempt = "'; DROP TABLE é--".repeat(7) + "éé";
    for operation in service.token_and_key().await {
        let handle = handle(operation.grant(&attempt).await);
        for (ending, state, open) in [("ROLLBACK", "granted", 1), ("COMMIT", "completed", 0)] {
            db.batch_execute("BEGIN").await.unwrap();
            assert_eq!(complete(&db, &handle, Some("7")).await, "00000");
            operation.status().await.is(200, "granted");
            db.batch_execute(ending).await.unwrap();
            operation.status().await.is(200, state);
            assert_eq!(service.open_grants(json!({})).await.len(), open);
        }
    }
    assert_eq!(
        server.query("SELECT count(label) FROM idemtoken.ledger"),
        "0"
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn it_leaves_the_same_record_as_the_http_call() {
    let (server, service, db) = shop().await;
    let exact =
        " {\"n\": 19.90, \"big\": 9007199254740993, \"é\": \"\\u0000\\ud83d\", \"n\": []}\n";
    for (number, result) in [Some(exact), Some("null"), None].into_iter().enumerate() {
        let (by_sql, by_http) = (format!("sql {number}"), format!("http {number}"));
        let claim = json!({"attempt": "a", "fingerprint": 1});
        let handle = handle(service.key(&by_sql).call("grant", claim.clone()).await);
        service
            .key(&by_http)
            .call("grant", claim)
            .await
            .is(200, "granted");
        pause(100).await;
        assert_eq!(complete(&db, &handle, result).await, "00000");
        let body = format!(
            r#"{{"scope":"pay","subject":42,"key":"{by_http}","attempt":"a","result":{}}}"#,
            result.unwrap_or("null")
        );
        service
            .post("/keys/complete", body)
            .await
            .is(200, "completed");
        let replay = service.key(by_sql).grant("b").await.text;
        assert_has(&replay, "already_completed");
        assert_eq!(replay, service.key(by_http).grant("b").await.text);
    }
    assert_eq!(
        server.query("SELECT count(DISTINCT substr(entry, 16)) FROM idemtoken.ledger"),
        "2"
    );
    let kept = "SELECT bool_and(expires_at - idemtoken.written_at(entry) - 604800000 BETWEEN 100 AND 90000) FROM idemtoken.ledger";
    assert_eq!(server.query(kept), "t", "the retention starts again");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn it_raises_unless_the_attempt_holds_the_grant() {
    let (_server, service, db) = shop().await;
    let [taken, released, done, expired, open] =
        ["taken", "released", "done", "expired", "open"].map(|key| service.key(key));
    let lost = [
        handle(taken.lease("a", 1).await),
        handle(released.grant("a").await),
        handle(done.grant("a").await),
        handle(expired.call("grant", json!({"scope": "brief"})).await),
    ];
    released.release("a").await.is(200, "released");
    done.complete("a", json!(1)).await.is(200, "completed");
    pause(1100).await;
    taken.grant("ab").await.is(200, "granted");
    for handle in lost {
        assert_eq!(complete(&db, &handle, None).await, "ID409");
    }

    let good = handle(open.grant("abc").await);
    let too_large = format!("\"{}\"", "x".repeat(1 << 20));
    for (handle, result, state) in [
        ("", "1", "22023"),
        (&good.replace("0003616263", "000361"), "1", "22023"),
        (&good, "{", "22P02"),
        (&good, "", "22P02"),
        (&good, &too_large, "54000"),
    ] {
        assert_eq!(complete(&db, handle, Some(result)).await, state, "{handle}");
    }
    open.status().await.is(200, "granted");
    for forbidden in [
        "SELECT FROM idemtoken.ledger",
        "SELECT idemtoken.sweep(1, 0, 0)",
    ] {
        assert_eq!(
            db.batch_execute(forbidden)
                .await
                .unwrap_err()
                .code()
                .unwrap()
                .code(),
            "42501"
        );
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn while_its_transaction_is_open_the_record_stays_put_and_others_go_on() {
    let (_server, service, db) = shop().await;
    let [token, key] = service.token_and_key().await;
    db.batch_execute("BEGIN").await.unwrap();
    for operation in [&token, &key] {
        assert_eq!(
            complete(&db, &handle(operation.lease("a", 1).await), Some("7")).await,
            "00000"
        );
    }
    pause(1100).await;
    for operation in [&token, &key] {
        operation.grant("b").await.is(409, "already_granted");
        operation.cancel().await.is(409, "already_granted");
        assert_has(
            &operation
                .release("a")
                .await
                .is(503, "store_unavailable")
                .text,
            "still open",
        );
    }
    for neighbour in service.token_and_key().await {
        neighbour.grant("a").await.is(200, "granted");
    }
    service.get("/readyz").await.is(200, "ready");
    db.batch_execute("COMMIT").await.unwrap();
    assert_eq!(
        key.grant("b").await.is(409, "already_completed").json["result"],
        7
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn at_repeatable_read_a_snapshot_from_before_the_grant_or_a_renewal_fails_safely() {
    let (_server, service, db) = shop().await;
    let (key, begin) = (
        service.key("k"),
        "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1",
    );
    db.batch_execute(begin).await.unwrap();
    let handle = handle(key.lease("a", 60).await);
    assert_eq!(complete(&db, &handle, None).await, "ID409");

    db.batch_execute(&format!("ROLLBACK; {begin}"))
        .await
        .unwrap();
    key.lease("a", 90).await.is(200, "granted");
    assert_eq!(complete(&db, &handle, None).await, "40001");

    db.batch_execute(&format!("ROLLBACK; {begin}"))
        .await
        .unwrap();
    assert_eq!(complete(&db, &handle, None).await, "00000");
}
