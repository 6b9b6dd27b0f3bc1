//! The URLs, the users and the poolers that PostgreSQL comes with.

use std::fs;

use futures_util::future::join_all;

use crate::{harness::*, redis::topologies::serves};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn instances_that_start_together_make_the_schema_once() {
    let server = Postgres::start("default_transaction_isolation = serializable");
    let starts = (0..8)
        .map(|_| Setup::on(&server.url()))
        .map(|setup| tokio::task::spawn_blocking(|| setup.start()));
    for service in join_all(starts).await {
        let service = service.unwrap();
        assert!(
            !service.process.log().contains("WARN"),
            "{}",
            service.process.log()
        );
        serves(&service).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_user_needs_only_an_empty_schema_and_a_newer_one_is_left_untouched() {
    let server = Postgres::start("");
    server.query("CREATE USER guest PASSWORD 'secret'");
    let guest = || {
        Setup::on(&format!(
            "postgresql://guest@127.0.0.1:{}/shop",
            server.port
        ))
    };
    let setup = guest()
        .set("store.password_file", "secret")
        .file("secret", "secret\n");
    assert_has(&guest().refusal(), "wants a password");
    assert_has(&setup.refusal(), "CREATE on the database");
    server.query("CREATE SCHEMA idemtoken AUTHORIZATION guest");
    let service = setup.clone().start();
    serves(&service).await;

    server.query("UPDATE idemtoken.version SET version = 5");
    eventually("it stops", async || {
        service.get("/readyz").await.status == 503
    })
    .await;
    drop(service);
    let before = server.query("SELECT * FROM idemtoken.ledger, idemtoken.version");
    assert_has(&setup.refusal(), "newer release");
    assert_eq!(
        server.query("SELECT * FROM idemtoken.ledger, idemtoken.version"),
        before
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn urls_as_providers_write_them_work_and_no_refusal_shows_the_password() {
    let server = Postgres::start("");
    let place = format!("127.0.0.1:{}", server.port);
    for url in [
        format!(
            "postgres://shop:p@ss/w?rd@{place}/shop?sslmode=disable&pgbouncer=true&schema=public"
        ),
        format!(
            "postgresql://{place}/shop?user=shop&password=p%40ss/w?rd&connect_timeout=5&options=-c%20work_mem%3D8MB"
        ),
        server.url()
            + "?keepalives=1&keepalives_count=3&target_session_attrs=primary&sslsni=1&fallback_application_name=shop",
        format!(
            "postgres://shop:p%40ss%2Fw%3Frd@127.0.0.1:{},{place}/shop",
            free_port()
        ),
    ] {
        let service = Setup::on(&url).start();
        serves(&service).await;
        assert!(!service.process.log().contains("ss/w"));
    }
    for (url, cause) in [
        (
            format!("postgres://shop:hunter2@{place}/shop"),
            "user name or password",
        ),
        (
            format!("postgres://shop@{place}/shop?pwd=hunter2"),
            "parameter that is not known",
        ),
        (
            format!("postgres://shop:hunter2@{place}/shop?sslmode=on"),
            "verify-full",
        ),
        (
            format!("postgres://shop:hunter2@{place}/shop?sslmode=require"),
            "has no TLS",
        ),
        (
            server.url() + "?target_session_attrs=standby",
            "must be a primary",
        ),
        ("postgres://shop:hunter2".into(), "bad host"),
        (server.url() + "_typo", "does not exist"),
    ] {
        let refusal = Setup::on(&url).refusal();
        assert_has(&refusal, cause);
        assert!(!refusal.contains("hunter2"), "{refusal}");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_url_goes_where_psql_goes_and_never_in_clear_if_it_asks_for_tls() {
    let server = Postgres::start("");
    let (port, dead) = (server.port, free_port());
    let odd = r#"CREATE USER "a b@c'\" PASSWORD 'x''\ y#+'; GRANT shop TO "a b@c'\""#;
    server
        .psql("shop", &[odd, r#"CREATE DATABASE "d@ é#'=" OWNER shop"#])
        .unwrap();
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let login = "shop:p%40ss%2Fw%3Frd";
    let check = |url: &str| {
        Setup::new()
            .set("store.url", url)
            .set("store.timeout", "6s")
            .arg("check")
    };
    for url in [
        format!("postgres://{login}@127.0.0.2:{dead}/other?host=127.0.0.1&port={port}&dbname=shop"),
        format!("postgres://{login}@/shop?hostaddr=127.0.0.1&p%6Frt={port}"),
        format!("postgresql+psycopg2://{login}@127.0.0.1:{port}/shop"),
        format!(r"postgres://a%20b%40c'\:x'\%20y#+@127.0.0.1:{port}/d%40%20%C3%A9#'="),
        format!(
            "postgres://{login}@{},127.0.0.1:{port}/shop",
            silent.local_addr().unwrap()
        ),
    ] {
        assert_has(&check(&url).finish().1, "the store takes writes");
        Setup::on(&url).set("store.timeout", "6s").start();
    }
    assert_eq!(
        server
            .psql(r"dbname='d@ é#\'='", &["TABLE idemtoken.version"])
            .unwrap(),
        "4"
    );
    assert_has(
        &check(&format!("{}?schema=public", server.url())).finish().1,
        "?schema= is not used",
    );

    for query in [
        "ssl=require",
        "ssl=true",
        "ssl=1",
        "ssl=True",
        "ssl=verify-full",
        "ssl=true&sslmode=disable",
    ] {
        assert_has(
            &check(&format!("{}?{query}", server.url())).refusal(),
            "has no TLS",
        );
    }
    for (query, cause) in [
        ("ssl", "no value"),
        ("ssl=maybe", "use sslmode"),
        ("gssencmode=require", "GSSAPI"),
    ] {
        assert_has(
            &check(&format!("{}?{query}", server.url())).refusal(),
            cause,
        );
    }
    for (variable, value, cause) in [
        ("PGSSLMODE", "require", "has no TLS"),
        ("PGREQUIRESSL", "1", "has no TLS"),
        ("PGSERVICE", "a", "PGSERVICE"),
    ] {
        assert_has(&check(&server.url()).env(variable, value).refusal(), cause);
    }
    assert_has(
        &check(&format!("{}?sslmode=disable", server.url()))
            .env("PGSSLMODE", "require")
            .finish()
            .1,
        "\nok:",
    );
    assert_has(
        &check(&format!("postgres://{login}@127.0.0.1/shop"))
            .env("PGPORT", port)
            .refusal(),
        "PGPORT",
    );
    assert_has(
        &check(&format!("{}@127.0.0.1:{dead}", server.url())).refusal(),
        "two ways",
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn each_sslmode_checks_what_libpq_checks() {
    let (mut server, files) = (Postgres::start(""), Certificates::new());
    files.signed("misnamed", "DNS:other.test", 1);
    files.self_signed("plain", "");
    files.self_signed_and_expired("old");
    let [ca, plain, old] = ["ca.crt", "plain.crt", "old.crt"].map(|name| files.path(name));
    server.adopt(&ca, "ca.crt");
    fs::write(
        server.path("data/pg_hba.conf"),
        "host all postgres all trust\nhostssl all all all scram-sha-256\n",
    )
    .unwrap();
    for (certificate, cases) in [
        (
            "server",
            vec![
                (String::new(), "\nok:"),
                ("sslmode=disable".into(), "refused the connection"),
                ("sslmode=require&channel_binding=require".into(), "\nok:"),
                (
                    format!("sslmode=require&sslrootcert={plain}"),
                    "store.ca_file",
                ),
                ("sslmode=verify-full".into(), "store.ca_file"),
                (format!("sslmode=verify-full&sslrootcert={ca}"), "\nok:"),
            ],
        ),
        (
            "misnamed",
            vec![
                (format!("sslmode=verify-ca&sslrootcert={ca}"), "\nok:"),
                (
                    format!("sslmode=verify-full&sslrootcert={ca}"),
                    "subjectAltName",
                ),
            ],
        ),
        (
            "plain",
            vec![
                ("sslmode=require".into(), "\nok:"),
                (format!("sslmode=verify-ca&sslrootcert={plain}"), "\nok:"),
            ],
        ),
        (
            "old",
            vec![(format!("sslmode=verify-ca&sslrootcert={old}"), "expired")],
        ),
    ] {
        server.adopt(&files.path(&format!("{certificate}.crt")), "server.crt");
        server.adopt(&files.path(&format!("{certificate}.key")), "server.key");
        server.set("ssl", "on");
        server.restart();
        for (query, expected) in cases {
            assert_has(
                &Setup::on(&format!("{}?{query}", server.url()))
                    .arg("check")
                    .finish()
                    .1,
                expected,
            );
        }
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn it_works_through_pgbouncer_in_transaction_mode() {
    let server = Postgres::start("");
    let pooler = Pooler::start(server.port, 2);
    let url = server.url_via(pooler.port);
    let instances = [(); 3].map(|()| Setup::on(&url).start());
    for key in 0..50 {
        let copies = instances.iter().cycle().take(12).map(|instance| {
            Reply::of(
                instance
                    .key(key)
                    .request("grant", json!({"lease_seconds": 99})),
            )
        });
        let statuses: Vec<_> = join_all(copies)
            .await
            .iter()
            .map(|reply| reply.status)
            .collect();
        assert_eq!(
            [200, 409].map(|status| statuses.iter().filter(|seen| **seen == status).count()),
            [1, 11]
        );
    }
    assert_eq!(instances[0].open_grants(json!({})).await.len(), 50);
    serves(&instances[1]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_sweep_removes_more_than_a_batch_of_expired_rows_and_a_restart_costs_no_call() {
    let mut server = Postgres::start("");
    let service = Setup::on(&server.url()).start();
    service.key("kept").grant("a").await.is(200, "granted");
    server.query(
        "INSERT INTO idemtoken.ledger SELECT int8send(n), idemtoken.now() + 3000, '' FROM generate_series(1::bigint, 50000) n;
         INSERT INTO idemtoken.live_tokens SELECT int8send(n), '', idemtoken.now() + 3000 FROM generate_series(1::bigint, 5000) n",
    );
    let rows = "SELECT (SELECT count(*) FROM idemtoken.ledger) + (SELECT count(*) FROM idemtoken.live_tokens)";
    wait_until("they are swept", || server.query(rows) == "1");
    server.restart();
    service
        .key("kept")
        .grant("b")
        .await
        .is(409, "already_granted");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_warning_that_is_not_about_a_commit_stops_nothing() {
    let server = Postgres::start("");
    // Each login warns that the role is gone, as it does of a collation that has changed.
    server.query(
        "CREATE ROLE gone; GRANT gone TO shop; ALTER USER shop SET role = gone; DROP ROLE gone",
    );
    let service = Setup::on(&server.url()).start();
    server.query(
        "CREATE FUNCTION warn() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE WARNING 'vacuum soon'; RETURN NULL; END $$;
         CREATE TRIGGER warn AFTER INSERT ON idemtoken.ledger EXECUTE FUNCTION warn()",
    );
    serves(&service).await;
}
