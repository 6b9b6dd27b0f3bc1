//! The bodies of successful replies. Their comments become the descriptions in openapi.yaml.

use std::time::{Duration, UNIX_EPOCH};

use axum::http::StatusCode;
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use crate::{
    api::cursor,
    ledger::{self, Answer, Found, Name, Page, Record, Token},
    store::Millis,
};

/// A reply that is ready to send.
pub struct Reply {
    pub status: StatusCode,
    /// The state or the problem's code, for logs and metrics.
    pub outcome: &'static str,
    pub json: Vec<u8>,
}

impl Reply {
    pub fn new(status: StatusCode, outcome: &'static str, body: &impl Serialize) -> Self {
        let mut json = Vec::with_capacity(256);
        serde_json::to_writer(&mut json, body).expect("replies have string keys and sane times");
        Self {
            status,
            outcome,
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

pub struct Time(pub Millis);

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(&humantime::format_rfc3339_millis(
            UNIX_EPOCH + Duration::from_millis(self.0),
        ))
    }
}

#[derive(Serialize, ToSchema)]
pub struct Issued {
    /// 32 lower-case hex digits. Put it in the form.
    token: String,
    /// When the token lapses if it is not used.
    #[schema(value_type = String, format = DateTime)]
    expires_at: Time,
}

#[derive(Serialize, ToSchema)]
pub struct Granted {
    /// Always `granted`.
    state: &'static str,
    /// Send it with complete or release.
    attempt: String,
    /// 1, then one more for each new holder.
    fence: u64,
    /// An earlier holder's lease lapsed, or the key was forgotten. The work may have been done: look before you act.
    takeover: bool,
    /// With `takeover`: `forgotten` if the store may have lost the key's record, so even completed work may be hidden.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    reason: Option<&'static str>,
    /// When another attempt may take over. Absent without a lease.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = String, format = DateTime, required = false)]
    lease_expires_at: Option<Time>,
    /// On PostgreSQL: pass it to `idemtoken.complete` inside the work's own transaction. Opaque.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    handle: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Done {
    /// The state that the call reached.
    state: &'static str,
}

#[derive(Default, Serialize, ToSchema)]
pub struct Status {
    /// `unknown`, `issued`, `granted`, `released`, `completed` or `cancelled`; with `first_sent_at`, also `forgotten`.
    /// `unknown` does not mean "it never ran": records are kept only for the retention.
    state: &'static str,
    /// The last holder. Once sure that it is dead, complete or release with this.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    attempt: Option<String>,
    /// How many holders there have been.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    fence: Option<u64>,
    /// Whether any holder was taken over.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    takeover: Option<bool>,
    /// When the last holder was first granted.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = String, format = DateTime, required = false)]
    granted_at: Option<Time>,
    /// When the lease of a `granted` record ends, or ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = String, format = DateTime, required = false)]
    lease_expires_at: Option<Time>,
    /// When the state becomes `unknown`: an issued token's expiry, or the end of a record's retention.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = String, format = DateTime, required = false)]
    expires_at: Option<Time>,
    /// What complete sent, byte for byte.
    #[serde(skip_serializing_if = "Option::is_none")]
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

#[derive(Serialize, ToSchema)]
pub struct OpenGrants {
    /// The oldest is first.
    #[schema(inline)]
    grants: Vec<OpenGrant>,
    /// Present if there are more. Send it as `cursor`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    next_cursor: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct OpenGrant {
    scope: String,
    /// Null for a token that was issued without one.
    subject: Option<String>,
    /// A grant has either this or `key`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    token: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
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
                next_cursor: page.next.as_ref().map(cursor::to_text),
            },
        )
    }
}

impl From<ledger::OpenGrant> for OpenGrant {
    fn from(open: ledger::OpenGrant) -> Self {
        let (token, key) = match open.name {
            Name::Token(token) => (token.map(Token::to_text), None),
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
