//! `idemtoken resume`: an operator answers a doubt, beside running instances.

use crate::harness::*;

fn two_instances(url: &str) -> Instances {
    Instances::start(|| Setup::with_only(url))
}

fn resume(url: &str) -> Setup {
    Setup::with_only(url).arg("resume")
}

fn nothing_was_lost(url: &str) -> Setup {
    resume(url).arg("--nothing-was-lost")
}

#[track_caller]
fn says(command: Setup, parts: &[&str]) {
    let (has_succeeded, output) = command.finish();
    assert!(has_succeeded, "{output}");
    for part in parts {
        assert_has(&output, part);
    }
}

async fn claim(key: &Operation) -> Reply {
    key.call("grant", json!({})).await
}

pub async fn new_plain_key(service: &Service) -> Reply {
    claim(&service.key(rand::random::<u64>())).await
}

async fn new_key_from(time: &str, service: &Service) -> Reply {
    claim(&service.key(rand::random::<u64>()).first_sent_at(time)).await
}

/// Returns once each instance has noted this many events, with a time that is after them.
async fn after_events(count: u32, instances: &[Service]) -> String {
    for instance in instances {
        eventually("the event is noted", async || {
            instance.metric("store_losses_total").await >= count.into()
        })
        .await;
    }
    now().await
}

on_every_store!(
    it_ends_a_pause_on_every_instance_and_covers_no_later_one,
    nothing_was_lost_undoes_a_first_install_and_then_a_restart_but_revives_no_token,
    nothing_was_lost_leaves_an_earlier_doubt,
    nothing_was_lost_is_refused_where_an_instance_has_seen_a_loss,
    it_replaces_damaged_metadata
);

async fn it_ends_a_pause_on_every_instance_and_covers_no_later_one(store: Store) {
    let store = store.durable();
    let (url, instances) = (store.url(), two_instances(&store.url()));
    says(resume(&url), &["ended: nothing"]);
    for _ in 0..2 {
        let (key, before) = (instances[0].key(rand::random::<u64>()), now().await);
        claim(&key).await.is(200, "granted");
        store.empty();
        for instance in instances.iter() {
            let paused = claim(&key.via(instance)).await.is(503, "keys_paused");
            assert_has(&paused.text, "`idemtoken resume`");
            key.via(instance).cancel().await.is(503, "keys_paused");
            assert_eq!(instance.metric("plain_keys_paused").await, 1.0);
            instance.process.logs("run `idemtoken resume`");
        }
        let check = Setup::with_only(&url).arg("check");
        assert_has(&check.refusal(), "`idemtoken resume`");
        // Tokens and keys with a time go on.
        new_key_from(&now().await, &instances[1])
            .await
            .is(200, "granted");
        claim(&instances[1].token(json!({})).await)
            .await
            .is(200, "granted");

        says(
            resume(&url),
            &["ended: the pause", "was emptied", "still in doubt"],
        );
        for instance in instances.iter() {
            new_plain_key(instance).await.is(200, "granted");
            new_key_from(&before, instance)
                .await
                .is(410, "key_forgotten");
            assert_eq!(instance.metric("plain_keys_paused").await, 0.0);
            instance.process.logs("an operator has ended the pause");
        }
        says(check, &["ok"]);
    }
}

async fn nothing_was_lost_undoes_a_first_install_and_then_a_restart_but_revives_no_token(
    store: Store,
) {
    let mut store = store.durable();
    let before_the_install = now().await;
    let (url, instances) = (store.url(), two_instances(&store.url()));
    let older_keys_get = async |status, outcome| {
        for instance in instances.iter() {
            new_key_from(&before_the_install, instance)
                .await
                .is(status, outcome);
        }
    };
    older_keys_get(410, "key_forgotten").await;
    says(nothing_was_lost(&url), &["undone: the doubt", "was new"]);
    older_keys_get(200, "granted").await;

    let token = instances[0].token(json!({})).await;
    let used = instances[0].key("used").first_sent_at(&before_the_install);
    claim(&used).await.is(200, "granted");
    store.restart_cleanly();
    after_events(1, &instances).await;
    older_keys_get(410, "key_forgotten").await;
    for command in [resume(&url), Setup::with_only(&url).arg("check")] {
        says(command, &["gets 410", "--nothing-was-lost", "restarted"]);
    }
    older_keys_get(410, "key_forgotten").await;

    says(nothing_was_lost(&url), &["undone: the doubt", "restarted"]);
    older_keys_get(200, "granted").await;
    claim(&used).await.is(409, "already_granted");
    assert_eq!(
        claim(&token).await.is(410, "token_invalid").json["reason"],
        "void"
    );
    instances[1].process.logs("nothing was lost");
}

