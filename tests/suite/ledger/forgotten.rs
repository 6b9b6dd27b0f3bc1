//! `first_sent_at`: a key that the store may have forgotten is never granted in silence.

use futures_util::future::join_all;

use crate::harness::*;

const LONG_AGO: &str = "2001-01-01T00:00:00Z";

async fn moment(service: &Service) -> i64 {
    service.until_ready().await;
    service.key("any").first_sent_at(LONG_AGO).status().await;
    (service.metric("store_remembers_since_seconds").await * 1000.0).round() as i64
}

async fn is_forgotten(key: &Operation) {
    key.grant("new").await.is(410, "key_forgotten");
    key.cancel().await.is(410, "key_forgotten");
    assert_eq!(key.status().await.json, json!({"state": "forgotten"}));
}

on_every_store!(
    a_key_from_before_the_store_is_refused_or_taken_over_by_one_attempt,
    a_claim_that_says_how_long_its_work_takes_recovers_a_forgotten_key_once,
    a_key_is_forgotten_after_the_retention,
    every_later_holder_of_a_forgotten_key_is_told_so,
    a_shorter_retention_of_another_scope_forgets_nothing,
    a_migration_starts_the_moment_again,
    a_call_that_is_a_little_ahead_waits_for_the_stores_clock,
    a_duplicate_that_was_stamped_anew_gets_its_usual_answer_and_is_counted,
    a_time_that_is_ahead_or_unclear_gets_400_with_the_cause
);

async fn a_key_from_before_the_store_is_refused_or_taken_over_by_one_attempt(store: Store) {
    let service = store.serve();
    let (key, since) = (
        service.key("old").first_sent_at(LONG_AGO),
        moment(&service).await,
    );
    is_forgotten(&key).await;
    let held = key.lease("a", 600).await.is(409, "already_granted").json;
    assert_eq!(held["reason"], "forgotten");
    assert_eq!(
        (
            millis(&held["granted_at"]),
            millis(&held["lease_expires_at"])
        ),
        (since, since + 600_000)
    );

    pause(3000).await;
    let rivals = join_all((0..20).map(|_| key.call("grant", json!({"lease_seconds": 3})))).await;
    let [winner] = &Vec::from_iter(rivals.iter().filter(|reply| reply.status == 200))[..] else {
        panic!("{rivals:?}")
    };
    assert!(
        winner.json["takeover"] == true
            && winner.json["fence"].as_i64() >= Some(since)
            && winner.json["reason"] == "forgotten"
    );
    let repeat = key
        .grant(winner.json["attempt"].as_str().unwrap())
        .await
        .is(200, "granted");
    assert_eq!(repeat.json["reason"], "forgotten");
    assert_eq!(
        key.grant("b")
            .await
            .is(409, "already_granted")
            .json
            .get("reason"),
        None
    );
    key.complete(winner.json["attempt"].as_str().unwrap(), json!(7))
        .await
        .is(200, "completed");
    key.grant("b").await.is(409, "already_completed");

    let fresh = service.key("new").first_sent_at(&now().await);
    fresh.status().await.is(200, "unknown");
    assert_eq!(
        fresh.grant("a").await.is(200, "granted").json["takeover"],
        false
    );
    drop(service);
    assert_eq!(
        moment(&store.serve()).await,
        since,
        "a new instance leaves it alone"
    );
}

async fn a_claim_that_says_how_long_its_work_takes_recovers_a_forgotten_key_once(store: Store) {
    let services = Instances::start(|| Setup::with_only(&store.url()));
    let since = moment(&services[0]).await;
    let key = services[0].key("old").first_sent_at(LONG_AGO);
    let refusal = key.call("grant", json!({})).await.is(410, "key_forgotten");
    assert_has(&refusal.text, "`recover_after_seconds`");

    // With a lease as well, the longer of the two counts.
    for fields in [
        json!({"recover_after_seconds": 600}),
        json!({"recover_after_seconds": 600, "lease_seconds": 1}),
        json!({"recover_after_seconds": 1, "lease_seconds": 600}),
    ] {
        let held = key.call("grant", fields).await.is(409, "already_granted");
        assert_eq!(held.json["reason"], "forgotten");
        assert_eq!(millis(&held.json["lease_expires_at"]), since + 600_000);
    }

    let keys = [&services[0], &services[1]].map(|service| key.via(service));
    let claim = json!({"recover_after_seconds": 1, "wait_ms": 2500});
    let rivals = join_all((0..20).map(|rival| keys[rival % 2].call("grant", claim.clone()))).await;
    let [winner] = &Vec::from_iter(rivals.iter().filter(|reply| reply.status == 200))[..] else {
        panic!("{rivals:?}")
    };
    assert!(winner.json["takeover"] == true && winner.json["reason"] == "forgotten");
    assert_eq!(winner.json.get("lease_expires_at"), None);
    assert!(millis(&key.status().await.json["granted_at"]) >= since + 1000);

    let fresh = services[1].key("new").first_sent_at(&now().await);
    let granted = fresh.call("grant", claim).await.is(200, "granted").json;
    assert!(granted["takeover"] == false && granted.get("lease_expires_at").is_none());
    let refusal = fresh
        .call("grant", json!({"recover_after_seconds": 0}))
        .await;
    assert_has(&refusal.is(400, "invalid_request").text, "must be from 1");
}

