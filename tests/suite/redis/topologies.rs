use crate::harness::*;

pub async fn serves(service: &Service) {
    service.until_ready().await;
    for operation in service.token_and_key().await {
        operation.grant("a").await.is(200, "granted");
        operation.complete("a", json!(1)).await.is(200, "completed");
        operation.grant("b").await.is(409, "already_completed");
    }
}

#[tokio::test]
async fn a_restricted_acl_user_keeps_to_its_database_and_prefix() {
    let redis = Redis::start("user shop on >p@ss/w:rd ~shop:* +@all -@dangerous");
    let setup = |password| {
        Setup::on(&format!(
            "redis://shop:{password}@127.0.0.1:{}/3",
            redis.port
        ))
        .set("store.key_prefix", "shop:")
    };
    // It may not read the history.
    assert_has(&setup("p@ss/w:rd").refusal(), "allow +info");
    redis.run("ACL SETUSER shop +info");
    serves(&setup("p%40ss%2Fw%3Ard").start()).await;
    serves(&setup("p@ss/w:rd").start()).await;
    let in_a_file = Setup::on(&format!("valkey://shop@127.0.0.1:{}/3", redis.port))
        .file("secret", "\u{feff}p@ss/w:rd\r\n");
    serves(
        &in_a_file
            .set("store.key_prefix", "shop:")
            .set("store.password_file", "secret")
            .start(),
    )
    .await;
    assert_has(
        &setup("other")
            .set("store.password_file", "secret")
            .refusal(),
        "keep one of them",
    );
    assert!(redis.info("db3").contains(",expires=6,") && redis.info("db0").is_empty());

    assert_has(&setup("wrong").refusal(), "user name or password");
    assert_has(
        &setup("p@ss/w:rd")
            .set("store.key_prefix", "other:")
            .refusal(),
        "store.key_prefix",
    );
}

#[tokio::test]
async fn sentinel_has_its_own_credentials_and_a_dead_first_address() {
    let primary = Redis::start("requirepass data-secret");
    let sentinel = Redis::start(&format!(
        "sentinel monitor shop 127.0.0.1 {} 1\nsentinel auth-pass shop data-secret\n\
         user default off\nuser watcher on >007 +sentinel|get-master-addr-by-name +sentinel|master\n\
         user blind on >007 +@all -@dangerous",
        primary.port
    ));
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let hosts = format!(
        "{},127.0.0.1:{},127.0.0.1:{}",
        silent.local_addr().unwrap(),
        free_port(),
        sentinel.port
    );
    let setup = |master| {
        Setup::on(&format!("redis+sentinel://:data-secret@{hosts}/{master}/2"))
            .set("store.sentinel_username", "watcher")
    };
    let service = setup("shop")
        .set("store.sentinel_password_file", "secret")
        .file("secret", "007\n")
        .start();
    serves(&service).await;
    assert_has(
        &setup("shop").set("store.sentinel_password", "7").refusal(),
        "store.sentinel_password",
    );
    let blind = setup("shop")
        .set("store.sentinel_username", "blind")
        .set("store.sentinel_password", "007");
    assert_has(
        &blind.refusal(),
        "+sentinel|get-master-addr-by-name +sentinel|master",
    );
    assert_has(
        &setup("shpo")
            .set("store.sentinel_password", "007")
            .refusal(),
        "master named shpo",
    );

    drop(sentinel);
    pause(2000).await;
    serves(&service).await;
}

#[test]
fn a_url_of_the_wrong_form_is_told_the_right_one() {
    let plain = Redis::start("");
    let node = Redis::start(&format!(
        "cluster-enabled yes\ncluster-port {}",
        free_port()
    ));
    let sentinel = Redis::start(&format!("sentinel monitor shop 127.0.0.1 {} 1", plain.port));
    assert_has(
        &Setup::on(&format!("{}/99", plain.url())).refusal(),
        "no database",
    );
    assert_has(&Setup::on(&node.url()).refusal(), "redis+cluster://");
    assert_has(&Setup::on(&sentinel.url()).refusal(), "redis+sentinel://");
    assert_has(
        &Setup::on(&plain.url().replace("redis", "redis+cluster")).refusal(),
        "use redis://",
    );
}
