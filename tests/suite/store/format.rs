//! Format version 1, frozen. These values are worked out from the format's description, not by the service's code.
//! Never change one: a new version adds its own, and these must go on opening.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use rusqlite::Connection;

use crate::harness::*;

const TOKEN: &str = "9f1c0a6e5b7d4c2e8a3f6b1d0e9c7a54";
/// Scope `pay`, subject `42`, key `order-1`.
const KEY_OWNER: &str = "88440c1f6d4ff0382198781dde861857";
/// Scope `pay`, subject `42`.
const TOKEN_OWNER: &str = "c4a829497c0d4284bd00ce2b0bd70bc8";
/// `TOKEN` with no scope and no subject.
const LONE_TOKEN_OWNER: &str = "f0027c62a80469d76fc075ccb9523cc7";
const FINGERPRINT: &str = "c184fb125fe51d9048503e5347f967a3373997b29486d672f7fda3e2fd572fa6";
const REDIS_KEY: &str = "idem:{iEQMH21P8DghmHgd3oYYVw}";
/// 2100-01-01, and its six bytes.
const FAR: (i64, &str) = (4_102_444_800_000, "03bb2cc3d800");
/// Version, revision, and written at 2027-01-15T08:00:00Z.
const HEADER: &str = "01 0102030405060708 01a3185c5000";

const SCHEMA: &str = "
    PRAGMA application_id = 1768187245; PRAGMA user_version = 1;
    CREATE TABLE ledger (id BLOB NOT NULL UNIQUE, expires_at INTEGER NOT NULL, entry BLOB NOT NULL) STRICT;
    CREATE INDEX ledger_by_expiry ON ledger (expires_at);
    CREATE TABLE live_tokens (owner BLOB NOT NULL, token BLOB NOT NULL, expires_at INTEGER NOT NULL, UNIQUE (owner, token)) STRICT;
    CREATE INDEX live_tokens_by_expiry ON live_tokens (expires_at);";

fn fingerprinted() -> Value {
    json!({"sku": "é", "n": [2.5, 0, -9_007_199_254_740_993_i64, true, null]})
}

