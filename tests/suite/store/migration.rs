//! `idemtoken migrate`, between any two stores.

use futures_util::future::join_all;

use crate::harness::*;

fn migration(source: &Setup, target_url: &str) -> Setup {
    source.clone().arg("migrate").arg("--to").arg(target_url)
}

/// Records in every state, and three live tokens of one subject, oldest first.
async fn fill(service: &Service) -> Vec<Operation> {
    let mut operations = Vec::new();
    for _ in 0..3 {
        operations.push(service.token(json!({"subject": "tabs"})).await);
    }
    operations.push(service.token(json!({})).await);
    for ending in ["complete", "release", "cancel", "stays open"] {
        for operation in service.token_and_key().await {
            match ending {
                "cancel" => drop(operation.cancel().await.is(200, "cancelled")),
                _ => drop(operation.lease("a", 600).await.is(200, "granted")),
            }
            match ending {
                "complete" => drop(
                    operation
                        .complete("a", json!({"é": [1]}))
                        .await
                        .is(200, "completed"),
                ),
                "release" => drop(operation.release("a").await.is(200, "released")),
                _ => {}
            }
            operations.push(operation);
        }
    }
    operations
}

async fn view(operations: &[Operation], service: &Service) -> (Vec<Value>, Vec<Value>) {
    let statuses = operations
        .iter()
        .map(|operation| Reply::of(operation.via(service).request("status", json!({}))));
    (
        join_all(statuses)
            .await
            .into_iter()
            .map(|reply| reply.json)
            .collect(),
        service.open_grants(json!({})).await,
    )
}

/// Fills the first store, and carries that through each of the others in turn.
async fn carries_everything_through(urls: &[String]) {
    let setup = |url: &str| {
        Setup::on(url)
            .set("store.key_prefix", "my[shop]*:")
            .set("store.bind_tokens", "never")
    };
    let mut service = setup(&urls[0]).start();
    let operations = fill(&service).await;
    let expected = view(&operations, &service).await;
    for url in &urls[1..] {
        service.process.kill();
        for _run in 0..2 {
            let (succeeded, output) = migration(&service.setup, url).finish();
            assert!(
                succeeded && output.contains("verified: 8 records, 4 live tokens, 2 open grants"),
                "{output}"
            );
        }
        service.restart();
        assert_eq!(
            view(&operations, &service).await,
            expected,
            "the source is whole"
        );
        service = setup(url).start();
        assert_eq!(view(&operations, &service).await, expected);
    }
    service
        .token(json!({"subject": "tabs", "max_live": 3}))
        .await;
    operations[0]
        .via(&service)
        .grant("a")
        .await
        .is(410, "token_invalid");
    operations[1]
        .via(&service)
        .grant("a")
        .await
        .is(200, "granted");
}