async fn a_key_is_forgotten_after_the_retention(store: Store) {
    let service = store.setup().set("records.retention", "3s").start();
    let key = service.key("k").first_sent_at(&now().await);
    key.grant("a").await.is(200, "granted");
    pause(3100).await;
    is_forgotten(&key).await;
    assert_eq!(
        key.lease("b", 600).await.is(200, "granted").json["takeover"],
        true
    );
}

async fn every_later_holder_of_a_forgotten_key_is_told_so(store: Store) {
    let service = store.serve();
    let key = service.key("old").first_sent_at(LONG_AGO);
    pause(1100).await;
    for attempt in 0..20 {
        assert_eq!(
            key.lease(&attempt.to_string(), 1)
                .await
                .is(200, "granted")
                .json["reason"],
            "forgotten"
        );
        key.release(&attempt.to_string()).await.is(200, "released");
    }
}

async fn a_shorter_retention_of_another_scope_forgets_nothing(store: Store) {
    let brief = store
        .setup()
        .set("records.scopes.brief.retention", "1s")
        .start();
    let long = (!matches!(store, Store::Sqlite(_))).then(|| store.serve());
    let time = now().await;
    pause(1100).await;
    for service in [&brief].into_iter().chain(&long) {
        let key = service.key(service.port).first_sent_at(&time);
        key.call("status", json!({"scope": "brief"}))
            .await
            .is(200, "forgotten");
        assert_eq!(
            key.grant("a").await.is(200, "granted").json["takeover"],
            false
        );
    }
}

async fn a_migration_starts_the_moment_again(store: Store) {
    let source = Store::sqlite();
    // The target has a moment of its own.
    drop(store.serve());
    let service = source.serve();
    let time = now().await;
    let [used, unused] = ["used", "unused"].map(|key| service.key(key).first_sent_at(&time));
    used.grant("a").await.is(200, "granted");
    drop(service);
    let migration = source.setup().arg("migrate").arg("--to").arg(&store.url());
    assert_has(&migration.finish().1, "\nok:");
    let target = store.serve();
    used.via(&target)
        .grant("b")
        .await
        .is(409, "already_granted");
    is_forgotten(&unused.via(&target)).await;
    assert_has(&unused.via(&target).cancel().await.text, "migrated");
}

async fn a_call_that_is_a_little_ahead_waits_for_the_stores_clock(store: Store) {
    let service = Setup::with_only(&store.url()).start();
    let time = json!(in_millis(400));
    let key = service.key("k").first_sent_at(time.as_str().unwrap());
    key.call("grant", json!({})).await.is(200, "granted");
    assert!(millis(&key.status().await.json["granted_at"]) >= millis(&time));

    let late = service.key("late").first_sent_at(&in_millis(30_000));
    let refusal = late
        .call("grant", json!({}))
        .await
        .is(400, "invalid_request");
    assert_has(&refusal.text, "seconds ahead of the store's clock");
}

async fn a_duplicate_that_was_stamped_anew_gets_its_usual_answer_and_is_counted(store: Store) {
    let service = Setup::with_only(&store.url()).start();
    let key = service.key("k").first_sent_at(&now().await);
    for (status, outcome) in [(200, "granted"), (409, "already_granted")] {
        key.call("grant", json!({})).await.is(status, outcome);
    }
    assert_eq!(service.metric("keys_stamped_anew_total").await, 0.0);
    for time in [now().await, in_millis(30_000)] {
        let anew = key.clone().first_sent_at(&time);
        anew.call("grant", json!({"wait_ms": 120}))
            .await
            .is(409, "already_granted");
    }
    assert_eq!(service.metric("keys_stamped_anew_total").await, 2.0);
    service.process.logs("the same time with every try");
}

