//! The bodies of successful replies. Their comments become the descriptions in openapi.yaml.

use axum::{
    body::Body,
    http::{
        HeaderValue, StatusCode,
        header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE},
    },
    response::{IntoResponse, Response},
};
use serde::Serialize;
use serde_json::value::RawValue;
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use super::budget::FREE_BYTES;
use crate::{
    ledger::{Answer, Found, Record, Token},
    store::Millis,
    telemetry::Time,
};

pub const PROBLEM_JSON: &str = "application/problem+json";

/// Goes with a reply to observe.rs.
#[derive(Clone)]
pub struct Observed {
    pub outcome: &'static str,
    pub cause: Option<String>,
}

/// A reply that is ready to send.
pub struct Reply {
    pub status: StatusCode,
    /// The state or the problem's code, for logs and metrics.
    pub outcome: &'static str,
    /// For the log, where nothing else would tell the operator.
    pub cause: Option<String>,
    pub json: Vec<u8>,
}

impl Reply {
    pub fn new(status: StatusCode, outcome: &'static str, body: &impl Serialize) -> Self {
        let mut json = Vec::with_capacity(256);
        serde_json::to_writer(&mut json, body).expect("replies have string keys and sane times");
        if json.len() > FREE_BYTES {
            json.shrink_to_fit();
        }
        Self {
            status,
            outcome,
            cause: None,
            json,
        }
    }

    pub fn state(state: &'static str) -> Self {
        Self::new(StatusCode::OK, state, &Done { state })
    }

    pub fn issued(token: Token, expires_at: Millis) -> Self {
        Self::new(
            StatusCode::CREATED,
            "issued",
            &Issued {
                token: token.to_text(),
                expires_at: Time(expires_at),
            },
        )
    }
}

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        let Self {
            status,
            outcome,
            cause,
            json,
        } = self;
        let mut response = Response::new(Body::from(json));
        *response.status_mut() = status;
        response
            .extensions_mut()
            .insert(Observed { outcome, cause });
        let mut set = |name, value| {
            response
                .headers_mut()
                .insert(name, HeaderValue::from_static(value))
        };
        set(
            CONTENT_TYPE,
            if status.is_success() {
                "application/json"
            } else {
                PROBLEM_JSON
            },
        );
        if status.is_server_error() {
            set(RETRY_AFTER, "1");
        } else if status == StatusCode::UNAUTHORIZED {
            set(WWW_AUTHENTICATE, "Bearer");
        }
        response
    }
}

impl From<Answer> for Reply {
    fn from(answer: Answer) -> Self {
        match answer {
            Answer::Granted {
                grant,
                written_at,
                handle,
            } => {
                let lease_expires_at = grant.lease_expires_at(written_at).map(Time);
                let reason = grant.follows_unknown_holder().then_some("forgotten");
                let (attempt, fence, takeover) = (grant.attempt, grant.fence, grant.takeover);
                Self::new(
                    StatusCode::OK,
                    "granted",
                    &Granted {
                        state: "granted",
                        attempt,
                        fence,
                        takeover,
                        reason,
                        lease_expires_at,
                        handle,
                    },
                )
            }
            Answer::Completed => Self::state("completed"),
            Answer::Released => Self::state("released"),
            Answer::Cancelled => Self::state("cancelled"),
            Answer::Forgotten => Self::state("forgotten"),
            Answer::Status(found) => {
                let status = Status::from(found);
                Self::new(StatusCode::OK, status.state, &status)
            }
        }
    }
}

/// The new token.
#[derive(Serialize, ToSchema)]
#[schema(example = json!({"token": "9f1c0a6e5b7d4c2e8a3f6b1d0e9c7a54", "expires_at": "2027-01-15T08:00:00.000Z"}))]
pub struct Issued {
    /// 32 lower-case hex digits. Put it in the form.
    token: String,
    /// When the token lapses if it is not used.
    #[schema(value_type = String, format = DateTime)]
    expires_at: Time,
}

/// Do the work.
#[skip_serializing_none]
#[derive(Serialize, ToSchema)]
#[schema(example = json!({"state": "granted", "attempt": "5d0b…", "fence": 1, "takeover": false}))]
pub struct Granted {
    /// Always `granted`.
    state: &'static str,
    /// Send it with complete or release.
    attempt: String,
    /// 1, then higher for each new holder: by one, or up to the time in milliseconds where the store may have lost holders.
    fence: u64,
    /// An earlier holder's lease lapsed, or the key was forgotten. The work may have been done: look before you act.
    takeover: bool,
    /// With `takeover`: `forgotten` if the store may have lost the key's record, so even completed work may be hidden.
    #[schema(nullable = false)]
    reason: Option<&'static str>,
    /// When another attempt may take over. Absent without a lease.
    #[schema(value_type = String, format = DateTime, required = false)]
    lease_expires_at: Option<Time>,
    /// On PostgreSQL: pass it to `idemtoken.complete` inside the work's own transaction. Opaque.
    #[schema(nullable = false)]
    handle: Option<String>,
}

/// The call has reached this state.
#[derive(Serialize, ToSchema)]
pub struct Done {
    /// The state that the call reached.
    state: &'static str,
}

/// What the store has.
#[skip_serializing_none]
#[derive(Default, Serialize, ToSchema)]
#[schema(example = json!({"state": "completed", "attempt": "5d0b…", "fence": 1, "result": {"order_id": 1001}}))]
pub struct Status {
    /// `unknown`, `issued`, `granted`, `released`, `completed` or `cancelled`; with `first_sent_at`, also `forgotten`.
    /// `unknown` does not mean "it never ran": records are kept only for the retention.
    state: &'static str,
    /// The last holder. Once sure that it is dead, complete or release with this.
    #[schema(nullable = false)]
    attempt: Option<String>,
    /// How many holders there have been.
    #[schema(nullable = false)]
    fence: Option<u64>,
    /// Whether any holder was taken over.
    #[schema(nullable = false)]
    takeover: Option<bool>,
    /// When the last holder was first granted.
    #[schema(value_type = String, format = DateTime, required = false)]
    granted_at: Option<Time>,
    /// When the lease of a `granted` record ends, or ended.
    #[schema(value_type = String, format = DateTime, required = false)]
    lease_expires_at: Option<Time>,
    /// When the state becomes `unknown`: an issued token's expiry, or the end of a record's retention.
    #[schema(value_type = String, format = DateTime, required = false)]
    expires_at: Option<Time>,
    /// What complete sent, byte for byte.
    #[schema(value_type = Value, required = false)]
    result: Option<Box<RawValue>>,
}

impl From<Found> for Status {
    fn from(found: Found) -> Self {
        let bare = |state, expires_at: Option<Millis>| Self {
            state,
            expires_at: expires_at.map(Time),
            ..Self::default()
        };
        let stored = match found {
            Found::Nothing => return bare("unknown", None),
            Found::Issued { expires_at } => return bare("issued", Some(expires_at)),
            Found::Record(stored) => stored,
        };
        let (state, lease_expires_at, grant) = match stored.record {
            Record::Granted(grant) => ("granted", grant.lease_expires_at(stored.written_at), grant),
            Record::Released(grant) => ("released", None, grant),
            Record::Completed(grant) => ("completed", None, grant),
            Record::Cancelled => return bare("cancelled", Some(stored.expires_at)),
        };
        Self {
            attempt: Some(grant.attempt),
            fence: Some(grant.fence),
            takeover: Some(grant.takeover),
            granted_at: grant.granted_at.map(Time),
            lease_expires_at: lease_expires_at.map(Time),
            result: stored.result,
            ..bare(state, Some(stored.expires_at))
        }
    }
}
