//! The routes of tokens. The first two are the service's main job.

use std::sync::Arc;

use axum::extract::State;
use serde::Deserialize;
use utoipa::ToSchema;

use super::{
    app::App,
    auth::{Full, Issuer},
    fields::*,
    json_body::JsonBody,
    names,
    problem::Problem,
    reply::{Done, Granted, Issued, Reply, Status},
};
use crate::ledger::Call;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct IssueToken {
    scope: Option<Scope>,
    subject: Option<Subject>,
    ttl_seconds: Option<TtlSeconds>,
    max_live: Option<MaxLive>,
}

/// Issue a token
///
/// Call it when a page is rendered, and put the token in the form.
#[utoipa::path(post, path = "/tokens", request_body = IssueToken, responses((status = 201, body = Issued)))]
pub async fn issue(
    State(app): State<Arc<App>>,
    Issuer(caller): Issuer,
    JsonBody(body, ..): JsonBody<IssueToken>,
) -> Result<Reply, Problem> {
    let checks = &app.checks;
    let space = checks.space(&caller, body.scope, body.subject)?;
    names::refuse_rounded_subject(space.subject.as_deref())?;
    let ttl_seconds = checks
        .ttl_seconds
        .integer(body.ttl_seconds.map(|ttl| ttl.0))?;
    let max_live = checks.max_live.integer(body.max_live.map(|max| max.0))?;
    let (token, expires_at) = app.ledger.issue(&space, ttl_seconds, max_live).await?;
    Ok(Reply::issued(token, expires_at))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ConsumeToken {
    scope: Option<Scope>,
    subject: Option<Subject>,
    token: Token,
    attempt: Option<NewAttempt>,
    fingerprint: Option<Fingerprint>,
    lease_seconds: Option<LeaseSeconds>,
    wait_ms: Option<WaitMs>,
}

/// Consume a token
///
/// Trades the live token for a grant, in one atomic step. Do the work only on a 200.
#[utoipa::path(post, path = "/tokens/consume", request_body = ConsumeToken, responses((status = 200, body = Granted)))]
pub async fn consume(
    State(app): State<Arc<App>>,
    Full(caller): Full,
    JsonBody(body, ..): JsonBody<ConsumeToken>,
) -> Result<Reply, Problem> {
    let identity = app
        .checks
        .token(&caller, body.scope, body.subject, body.token)?;
    let claim = app.checks.claim(
        &identity,
        body.attempt,
        body.fingerprint,
        body.lease_seconds,
        None,
    )?;
    let wait = app.checks.wait(body.wait_ms)?;
    app.grant(&caller, &identity, claim, wait).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CompleteToken {
    scope: Option<Scope>,
    subject: Option<Subject>,
    token: Token,
    attempt: Attempt,
    result: Option<WorkResult>,
}

/// The work is done
///
/// Keeps the result for duplicates. On a repeat, the first result stays.
#[utoipa::path(post, path = "/tokens/complete", request_body = CompleteToken, responses((status = 200, body = Done)))]
pub async fn complete(
    State(app): State<Arc<App>>,
    Full(caller): Full,
    JsonBody(body, ..): JsonBody<CompleteToken>,
) -> Result<Reply, Problem> {
    let identity = app
        .checks
        .token(&caller, body.scope, body.subject, body.token)?;
    let call = Call::Complete {
        attempt: app.checks.holder(&identity, body.attempt)?,
        result: body.result.map(|result| result.0),
    };
    app.answer(&caller, &identity, call).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ReleaseToken {
    scope: Option<Scope>,
    subject: Option<Subject>,
    token: Token,
    attempt: Attempt,
}

/// The work failed and left no effect
///
/// Allows another attempt. The one that released is not granted again.
#[utoipa::path(post, path = "/tokens/release", request_body = ReleaseToken, responses((status = 200, body = Done)))]
pub async fn release(
    State(app): State<Arc<App>>,
    Full(caller): Full,
    JsonBody(body, ..): JsonBody<ReleaseToken>,
) -> Result<Reply, Problem> {
    let identity = app
        .checks
        .token(&caller, body.scope, body.subject, body.token)?;
    let attempt = app.checks.holder(&identity, body.attempt)?;
    let call = Call::Release { attempt };
    app.answer(&caller, &identity, call).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CancelToken {
    scope: Option<Scope>,
    subject: Option<Subject>,
    token: Token,
}

/// Make sure that the work does not start
///
/// A 200 means that no effect remains, and that none will start while the record is kept.
#[utoipa::path(post, path = "/tokens/cancel", request_body = CancelToken, responses((status = 200, body = Done)))]
pub async fn cancel(
    State(app): State<Arc<App>>,
    Full(caller): Full,
    JsonBody(body, ..): JsonBody<CancelToken>,
) -> Result<Reply, Problem> {
    let identity = app
        .checks
        .token(&caller, body.scope, body.subject, body.token)?;
    app.answer(&caller, &identity, Call::Cancel).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct StatusToken {
    scope: Option<Scope>,
    subject: Option<Subject>,
    token: Token,
}

/// Ask what happened
///
/// Changes nothing, and is never a grant.
#[utoipa::path(post, path = "/tokens/status", request_body = StatusToken, responses((status = 200, body = Status)))]
pub async fn status(
    State(app): State<Arc<App>>,
    Full(caller): Full,
    JsonBody(body, ..): JsonBody<StatusToken>,
) -> Result<Reply, Problem> {
    let identity = app
        .checks
        .token(&caller, body.scope, body.subject, body.token)?;
    app.answer(&caller, &identity, Call::Status).await
}