async fn nothing_was_lost_leaves_an_earlier_doubt(store: Store) {
    let mut store = store.durable();
    let (url, instances) = (store.url(), two_instances(&store.url()));
    let before_both = now().await;
    store.restart_cleanly();
    let between = after_events(1, &instances).await;
    store.restart_cleanly();
    after_events(2, &instances).await;
    wait_until("each is logged", || {
        instances[0]
            .process
            .log()
            .matches("may have lost records")
            .count()
            == 2
    });
    for undone in ["undone: the doubt", "undone: nothing"] {
        says(nothing_was_lost(&url), &[undone, "still in doubt"]);
        new_key_from(&between, &instances[0])
            .await
            .is(200, "granted");
        new_key_from(&before_both, &instances[0])
            .await
            .is(410, "key_forgotten");
    }
}

async fn nothing_was_lost_is_refused_where_an_instance_has_seen_a_loss(store: Store) {
    let store = store.durable();
    let instances = two_instances(&store.url());
    let before = now().await;
    // The command may well be the first to look, and takes this for a first install.
    store.empty();
    assert_has(
        &nothing_was_lost(&store.url()).refusal(),
        "idemtoken: nothing was",
    );
    for instance in instances.iter() {
        new_plain_key(instance).await.is(503, "keys_paused");
        new_key_from(&before, instance)
            .await
            .is(410, "key_forgotten");
    }
}

async fn it_replaces_damaged_metadata(store: Store) {
    let store = store.durable();
    let (url, instances) = (store.url(), two_instances(&store.url()));
    let damages: &[_] = match &store {
        Store::Sqlite(_) => &["UPDATE history SET memory = x'0400'"],
        Store::Redis(_) => &["SET idem:since damaged", "RENAME a-list idem:since"],
        Store::Postgres(_) => &["UPDATE idemtoken.memory SET memory = 'damaged'"],
    };
    if let Store::Redis(redis) = &store {
        redis.run("LPUSH a-list 1");
    }
    for damage in damages {
        let (kept, before) = (instances[0].key(damage), now().await);
        claim(&kept).await.is(200, "granted");
        store.run(damage);
        let refusal = new_plain_key(&instances[0])
            .await
            .is(503, "store_unavailable");
        assert_has(&refusal.text, "`idemtoken resume`");
        for command in [Setup::with_only(&url).arg("check"), nothing_was_lost(&url)] {
            assert_has(&command.refusal(), "is damaged; run `idemtoken resume`");
        }

        says(resume(&url), &["replaced: the store's damaged metadata"]);
        for instance in instances.iter() {
            new_plain_key(instance).await.is(200, "granted");
            new_key_from(&before, instance)
                .await
                .is(410, "key_forgotten");
        }
        claim(&kept).await.is(409, "already_granted");
        assert_has(&nothing_was_lost(&url).refusal(), "undoes only");
    }
}

#[tokio::test]
async fn it_leaves_the_metadata_of_a_newer_release_and_makes_no_store() {
    let redis = Redis::start(DURABLE);
    redis.run("SET idem:since \u{5}revision{}");
    assert_has(&resume(&redis.url()).refusal(), "newer release");
    assert_eq!(redis.query::<String>("GET idem:since"), "\u{5}revision{}");

    let another_database = format!("{}/3", redis.url());
    assert_has(
        &resume(&another_database).refusal(),
        "never used this store",
    );
    assert_eq!(redis.info("db3"), "");

    let store = Store::sqlite();
    assert_has(&resume(&store.url()).refusal(), "never used this store");
    assert!(!store.file().exists());
}

