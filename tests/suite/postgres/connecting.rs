//! The URLs, the users and the poolers that PostgreSQL comes with.

use std::fs;

use futures_util::future::join_all;

use crate::{harness::*, topologies::serves};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn instances_that_start_together_make_the_schema_once() {
    let server = Postgres::start("default_transaction_isolation = serializable");
    let starts = (0..8).map(|_| Setup::on(&server.url())).map(|setup| tokio::task::spawn_blocking(|| setup.start()));
    for service in join_all(starts).await {
        let service = service.unwrap();
        assert!(!service.process.log().contains("WARN"), "{}", service.process.log());
        serves(&service).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_user_needs_only_an_empty_schema_and_a_newer_one_is_left_untouched() {
    let server = Postgres::start("");
    server.query("CREATE USER guest PASSWORD 'secret'");
    let guest = || Setup::on(&format!("postgresql://guest@127.0.0.1:{}/shop", server.port));
    let setup = guest().set("store.password_file", "secret").file("secret", "secret\n");
    assert_has(&guest().refusal(), "wants a password");
    assert_has(&setup.refusal(), "CREATE on the database");
    server.query("CREATE SCHEMA idemtoken AUTHORIZATION guest");
    let service = setup.clone().start();
    serves(&service).await;

    server.query("UPDATE idemtoken.version SET version = 2");
    eventually("it stops", async || service.get("/readyz").await.status == 503).await;
    drop(service);
    let before = server.query("SELECT * FROM idemtoken.ledger, idemtoken.version");
    assert_has(&setup.refusal(), "newer release");
    assert_eq!(server.query("SELECT * FROM idemtoken.ledger, idemtoken.version"), before);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn urls_as_providers_write_them_work_and_no_refusal_shows_the_password() {
    let server = Postgres::start("");
    let place = format!("127.0.0.1:{}", server.port);
    for url in [
        format!("postgres://shop:p@ss/w?rd@{place}/shop?sslmode=disable&pgbouncer=true&schema=public"),
        format!(
            "postgresql://{place}/shop?user=shop&password=p%40ss/w?rd&connect_timeout=5&options=-c%20work_mem%3D8MB"
        ),
        format!("postgres://shop:p%40ss%2Fw%3Frd@127.0.0.1:{},{place}/shop", free_port()),
    ] {
        let service = Setup::on(&url).start();
        serves(&service).await;
        assert!(!service.process.log().contains("ss/w"));
    }
    for (url, cause) in [
        (format!("postgres://shop:hunter2@{place}/shop"), "user name or password"),
        (format!("postgres://shop@{place}/shop?pwd=hunter2"), "parameter that is not known"),
        (format!("postgres://shop:hunter2@{place}/shop?sslmode=on"), "verify-full"),
        (format!("postgres://shop:hunter2@{place}/shop?sslmode=require"), "has no TLS"),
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
fn each_sslmode_checks_what_libpq_checks() {
    let (mut server, files) = (Postgres::start(""), Certificates::new());
    files.signed("misnamed", "DNS:other.test", 1);
    files.self_signed("plain", "");
    let [ca, plain] = ["ca.crt", "plain.crt"].map(|name| files.path(name));
    server.adopt(&ca, "ca.crt");
    fs::write(server.path("data/pg_hba.conf"), "host all postgres all trust\nhostssl all all all scram-sha-256\n")
        .unwrap();
    for (certificate, cases) in [
        (
            "server",
            vec![
                (String::new(), "\nok:"),
                ("sslmode=disable".into(), "refused the connection"),
                ("sslmode=require&channel_binding=require".into(), "\nok:"),
                (format!("sslmode=require&sslrootcert={plain}"), "store.ca_file"),
                ("sslmode=verify-full".into(), "store.ca_file"),
                (format!("sslmode=verify-full&sslrootcert={ca}"), "\nok:"),
            ],
        ),
        (
            "misnamed",
            vec![
                (format!("sslmode=verify-ca&sslrootcert={ca}"), "\nok:"),
                (format!("sslmode=verify-full&sslrootcert={ca}"), "subjectAltName"),
            ],
        ),
        (
            "plain",
            vec![("sslmode=require".into(), "\nok:"), (format!("sslmode=verify-ca&sslrootcert={plain}"), "\nok:")],
        ),
    ] {
        server.adopt(&files.path(&format!("{certificate}.crt")), "server.crt");
        server.adopt(&files.path(&format!("{certificate}.key")), "server.key");
        server.set("ssl", "on");
        server.restart();
        for (query, expected) in cases {
            assert_has(&Setup::on(&format!("{}?{query}", server.url())).arg("check").finish().1, expected);
        }
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn it_works_through_pgbouncer_in_transaction_mode() {
    let (server, port) = (Postgres::start(""), free_port());
    fs::write(server.path("users"), "\"shop\" \"p@ss/w?rd\"\n").unwrap();
    let settings = format!(
        "[databases]\nshop = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
         unix_socket_dir =\nauth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\ndefault_pool_size = 2\n\
         server_round_robin = 1\nserver_reset_query_always = 1\n",
        server.port
    );
    fs::write(server.path("pgbouncer.ini"), settings).unwrap();
    let mut command = as_owner_of(&server.path(""), "/usr/sbin/pgbouncer");
    command.arg("pgbouncer.ini");
    let pooler = Process::start(command, &server.path("pgbouncer.log"));
    pooler.logs("process up");

    let url = server.url().replace(&server.port.to_string(), &port.to_string());
    let instances = [(); 3].map(|()| Setup::on(&url).start());
    for key in 0..50 {
        let copies = instances
            .iter()
            .cycle()
            .take(12)
            .map(|instance| Reply::of(instance.key(key).request("grant", json!({"lease_seconds": 99}))));
        let statuses: Vec<_> = join_all(copies).await.iter().map(|reply| reply.status).collect();
        assert_eq!([200, 409].map(|status| statuses.iter().filter(|seen| **seen == status).count()), [1, 11]);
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
        "INSERT INTO idemtoken.ledger SELECT int8send(n), n, '' FROM generate_series(1::bigint, 50000) n;
         INSERT INTO idemtoken.live_tokens SELECT int8send(n), '', n FROM generate_series(1::bigint, 5000) n",
    );
    let rows = "SELECT (SELECT count(*) FROM idemtoken.ledger) + (SELECT count(*) FROM idemtoken.live_tokens)";
    wait_until("they are swept", || server.query(rows) == "1");
    server.restart();
    service.key("kept").grant("b").await.is(409, "already_granted");
}
