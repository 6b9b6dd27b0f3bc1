use crate::harness::*;

const SECRET: &str = "hunter2-hunter2-hunter2";

#[tokio::test]
async fn with_no_settings_it_serves_from_a_file_in_its_folder() {
    let service = Setup::new().start();
    service
        .token(json!({}))
        .await
        .grant("a")
        .await
        .is(200, "granted");
    assert!(service.setup.path("idemtoken.db").exists());
    for part in [
        &format!("127.0.0.1:{}", service.port),
        "idemtoken.db",
        "SQLite is for one instance",
    ] {
        service.process.logs(part);
    }
    assert!(service.setup.clone().arg("healthcheck").finish().0);
    assert_has(
        &Setup::new().arg("healthcheck").refusal(),
        "does not answer",
    );
}

#[test]
fn it_has_help_and_a_version() {
    assert_has(
        &Setup::new().arg("--help").finish().1,
        "IDEMTOKEN__STORE__URL",
    );
    assert_eq!(
        Setup::new().arg("--version").finish(),
        (true, format!("idemtoken {}\n", env!("CARGO_PKG_VERSION")))
    );
}

#[tokio::test]
async fn the_environment_overrides_a_file_as_windows_saves_it() {
    let file = "\u{feff}[fields]\r\nttl_seconds = { default = 5, max = 10 }\r\nscope.max = 8\r\n\r\n[server]\r\nthreads = 2\r\n";
    let service = Setup::new()
        .config(file)
        .set("fields.ttl_seconds.max", 20)
        .start();
    service
        .post("/tokens", json!({"ttl_seconds": 20}))
        .await
        .is(201, "");
    service
        .post("/tokens", json!({"ttl_seconds": 21}))
        .await
        .is(400, "invalid_request");
    service
        .post("/tokens", json!({"scope": "123456789"}))
        .await
        .is(400, "invalid_request");
}

#[test]
fn a_near_miss_stops_the_start_and_gives_the_spelling() {
    for (typed, right) in [
        ("IDEMTOKEN_STORE__URL", "IDEMTOKEN__STORE__URL"),
        ("IDEMTOKEN_STORE_URL", "IDEMTOKEN__STORE__URL"),
        ("IDEMTOKEN__STORE_URL", "IDEMTOKEN__STORE__URL"),
        ("IDEMTOKEN___STORE__URL", "IDEMTOKEN__STORE__URL"),
        ("idemtoken_store_url", "IDEMTOKEN__STORE__URL"),
        (
            "IDEMTOKEN__STORE__MIN__REPLICAS",
            "IDEMTOKEN__STORE__MIN_REPLICAS",
        ),
        (
            "IDEMTOKEN_AUTH_CLIENTS_WEB_KEY_FILE",
            "IDEMTOKEN__AUTH__CLIENTS__WEB__KEY_FILE",
        ),
        ("IDEMTOKEN_STORE__URI", "IDEMTOKEN__SECTION__KEY"),
    ] {
        let setup = Setup::new().env(typed, "redis://127.0.0.1:1");
        assert_has(&setup.refusal(), right);
        assert!(!setup.path("idemtoken.db").exists());
    }
}

#[test]
fn in_a_container_sqlite_is_used_only_when_asked_for() {
    let container = Setup::new().env("IDEMTOKEN_CONTAINER", 1);
    assert_has(&container.refusal(), "IDEMTOKEN__STORE__URL");
    container.config("store.url = 'sqlite:asked.db'").start();
}

#[test]
fn a_bad_setting_stops_the_start_in_one_sentence_that_shows_no_secret() {
    let with = |setting: &str, value: &str| Setup::new().set(setting, value);
    let in_file = |text: String| Setup::new().config(&text);
    let url = |form: &str| with("store.url", &form.replace("PASS", SECRET));
    let busy = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    for (setup, cause) in [
        (with("store.uri", SECRET), "unknown setting `uri`"),
        (with("stor.url", SECRET), "unknown setting `stor`"),
        (with("store", SECRET), "store"),
        (with("auth.clients.web", SECRET), "auth.clients.web"),
        (with("store.min_replicas", SECRET), "store.min_replicas"),
        (with("store.min_replicas", "-1"), "store.min_replicas"),
        (with("store.min_replicas", "1"), "needs Redis"),
        (
            with("store.require_durable", SECRET),
            "store.require_durable",
        ),
        (with("records.retention", "7"), "with its unit"),
        (with("records.retention", "0s"), "records.retention"),
        (with("limits.connections", "0"), "limits.connections"),
        (
            with("fields.max_live.default", "300"),
            "fields.max_live.max",
        ),
        (with("log.level", SECRET), "log.level"),
        (with("server.listen", "8080"), "server.listen"),
        (
            with("server.listen", &busy.local_addr().unwrap().to_string()),
            "already in use",
        ),
        (
            in_file(format!("[store]\nurl = redis://:{SECRET}@host")),
            "line 2",
        ),
        (in_file(format!("[store]\nurl = \"{SECRET}")), "line 2"),
        (
            in_file(format!("[store]\nurl = [\"{SECRET}\"]")),
            "store.url",
        ),
        (
            in_file(format!("auth.clients.a.key = {}", "7".repeat(32))),
            "needs quotes",
        ),
        (
            Setup::new().arg("--config").arg("absent.toml"),
            "absent.toml",
        ),
        (url(""), "no store is set"),
        (url("sqlite:absent/store.db"), "absent/store.db"),
        (url("sqlite::memory:"), "needs a file"),
        (url("mysql://user:PASS@127.0.0.1"), "must start with"),
        (url("redis://user:PASS"), "bad host or port"),
        (url("redis://PASS@127.0.0.1:1"), "no password"),
        (url("redis://127.0.0.1:1/0?password=PASS"), "has a query"),
        (url("redis+sentinel://:PASS@127.0.0.1:1"), "master's name"),
        (
            url("redis+cluster://:PASS@127.0.0.1:1/2"),
            "only database 0",
        ),
        (
            url("redis://127.0.0.1:1").set("store.key_prefix", "{a}"),
            "store.key_prefix",
        ),
        (
            url("rediss://127.0.0.1:1")
                .set("store.ca_file", "ca")
                .file("ca", "text"),
            "no PEM certificate",
        ),
    ] {
        let refusal = setup.refusal();
        assert_has(&refusal, cause);
        assert!(
            refusal.lines().count() == 1 && !refusal.contains("hunter2"),
            "{refusal}"
        );
    }
}
