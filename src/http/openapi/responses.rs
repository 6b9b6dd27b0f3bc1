//! Each route's replies, with examples rendered by the code that renders the real ones.

use serde_json::{Map, Value, json, value::to_raw_value};

use super::requests::name_in;
use crate::{
    http::{
        codes::*,
        problem::Problem,
        reply::{PROBLEM_JSON, Reply},
    },
    ledger::Refusal,
};

/// The errors that any POST can get, one status a row.
const ON_EVERY_POST: [&[Code]; 9] = [
    &[INVALID_REQUEST, FIRST_SENT_AT_REQUIRED, CALLER_LEFT],
    &[UNAUTHORIZED],
    &[NOT_FOUND],
    &[METHOD_NOT_ALLOWED],
    &[REQUEST_TIMEOUT],
    &[TOO_LARGE],
    &[UNSUPPORTED_MEDIA_TYPE],
    &[INTERNAL],
    &[STORE_UNAVAILABLE, OVERLOADED, KEYS_PAUSED],
];

const SAMPLE_MILLIS: u64 = 1_800_000_000_000;

pub fn shared() -> Map<String, Value> {
    ON_EVERY_POST
        .iter()
        .chain([&&[FORBIDDEN][..]])
        .map(|codes| (codes[0].name.into(), problems(codes)))
        .collect()
}

pub fn describe_call(path: &str, operation: &mut Value, schemas: &Value) {
    let gone = [if path.starts_with("/tokens") {
        TOKEN_INVALID
    } else {
        KEY_FORGOTTEN
    }];
    let (state, own): (_, &[&[Code]]) = match path.rsplit('/').next() {
        Some("consume" | "claim") => {
            let conflicts = &[ALREADY_GRANTED, ALREADY_COMPLETED, CANCELLED, NOT_HOLDER];
            ("granted", &[conflicts, &gone, &[FINGERPRINT_MISMATCH]])
        }
        Some("complete" | "override") => ("completed", &[&[NOT_HOLDER]]),
        Some("release") => ("released", &[&[NOT_HOLDER, ALREADY_COMPLETED]]),
        Some("cancel") => ("cancelled", &[&[ALREADY_GRANTED, ALREADY_COMPLETED], &gone]),
        _ => ("", &[]),
    };
    let responses = describe_success(operation, schemas, state);
    let for_its_role = (path != "/tokens").then_some(FORBIDDEN);
    for code in ON_EVERY_POST
        .iter()
        .map(|codes| codes[0])
        .chain(for_its_role)
    {
        responses.insert(code.status.as_str().into(), shared_reference(code));
    }
    for codes in own {
        responses.insert(codes[0].status.as_str().into(), problems(codes));
    }
    responses.sort_keys();
}

pub fn describe_probe(path: &str, operation: &mut Value, schemas: &Value) {
    if path == "/healthz" {
        describe_success(operation, schemas, "alive");
    } else if path == "/readyz" {
        describe_success(operation, schemas, "ready")
            .insert("503".into(), shared_reference(STORE_UNAVAILABLE));
    }
}

/// `state` is the example for a reply that has none of its own. Returns all the operation's replies.
fn describe_success<'a>(
    operation: &'a mut Value,
    schemas: &Value,
    state: &str,
) -> &'a mut Map<String, Value> {
    let responses = operation["responses"]
        .as_object_mut()
        .expect("it has a success");
    for success in responses.values_mut() {
        let content = &mut success["content"]["application/json"];
        let schema = &schemas[name_in(&content["schema"])];
        content["example"] = schema
            .get("example")
            .cloned()
            .unwrap_or(json!({ "state": state }));
        success["description"] = schema["description"].clone();
    }
    responses
}

fn shared_reference(code: Code) -> Value {
    json!({ "$ref": format!("#/components/responses/{}", code.name) })
}

fn problems(codes: &[Code]) -> Value {
    let description: Vec<_> = codes
        .iter()
        .map(|code| format!("`{}`: {}", code.name, code.advice))
        .collect();
    let examples: Map<_, _> = codes
        .iter()
        .map(|code| (code.name.into(), json!({ "value": example(*code) })))
        .collect();
    let content = json!({ PROBLEM_JSON: { "schema": { "$ref": "#/components/schemas/Problem" }, "examples": examples } });
    let mut response = json!({ "description": description.join("\n\n"), "content": content });
    if codes[0].status.is_server_error() {
        response["headers"] = json!({ "Retry-After": { "description": "Seconds to wait.", "schema": { "type": "integer" } } });
    }
    response
}

fn example(code: Code) -> Value {
    let problem: Problem = match code {
        INVALID_REQUEST => Problem::invalid("The body has a missing field `token`."),
        FIRST_SENT_AT_REQUIRED => Refusal::FirstSentRequired("it has appendonly off").into(),
        ALREADY_GRANTED => Refusal::AlreadyGranted {
            granted_at: Some(SAMPLE_MILLIS),
            lease_expires_at: None,
            forgotten: None,
        }
        .into(),
        ALREADY_COMPLETED => Refusal::AlreadyCompleted {
            result: to_raw_value(&json!({ "order_id": 1001 })).ok(),
        }
        .into(),
        _ => code.into(),
    };
    serde_json::from_slice(&Reply::from(problem).json).expect("a reply is JSON")
}