#[tokio::test]
async fn everything_goes_between_sqlite_redis_and_a_cluster() {
    let (stores, cluster) = (
        [
            Store::sqlite(),
            Store::redis(),
            Store::sqlite(),
            Store::redis(),
        ],
        Cluster::start(0, ""),
    );
    let mut urls = stores.each_ref().map(Store::url).to_vec();
    urls.insert(2, cluster.url());
    carries_everything_through(&urls).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn everything_goes_to_and_from_postgres() {
    let stores = [
        Store::redis(),
        Store::postgres(),
        Store::sqlite(),
        Store::postgres(),
        Store::redis(),
    ];
    carries_everything_through(&stores.each_ref().map(Store::url)).await;
}

#[tokio::test]
async fn a_record_that_differs_is_left_alone_and_fails_the_run() {
    let (source, target) = (Store::sqlite(), Store::redis());
    assert_has(
        &migration(&source.setup(), &target.url()).refusal(),
        "holds nothing",
    );
    let (from, to) = (source.serve(), target.serve());
    for (service, key, attempt) in [
        (&from, "both", "a"),
        (&to, "both", "b"),
        (&from, "only here", "a"),
    ] {
        service.key(key).grant(attempt).await.is(200, "granted");
    }
    drop(from);
    assert_has(
        &migration(&source.setup(), &target.url()).refusal(),
        "1 differ in the target",
    );
    assert_eq!(to.key("both").status().await.json["attempt"], "b");
    to.key("only here")
        .grant("b")
        .await
        .is(409, "already_granted");
}

#[tokio::test]
async fn a_run_that_was_cut_short_is_finished_by_the_next() {
    let (source, target) = (Store::sqlite(), Redis::start(""));
    let service = source.serve();
    for wave in 0..10 {
        join_all(
            (0..300)
                .map(|key| Reply::of(service.key(wave * 300 + key).request("grant", json!({})))),
        )
        .await;
    }
    drop(service);
    let room: u64 = target.info("used_memory").parse::<u64>().unwrap() + 450_000;
    target.run(&format!("CONFIG SET maxmemory {room}"));
    assert_has(
        &migration(&source.setup(), &target.url()).refusal(),
        "can be run again",
    );
    assert!((1..3000).contains(&target.query::<u32>("DBSIZE")));
    target.run("CONFIG SET maxmemory 0");
    assert_has(
        &migration(&source.setup(), &target.url()).finish().1,
        "verified: 3000 records",
    );
}

#[tokio::test]
async fn a_bound_token_is_void_in_the_target_but_its_holder_goes_on() {
    let (source, target) = (Store::redis(), Store::sqlite());
    let mut service = source.serve();
    let [unused, released, held] = [
        service.token(json!({})).await,
        service.token(json!({})).await,
        service.token(json!({})).await,
    ];
    released.grant("a").await.is(200, "granted");
    released.release("a").await.is(200, "released");
    held.grant("a").await.is(200, "granted");

    service.process.kill();
    assert!(migration(&service.setup, &target.url()).finish().0);
    service.restart();
    let mut moved = target.serve();
    for void in [unused, released] {
        let refusal = void.via(&moved).grant("b").await.is(410, "token_invalid");
        assert_eq!(refusal.json["reason"], "void");
    }

    let Store::Redis(redis) = &source else {
        unreachable!()
    };
    redis.run("FLUSHALL");
    let back = migration(&moved.setup, &source.url());
    moved.process.kill();
    assert_has(&back.refusal(), "settle the open grants first");
    moved.restart();
    held.via(&moved)
        .complete("a", json!(1))
        .await
        .is(200, "completed");
    drop(moved);
    assert_has(&back.finish().1, "\nok:");
    held.grant("b").await.is(409, "already_completed");
}

on_every_store!(
    a_source_with_an_idle_instance_is_refused,
    a_store_is_no_second_copy_of_itself,
    results_of_a_megabyte_go_along_under_a_256_mib_cap
);

async fn a_source_with_an_idle_instance_is_refused(store: Store) {
    let (store, target) = (store.durable(), Store::sqlite());
    let service = Setup::with_only(&store.url()).start();
    let key = service.key("k");
    key.grant("the-first-attempt").await.is(200, "granted");
    let migration = migration(&service.setup, &target.url());
    assert_has(&migration.refusal(), "an instance runs on the source");
    drop(service);
    assert_has(&migration.finish().1, "\nok:");
}

async fn a_store_is_no_second_copy_of_itself(store: Store) {
    let mut service = store.serve();
    service.key("k").grant("a").await.is(200, "granted");
    service.process.signal("INT");
    service.process.wait();
    let other_name = store
        .url()
        .replace("127.0.0.1", "localhost")
        .replace("/test.db", "/./test.db");
    assert_has(
        &migration(&service.setup, &other_name).refusal(),
        "the source itself",
    );
}

async fn results_of_a_megabyte_go_along_under_a_256_mib_cap(store: Store) {
    let (service, target) = (store.serve(), Store::redis());
    let result = "x".repeat(1_000_000);
    for key in 0..300 {
        service.key(key).grant("a").await.is(200, "granted");
        let body = format!(
            r#"{{"scope":"pay","subject":42,"key":{key},"attempt":"a","result":"{result}"}}"#
        );
        service
            .post("/keys/complete", body)
            .await
            .is(200, "completed");
    }
    drop(service);
    let capped = migration(&store.setup(), &target.url()).after_shell("ulimit -d 262144");
    assert_has(&capped.finish().1, "verified: 300 records");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_postgres_source_is_left_as_it_is_and_an_open_completion_is_waited_for() {
    let (server, target) = (Postgres::start(""), Store::sqlite());
    let run = migration(&Setup::on(&server.url()), &target.url());
    assert_has(&run.refusal(), "holds nothing");
    assert_eq!(server.query("SELECT to_regnamespace('idemtoken')"), "");

    let old = Setup::on(&server.url()).start();
    let handle = old.key("k").lease("a", 1).await.json["handle"]
        .as_str()
        .unwrap()
        .to_owned();
    drop(old);
    server.query("INSERT INTO idemtoken.ledger VALUES ('expired', 1, '')");
    let (shop, connection) = tokio_postgres::connect(&server.url(), tokio_postgres::NoTls)
        .await
        .unwrap();
    tokio::spawn(connection);
    shop.batch_execute(&format!(
        "BEGIN; SELECT idemtoken.complete('{handle}', '7')"
    ))
    .await
    .unwrap();
    let running = tokio::task::spawn_blocking(move || run.finish());
    pause(2500).await;
    assert!(!running.is_finished());
    shop.batch_execute("COMMIT").await.unwrap();
    assert_has(&running.await.unwrap().1, "\nok:");
    assert_eq!(
        target
            .serve()
            .key("k")
            .grant("b")
            .await
            .is(409, "already_completed")
            .json["result"],
        7
    );
    assert_eq!(server.query("SELECT count(*) FROM idemtoken.ledger"), "2");
}