async fn a_time_that_is_ahead_or_unclear_gets_400_with_the_cause(store: Store) {
    let service = store.serve();
    for (time, cause) in [
        ("2001-01-01T00:00:00", "has no offset"),
        ("2001-01-01 00:00:00.5", "has no offset"),
        ("2001-01-01", "date with no time"),
        ("2999-01-01T00:00:00Z", "ahead"),
        ("yesterday", "RFC 3339"),
        ("2001-01-01 00:00:00 CET", "offset or UTC"),
        ("Mon, 01 Jan 2001 00:00:00 IST", "offset or UTC"),
        ("1970-01-21T10:50:17Z", "slip of units"),
        ("0001-01-01T00:00:00Z", "never set"),
        ("1767017", "slip of units"),
        ("1767017763000000", "check its unit"),
    ] {
        for verb in ["grant", "cancel", "status"] {
            let refusal = service
                .key("k")
                .first_sent_at(time)
                .call(verb, json!({}))
                .await
                .is(400, "invalid_request");
            assert!(
                refusal.text.contains("`first_sent_at`") && refusal.text.contains(cause),
                "{}",
                refusal.text
            );
        }
    }
    service.key("k").status().await.is(200, "unknown");
    for time in [
        "2001-01-01 00:00:00+02:00",
        "2001-01-01t00:00:00.123456789z",
        "2001-01-01 00:00:00-07",
    ] {
        service
            .key("k")
            .first_sent_at(time)
            .status()
            .await
            .is(200, "forgotten");
    }
    let just_now = now().await;
    service
        .key("k")
        .first_sent_at(&just_now.replace('Z', "+01:00"))
        .status()
        .await
        .is(200, "forgotten");
    service
        .key("k")
        .first_sent_at(&just_now.replace('Z', "-00:00"))
        .grant("a")
        .await
        .is(200, "granted");
}

#[tokio::test]
async fn a_restart_or_a_flush_is_seen_by_the_very_next_call_of_any_instance() {
    for is_flush in [false, true] {
        let mut redis = Redis::start("");
        let mut service = Setup::on(&redis.url())
            .set("store.bind_tokens", "never")
            .start();
        let time = now().await;
        let [lost, released, done] =
            ["lost", "released", "done"].map(|key| service.key(key).first_sent_at(&time));
        released.grant("a").await.is(200, "granted");
        released.release("a").await.is(200, "released");
        done.cancel().await.is(200, "cancelled");
        redis.run("SAVE");
        lost.grant("a").await.is(200, "granted");
        released.grant("b").await.is(200, "granted");
        if is_flush {
            redis.run("FLUSHALL");
        } else {
            redis.restart();
            service.restart();
            service.until_ready().await;
            done.via(&service).grant("b").await.is(409, "cancelled");
            // The store may have lost a takeover that came after this cancel was lost.
            done.via(&service).cancel().await.is(410, "key_forgotten");
        }
        is_forgotten(&lost.via(&service)).await;
        is_forgotten(&released.via(&service)).await;
    }
}

#[tokio::test]
async fn what_loses_nothing_leaves_the_moment_alone() {
    let mut redis = Redis::start(DURABLE);
    let service = Setup::on(&redis.url()).start();
    let before = moment(&service).await;
    redis.run("SCRIPT FLUSH");
    redis.run("CLIENT KILL TYPE normal");
    pause(1500).await;
    assert_eq!(moment(&service).await, before);
    drop(service);
    redis.restart();
    let vouched = Setup::on(&redis.url())
        .set("store.assume_durable", true)
        .start();
    assert_eq!(moment(&vouched).await, before);
}