#[tokio::test]
async fn it_says_so_where_the_store_can_never_protect_plain_keys() {
    let redis = Redis::start("");
    let service = Setup::with_only(&redis.url()).start();
    redis.run("FLUSHALL");
    new_plain_key(&service)
        .await
        .is(400, "first_sent_at_required");
    assert_eq!(service.metric("plain_keys_paused").await, 0.0);
    says(resume(&redis.url()), &["still refused", "appendonly off"]);
    new_plain_key(&service)
        .await
        .is(400, "first_sent_at_required");
}

#[tokio::test]
async fn a_clean_switchover_is_answered_and_an_idle_instance_follows() {
    let primary = Redis::start(DURABLE);
    let (replica, address) = (primary.replica(DURABLE), Proxy::start(primary.port));
    let (url, instances) = (address.url(), two_instances(&address.url()));
    let before = now().await;
    new_plain_key(&instances[0]).await.is(200, "granted");
    primary.run("FAILOVER");
    wait_until("they have switched", || {
        primary.info("master_link_status") == "up"
    });
    address.point_at(replica.port);
    primary.run("CLIENT KILL TYPE normal");
    after_events(1, &instances).await;
    new_plain_key(&instances[0]).await.is(503, "keys_paused");

    says(
        nothing_was_lost(&url),
        &["ended: the pause", "undone: the doubt", "promoted"],
    );
    instances[1].process.logs("an operator has ended the pause");
    new_plain_key(&instances[1]).await.is(200, "granted");
    new_key_from(&before, &instances[1])
        .await
        .is(200, "granted");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn the_runbooks_switchover_of_postgres_keeps_every_key() {
    let mut primary = Postgres::start("");
    let (standby, address) = (primary.standby(), Proxy::start(primary.port));
    let url = primary.url_via(address.port);
    let instances = two_instances(&url);
    eventually("the standby is noted", async || {
        let risk = "store_risk{risk=\"replicas_not_awaited\"}";
        instances[0].metric(risk).await == 1.0
    })
    .await;
    let before = now().await;
    claim(&instances[0].key("used")).await.is(200, "granted");

    primary.stop();
    standby.query("SELECT pg_promote()");
    address.point_at(standby.port);
    instances[0].until_ready().await;
    says(nothing_was_lost(&url), &["undone: the doubt"]);

    for instance in instances.iter() {
        eventually("older keys are served", async || {
            new_key_from(&before, instance).await.status == 200
        })
        .await;
        new_plain_key(instance).await.is(200, "granted");
        claim(&instance.key("used"))
            .await
            .is(409, "already_granted");
    }
}

#[tokio::test]
async fn an_instance_that_slept_through_a_loss_and_its_answer_begins_no_second_pause() {
    let mut redis = Redis::start(DURABLE);
    let (backup, instances) = (redis.back_up(), two_instances(&redis.url()));
    for instance in instances.iter() {
        new_plain_key(instance).await.is(200, "granted");
    }
    instances[1].process.signal("STOP");
    redis.restore(&backup);
    after_events(1, &instances.0[..1]).await;
    says(resume(&redis.url()), &["ended: the pause"]);
    instances[1].process.signal("CONT");
    after_events(1, &instances).await;
    new_plain_key(&instances[1]).await.is(200, "granted");
}

#[tokio::test(flavor = "multi_thread")]
async fn on_a_cluster_one_answer_is_for_every_shard() {
    let mut cluster = Cluster::start(0, DURABLE);
    let before = now().await;
    let (url, mut instances) = (cluster.url(), two_instances(&cluster.url()));
    says(nothing_was_lost(&url), &["was new"]);
    instances
        .0
        .iter_mut()
        .for_each(|instance| instance.process.kill());
    cluster.nodes.iter_mut().for_each(Redis::restart);
    cluster.settle();
    instances.0.iter_mut().for_each(Service::restart);
    says(nothing_was_lost(&url), &["restarted"]);
    for _ in 0..30 {
        new_key_from(&before, &instances[0])
            .await
            .is(200, "granted");
    }

    cluster.nodes[1].run("FLUSHALL");
    for instance in instances.iter() {
        instance.process.logs("run `idemtoken resume`");
    }
    for _ in 0..30 {
        new_plain_key(&instances[1]).await.is(503, "keys_paused");
    }
    says(resume(&url), &["ended: the pause"]);
    for _ in 0..30 {
        new_plain_key(&instances[1]).await.is(200, "granted");
    }
}

#[tokio::test]
async fn it_ends_a_pause_that_release_0_4_began_but_undoes_no_doubt_of_that_release() {
    let redis = Redis::start(DURABLE);
    let since = millis(&json!(now().await));
    let metadata = json!({
        "losses": {
            "moment": {"since": since, "cause": "history"},
            "moment_if_durable": {"since": since - 9000, "cause": "new"},
            "promoted_at": since - 1,
        },
        "retentions": [], "has_served_plain_keys": true, "history": redis.info("master_replid")[..10],
        "evictions": 0, "timeline": null, "replicas": "none",
    });
    redis.run(&format!("SET idem:since \u{3}revision{metadata}"));
    assert_has(&resume(&redis.url()).refusal(), "replace those first");
    assert_eq!(redis.query::<Vec<u8>>("GET idem:since")[0], 3);
    let service = Setup::with_only(&redis.url()).start();
    new_plain_key(&service).await.is(503, "keys_paused");
    assert_has(&nothing_was_lost(&redis.url()).refusal(), "undoes only");
    says(resume(&redis.url()), &["ended: the pause", "promoted"]);
    new_plain_key(&service).await.is(200, "granted");
    assert_eq!(service.metric("store_losses_total").await, 0.0);
}

#[tokio::test]
#[cfg(target_os = "linux")]
#[ignore = "needs user namespaces"]
async fn on_sqlite_it_costs_nothing_from_another_container() {
    let (store, before) = (Store::sqlite(), now().await);
    let service = Setup::with_only(&store.url()).start();
    let token = service.token(json!({})).await;
    // It does not find the service's count of commits there.
    let elsewhere = nothing_was_lost(&store.url()).with_own_tmpfs("/dev/shm", "1m");
    says(elsewhere, &["was new"]);
    new_key_from(&before, &service).await.is(200, "granted");
    claim(&token).await.is(200, "granted");
}

#[tokio::test]
async fn nothing_was_lost_leaves_the_pause_of_an_earlier_loss() {
    let mut redis = Redis::start(DURABLE);
    let instances = two_instances(&redis.url());
    redis.run("FLUSHALL");
    after_events(1, &instances).await;
    redis.restart();
    after_events(2, &instances).await;
    let parts = ["undone: the doubt", "still refused", "`idemtoken resume`"];
    says(nothing_was_lost(&redis.url()), &parts);
    new_plain_key(&instances[0]).await.is(503, "keys_paused");
}

#[tokio::test]
async fn another_retention_in_its_own_settings_changes_nothing() {
    let (redis, before) = (Redis::start(DURABLE), now().await);
    let service = Setup::with_only(&redis.url()).start();
    says(
        nothing_was_lost(&redis.url()).set("records.retention", "100ms"),
        &["undone: the doubt"],
    );
    new_key_from(&before, &service).await.is(200, "granted");

    redis.run("FLUSHALL");
    new_plain_key(&service).await.is(503, "keys_paused");
    pause(101).await;
    says(
        resume(&redis.url()).set("records.retention", "100ms"),
        &["ended: the pause"],
    );
}

#[tokio::test]
async fn a_first_install_can_be_answered_before_the_first_start() {
    for store in [Store::sqlite(), Store::redis()] {
        let before = now().await;
        says(
            nothing_was_lost(&store.url()),
            &["undone: the doubt", "was new"],
        );
        let service = Setup::with_only(&store.url()).start();
        new_key_from(&before, &service).await.is(200, "granted");
    }
}
