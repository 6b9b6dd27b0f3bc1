//! The list of open grants, its gauges, and overrides.

use futures_util::future::join_all;

use crate::harness::*;

const ADMIN: &str = "admin-key-0123456789";
const OTHER_ADMIN: &str = "other-admin-key-0123456789";
const FULL: &str = "full-key-0123456789";

async fn keys(api: &Api, filter: Value) -> Vec<String> {
    api.open_grants(filter)
        .await
        .iter()
        .map(|grant| grant["key"].as_str().unwrap().into())
        .collect()
}

on_every_store!(
    a_grant_is_listed_with_all_that_settles_it_until_it_is_settled,
    only_a_caller_with_an_attempt_or_a_lease_is_tracked,
    a_renewal_keeps_its_place_and_a_takeover_goes_to_the_end,
    pages_and_filters_miss_nothing_and_repeat_nothing,
    an_expired_grant_leaves_the_index_by_itself,
    an_override_replaces_or_erases_a_result_or_lets_the_work_run_again
);

async fn a_grant_is_listed_with_all_that_settles_it_until_it_is_settled(store: Store) {
    let service = store.serve();
    let (token, key) = (service.token(json!({})).await, service.key("<k>\0'"));
    token.grant("a").await.is(200, "granted");
    pause(5).await;
    let lease = key
        .call("grant", json!({"lease_seconds": 60}))
        .await
        .is(200, "granted")
        .json;
    assert_eq!(
        service.open_grants(json!({})).await,
        [
            json!({
                "scope": "default", "subject": null, "token": token.identity["token"], "attempt": "a", "fence": 1,
                "takeover": false, "granted_at": token.status().await.json["granted_at"], "lease_expires_at": null,
            }),
            json!({
                "scope": "pay", "subject": "42", "key": "<k>\0'", "attempt": lease["attempt"], "fence": 1, "takeover": false,
                "granted_at": key.status().await.json["granted_at"], "lease_expires_at": lease["lease_expires_at"],
            }),
        ]
    );
    eventually("the gauges follow", async || {
        service.metric("oldest_open_grant_age_seconds").await >= 1.0
    })
    .await;
    assert_eq!(service.metric("open_grants").await, 2.0);

    token.complete("a", json!(1)).await.is(200, "completed");
    key.release(lease["attempt"].as_str().unwrap())
        .await
        .is(200, "released");
    assert_eq!(store.index_size(), 0, "no identity stays in clear");
    assert_eq!(
        service.post("/grants/list", "").await.json,
        json!({"grants": []})
    );
    eventually("the gauge follows", async || {
        service.metric("open_grants").await == 0.0
    })
    .await;
    assert_eq!(service.metric("oldest_open_grant_age_seconds").await, 0.0);
}

async fn only_a_caller_with_an_attempt_or_a_lease_is_tracked(store: Store) {
    let untracked = store.setup().set("records.track_open", false).start();
    untracked.key("off").grant("a").await.is(200, "granted");
    drop(untracked);
    let service = store
        .setup()
        .set("records.scopes.private.track_open", false)
        .start();
    let plain = service.key("plain");
    let made_here = plain.call("grant", json!({})).await.is(200, "granted").json;
    service
        .key("private")
        .call("grant", json!({"scope": "private", "attempt": "a"}))
        .await
        .is(200, "granted");
    plain.grant("a duplicate").await.is(409, "already_granted");
    assert_eq!(store.index_size(), 0);

    plain
        .grant(made_here["attempt"].as_str().unwrap())
        .await
        .is(200, "granted");
    assert_eq!(keys(&service, json!({})).await, ["plain"]);
}

