use crate::harness::*;

const OLD: &str = "00712345678901234567890123456789";
const NEW: &str = "new-key-0123456789abcdef";
const OTHER: &str = "other-key-0123456789abcdef";
const PAGES: &str = "pages-key-0123456789abcdef";

fn with_clients(setup: Setup) -> Setup {
    let file = format!(
        "[auth.clients.new]\nkey_file = \"new.key\"\n\
         [auth.clients.other]\nkey = \"{OTHER}\"\ntenant = \"other\"\n\
         [auth.clients.pages]\nkey = \"{PAGES}\"\nrole = \"issuer\""
    );
    setup
        .config(&file)
        .file("new.key", format!("\u{feff}{NEW}\r\n"))
        .set("auth.clients.old_app.key", OLD)
}

on_every_store!(a_tenant_keeps_its_records_through_a_rotation_and_sees_no_others);

async fn a_tenant_keeps_its_records_through_a_rotation_and_sees_no_others(store: Store) {
    let anonymous = store.serve();
    anonymous
        .key("before keys")
        .grant("a")
        .await
        .is(200, "granted");
    drop(anonymous);

    let service = with_clients(store.setup()).start();
    let (old, new, other) = (
        service.with_key(OLD),
        service.with_key(NEW),
        service.with_key(OTHER),
    );
    old.key("before keys")
        .grant("b")
        .await
        .is(409, "already_granted");
    let [token, key] = old.token_and_key().await;
    token.via(&other).grant("a").await.is(410, "token_invalid");
    key.via(&other).cancel().await.is(200, "cancelled");
    for operation in [token, key] {
        operation.grant("a").await.is(200, "granted");
        operation
            .via(&new)
            .grant("b")
            .await
            .is(409, "already_granted");
    }
}

#[tokio::test]
async fn a_key_counts_beside_a_gateways_own_credentials() {
    let service = with_clients(Setup::with_defaults()).start();
    let gateways = "the-gateways-own-0123456789";
    for (bearer, api_key, status) in [
        (gateways, NEW, 201),
        (NEW, gateways, 201),
        (gateways, gateways, 401),
    ] {
        let request = service.json_request("/tokens", "{}").bearer_auth(bearer);
        assert_eq!(
            Reply::of(request.header("x-api-key", api_key)).await.status,
            status
        );
    }
}

#[tokio::test]
async fn every_post_needs_a_key_before_its_body_is_read() {
    let service = with_clients(Setup::new()).start();
    for wrong in [
        service.api.clone(),
        service.with_key(&OLD[2..]),
        service.with_key(&NEW[..20]),
        service.with_key(""),
    ] {
        assert_eq!(
            wrong
                .post("/tokens", "{")
                .await
                .is(401, "unauthorized")
                .headers["www-authenticate"],
            "Bearer"
        );
    }
    Reply::of(
        service
            .request("/tokens")
            .header("authorization", format!("Basic {NEW}")),
    )
    .await
    .is(401, "unauthorized");
    Reply::of(
        service
            .request("/tokens")
            .header("authorization", format!("bearer  {NEW}")),
    )
    .await
    .is(201, "");
    Raw::open(service.port)
        .send(Raw::head("/keys/claim", 1000))
        .reply()
        .is(401, "unauthorized");
    for open in ["/healthz", "/readyz", "/metrics", "/openapi.yaml", "/docs"] {
        assert_eq!(service.get(open).await.status, 200, "{open}");
    }
}

#[tokio::test]
async fn an_issuer_can_only_issue() {
    let service = with_clients(Setup::new()).start();
    for operation in service.with_key(PAGES).token_and_key().await {
        for verb in ["grant", "complete", "release", "cancel", "status"] {
            operation.call(verb, json!({})).await.is(403, "forbidden");
        }
        operation
            .via(&service.with_key(NEW))
            .grant("a")
            .await
            .is(200, "granted");
    }
}

#[test]
fn listening_beyond_loopback_takes_keys_or_a_decision() {
    let exposed = Setup::new().set("server.listen", "0.0.0.0:8080");
    assert_has(&exposed.refusal(), "auth.allow_anonymous");
    assert!(
        exposed
            .clone()
            .set("auth.allow_anonymous", true)
            .arg("check")
            .finish()
            .0
    );
    assert!(
        exposed
            .set("auth.clients.a.key", NEW)
            .arg("check")
            .finish()
            .0
    );
}

#[test]
fn an_unsafe_client_stops_the_start_without_showing_its_key() {
    let client = || Setup::new().set("auth.clients.a.key", NEW);
    for (setup, cause) in [
        (
            Setup::new().set("auth.clients.a.key", &NEW[..15]),
            "auth.clients.a has a key that is too short",
        ),
        (
            Setup::new()
                .set("auth.clients.a.key_file", "empty")
                .file("empty", "\n"),
            "too short",
        ),
        (
            Setup::new().set("auth.clients.a.key_file", NEW),
            "key_file that cannot be read",
        ),
        (
            Setup::new().set("auth.clients.a.tenant", "t"),
            "needs either key or key_file",
        ),
        (client().set("auth.clients.a.key_file", "f"), "not both"),
        (client().set("auth.clients.b.key", NEW), "same key"),
        (
            client().set("auth.clients.a.role", NEW),
            "expected issuer, full or admin",
        ),
        (client().set("auth.allow_anonymous", true), "both set"),
    ] {
        let refusal = setup.refusal();
        assert_has(&refusal, cause);
        assert!(!refusal.contains("new-key"), "{refusal}");
    }
}
