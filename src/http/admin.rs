//! The routes that need the role `admin`.

use std::sync::Arc;

use axum::{extract::State, http::StatusCode};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use super::{
    app::App,
    auth::Admin,
    fields::*,
    json_body::JsonBody,
    problem::Problem,
    reply::{Done, Reply},
};
use crate::{
    ledger::{self, Call, Correction, Identity, Name, Page, Query},
    store::{IndexEntry, Millis},
    telemetry::Time,
};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct OverrideToken {
    scope: Option<Scope>,
    subject: Option<Subject>,
    token: Token,
    attempt: Attempt,
    state: NewState,
    result: Option<WorkResult>,
}

/// Correct a completed record
///
/// Needs the role `admin`. `attempt` must be the one that completed it. Each use is logged.
#[utoipa::path(post, path = "/tokens/override", request_body = OverrideToken, responses((status = 200, body = Done)))]
pub async fn override_token(
    State(app): State<Arc<App>>,
    Admin(caller): Admin,
    JsonBody(body, ..): JsonBody<OverrideToken>,
) -> Result<Reply, Problem> {
    let identity = app
        .checks
        .token(&caller, body.scope, body.subject, body.token)?;
    let call = Call::Override {
        attempt: app.checks.holder(&identity, body.attempt)?,
        correction: correction(body.state, body.result)?,
    };
    app.answer(&caller, &identity, call).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct OverrideKey {
    scope: Scope,
    subject: Subject,
    key: Key,
    attempt: Attempt,
    state: NewState,
    result: Option<WorkResult>,
}

/// Correct a completed record
///
/// Needs the role `admin`. `attempt` must be the one that completed it. Each use is logged.
#[utoipa::path(post, path = "/keys/override", request_body = OverrideKey, responses((status = 200, body = Done)))]
pub async fn override_key(
    State(app): State<Arc<App>>,
    Admin(caller): Admin,
    JsonBody(body, ..): JsonBody<OverrideKey>,
) -> Result<Reply, Problem> {
    let identity = app
        .checks
        .key(&caller, body.scope, body.subject, body.key, None)?;
    let call = Call::Override {
        attempt: app.checks.holder(&identity, body.attempt)?,
        correction: correction(body.state, body.result)?,
    };
    app.answer(&caller, &identity, call).await
}

fn correction(state: NewState, result: Option<WorkResult>) -> Result<Correction, Problem> {
    match (state.0.as_str(), result) {
        ("completed", result) => Ok(Correction::Result(result.map(|result| result.0))),
        ("released", None) => Ok(Correction::Release),
        ("released", Some(_)) => Err(Problem::invalid(
            "`result` goes only with the state `completed`.",
        )),
        _ => Err(Problem::invalid(
            "`state` must be \"completed\" or \"released\".",
        )),
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ListGrants {
    /// Default: every scope.
    scope: Option<Scope>,
    subject: Option<Subject>,
    older_than_seconds: Option<OlderThanSeconds>,
    limit: Option<Limit>,
    cursor: Option<Cursor>,
}

/// List the open grants
///
/// Needs the role `admin`. Gives the tenant's grants that are neither completed nor released, if their caller sent
/// its own `attempt` or a lease.
#[utoipa::path(post, path = "/grants/list", request_body = ListGrants, responses((status = 200, body = OpenGrants)))]
pub async fn list_grants(
    State(app): State<Arc<App>>,
    Admin(caller): Admin,
    JsonBody(body, ..): JsonBody<ListGrants>,
) -> Result<Reply, Problem> {
    let checks = &app.checks;
    let has_scope = body.scope.is_some();
    let space = checks.space(&caller, body.scope, body.subject)?;
    let age = body.older_than_seconds.map(|age| age.0);
    let cursor = body.cursor.filter(|cursor| !cursor.0.is_empty());
    let unknown = || Problem::invalid("`cursor` must be the `next_cursor` of an earlier reply.");
    let query = Query {
        tenant: space.tenant,
        scope: has_scope.then_some(space.scope),
        subject: space.subject,
        older_than: Millis::from(checks.older_than_seconds.integer(age)?) * 1000,
        after: cursor
            .map(|cursor| place_of(&cursor.0).ok_or_else(unknown))
            .transpose()?,
        limit: checks.limit.integer(body.limit.map(|limit| limit.0))? as usize,
    };
    Ok(app.ledger.list(&query).await?.into())
}

/// Its form is not public, and it is never stored.
fn cursor_of(place: &IndexEntry) -> String {
    URL_SAFE_NO_PAD.encode([&place.since.to_be_bytes()[..], &place.index_key].concat())
}

fn place_of(cursor: &str) -> Option<IndexEntry> {
    let bytes = URL_SAFE_NO_PAD.decode(cursor).ok()?;
    let (since, index_key) = bytes.split_first_chunk()?;
    Identity::from_index_key(index_key)?;
    Some(IndexEntry {
        since: u64::from_be_bytes(*since),
        index_key: index_key.into(),
    })
}

/// One page.
#[skip_serializing_none]
#[derive(Serialize, ToSchema)]
#[schema(example = json!({"grants": []}))]
pub struct OpenGrants {
    /// The oldest is first.
    #[schema(inline)]
    grants: Vec<OpenGrant>,
    /// Present if there are more. Send it as `cursor`.
    #[schema(nullable = false)]
    next_cursor: Option<String>,
}

#[skip_serializing_none]
#[derive(Serialize, ToSchema)]
struct OpenGrant {
    scope: String,
    /// Null for a token that was issued without one.
    #[serialize_always]
    subject: Option<String>,
    /// A grant has either this or `key`.
    #[schema(nullable = false)]
    token: Option<String>,
    #[schema(nullable = false)]
    key: Option<String>,
    /// The holder. Complete or release with this.
    attempt: String,
    /// How many holders there have been.
    fence: u64,
    /// Whether any holder was taken over.
    takeover: bool,
    #[schema(value_type = String, format = DateTime)]
    granted_at: Time,
    /// Null without a lease.
    #[schema(value_type = Option<String>, format = DateTime)]
    #[serialize_always]
    lease_expires_at: Option<Time>,
}

impl From<Page> for Reply {
    fn from(page: Page) -> Self {
        let grants = page.grants.into_iter().map(OpenGrant::from).collect();
        Self::new(
            StatusCode::OK,
            "listed",
            &OpenGrants {
                grants,
                next_cursor: page.next.as_ref().map(cursor_of),
            },
        )
    }
}

impl From<ledger::OpenGrant> for OpenGrant {
    fn from(open: ledger::OpenGrant) -> Self {
        let (token, key) = match open.name {
            Name::Token(token) => (token.map(ledger::Token::to_text), None),
            Name::Key(key) => (None, Some(key)),
        };
        Self {
            scope: open.scope,
            subject: open.subject,
            token,
            key,
            attempt: open.grant.attempt,
            fence: open.grant.fence,
            takeover: open.grant.takeover,
            granted_at: Time(open.granted_at),
            lease_expires_at: open.lease_expires_at.map(Time),
        }
    }
}
