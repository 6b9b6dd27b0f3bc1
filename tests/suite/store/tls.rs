//! Every TLS set-up works, or its failure names the cure.

use crate::{harness::*, redis::topologies::serves};

/// A Redis with TLS on a port of its own, and a set-up that dials it.
fn redis_with(server: &str, more: &str, files: &Certificates) -> (Redis, Setup) {
    let port = free_port();
    let redis = Redis::start(&format!("{}\n{more}", files.redis_config(server, port)));
    (
        redis,
        Setup::new().set("store.url", format!("valkeys://127.0.0.1:{port}")),
    )
}

fn failure(setup: Setup) -> String {
    setup.arg("check").refusal()
}

#[tokio::test]
async fn a_private_ca_is_trusted_only_when_named() {
    let files = Certificates::new();
    let (_redis, setup) = redis_with("server", "tls-auth-clients no", &files);
    assert_has(&failure(setup.clone()), "set store.ca_file");
    serves(
        &setup
            .clone()
            .set("store.ca_file", files.path("ca.crt"))
            .start(),
    )
    .await;
    serves(&setup.env("SSL_CERT_FILE", files.path("ca.crt")).start()).await;
}

#[tokio::test]
async fn a_client_certificate_is_sent_and_its_absence_is_named() {
    let files = Certificates::new();
    let (_redis, setup) = redis_with("server", "", &files);
    let setup = setup.set("store.ca_file", files.path("ca.crt"));
    let presenting = |certificate: &str, key: &str| {
        setup
            .clone()
            .set("store.client_cert_file", files.path(certificate))
            .set("store.client_key_file", files.path(key))
    };
    serves(&presenting("server.crt", "server.key").start()).await;
    files.self_signed("stranger", "");
    assert_has(&failure(setup.clone()), "store.client_cert_file");
    assert_has(
        &failure(presenting("stranger.crt", "stranger.key")),
        "store.client_cert_file",
    );
    assert_has(
        &failure(presenting("server.crt", "stranger.key")),
        "is not the key of",
    );
    assert_has(
        &failure(presenting("server.crt", "server.crt")),
        "holds no PEM private key",
    );
}

#[tokio::test]
async fn the_cure_for_a_plain_self_signed_certificate_works() {
    let files = Certificates::new();
    let trusting = |name: &str| {
        let (redis, setup) = redis_with(name, "tls-auth-clients no", &files);
        (
            redis,
            setup.set("store.ca_file", files.path(&format!("{name}.crt"))),
        )
    };
    files.self_signed("plain", "");
    let (_redis, setup) = trusting("plain");
    let advice = failure(setup);
    let options = advice
        .split('`')
        .find(|part| part.starts_with("-addext"))
        .expect(&advice);
    files.self_signed(
        "cured",
        &options
            .replace("HOST", "localhost")
            .replace("ADDRESS", "127.0.0.1"),
    );
    let (_redis, setup) = trusting("cured");
    serves(&setup.start()).await;
}

#[test]
fn a_wrong_name_an_old_date_and_a_wrong_scheme_each_name_their_cure() {
    let files = Certificates::new();
    files.signed("misnamed", "DNS:other.test", 1);
    files.signed("expired", "IP:127.0.0.1", 0);
    std::thread::sleep(std::time::Duration::from_millis(1100));
    for (server, cure) in [
        ("misnamed", "needs a subjectAltName"),
        ("expired", "renew the certificate"),
    ] {
        let (_redis, setup) = redis_with(server, "tls-auth-clients no", &files);
        assert_has(
            &failure(setup.set("store.ca_file", files.path("ca.crt"))),
            cure,
        );
    }
    let (plain, tls) = (free_port(), free_port());
    let _redis = Redis::start_on(plain, &files.redis_config("server", tls));
    assert_has(
        &failure(Setup::new().set("store.url", format!("rediss://127.0.0.1:{plain}"))),
        "use redis://",
    );
    assert_has(
        &failure(Setup::new().set("store.url", format!("redis://127.0.0.1:{tls}"))),
        "use rediss://",
    );
}

#[tokio::test]
async fn sentinel_and_cluster_work_over_tls() {
    let (files, port, sentinel_port) = (Certificates::new(), free_port(), free_port());
    let setup = Setup::new()
        .set("store.ca_file", files.path("ca.crt"))
        .set("store.client_cert_file", files.path("server.crt"))
        .set("store.client_key_file", files.path("server.key"));
    let config = files.redis_config("server", port) + "tls-replication yes\n";
    let primary = Redis::start(&config);
    let _sentinel = Redis::start(&format!(
        "{config}tls-port {sentinel_port}\nsentinel monitor shop 127.0.0.1 {port} 1"
    ));
    serves(
        &setup
            .clone()
            .set(
                "store.url",
                format!("rediss+sentinel://127.0.0.1:{sentinel_port}/shop"),
            )
            .start(),
    )
    .await;

    drop(primary);
    let node = Redis::start(&format!(
        "{config}tls-cluster yes\ncluster-enabled yes\ncluster-port {}",
        free_port()
    ));
    node.run("CLUSTER ADDSLOTSRANGE 0 16383");
    serves(
        &setup
            .set("store.url", format!("rediss+cluster://127.0.0.1:{port}"))
            .start(),
    )
    .await;
}

#[tokio::test]
async fn a_cluster_that_announces_addresses_needs_a_certificate_only_for_the_urls_host() {
    let files = Certificates::new();
    for (name, is_trusted) in [("localhost", true), ("other.test", false)] {
        let (port, bus) = (free_port(), free_port());
        files.signed(name, &format!("DNS:{name}"), 1);
        let node = Redis::start(&format!(
            "{}tls-auth-clients no\ntls-cluster yes\ncluster-enabled yes\ncluster-port {bus}\ncluster-announce-ip 127.0.0.1",
            files.redis_config(name, port)
        ));
        node.run("CLUSTER ADDSLOTSRANGE 0 16383");
        let setup = Setup::on(&format!("rediss+cluster://localhost:{port}"))
            .set("store.ca_file", files.path("ca.crt"));
        if is_trusted {
            serves(&setup.start()).await;
        } else {
            assert_has(&failure(setup), "needs a subjectAltName");
        }
    }
}
