//! Generates the OpenAPI document from the route table, the reply types and the error codes.

mod requests;
mod responses;

use serde_json::{Map, Value, json};
use utoipa::PartialSchema;

use crate::{
    api::{
        outgoing::{
            problem::Details,
            reply::{Done, Granted, Issued, OpenGrants, Status},
        },
        routes::{Family, ROUTES, Route, Verb},
    },
    settings::Fields,
};

const OVERVIEW: &str = "\
Lets any backend run an operation once.

**Only a 200 from consume or claim means \"do the work\".** Every duplicate, refusal and doubt is a non-2xx.

A **token** is issued when a page is rendered. A **key** is chosen by the caller. Once granted, both follow the same rules.

A 4xx changes nothing. After a 5xx or a timeout the outcome is unknown: repeat the call with the same `attempt`.
`null` is the same as leaving a field out. Replies will gain fields and codes, so ignore those that you do not know.
A caller's `X-Request-Id` comes back on the reply. An unknown route gets 404 `not_found`, and a wrong method 405 `method_not_allowed`.";

pub fn yaml(limits: &Fields) -> String {
    let mut paths = Map::new();
    let mut schemas = Map::new();
    for route in &ROUTES {
        paths.insert(route.path.into(), json!({ "post": operation(route) }));
        schemas.insert(request_name(route), requests::schema(route, limits));
    }
    for (path, summary) in [
        ("/healthz", "The process lives"),
        ("/readyz", "The store takes writes"),
        ("/metrics", "Prometheus metrics"),
    ] {
        let responses = responses::of_probe(path);
        let operation = json!({ "tags": ["operations"], "operationId": path[1..], "summary": summary, "security": [], "responses": responses });
        paths.insert(path.into(), json!({ "get": operation }));
    }
    for (name, schema) in [
        ("Issued", Issued::schema()),
        ("Granted", Granted::schema()),
        ("Done", Done::schema()),
        ("Status", Status::schema()),
        ("OpenGrants", OpenGrants::schema()),
        ("Problem", Details::schema()),
    ] {
        schemas.insert(name.into(), json!(schema));
    }
    let api_key = json!({ "type": "http", "scheme": "bearer", "description": "Needed once auth.clients is set." });
    let description = "The same key, where a proxy's own login takes the Authorization header.";
    let in_its_own_header = json!({ "type": "apiKey", "in": "header", "name": "X-API-Key", "description": description });
    let schemes = json!({ "apiKey": api_key, "apiKeyHeader": in_its_own_header });
    let document = json!({
        "openapi": "3.1.0",
        "info": { "title": "idemtoken", "version": env!("CARGO_PKG_VERSION"), "description": OVERVIEW },
        // Relative to this document, so that it also works under a proxy's path.
        "servers": [{ "url": "." }],
        "security": [{}, { "apiKey": [] }, { "apiKeyHeader": [] }],
        "paths": paths,
        "components": { "securitySchemes": schemes, "responses": responses::shared(), "schemas": schemas },
    });
    serde_norway::to_string(&document).expect("all JSON is YAML")
}

fn operation(route: &Route) -> Value {
    let (summary, description) = match (route.verb, route.family) {
        (Verb::Issue, _) => (
            "Issue a token",
            "Call it when a page is rendered, and put the token in the form.",
        ),
        (Verb::Grant, Family::Tokens) => (
            "Consume a token",
            "Trades the live token for a grant, in one atomic step. Do the work only on a 200.",
        ),
        (Verb::Grant, _) => (
            "Claim a key",
            "Grants the key to the first attempt that claims it. Do the work only on a 200.",
        ),
        (Verb::Complete, _) => (
            "The work is done",
            "Keeps the result for duplicates. On a repeat, the first result stays.",
        ),
        (Verb::Release, _) => (
            "The work failed and left no effect",
            "Allows another attempt. The one that released is not granted again.",
        ),
        (Verb::Cancel, _) => (
            "Make sure that the work does not start",
            "A 200 means that no effect remains, and that none will start while the record is kept.",
        ),
        (Verb::Status, _) => (
            "Ask what happened",
            "Changes nothing, and is never a grant.",
        ),
        (Verb::Override, _) => (
            "Correct a completed record",
            "Needs the role `admin`. `attempt` must be the one that completed it. Each use is logged.",
        ),
        (Verb::List, _) => (
            "List the open grants",
            "Needs the role `admin`. Gives the tenant's grants that are neither completed nor released, \
             if their caller sent its own `attempt` or a lease.",
        ),
    };
    let body =
        json!({ "schema": reference(&request_name(route)), "example": requests::example(route) });
    json!({
        "tags": [route.path.split('/').nth(1)],
        "operationId": operation_words(route).join("_"),
        "summary": summary,
        "description": description,
        "requestBody": { "required": route.fields().any(|field| route.requires(field)), "content": { "application/json": body } },
        "responses": responses::of(route),
    })
}

fn operation_words(route: &Route) -> [&'static str; 2] {
    let noun = if route.family == Family::Grants {
        "grants"
    } else {
        route.named_by().name
    };
    [route.path.split('/').nth(2).unwrap_or("issue"), noun]
}

fn request_name(route: &Route) -> String {
    operation_words(route)
        .map(|word| word[..1].to_uppercase() + &word[1..])
        .concat()
}

fn reference(schema: &str) -> Value {
    json!({ "$ref": format!("#/components/schemas/{schema}") })
}
