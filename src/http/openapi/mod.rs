//! `/openapi.yaml`. utoipa derives it from the handlers and their bodies. The limits are settings, and the errors
//! are in codes.rs, so those two are added here.

mod requests;
mod responses;

use std::sync::{Arc, OnceLock};

use axum::{extract::State, http::header::CONTENT_TYPE, response::IntoResponse};
use serde_json::{Value, json};
use utoipa::OpenApi;

use super::{admin, app::App, checks::Checks, keys, probes, problem::Details, tokens};

const OVERVIEW: &str = "\
Lets any backend run an operation once.

**Only a 200 from consume or claim means \"do the work\".** That reply is the **grant**. A duplicate never gets a 2xx.

A **token** is issued when a page is rendered. A **key** is an idempotency key that the caller chooses. Once granted, both follow the same rules.

Store a form's order under the form's first token, in a UNIQUE column, and commit that row before you charge. After a 409 or a 410,
look for the order there. If there is none, show the form again with a new token.

A 4xx changes nothing. After a 5xx or a timeout the outcome is unknown: repeat the call with the same `attempt`.
`null` is the same as leaving a field out. Replies will gain fields and codes, so ignore those that you do not know.
A caller's `X-Request-Id` comes back on the reply. An unknown route gets 404 `not_found`, and a wrong method 405 `method_not_allowed`.";

#[derive(OpenApi)]
#[openapi(
    paths(
        tokens::issue,
        tokens::consume,
        tokens::complete,
        tokens::release,
        tokens::cancel,
        tokens::status,
        keys::claim,
        keys::complete,
        keys::release,
        keys::cancel,
        keys::status,
        admin::override_token,
        admin::override_key,
        admin::list_grants,
        probes::healthz,
        probes::readyz,
        probes::metrics,
    ),
    components(schemas(Details))
)]
struct Derived;

pub async fn yaml(State(app): State<Arc<App>>) -> impl IntoResponse {
    // Rendered once, so that slow readers share one copy.
    static YAML: OnceLock<String> = OnceLock::new();
    let render = || serde_norway::to_string(&document(&app.checks)).expect("all JSON is YAML");
    (
        [(CONTENT_TYPE, "application/yaml")],
        YAML.get_or_init(render).as_str(),
    )
}

fn document(checks: &Checks) -> Value {
    let mut derived = json!(Derived::openapi());
    let (mut paths, mut schemas) = (
        derived["paths"].take(),
        derived["components"]["schemas"].take(),
    );
    let fields = requests::take_fields(&mut schemas, checks);
    for (path, methods) in paths.as_object_mut().expect("there are paths") {
        if let Some(post) = methods.get_mut("post") {
            post["tags"] = json!([path.split('/').nth(1)]);
            requests::describe(post, &mut schemas, &fields, checks);
            responses::describe_call(path, post, &schemas);
        } else {
            methods["get"]["tags"] = json!(["operations"]);
            methods["get"]["security"] = json!([]);
            responses::describe_probe(path, &mut methods["get"], &schemas);
        }
    }
    let api_key = json!({ "type": "http", "scheme": "bearer", "description": "Needed once auth.clients is set." });
    let description = "The same key, where a proxy's own login takes the Authorization header.";
    let in_its_own_header = json!({ "type": "apiKey", "in": "header", "name": "X-API-Key", "description": description });
    let schemes = json!({ "apiKey": api_key, "apiKeyHeader": in_its_own_header });
    json!({
        "openapi": "3.1.0",
        "info": { "title": "idemtoken", "version": env!("CARGO_PKG_VERSION"), "description": OVERVIEW },
        // Relative to this document, so that it also works under a proxy's path.
        "servers": [{ "url": "." }],
        "security": [{}, { "apiKey": [] }, { "apiKeyHeader": [] }],
        "paths": paths,
        "components": { "securitySchemes": schemes, "responses": responses::shared(), "schemas": schemas },
    })
}
