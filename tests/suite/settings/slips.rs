//! A slip in a setting gives the tidy value's result, or a refusal that names the cause.

use crate::harness::*;

const FILE_KEY: &str = "key-from-the-file-0123";
const NEW_KEY: &str = "key-from-the-environment";

#[tokio::test]
async fn an_odd_key_prefix_is_refused_and_its_records_stay_reachable() {
    let redis = Redis::start("");
    for (odd, cause) in [
        ("", "is blank"),
        ("idem:\r", "line end"),
        ("\"idem:\"", "has quotes"),
    ] {
        let in_a_file = || Setup::on(&redis.url()).config(&format!("store.key_prefix = {odd:?}"));
        in_a_file()
            .start()
            .key("k")
            .grant("a")
            .await
            .is(200, "granted");
        let refusal = Setup::on(&redis.url())
            .set("store.key_prefix", odd)
            .refusal();
        assert_has(&refusal, cause);
        assert_has(&refusal, "--config file");
        in_a_file()
            .start()
            .key("k")
            .grant("b")
            .await
            .is(409, "already_granted");
    }
}

#[test]
fn an_odd_sqlite_name_makes_no_file() {
    for odd in [
        "x.db?mode=rwc",
        "file:x.db",
        " x.db",
        "my%20shop.db",
        "x.db # the store",
        "\"x.db\"",
        "${NAME}.db",
    ] {
        let setup = Setup::on(&format!("sqlite:{odd}"));
        assert_has(&setup.refusal(), "a part of the file's name");
        assert!(!setup.path(odd).exists());
    }
}

#[tokio::test]
async fn a_variable_overrides_a_name_in_the_file_or_is_refused() {
    let client = |name: &str| {
        Setup::new().config(&format!(
            "[auth.clients.{name}]\nkey = '{FILE_KEY}'\ntenant = 'shop'"
        ))
    };
    for name in ["Orders_Api", "orders-api"] {
        assert_has(
            &client(name)
                .set("auth.clients.orders_api.key", NEW_KEY)
                .refusal(),
            &format!("auth.clients.{name}"),
        );
    }
    let scope = Setup::new().config("records.scopes.Payout.retention = '1d'");
    assert_has(
        &scope
            .set("records.scopes.payout.retention", "90d")
            .refusal(),
        "records.scopes.Payout",
    );
    for tenant in ["", "'shop'"] {
        assert_has(
            &client("orders")
                .set("auth.clients.orders.tenant", tenant)
                .refusal(),
            "other records",
        );
    }

    let service = client("orders")
        .set("auth.clients.orders.key", NEW_KEY)
        .start();
    service
        .with_key(FILE_KEY)
        .post("/tokens", "{}")
        .await
        .is(401, "unauthorized");
    service
        .with_key(NEW_KEY)
        .post("/tokens", "{}")
        .await
        .is(201, "");
}

#[tokio::test]
async fn a_blank_variable_is_unset_and_a_line_end_is_ignored() {
    let mut setup = Setup::new()
        .config("store.url = 'sqlite:named.db'")
        .set("limits.queued", "64\r")
        .set("log.requests", " true ");
    for blank in [
        "store.url",
        "log.level",
        "store.min_replicas",
        "store.ca_file",
        "records.retention",
        "auth.clients.web.role",
    ] {
        setup = setup.set(blank, "");
    }
    let service = setup.start();
    service.key("k").grant("a").await.is(200, "granted");
    assert!(service.setup.path("named.db").exists());

    let keyless = Setup::new().set("auth.clients.web.key", "");
    assert_has(&keyless.refusal(), "no other API key");
    keyless
        .set("auth.clients.web.key_file", "key")
        .file("key", NEW_KEY)
        .start()
        .post("/tokens", "{}")
        .await
        .is(401, "unauthorized");
}

#[test]
fn no_variable_that_a_platform_injects_stops_the_start() {
    let mut setup = Setup::new()
        .env("IDEMTOKEN_ENV_IDEMTOKEN__STORE__URL", "redis://redis")
        .env("IDEMTOKEN_NAME", "/shop/idemtoken");
    for service in [
        "IDEMTOKEN",
        "IDEMTOKEN_STORE",
        "IDEMTOKEN__CANARY",
        "IDEMTOKEN_PR__12",
        "IDEMTOKEN__STORE__REDIS",
    ] {
        for (suffix, value) in [
            ("SERVICE_HOST", "10.0.0.1"),
            ("SERVICE_PORT", "8080"),
            ("SERVICE_PORT_HTTP", "8080"),
            ("PORT", "tcp://10.0.0.1:8080"),
            ("PORT_8080_TCP", "tcp://10.0.0.1:8080"),
            ("PORT_8080_TCP_PROTO", "tcp"),
        ] {
            setup = setup.env(&format!("{service}_{suffix}"), value);
        }
    }
    setup.start();
    assert_has(
        &Setup::new().set("server.port", 8080).refusal(),
        "unknown setting `port`",
    );
}

#[test]
fn a_query_in_the_url_is_named_with_the_setting_to_use_and_never_printed() {
    for (url, advice) in [
        (
            "redis+sentinel://127.0.0.1:1/main?password=hunter2",
            "store.password_file",
        ),
        (
            "redis+sentinel://127.0.0.1:1/main?sentinel_password=hunter2",
            "store.sentinel_password",
        ),
        (
            "redis+sentinel://127.0.0.1:1/main;pwd=hunter2",
            "has a query",
        ),
        (
            "redis://127.0.0.1:1/0?password=a@hunter2",
            "store.password_file",
        ),
        (
            "rediss://:hunter2@127.0.0.1:1?ssl_cert_reqs=required",
            "store.ca_file",
        ),
        ("redis://127.0.0.1:1?db=2", "/NUMBER"),
        ("rediss://127.0.0.1:1/#hunter2", "has a query"),
    ] {
        let refusal = Setup::on(url).refusal();
        assert_has(&refusal, advice);
        assert!(!refusal.contains("hunter2"), "{refusal}");
    }
}
