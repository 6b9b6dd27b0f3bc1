//! What the service says of its store is true, and following its advice helps.

use super::resume::new_plain_key;
use crate::harness::*;

async fn until_plain_keys_get(status: u16, service: &Service) {
    eventually(&format!("plain keys get {status}"), async || {
        new_plain_key(service).await.status == status
    })
    .await;
}

#[tokio::test]
#[cfg(target_os = "linux")]
#[ignore = "needs user namespaces"]
async fn a_full_sqlite_disk_shows_everywhere_until_it_has_room() {
    let store = Store::sqlite();
    let disk = store.file().parent().unwrap().to_owned();
    let setup = Setup::with_only(&store.url()).set("auth.anonymous_admin", true);
    let service = setup
        .clone()
        .with_own_tmpfs(disk.to_str().unwrap(), "16m")
        .start();
    let begun = service.key("begun");
    begun.grant("the-attempt-before").await.is(200, "granted");
    let beside = setup.beside(&service).arg("check");
    let as_it_sees_it = format!(
        "/proc/{}/root{}/other",
        service.process.id(),
        disk.display()
    );
    std::fs::write(&as_it_sees_it, vec![1; 16 << 20]).unwrap_err();

    while new_plain_key(&service).await.status == 200 {}
    for _ in 0..5 {
        service.get("/readyz").await.is(503, "store_unavailable");
    }
    assert_eq!(service.metric("store_risk{risk=\"disk_full\"}").await, 1.0);
    assert!(
        !service
            .process
            .logs("has a full disk")
            .contains("works again")
    );
    assert!(!service.open_grants(json!({})).await.is_empty());
    let complete = begun.complete("the-attempt-before", json!(null));
    let (_, completed) = tokio::join!(service.get("/readyz"), complete);
    completed.is(200, "completed");
    assert_has(&beside.refusal(), "has a full disk");

    std::fs::remove_file(as_it_sees_it).unwrap();
    service.get("/readyz").await.is(200, "ready");
    new_plain_key(&service).await.is(200, "granted");
    assert!(beside.finish().0);
    eventually("the risk ends", async || {
        service.metric("store_risk{risk=\"disk_full\"}").await == 0.0
    })
    .await;
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs user namespaces"]
fn a_start_on_a_full_sqlite_disk_names_the_cause_and_check_foresees_it() {
    let (store, disk) = (Store::sqlite(), tempfile::TempDir::new().unwrap());
    let mut service = Setup::with_only(&store.url()).start();
    service.process.signal("INT");
    service.process.wait();

    let disk = disk.path().display();
    let container = Setup::with_defaults()
        .with_own_tmpfs(&disk.to_string(), "1m")
        .start();
    let inside = format!("/proc/{}/root{disk}", container.process.id());
    std::fs::copy(store.file(), format!("{inside}/full.db")).unwrap();
    std::fs::write(format!("{inside}/other"), vec![1; 1 << 20]).unwrap_err();
    let setup = Setup::with_only(&format!("sqlite:{disk}/full.db")).beside(&container);
    assert_has(&setup.clone().arg("check").refusal(), "has a full disk");
    assert_has(&setup.refusal(), "its disk is full");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_full_postgres_disk_shows_everywhere_until_it_has_room() {
    let server = Postgres::start("");
    let service = Setup::with_only(&server.url()).start();
    server.query(
        "CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE disk_full; END $$;
         CREATE TRIGGER no_room BEFORE INSERT ON idemtoken.ledger FOR EACH ROW EXECUTE FUNCTION no_room()",
    );
    eventually("it shows", async || {
        assert_has(&new_plain_key(&service).await.text, "The store is full");
        service.metric("store_risk{risk=\"disk_full\"}").await == 1.0
    })
    .await;
    service.process.logs("PostgreSQL has a full disk");
    let check = service.setup.clone().arg("check");
    assert_has(&check.refusal(), "has a full disk");
    // Longer than the warning of one failed call lasts. An instance that is not ready gets no more calls.
    pause(7000).await;
    service.get("/readyz").await.is(503, "store_unavailable");

    server.query("DROP TRIGGER no_room ON idemtoken.ledger");
    service.until_ready().await;
    assert!(check.finish().0);
    assert_eq!(server.query("SELECT count(*) FROM idemtoken.ledger"), "0");
    new_plain_key(&service).await.is(200, "granted");
}

#[tokio::test]
async fn a_replica_that_was_replaced_under_sentinel_is_cured_by_a_reset() {
    let primary = Redis::start(DURABLE);
    let old = primary.replica(DURABLE);
    let config = format!("sentinel monitor shop 127.0.0.1 {} 1", primary.port);
    let sentinel = Redis::start(&config);
    let knows = |count| {
        sentinel
            .info("master0")
            .contains(&format!("slaves={count}"))
    };
    wait_until("the Sentinel knows the replica", || knows(1));
    drop(old);
    let _new = primary.replica(DURABLE);
    wait_until("the Sentinel knows both", || knows(2));

    let url = format!("redis+sentinel://127.0.0.1:{}/shop", sentinel.port);
    let service = Setup::with_only(&url).set("store.min_replicas", 1).start();
    names_the_cure(&service, "SENTINEL RESET").await;
    sentinel.run("SENTINEL RESET shop");
    until_plain_keys_get(200, &service).await;
}

#[tokio::test]
async fn a_replica_that_was_replaced_on_a_cluster_is_cured_by_forgetting_it() {
    let node = || {
        let bus = free_port();
        let config = format!("{DURABLE}\ncluster-enabled yes\ncluster-port {bus}");
        (Redis::start(&config), bus)
    };
    let (primary, bus) = node();
    primary.run("CLUSTER ADDSLOTSRANGE 0 16383");
    let id_of = |node: &Redis| node.query::<String>("CLUSTER MYID");
    let add_replica = || {
        let (replica, _) = node();
        replica.run(&format!("CLUSTER MEET 127.0.0.1 {} {bus}", primary.port));
        wait_until("it replicates", || {
            let replicate = ["CLUSTER", "REPLICATE", &id_of(&primary)];
            replica.try_query::<()>(&replicate).is_ok()
        });
        wait_until("the primary knows it", || {
            let known: Vec<String> =
                primary.query(&format!("CLUSTER REPLICAS {}", id_of(&primary)));
            known.concat().contains(&id_of(&replica)) && primary.is_settled(1)
        });
        replica
    };
    let old = id_of(&add_replica());
    let new = add_replica();

    let url = format!("redis+cluster://127.0.0.1:{}", primary.port);
    let service = Setup::with_only(&url).set("store.min_replicas", 1).start();
    names_the_cure(&service, "CLUSTER FORGET").await;
    for node in [&primary, &new] {
        // The new one may not have heard of it.
        node.try_query::<()>(&["CLUSTER", "FORGET", &old]).ok();
    }
    until_plain_keys_get(200, &service).await;
}

async fn names_the_cure(service: &Service, cure: &str) {
    until_plain_keys_get(400, service).await;
    assert_has(&new_plain_key(service).await.text, cure);
    let (_, findings) = service.setup.clone().arg("check").finish();
    for told in [findings, service.process.logs(cure)] {
        assert_has(&told, cure);
        assert!(!told.contains("set store.min_replicas"), "{told}");
    }
}

#[test]
fn a_proxy_that_refuses_keys_of_several_slots_is_named_whatever_its_words() {
    let redis = Redis::start(DURABLE);
    let proxy = Proxy::start(redis.port);
    proxy.set(Mode::RefuseKeysOfManySlots);
    let setup = Setup::with_only(&proxy.url());
    for refusal in [setup.refusal(), setup.arg("check").refusal()] {
        assert_has(&refusal, "use its Cluster interface");
    }
}
