//! What earlier releases stored opens whole. tests/write_released.py made the files, and noted their answers.

use std::fs;

use crate::harness::*;

/// It has only records.
const FIRST: &str = "d4acc93";
/// It also has PostgreSQL's step 1 and the index of open grants.
const SECOND: &str = "f9c8dd4";
/// It also has PostgreSQL's step 2 and the moment.
const THIRD: &str = "db5e8e2";
/// It has PostgreSQL's step 3, SQLite's step 2 and memory 2.
const FOURTH: &str = "f142952";
/// It has PostgreSQL's step 4, SQLite's step 3 and metadata 3.
const FIFTH: &str = "d16dec2";
/// It has metadata 4.
const SIXTH: &str = "dd44776";
const HOLDER: &str = "the-first-attempt";

fn file(release: &str, name: &str) -> String {
    format!("tests/released/{release}/{name}")
}

fn answers(release: &str, store: &str) -> Value {
    serde_json::from_slice(&fs::read(file(release, &format!("{store}.json"))).unwrap()).unwrap()
}

/// Each with its status as it must be now. A bound token is void unless the store has kept its history.
async fn operations(service: &Service, answers: &Value) -> Vec<(Operation, Value)> {
    let new = service.token(json!({})).await.identity["token"].clone();
    let history = &new.as_str().unwrap()[22..];
    let operation = |record: &Value| {
        let (identity, status) = (record["identity"].clone(), &record["status"]);
        let token = identity["token"].as_str();
        let is_void = token.is_some_and(|token| &token[12..13] == "8" && !token.ends_with(history));
        let status = match status["state"].as_str().unwrap() {
            "issued" | "released" if is_void => json!({"state": "unknown"}),
            _ => status.clone(),
        };
        (
            Operation {
                api: service.api.clone(),
                identity,
            },
            status,
        )
    };
    answers["records"]
        .as_array()
        .unwrap()
        .iter()
        .map(operation)
        .collect()
}

/// Whether the store is still the one that the release ran on, as far as anything shows.
#[derive(PartialEq)]
enum History {
    Kept,
    New,
}

async fn answers_as_before(url: &str, answers: &Value, history: History) {
    let service = Setup::on(url).start();
    service.until_ready().await;
    for (operation, status) in operations(&service, answers).await {
        assert_eq!(operation.status().await.json, status);
    }
    // Once at the start, and once after the first recount.
    for _ in 0..2 {
        assert_eq!(
            json!(service.open_grants(json!({})).await),
            answers["open_grants"]
        );
        pause(500).await;
    }
    if let Some(moment) = answers["remembers_since_seconds"].as_f64() {
        let is_kept = service.metric("store_remembers_since_seconds").await == moment;
        assert_eq!(is_kept, history == History::Kept);
    }
    if history == History::Kept {
        assert_eq!(service.metric("store_losses_total").await, 0.0);
    }
}

async fn opens_whole(url: &str, answers: &Value, history: History) {
    answers_as_before(url, answers, history).await;
    let service = Setup::on(url).start();
    for (operation, status) in operations(&service, answers).await {
        let again = operation
            .call("grant", json!({"fingerprint": {"sku": "é"}}))
            .await;
        match status["state"].as_str().unwrap() {
            "issued" | "released" => again.is(200, "granted"),
            "unknown" => again.is(410, "token_invalid"),
            "completed" => again.is(409, "already_completed"),
            "cancelled" => again.is(409, "cancelled"),
            _ => {
                again.is(409, "already_granted");
                operation
                    .complete(HOLDER, json!(1))
                    .await
                    .is(200, "completed")
            }
        };
    }
    assert!(service.open_grants(json!({})).await.is_empty());
}

fn sqlite(release: &str) -> Store {
    let store = Store::sqlite();
    fs::copy(file(release, "sqlite.db"), store.file()).unwrap();
    store
}

/// As if the server that the release used were still running.
fn keep_the_history(redis: &Redis) {
    let history = &redis.info("master_replid")[..10];
    for key in redis.query::<Vec<String>>("KEYS idem:since*") {
        let mut memory: Vec<u8> = redis.query(&format!("GET {key}"));
        let with_history = |json: &[u8]| {
            let mut json: Value = serde_json::from_slice(json).unwrap();
            json["history"] = history.into();
            json.to_string().into_bytes()
        };
        // Version 2 is JSON alone. The others have nine bytes before what holds the history.
        memory = match memory[0] {
            1 => [&memory[..9], &hex::decode(history).unwrap()].concat(),
            b'{' => with_history(&memory),
            _ => [&memory[..9], &with_history(&memory[9..])].concat(),
        };
        redis.try_query::<()>(("SET", key, memory)).unwrap();
    }
}