async fn a_renewal_keeps_its_place_and_a_takeover_goes_to_the_end(store: Store) {
    let service = store.serve();
    for key in ["taken", "renewed", "third"] {
        service.key(key).lease("a", 1).await.is(200, "granted");
        pause(5).await;
    }
    pause(1100).await;
    service
        .key("renewed")
        .lease("a", 60)
        .await
        .is(200, "granted");
    service.key("taken").grant("b").await.is(200, "granted");
    assert_eq!(
        keys(&service, json!({})).await,
        ["renewed", "third", "taken"]
    );
    service.key("young").grant("a").await.is(200, "granted");
    assert_eq!(
        keys(&service, json!({"older_than_seconds": 1})).await[..2],
        ["renewed", "third"]
    );
    assert!(
        keys(&service, json!({"older_than_seconds": 600}))
            .await
            .is_empty()
    );
}

async fn pages_and_filters_miss_nothing_and_repeat_nothing(store: Store) {
    pages_and_filters(&store.serve()).await;
}

async fn an_expired_grant_leaves_the_index_by_itself(store: Store) {
    let service = store.setup().set("records.retention", "1s").start();
    service.key("k").grant("a").await.is(200, "granted");
    wait_until("the index is empty", || store.index_size() == 0);
    assert!(keys(&service, json!({})).await.is_empty());
}

async fn an_override_replaces_or_erases_a_result_or_lets_the_work_run_again(store: Store) {
    let service = store.serve();
    for operation in service.token_and_key().await {
        let correct = |attempt, state, result: Value| {
            operation.call(
                "override",
                json!({"attempt": attempt, "state": state, "result": result}),
            )
        };
        operation.grant("a").await.is(200, "granted");
        correct("a", "completed", json!(2))
            .await
            .is(409, "not_holder");
        operation.complete("a", json!(1)).await.is(200, "completed");
        let granted_at = operation.status().await.json["granted_at"].clone();
        correct("b", "completed", json!(2))
            .await
            .is(409, "not_holder");
        correct("a", "granted", Value::Null)
            .await
            .is(400, "invalid_request");
        correct("a", "released", json!(2))
            .await
            .is(400, "invalid_request");

        correct("a", "completed", json!([2]))
            .await
            .is(200, "completed");
        assert_eq!(
            operation.grant("b").await.is(409, "already_completed").json["result"],
            json!([2])
        );
        correct("a", "completed", Value::Null)
            .await
            .is(200, "completed");
        let status = operation.status().await.is(200, "completed").json;
        assert!(
            status.get("result").is_none() && status["granted_at"] == granted_at,
            "{status}"
        );

        for _repeat in 0..2 {
            correct("a", "released", Value::Null)
                .await
                .is(200, "released");
        }
        operation.grant("a").await.is(409, "not_holder");
        let next = operation.grant("b").await.is(200, "granted").json;
        assert!(next["takeover"] == true && next["fence"] == 2);
        correct("a", "released", Value::Null)
            .await
            .is(409, "not_holder");
    }
}