#[tokio::test]
async fn sqlite_remembers_through_a_restart_but_not_in_a_restored_backup() {
    let store = Store::sqlite();
    let mut service = store.serve();
    let before = moment(&service).await;
    service.restart();
    assert_eq!(moment(&service).await, before);
    let backup = service.setup.path("backup.db");
    rusqlite::Connection::open(store.file())
        .unwrap()
        .execute("VACUUM INTO ?", [backup.to_str()])
        .unwrap();
    assert!(moment(&Setup::on(&format!("sqlite:{}", backup.display())).start()).await > before);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_forgets_at_any_restart_and_at_a_truncate() {
    let mut server = Postgres::start("");
    let service = Setup::on(&server.url()).start();
    let key = service.key("k").first_sent_at(&now().await);
    key.status().await.is(200, "unknown");
    server.restart_cleanly();
    is_forgotten(&key).await;
    let key = key.first_sent_at(&now().await);
    key.grant("a").await.is(200, "granted");
    server.query("TRUNCATE idemtoken.ledger");
    is_forgotten(&key).await;
}

#[tokio::test]
async fn a_cluster_remembers_since_the_latest_of_its_shards() {
    let cluster = Cluster::start(0, "");
    let service = Setup::on(&cluster.url()).start();
    let time = now().await;
    let keys: Vec<_> = (0..30)
        .map(|key| service.key(key).first_sent_at(&time))
        .collect();
    for key in &keys {
        key.status().await.is(200, "unknown");
    }
    cluster.nodes[2].run("FLUSHALL");
    let new = Setup::on(&cluster.url()).start();
    for key in &keys {
        is_forgotten(&key.via(&new)).await;
    }
}

#[tokio::test]
async fn a_time_is_the_same_in_each_of_its_usual_forms() {
    let service = Setup::new().start();
    pause(2100).await;
    let now = jiff::Timestamp::now();
    let an_hour_ago = now - jiff::SignedDuration::from_hours(1);
    for (time, state) in [(now, "unknown"), (an_hour_ago, "forgotten")] {
        let in_berlin = time + jiff::SignedDuration::from_hours(1);
        let forms = [
            json!(time.as_second()),
            json!(time.as_second().to_string()),
            json!(time.as_second() as f64 + 0.25),
            json!(time.as_millisecond()),
            json!(time.strftime("%F %T UTC").to_string()),
            json!(time.strftime("%a, %d %b %Y %T GMT").to_string()),
            json!(in_berlin.strftime("%F %T +0100").to_string()),
            json!(in_berlin.strftime("%FT%T+01:00[GMT+01:00]").to_string()),
            json!(in_berlin.strftime("%FT%T%.f+01:00[UTC+01:00]").to_string()),
            json!(in_berlin.strftime("%FT%T+01:00[Europe/Berlin]").to_string()),
            json!(time.strftime("%FT%TZ[UTC]").to_string()),
            json!(
                in_berlin
                    .strftime("%F %T%.f +0100 CET m=+0.001")
                    .to_string()
            ),
            json!(in_berlin.strftime("%a, %d %b %Y %T +0100").to_string()),
            json!(
                in_berlin
                    .strftime("%a %b %d %Y %T GMT+0100 (Central European Time)")
                    .to_string()
            ),
        ];
        for form in forms {
            let status = service
                .key("k")
                .call("status", json!({"first_sent_at": form}))
                .await;
            assert_eq!(status.outcome(), state, "{form}: {}", status.text);
        }
    }
}

#[tokio::test]
async fn a_time_in_another_form_is_told_so() {
    let service = Setup::with_defaults().start();
    for (time, fault) in [
        ("Fri Jan 15 08:00:00 CST 2027", "a form that is not taken"),
        ("15/01/2027 08:00:00 +0100", "a form that is not taken"),
        ("/Date(1800000000000)/", "a form that is not taken"),
        ("20270101080000123", "a form that is not taken"),
        ("20270101080000", "a form that is not taken"),
        ("202701010800", "a form that is not taken"),
        ("270101080000", "a form that is not taken"),
        ("4000010108", "must be Unix seconds or milliseconds"),
        ("20270101", "a date in digits"),
        (
            "2027-01-15T08:00:00+01:00 and more",
            "a form that is not taken",
        ),
        ("2027-01-15T08:00:00[Europe/Berlin]", "no offset"),
    ] {
        let status = service.key("k").first_sent_at(time).status().await;
        assert_has(&status.is(400, "invalid_request").text, fault);
    }
}

#[tokio::test]
async fn a_claim_sends_as_much_after_thirty_changes_of_the_settings_as_before() {
    let redis = Redis::start("");
    let proxy = Proxy::start(redis.port);
    let mut setup = Setup::with_only(&proxy.url());
    let mut sizes = Vec::new();
    for scope in 0..30 {
        setup = setup.set(&format!("records.scopes.s{scope}.retention"), "90d");
        let service = setup.clone().start();
        let key = service.key(100 + scope).first_sent_at(&now().await);
        proxy.take_script_trips();
        key.call("grant", json!({})).await.is(200, "granted");
        let trips = proxy.take_script_trips();
        let claim = trips
            .iter()
            .find(|trip| trip.windows(6).any(|word| word == b"insert"));
        sizes.push(claim.unwrap().len());
    }
    assert!(
        sizes[20..].iter().min() <= sizes[..10].iter().min(),
        "{sizes:?}"
    );
    assert!(redis.query::<u32>("STRLEN idem:since") < 3000);
}