fn postgres(release: &str) -> Postgres {
    let server = Postgres::start("");
    server.load(&file(release, "postgres.sql"));
    if [FOURTH, FIFTH, SIXTH].contains(&release) {
        server.query(
            "UPDATE idemtoken.present_history SET server_started_at = pg_postmaster_start_time()",
        );
    }
    if [FIFTH, SIXTH].contains(&release) {
        server.query(
            "UPDATE idemtoken.present_history SET database = (SELECT oid FROM pg_database WHERE datname = 'shop')",
        );
    }
    if release != SECOND {
        // As if this were the server that the release used, and not a restored one.
        server.query(
            "UPDATE idemtoken.present_history SET ledger = 'idemtoken.ledger'::regclass, written_by = pg_current_xact_id()::xid",
        );
    }
    server
}

#[tokio::test]
async fn on_sqlite() {
    for release in [FIRST, SECOND, THIRD, FOURTH, FIFTH, SIXTH] {
        opens_whole(
            &sqlite(release).url(),
            &answers(release, "sqlite"),
            History::New,
        )
        .await;
    }
}

#[tokio::test]
async fn on_redis() {
    for release in [FIRST, SECOND, THIRD, FOURTH, FIFTH, SIXTH] {
        let mut redis = Redis::start("");
        redis.restart_from(&file(release, "redis.rdb"));
        wait_until("it has loaded", || redis.info("loading") == "0");
        keep_the_history(&redis);
        opens_whole(&redis.url(), &answers(release, "redis"), History::Kept).await;
        let memory: Vec<u8> = redis.query("GET idem:since");
        assert_eq!(
            memory[0], 4,
            "an earlier release must refuse what needs the moment"
        );
    }
}

#[tokio::test]
async fn on_a_cluster() {
    for release in [SECOND, THIRD, FOURTH, FIFTH, SIXTH] {
        let mut node = Redis::start(&format!(
            "cluster-enabled yes\ncluster-port {}",
            free_port()
        ));
        node.run("CLUSTER ADDSLOTSRANGE 0 16383");
        node.run("CLUSTER SAVECONFIG");
        node.restart_from(&file(release, "cluster.rdb"));
        wait_until("it is up", || {
            node.try_query::<String>(&["CLUSTER", "INFO"])
                .is_ok_and(|info| info.contains("cluster_state:ok"))
        });
        keep_the_history(&node);
        opens_whole(
            &node.url().replace("redis", "redis+cluster"),
            &answers(release, "cluster"),
            History::Kept,
        )
        .await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn on_postgres() {
    for release in [SECOND, THIRD, FOURTH, FIFTH, SIXTH] {
        let server = postgres(release);
        opens_whole(&server.url(), &answers(release, "postgres"), History::Kept).await;
        // An earlier release serves only at its own version.
        let marks = "SELECT version, to_regproc('idemtoken.guard'), to_regproc('idemtoken.run') FROM idemtoken.version";
        assert_eq!(server.query(marks), "4||idemtoken.run");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn an_upgrade_of_postgres_waits_for_no_lock_and_keeps_the_callers_right() {
    let server = postgres(THIRD);
    server.query("CREATE USER orders; GRANT EXECUTE ON FUNCTION idemtoken.complete TO orders");
    let (backup, connection) = tokio_postgres::connect(&server.url(), tokio_postgres::NoTls)
        .await
        .unwrap();
    tokio::spawn(connection);
    backup
        .batch_execute("BEGIN; LOCK idemtoken.memory IN ACCESS SHARE MODE")
        .await
        .unwrap();
    let service = Setup::on(&server.url()).start();
    service
        .key("early")
        .grant("a")
        .await
        .is(503, "store_unavailable");
    backup.batch_execute("COMMIT").await.unwrap();
    service.until_ready().await;
    let rights = "SELECT string_agg(proname, ' ') FROM pg_proc
                  WHERE pronamespace = 'idemtoken'::regnamespace AND has_function_privilege('orders', oid, 'EXECUTE')";
    assert_eq!(server.query(rights), "complete");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_copy_from_a_template_that_an_earlier_release_wrote_is_a_restore() {
    let server = postgres(FOURTH);
    server.copy_database("shop", "snapshot");
    server.copy_database("snapshot", "shop");
    opens_whole(&server.url(), &answers(FOURTH, "postgres"), History::New).await;
}

#[tokio::test]
async fn a_backup_from_an_earlier_release_is_a_restore() {
    let store = sqlite(THIRD);
    drop(store.serve());
    for log in ["db-wal", "db-shm"] {
        fs::remove_file(store.file().with_extension(log)).unwrap();
    }
    fs::copy(file(THIRD, "sqlite.db"), store.file()).unwrap();
    assert_eq!(store.serve().metric("store_losses_total").await, 1.0);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_migration_upgrades_its_source_only_when_asked() {
    for (source, kind) in [
        (sqlite(SECOND), "sqlite"),
        (Store::Postgres(postgres(SECOND)), "postgres"),
    ] {
        let target = Store::redis();
        let migration = source.setup().arg("migrate").arg("--to").arg(&target.url());
        assert_has(&migration.refusal(), "--upgrade-source");
        assert_has(&migration.arg("--upgrade-source").finish().1, "\nok:");
        opens_whole(&target.url(), &answers(SECOND, kind), History::New).await;
    }
}