fn bytes(hex: &str) -> Vec<u8> {
    let hex = hex.replace(' ', "");
    (0..hex.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap())
        .collect()
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn redis_key(owner: &str, token: &str) -> String {
    format!(
        "idem:{{{}}}{}",
        URL_SAFE_NO_PAD.encode(bytes(owner)),
        URL_SAFE_NO_PAD.encode(bytes(token))
    )
}

/// A service on a store that was made by hand.
fn serve(store: &Store) -> Service {
    if let Store::Sqlite(_) = store {
        Connection::open(store.file())
            .unwrap()
            .execute_batch(SCHEMA)
            .unwrap();
    }
    store.serve()
}

fn put(store: &Store, owner: &str, token: &str, entry: &[u8]) {
    match store {
        Store::Redis(redis) => redis
            .try_query(("SET", redis_key(owner, token), entry, "PXAT", FAR.0))
            .unwrap(),
        Store::Postgres(server) => {
            let row = format!("'\\x{owner}{token}', {}, '\\x{}'", FAR.0, hex(entry));
            server.query(&format!(
                "INSERT INTO idemtoken.ledger VALUES ({row}) ON CONFLICT (id) DO UPDATE SET entry = excluded.entry"
            ));
        }
        Store::Sqlite(_) => {
            let row = (bytes(&format!("{owner}{token}")), FAR.0, entry);
            Connection::open(store.file())
                .unwrap()
                .execute("REPLACE INTO ledger VALUES (?, ?, ?)", row)
                .unwrap();
        }
    }
}

fn put_live_token(store: &Store, owner: &str) {
    match store {
        Store::Redis(_) => put(store, owner, "", &bytes(&format!("01 {TOKEN} {}", FAR.1))),
        Store::Postgres(server) => {
            server.query(&format!(
                "INSERT INTO idemtoken.live_tokens VALUES ('\\x{owner}', '\\x{TOKEN}', {})",
                FAR.0
            ));
        }
        Store::Sqlite(_) => {
            let row = (bytes(owner), bytes(TOKEN), FAR.0);
            Connection::open(store.file())
                .unwrap()
                .execute("INSERT INTO live_tokens VALUES (?, ?, ?)", row)
                .unwrap();
        }
    }
}

fn get(store: &Store, owner: &str, token: &str) -> Vec<u8> {
    match store {
        Store::Redis(redis) => redis.query(&format!("GET {}", redis_key(owner, token))),
        Store::Postgres(server) => bytes(&server.query(&format!(
            "SELECT encode(entry, 'hex') FROM idemtoken.ledger WHERE id = '\\x{owner}{token}'"
        ))),
        Store::Sqlite(_) => {
            let (db, id) = (
                Connection::open(store.file()).unwrap(),
                bytes(&format!("{owner}{token}")),
            );
            db.query_row("SELECT entry FROM ledger WHERE id = ?", [id], |row| {
                row.get(0)
            })
            .unwrap()
        }
    }
}

on_every_store!(
    what_is_written_has_the_frozen_form,
    what_was_stored_opens_whole,
    a_record_of_an_unknown_version_gets_503_and_stays_as_it_is
);

async fn what_is_written_has_the_frozen_form(store: Store) {
    let service = serve(&store);
    assert_eq!(redis_key(KEY_OWNER, ""), REDIS_KEY);
    let key = service.key("order-1");
    key.call(
        "grant",
        json!({"attempt": "a", "lease_seconds": 300, "fingerprint": fingerprinted()}),
    )
    .await
    .is(200, "granted");
    let granted = get(&store, KEY_OWNER, "");
    let granted_at = millis(&key.status().await.json["granted_at"]);
    assert_eq!(granted[0], 1);
    assert_eq!(
        granted[9..],
        bytes(&format!(
            "{granted_at:012x} 000000000000 00 0161 01 00 00 01ac02 01{FINGERPRINT} 00"
        ))
    );
    key.complete("a", json!([7])).await.is(200, "completed");
    assert_eq!(
        get(&store, KEY_OWNER, "")[9..],
        [&granted[9..21], &[2], &granted[22..], b"[7]"].concat()
    );

    for (owner, identity) in [
        (
            TOKEN_OWNER,
            json!({"scope": "pay", "subject": 42, "token": TOKEN}),
        ),
        (LONE_TOKEN_OWNER, json!({"token": TOKEN})),
    ] {
        put_live_token(&store, owner);
        service
            .post("/tokens/cancel", identity)
            .await
            .is(200, "cancelled");
        assert_eq!(
            get(&store, owner, TOKEN)[15..],
            bytes(&format!("{} 03", FAR.1))
        );
    }
}

async fn what_was_stored_opens_whole(store: Store) {
    let service = serve(&store);
    let key = service.key("order-1");
    // Attempt `b`, fence 2, taken over from `a`, granted at 1 s past 1970, a lease of 300 s.
    let grant = format!("0162 02 01 01e807 01ac02 01{FINGERPRINT} 010161");
    for (state, body, more) in [
        (
            "granted",
            format!("00 {grant}"),
            json!({"lease_expires_at": "2027-01-15T08:05:00.000Z"}),
        ),
        ("released", format!("01 {grant}"), json!({})),
        (
            "completed",
            format!("02 {grant} 5b375d"),
            json!({"result": [7]}),
        ),
    ] {
        put(
            &store,
            KEY_OWNER,
            "",
            &bytes(&format!("{HEADER} 000000000000 {body}")),
        );
        let mut expected = json!({
            "state": state, "attempt": "b", "fence": 2, "takeover": true,
            "granted_at": "1970-01-01T00:00:01.000Z", "expires_at": "2100-01-01T00:00:00.000Z",
        });
        expected
            .as_object_mut()
            .unwrap()
            .extend(more.as_object().unwrap().clone());
        assert_eq!(key.status().await.json, expected);
        let retired = key
            .call(
                "grant",
                json!({"attempt": "a", "fingerprint": fingerprinted()}),
            )
            .await;
        retired.is(
            409,
            if state == "completed" {
                "already_completed"
            } else {
                "not_holder"
            },
        );
    }
}

async fn a_record_of_an_unknown_version_gets_503_and_stays_as_it_is(store: Store) {
    let service = serve(&store);
    let token = Operation {
        api: service.api.clone(),
        identity: json!({"scope": "pay", "subject": 42, "token": TOKEN}),
    };
    put_live_token(&store, TOKEN_OWNER);
    let newer = bytes(&format!(
        "02{} 000000000000 00 0161 01 00 00 00 00 00",
        &HEADER[2..]
    ));
    // The last three start as a grant to `a` does, and are damaged after that.
    let damaged = [
        "09",
        "00 0161",
        "00 0161 01 07 00 00 00 00",
        "00 0161 01 00 00 00 00 00 31",
    ];
    let damaged = damaged.map(|body| bytes(&format!("{HEADER} 000000000000 {body}")));
    for unreadable in [newer, vec![1], vec![]].into_iter().chain(damaged) {
        for (operation, owner, token) in [
            (&service.key("order-1"), KEY_OWNER, ""),
            (&token, TOKEN_OWNER, TOKEN),
        ] {
            put(&store, owner, token, &unreadable);
            for reply in [
                operation.grant("a").await,
                operation.complete("a", json!(1)).await,
                operation.release("a").await,
                operation.cancel().await,
                operation.status().await,
            ] {
                reply.is(503, "store_unavailable");
            }
            assert_eq!(get(&store, owner, token), unreadable);
        }
    }
    service.key("another").grant("a").await.is(200, "granted");
}

#[tokio::test]
async fn live_tokens_in_redis_have_the_frozen_form_and_a_version() {
    let store = Store::redis();
    let service = store.serve();
    let page = json!({"scope": "pay", "subject": 42});
    let issued = service.post("/tokens", &page).await.json;
    let expected = format!(
        "01 {} {:012x}",
        issued["token"].as_str().unwrap(),
        millis(&issued["expires_at"])
    );
    assert_eq!(get(&store, TOKEN_OWNER, ""), bytes(&expected));

    put(&store, TOKEN_OWNER, "", &[2]);
    service
        .post("/tokens", &page)
        .await
        .is(503, "store_unavailable");
    service
        .post(
            "/tokens/consume",
            json!({"scope": "pay", "subject": 42, "token": TOKEN}),
        )
        .await
        .is(503, "store_unavailable");
}

#[tokio::test]
async fn the_index_of_open_grants_has_the_frozen_form() {
    let store = Store::redis();
    let (service, Store::Redis(redis)) = (store.serve(), &store) else {
        unreachable!()
    };
    put_live_token(&store, LONE_TOKEN_OWNER);
    service
        .post("/tokens/consume", json!({"token": TOKEN, "attempt": "a"}))
        .await
        .is(200, "granted");
    pause(5).await;
    service.key("k").grant("a").await.is(200, "granted");
    let default = "07 64656661756c74";
    let labels = [
        format!("00 {default} {default} 00 {TOKEN}"),
        format!("01 {default} 03 706179 01 02 3432 01 6b"),
    ];
    assert_eq!(
        redis.query::<Vec<Vec<u8>>>("ZRANGE idem:open 0 -1"),
        labels.map(|label| bytes(&label))
    );
}

/// No request can cause a panic, so this plants a record whose date cannot be printed.
#[tokio::test]
async fn a_record_with_a_damaged_time_costs_only_its_own_calls() {
    let store = Store::sqlite();
    let service = serve(&store);
    put(
        &store,
        KEY_OWNER,
        "",
        &bytes(&format!(
            "{HEADER} 000000000000 00 0161 01 00 01ffffffffffffff7f 00 00 00"
        )),
    );
    let key = service.key("order-1");
    for request in [
        key.request("status", json!({})),
        key.request("grant", json!({})),
    ] {
        Reply::of(request).await.is(503, "store_unavailable");
        service
            .token(json!({}))
            .await
            .grant("a")
            .await
            .is(200, "granted");
    }
}