async fn pages_and_filters(service: &Service) {
    // Sent together, many share a millisecond.
    let claim = |key: usize| {
        let fields =
            json!({"attempt": "a", "subject": key % 3, "scope": format!("scope {}", key % 2)});
        Reply::of(service.key(key).request("grant", fields))
    };
    assert!(
        join_all((0..240).map(claim))
            .await
            .iter()
            .all(|reply| reply.status == 200)
    );
    for (filter, step) in [
        (json!({"limit": 70}), 1),
        (json!({"subject": 0}), 3),
        (json!({"subject": 0, "scope": "scope 0", "limit": 20}), 6),
    ] {
        let grants = service.open_grants(filter).await;
        assert!(grants.is_sorted_by_key(|grant| millis(&grant["granted_at"])));
        let mut listed: Vec<usize> = grants
            .iter()
            .map(|grant| grant["key"].as_str().unwrap().parse().unwrap())
            .collect();
        listed.sort();
        assert_eq!(listed, Vec::from_iter((0..240).step_by(step)));
    }
    assert_eq!(
        service.post("/grants/list", "{}").await.json["grants"]
            .as_array()
            .unwrap()
            .len(),
        100
    );
    assert!(
        service
            .post("/grants/list", json!({"limit": 240}))
            .await
            .json
            .get("next_cursor")
            .is_none()
    );
    for wrong in [
        json!({"limit": 0}),
        json!({"limit": 1001}),
        json!({"cursor": "abc"}),
    ] {
        service
            .post("/grants/list", wrong)
            .await
            .is(400, "invalid_request");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_lists_every_shard_and_follows_a_slot_that_moves() {
    let cluster = Cluster::start(0, DURABLE);
    let service = Setup::on(&cluster.url()).start();
    pages_and_filters(&service).await;

    let index: String = cluster.nodes[0]
        .query::<Vec<String>>("KEYS idem:open*")
        .pop()
        .unwrap();
    let slot: u16 = cluster.nodes[0].query(&format!("CLUSTER KEYSLOT {index}"));
    let runtime = tokio::runtime::Handle::current();
    let lists_all = || {
        let listed = tokio::task::block_in_place(|| {
            runtime.block_on(service.open_grants(json!({"limit": 1000})))
        });
        assert_eq!(listed.len(), 240);
    };
    cluster.reshard(slot..slot + 1, lists_all);
    lists_all();
    eventually("the gauge follows", async || {
        service.metric("open_grants").await == 240.0
    })
    .await;
}

#[tokio::test]
async fn only_an_admin_lists_and_overrides_and_only_within_its_tenant() {
    let clients = format!(
        "auth.clients.oncall = {{ key = '{ADMIN}', role = 'admin' }}\nauth.clients.orders.key = '{FULL}'\n\
         auth.clients.other = {{ key = '{OTHER_ADMIN}', role = 'admin', tenant = 'other' }}"
    );
    let service = Setup::new()
        .config(&clients)
        .set("auth.anonymous_admin", true)
        .start();
    let (admin, other, full) = (
        service.with_key(ADMIN),
        service.with_key(OTHER_ADMIN),
        service.with_key(FULL),
    );
    full.key("k").grant("a").await.is(200, "granted");
    for path in ["/grants/list", "/keys/override", "/tokens/override"] {
        service.post(path, "{}").await.is(401, "unauthorized");
        full.post(path, "{}").await.is(403, "forbidden");
    }
    assert_eq!(
        (
            keys(&admin, json!({})).await.len(),
            keys(&other, json!({})).await.len()
        ),
        (1, 0)
    );

    admin
        .key("k")
        .complete("a", json!(1))
        .await
        .is(200, "completed");
    service
        .process
        .logs("client=\"oncall\" route=\"/keys/complete\" scope=\"pay\" attempt=\"a\" outcome=\"completed\"");
    full.key("k")
        .release("a")
        .await
        .is(409, "already_completed");
    let correction = json!({"attempt": "a", "state": "released"});
    other
        .key("k")
        .call("override", correction.clone())
        .await
        .is(409, "not_holder");
    admin
        .key("k")
        .call("override", correction)
        .await
        .is(200, "released");
    let log = service
        .process
        .logs("client=\"oncall\" route=\"/keys/override\" scope=\"pay\" attempt=\"a\" outcome=\"released\"");
    assert!(!log.contains("client=\"orders\""), "{log}");
}

#[tokio::test]
async fn the_admin_routes_are_closed_to_anonymous_callers_even_on_loopback_unless_opened() {
    let closed = Setup::with_defaults().start();
    for path in ["/grants/list", "/keys/override", "/tokens/override"] {
        let refusal = closed.post(path, "{}").await.is(403, "forbidden").text;
        assert_has(&refusal, "auth.anonymous_admin");
        assert_has(&refusal, "ROLE=admin");
    }
    let open = Setup::with_defaults()
        .set("auth.anonymous_admin", true)
        .start();
    open.post("/grants/list", "{}").await.is(200, "");
}
