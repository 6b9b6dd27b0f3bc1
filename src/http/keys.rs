//! The routes of keys, which a caller chooses itself. Once granted, a key follows the same rules as a token.

use std::sync::Arc;

use axum::extract::State;
use serde::Deserialize;
use utoipa::ToSchema;

use super::{
    app::App,
    auth::Full,
    fields::*,
    json_body::JsonBody,
    names,
    problem::Problem,
    reply::{Done, Granted, Reply, Status},
};
use crate::ledger::Call;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ClaimKey {
    scope: Scope,
    subject: Subject,
    key: Key,
    attempt: Option<NewAttempt>,
    fingerprint: Option<Fingerprint>,
    lease_seconds: Option<LeaseSeconds>,
    wait_ms: Option<WaitMs>,
    first_sent_at: Option<FirstSentAt>,
    recover_after_seconds: Option<RecoverAfterSeconds>,
}

/// Claim a key
///
/// Grants the key to the first attempt that claims it. Do the work only on a 200.
#[utoipa::path(post, path = "/keys/claim", request_body = ClaimKey, responses((status = 200, body = Granted)))]
pub async fn claim(
    State(app): State<Arc<App>>,
    Full(caller): Full,
    JsonBody(body, ..): JsonBody<ClaimKey>,
) -> Result<Reply, Problem> {
    let time = body.first_sent_at;
    let identity = app
        .checks
        .key(&caller, body.scope, body.subject, body.key, time)?;
    names::refuse_unsafe(&identity)?;
    let claim = app.checks.claim(
        &identity,
        body.attempt,
        body.fingerprint,
        body.lease_seconds,
        body.recover_after_seconds,
    )?;
    let wait = app.checks.wait(body.wait_ms)?;
    app.grant(&caller, &identity, claim, wait).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CompleteKey {
    scope: Scope,
    subject: Subject,
    key: Key,
    attempt: Attempt,
    result: Option<WorkResult>,
}

/// The work is done
///
/// Keeps the result for duplicates. On a repeat, the first result stays.
#[utoipa::path(post, path = "/keys/complete", request_body = CompleteKey, responses((status = 200, body = Done)))]
pub async fn complete(
    State(app): State<Arc<App>>,
    Full(caller): Full,
    JsonBody(body, ..): JsonBody<CompleteKey>,
) -> Result<Reply, Problem> {
    let identity = app
        .checks
        .key(&caller, body.scope, body.subject, body.key, None)?;
    let call = Call::Complete {
        attempt: app.checks.holder(&identity, body.attempt)?,
        result: body.result.map(|result| result.0),
    };
    app.answer(&caller, &identity, call).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ReleaseKey {
    scope: Scope,
    subject: Subject,
    key: Key,
    attempt: Attempt,
}

/// The work failed and left no effect
///
/// Allows another attempt. The one that released is not granted again.
#[utoipa::path(post, path = "/keys/release", request_body = ReleaseKey, responses((status = 200, body = Done)))]
pub async fn release(
    State(app): State<Arc<App>>,
    Full(caller): Full,
    JsonBody(body, ..): JsonBody<ReleaseKey>,
) -> Result<Reply, Problem> {
    let identity = app
        .checks
        .key(&caller, body.scope, body.subject, body.key, None)?;
    let attempt = app.checks.holder(&identity, body.attempt)?;
    let call = Call::Release { attempt };
    app.answer(&caller, &identity, call).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CancelKey {
    scope: Scope,
    subject: Subject,
    key: Key,
    first_sent_at: Option<FirstSentAt>,
}

/// Make sure that the work does not start
///
/// A 200 means that no effect remains, and that none will start while the record is kept.
#[utoipa::path(post, path = "/keys/cancel", request_body = CancelKey, responses((status = 200, body = Done)))]
pub async fn cancel(
    State(app): State<Arc<App>>,
    Full(caller): Full,
    JsonBody(body, ..): JsonBody<CancelKey>,
) -> Result<Reply, Problem> {
    let time = body.first_sent_at;
    let identity = app
        .checks
        .key(&caller, body.scope, body.subject, body.key, time)?;
    names::refuse_unsafe(&identity)?;
    app.answer(&caller, &identity, Call::Cancel).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct StatusKey {
    scope: Scope,
    subject: Subject,
    key: Key,
    first_sent_at: Option<FirstSentAt>,
}

/// Ask what happened
///
/// Changes nothing, and is never a grant.
#[utoipa::path(post, path = "/keys/status", request_body = StatusKey, responses((status = 200, body = Status)))]
pub async fn status(
    State(app): State<Arc<App>>,
    Full(caller): Full,
    JsonBody(body, ..): JsonBody<StatusKey>,
) -> Result<Reply, Problem> {
    let time = body.first_sent_at;
    let identity = app
        .checks
        .key(&caller, body.scope, body.subject, body.key, time)?;
    app.answer(&caller, &identity, Call::Status).await
}
