//! A password or a certificate that is replaced in its file is used at the next connection.

use std::fs;

use crate::{harness::*, redis::topologies::serves};

async fn serves_again(service: &Service) {
    service.until_ready().await;
    let form = service.token(json!({})).await;
    form.call("grant", json!({})).await.is(200, "granted");
}

fn with_password_file(url: &str, setting: &str) -> Service {
    let setup = Setup::with_only(url).set(setting, "secret");
    setup.file("secret", "first\n").start()
}

#[tokio::test]
async fn the_password_of_redis() {
    let redis = Redis::start("user shop on >first ~* +@all");
    let url = redis.url().replace("//", "//shop@");
    let service = with_password_file(&url, "store.password_file");
    serves_again(&service).await;

    // Some tools empty the file before they write it.
    fs::write(service.setup.path("secret"), "").unwrap();
    redis.run("ACL SETUSER shop resetpass >second");
    redis.run("CLIENT KILL USER shop");
    let refused = service.post("/tokens", "{}").await;
    refused.is(503, "store_unavailable");
    service
        .process
        .logs("store.password_file names an empty file");

    fs::write(service.setup.path("secret"), "second\n").unwrap();
    serves_again(&service).await;
}

#[tokio::test]
async fn the_password_of_the_sentinels() {
    let primary = Redis::start(DURABLE);
    let sentinel = Redis::start(&format!(
        "sentinel monitor shop 127.0.0.1 {} 1\nuser shop on >first +@all",
        primary.port
    ));
    let service = Setup::with_only(&format!(
        "redis+sentinel://127.0.0.1:{}/shop",
        sentinel.port
    ))
    .set("store.sentinel_username", "shop")
    .set("store.sentinel_password_file", "secret")
    .file("secret", "first")
    .start();
    serves_again(&service).await;

    fs::write(service.setup.path("secret"), "second").unwrap();
    sentinel.run("ACL SETUSER shop resetpass >second");
    sentinel.run("CLIENT KILL USER shop");
    wait_until("it has connected again", || {
        let clients: String = sentinel.query("CLIENT LIST");
        clients.contains("user=shop")
    });
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_password_of_postgres() {
    let server = Postgres::start("");
    server.query("ALTER USER shop PASSWORD 'first'");
    let url = format!("postgres://shop@127.0.0.1:{}/shop", server.port);
    let service = with_password_file(&url, "store.password_file");
    serves_again(&service).await;

    server.query("ALTER USER shop PASSWORD 'second'");
    fs::write(service.setup.path("secret"), "second").unwrap();
    end_backends(server.port);
    serves_again(&service).await;
}

/// A new CA, with a new certificate for both sides, under the same names.
fn renew(files: &Certificates) {
    files.self_signed("ca", "");
    files.signed("server", "IP:127.0.0.1", 1);
}

fn with_mutual_tls(url: &str, files: &Certificates) -> Service {
    Setup::on(url)
        .set("store.ca_file", files.path("ca.crt"))
        .set("store.client_cert_file", files.path("server.crt"))
        .set("store.client_key_file", files.path("server.key"))
        .start()
}

#[tokio::test]
async fn the_certificates_of_redis() {
    let (files, port) = (Certificates::new(), free_port());
    let mut redis = Redis::start(&files.redis_config("server", port));
    let service = with_mutual_tls(&format!("rediss://127.0.0.1:{port}"), &files);
    serves(&service).await;
    renew(&files);
    redis.restart();
    serves(&service).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_certificates_of_postgres() {
    let (files, mut server) = (Certificates::new(), Postgres::start(""));
    let install = |server: &mut Postgres| {
        for name in ["ca.crt", "server.crt", "server.key"] {
            server.adopt(&files.path(name), name);
        }
        server.query("ALTER SYSTEM SET ssl = on");
        server.query("ALTER SYSTEM SET ssl_ca_file = 'ca.crt'");
        server.restart_cleanly();
    };
    install(&mut server);
    let service = with_mutual_tls(&server.url(), &files);
    serves(&service).await;
    renew(&files);
    install(&mut server);
    serves(&service).await;
}
