//! Each route's replies, with examples rendered by the code that renders the real ones.

use serde_json::{Map, Value, json, value::to_raw_value};

use super::{reference, requests::sample};
use crate::{
    api::{
        incoming::fields,
        outgoing::{codes::*, problem::Problem, reply::Reply, response::PROBLEM_JSON},
        routes::{Family, Route, Verb},
    },
    ledger::Refusal,
};

/// The errors that any POST can get, one status a row.
const ON_EVERY_POST: [&[Code]; 9] = [
    &[INVALID_REQUEST, FIRST_SENT_AT_REQUIRED],
    &[UNAUTHORIZED],
    &[NOT_FOUND],
    &[METHOD_NOT_ALLOWED],
    &[REQUEST_TIMEOUT],
    &[TOO_LARGE],
    &[UNSUPPORTED_MEDIA_TYPE],
    &[INTERNAL],
    &[STORE_UNAVAILABLE, OVERLOADED],
];

const SAMPLE_TIME: &str = "2027-01-15T08:00:00.000Z";
const SAMPLE_MILLIS: u64 = 1_800_000_000_000;

pub fn shared() -> Map<String, Value> {
    ON_EVERY_POST
        .iter()
        .chain([&&[FORBIDDEN][..]])
        .map(|codes| (codes[0].name.into(), problems(codes)))
        .collect()
}

pub fn of(route: &Route) -> Map<String, Value> {
    let done = |state, meaning| success("Done", meaning, json!({ "state": state }));
    let attempt = sample(&fields::ATTEMPT);
    let (success, conflicts): (_, &[Code]) = match route.verb {
        Verb::Issue => (
            success(
                "Issued",
                "The new token.",
                json!({ "token": sample(&fields::TOKEN), "expires_at": SAMPLE_TIME }),
            ),
            &[],
        ),
        Verb::Grant => {
            let example =
                json!({ "state": "granted", "attempt": attempt, "fence": 1, "takeover": false });
            (
                success("Granted", "Do the work.", example),
                &[ALREADY_GRANTED, ALREADY_COMPLETED, CANCELLED, NOT_HOLDER],
            )
        }
        Verb::Complete => (done("completed", "The result is kept."), &[NOT_HOLDER]),
        Verb::Release => (
            done("released", "Another attempt may try."),
            &[NOT_HOLDER, ALREADY_COMPLETED],
        ),
        Verb::Cancel => (
            done("cancelled", "The work will not start."),
            &[ALREADY_GRANTED, ALREADY_COMPLETED],
        ),
        Verb::Override => (done("completed", "The record is corrected."), &[NOT_HOLDER]),
        Verb::List => {
            let grant = json!({
                "scope": "checkout", "subject": "42", "token": sample(&fields::TOKEN), "attempt": attempt, "fence": 1,
                "takeover": false, "granted_at": SAMPLE_TIME, "lease_expires_at": null,
            });
            (
                success("OpenGrants", "One page.", json!({ "grants": [grant] })),
                &[],
            )
        }
        Verb::Status => {
            let example = json!({
                "state": "completed", "attempt": attempt, "fence": 1, "takeover": false,
                "granted_at": SAMPLE_TIME, "expires_at": "2027-01-22T08:00:00.000Z", "result": sample(&fields::RESULT),
            });
            (success("Status", "What the store has.", example), &[])
        }
    };
    let is_issue = route.verb == Verb::Issue;
    let mut responses = Map::from_iter([(if is_issue { "201" } else { "200" }.into(), success)]);
    for code in ON_EVERY_POST
        .iter()
        .map(|codes| codes[0])
        .chain((!is_issue).then_some(FORBIDDEN))
    {
        responses.insert(code.status.as_str().into(), shared_reference(code));
    }
    let gone = if route.family == Family::Tokens {
        TOKEN_INVALID
    } else {
        KEY_FORGOTTEN
    };
    let own = [
        conflicts,
        matches!(route.verb, Verb::Grant | Verb::Cancel)
            .then_some(gone)
            .as_slice(),
        (route.verb == Verb::Grant)
            .then_some(FINGERPRINT_MISMATCH)
            .as_slice(),
    ]
    .map(<[Code]>::to_vec);
    for codes in own.iter().filter(|codes| !codes.is_empty()) {
        responses.insert(codes[0].status.as_str().into(), problems(codes));
    }
    responses.sort_keys();
    responses
}

pub fn of_probe(path: &str) -> Value {
    let state = |state| success("Done", "It does.", json!({ "state": state }));
    match path {
        "/healthz" => json!({ "200": state("alive") }),
        "/readyz" => json!({ "200": state("ready"), "503": shared_reference(STORE_UNAVAILABLE) }),
        _ => json!({ "200": { "description": "The metrics, as OpenMetrics text." } }),
    }
}

fn success(schema: &str, description: &str, example: Value) -> Value {
    json!({ "description": description, "content": { "application/json": { "schema": reference(schema), "example": example } } })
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
    let content = json!({ PROBLEM_JSON: { "schema": reference("Problem"), "examples": examples } });
    let mut response = json!({ "description": description.join("\n\n"), "content": content });
    if codes[0].status.is_server_error() {
        response["headers"] = json!({ "Retry-After": { "description": "Seconds to wait.", "schema": { "type": "integer" } } });
    }
    response
}

fn example(code: Code) -> Value {
    let problem: Problem = match code {
        INVALID_REQUEST => Problem::invalid("`token` is required: send a string."),
        FIRST_SENT_AT_REQUIRED => Refusal::FirstSentRequired("it has appendonly off").into(),
        ALREADY_GRANTED => Refusal::AlreadyGranted {
            granted_at: Some(SAMPLE_MILLIS),
            lease_expires_at: None,
            forgotten: None,
        }
        .into(),
        ALREADY_COMPLETED => Refusal::AlreadyCompleted {
            result: to_raw_value(&sample(&fields::RESULT)).ok(),
        }
        .into(),
        _ => code.into(),
    };
    serde_json::from_slice(&Reply::from(problem).json).expect("a reply is JSON")
}
