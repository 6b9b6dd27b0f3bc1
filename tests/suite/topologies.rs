use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::harness::*;

async fn serves(service: &Service) {
    service.until_ready().await;
    for operation in service.token_and_key().await {
        operation.grant("a").await.is(200, "granted");
        operation.complete("a", json!(1)).await.is(200, "completed");
        operation.grant("b").await.is(409, "already_completed");
    }
}

/// Writes a private CA and a server certificate, and returns the Redis settings that use them on `port`.
fn tls(files: &Setup, port: u16) -> String {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "test CA");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let certificate = CertificateParams::new(["127.0.0.1".into()]).unwrap().signed_by(&key, &authority).unwrap();
    let mut config = format!("tls-port {port}\ntls-auth-clients no\ntls-replication yes\n");
    for (setting, pem) in [("ca-cert", authority.pem()), ("cert", certificate.pem()), ("key", key.serialize_pem())] {
        std::fs::write(files.path(setting), pem).unwrap();
        config += &format!("tls-{setting}-file {:?}\n", files.path(setting));
    }
    config
}

#[tokio::test]
async fn tls_trusts_a_private_ca_only_when_told_to() {
    let port = free_port();
    let setup = Setup::on(&format!("rediss://127.0.0.1:{port}"));
    let _redis = Redis::start(&tls(&setup, port));
    assert_has(&setup.clone().arg("check").refusal(), "certificate");
    serves(&setup.clone().set("store.ca_file", "ca-cert").start()).await;
    serves(&setup.env("SSL_CERT_FILE", "ca-cert").start()).await;
}

#[tokio::test]
async fn sentinel_and_cluster_work_over_tls() {
    let (setup, port, sentinel_port) = (Setup::new().set("store.ca_file", "ca-cert"), free_port(), free_port());
    let config = tls(&setup, port);
    let primary = Redis::start(&config);
    let _sentinel =
        Redis::start(&format!("{config}tls-port {sentinel_port}\nsentinel monitor shop 127.0.0.1 {port} 1"));
    serves(&setup.clone().set("store.url", format!("rediss+sentinel://127.0.0.1:{sentinel_port}/shop")).start()).await;

    drop(primary);
    let node = Redis::start(&format!("{config}tls-cluster yes\ncluster-enabled yes\ncluster-port {}", free_port()));
    node.run("CLUSTER ADDSLOTSRANGE 0 16383");
    serves(&setup.set("store.url", format!("rediss+cluster://127.0.0.1:{port}")).start()).await;
}

#[tokio::test]
async fn a_restricted_acl_user_keeps_to_its_database_and_prefix() {
    let redis = Redis::start("user shop on >p@ss/w:rd ~shop:* +@all -@dangerous");
    let setup = |password| {
        Setup::on(&format!("redis://shop:{password}@127.0.0.1:{}/3", redis.port)).set("store.key_prefix", "shop:")
    };
    serves(&setup("p%40ss%2Fw%3Ard").set("store.require_durable", true).start()).await;
    serves(&setup("p@ss/w:rd").start()).await;
    assert!(redis.info("db3").starts_with("keys=4,") && redis.info("db0").is_empty());

    assert_has(&setup("wrong").refusal(), "user name or password");
    assert_has(&setup("p@ss/w:rd").set("store.key_prefix", "other:").refusal(), "store.key_prefix");
}

#[tokio::test]
async fn sentinel_has_its_own_credentials_and_a_dead_first_address() {
    let primary = Redis::start("requirepass data-secret");
    let sentinel = Redis::start(&format!(
        "sentinel monitor shop 127.0.0.1 {} 1\nsentinel auth-pass shop data-secret\n\
         user default off\nuser watcher on >007 +@all",
        primary.port
    ));
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let hosts = format!("{},127.0.0.1:{},127.0.0.1:{}", silent.local_addr().unwrap(), free_port(), sentinel.port);
    let setup = |master| {
        Setup::on(&format!("redis+sentinel://:data-secret@{hosts}/{master}/2"))
            .set("store.sentinel_username", "watcher")
    };
    let service = setup("shop").set("store.sentinel_password", "007").start();
    serves(&service).await;
    assert_has(&setup("shop").set("store.sentinel_password", "7").refusal(), "store.sentinel_password");
    assert_has(&setup("shpo").set("store.sentinel_password", "007").refusal(), "master named shpo");

    drop(sentinel);
    pause(2000).await;
    serves(&service).await;
}

#[test]
fn a_url_of_the_wrong_form_is_told_the_right_one() {
    let plain = Redis::start("");
    let node = Redis::start(&format!("cluster-enabled yes\ncluster-port {}", free_port()));
    let sentinel = Redis::start(&format!("sentinel monitor shop 127.0.0.1 {} 1", plain.port));
    assert_has(&Setup::on(&format!("{}/99", plain.url())).refusal(), "no database");
    assert_has(&Setup::on(&node.url()).refusal(), "redis+cluster://");
    assert_has(&Setup::on(&sentinel.url()).refusal(), "redis+sentinel://");
    assert_has(&Setup::on(&plain.url().replace("redis", "redis+cluster")).refusal(), "use redis://");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_spreads_records_and_answers_while_their_slots_move() {
    let cluster = Cluster::start(0, DURABLE);
    let service = Setup::on(&cluster.url()).start();
    let key = service.key("moves");
    key.grant("a").await.is(200, "granted");
    let stored = cluster.nodes.iter().find_map(|node| node.query::<Vec<String>>("KEYS *").pop()).unwrap();
    let slot: u16 = cluster.nodes[0].query(&format!("CLUSTER KEYSLOT {stored}"));
    let (before, runtime) = (cluster.owner(slot).port, tokio::runtime::Handle::current());
    let halfway = || tokio::task::block_in_place(|| drop(runtime.block_on(key.grant("b")).is(409, "already_granted")));
    cluster.reshard(slot..slot + 1, halfway);
    assert_ne!(cluster.owner(slot).port, before);
    key.grant("b").await.is(409, "already_granted");

    for subject in 0..60 {
        service.token(json!({"subject": subject})).await.grant("a").await.is(200, "granted");
    }
    assert!(cluster.nodes.iter().all(|node| node.query::<u32>("DBSIZE") >= 3));
}
