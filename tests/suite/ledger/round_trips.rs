use std::io::{Read, Write};

use crate::harness::*;

/// The service also reads by itself, about once a second. So a count is the least of a few tries.
#[tokio::test]
async fn the_common_calls_take_one_script_call_in_one_round_trip() {
    let redis = Redis::start("");
    let proxy = Proxy::start(redis.port);
    let service = Setup::on(&proxy.url()).start();
    let mut tries = Vec::new();
    for _ in 0..5 {
        proxy.take_script_trips();
        let operations = service.token_and_key().await;
        let mut trips = vec![proxy.take_script_trips().len()];
        for operation in operations {
            for (verb, attempt, status, outcome) in [
                ("grant", "a", 200, "granted"),
                ("grant", "b", 409, "already_granted"),
                ("grant", "a", 200, "granted"),
                ("complete", "a", 200, "completed"),
                ("complete", "a", 200, "completed"),
                ("grant", "b", 409, "already_completed"),
            ] {
                operation
                    .call(verb, json!({"attempt": attempt}))
                    .await
                    .is(status, outcome);
                trips.push(proxy.take_script_trips().len());
            }
        }
        tries.push(trips);
    }
    assert!(
        (0..13).all(|call| tries.iter().map(|trips| trips[call]).min() == Some(1)),
        "{tries:?}"
    );
}

/// The service counts open grants on the same connection, so that command may come first in a trip.
fn from_the_script_call(trip: &[u8]) -> &[u8] {
    let name_at = trip.windows(7).position(|word| word == b"EVALSHA").unwrap();
    let command_at = trip[..name_at].iter().rposition(|&byte| byte == b'*');
    &trip[command_at.unwrap()..]
}

#[tokio::test]
async fn a_late_second_run_of_any_script_changes_nothing() {
    let redis = Redis::start("");
    let proxy = Proxy::start(redis.port);
    let service = Setup::on(&proxy.url()).start();
    let operations = service.token_and_key().await;
    for operation in &operations {
        operation.grant("a").await.is(200, "granted");
        operation.release("a").await.is(200, "released");
        operation.lease("b", 60).await.is(200, "granted");
        operation.complete("b", json!(1)).await.is(200, "completed");
    }
    let dump = || {
        redis
            .record_keys()
            .iter()
            .map(|key| redis.query(&format!("GET {key}")))
            .collect::<Vec<Vec<u8>>>()
    };
    let before = dump();
    assert_eq!(before.len(), 2, "the consumed token is deleted");
    for trip in proxy.take_script_trips() {
        let mut replay = std::net::TcpStream::connect(("127.0.0.1", redis.port)).unwrap();
        replay.write_all(from_the_script_call(&trip)).unwrap();
        let mut reply_kind = [0];
        replay.read_exact(&mut reply_kind).unwrap();
        assert_eq!((&reply_kind, dump()), (b"*", before.clone()));
    }
}

#[tokio::test]
async fn after_a_lost_reply_the_503_carries_the_attempt_that_holds_the_grant() {
    let redis = Redis::start("");
    let proxy = Proxy::start(redis.port);
    let service = Setup::on(&proxy.url()).start();
    for operation in service.token_and_key().await {
        proxy.set(Mode::DropReplies);
        let doubt = operation
            .call("grant", json!({}))
            .await
            .is(503, "store_unavailable");
        assert_eq!(
            operation
                .grant("own")
                .await
                .is(503, "store_unavailable")
                .json
                .get("attempt"),
            None
        );
        proxy.set(Mode::Pass);
        operation.grant("other").await.is(409, "already_granted");
        operation
            .grant(doubt.json["attempt"].as_str().unwrap())
            .await
            .is(200, "granted");
    }
}

/// The release takes effect and its reply is lost. Before the service is back on the store, the record moves on.
async fn a_release_that_took_effect_is_never_refused(store_url: &str, store_port: u16) {
    let proxy = Proxy::start(store_port);
    let through_proxy = store_url.replace(&format!(":{store_port}"), &format!(":{}", proxy.port));
    let other = Setup::on(store_url).start();
    let service = Setup::on(&through_proxy)
        .set("store.timeout", "20s")
        .start();
    for next_verb in ["grant", "cancel"] {
        let operation = service.key(next_verb);
        operation.grant("the-holder").await.is(200, "granted");
        proxy.set(Mode::DropReplyTo("the-holder"));
        let moves_on = async {
            let elsewhere = operation.via(&other);
            eventually("it is released", async || {
                elsewhere.status().await.outcome() == "released"
            })
            .await;
            assert_eq!(elsewhere.call(next_verb, json!({})).await.status, 200);
            proxy.set(Mode::Pass);
        };
        let (release, ()) = tokio::join!(operation.release("the-holder"), moves_on);
        release.is(503, "store_unavailable");
        service.until_ready().await;
    }
}

#[tokio::test]
async fn a_release_that_took_effect_is_never_refused_on_redis() {
    let redis = Redis::start("");
    a_release_that_took_effect_is_never_refused(&redis.url(), redis.port).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_release_that_took_effect_is_never_refused_on_postgres() {
    let postgres = Postgres::start("");
    a_release_that_took_effect_is_never_refused(&postgres.url(), postgres.port).await;
}
