//! Errors as RFC 9457 problem details. The field comments become descriptions in openapi.yaml.

use std::borrow::Cow;

use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde_json::value::RawValue;
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use super::{
    codes::{self, Code},
    reply::Reply,
};
use crate::{
    ledger::{Event, MOST_AHEAD, Refusal},
    store::StoreError,
    telemetry::Time,
};

/// Boxed, as it travels up through every `?`.
pub struct Problem(Box<Details>);

#[skip_serializing_none]
#[derive(Serialize, ToSchema)]
#[schema(as = Problem)]
pub struct Details {
    /// The HTTP status.
    status: u16,
    /// The HTTP status in words.
    title: &'static str,
    /// Stable: branch on this. Treat a code that you do not know by its status.
    code: &'static str,
    /// What to do next, for a person.
    #[schema(value_type = String)]
    detail: Cow<'static, str>,
    /// With `token_invalid`: `void` if the store may have lost the token's use, so an order may be on its way.
    /// With `already_granted`: `forgotten` if no holder is known, but the store may have lost one.
    /// With `invalid_request`: `key` or `subject` if it is a missing value or a rounded id, and `first_sent_at` if that is ahead.
    #[schema(nullable = false)]
    reason: Option<&'static str>,
    /// With `already_completed`: the first result, byte for byte.
    #[schema(value_type = Value, required = false)]
    result: Option<Box<RawValue>>,
    /// With `already_granted`: when the holder was granted.
    #[schema(value_type = String, format = DateTime, required = false)]
    granted_at: Option<Time>,
    /// With `already_granted`: when the holder's lease ends, if it has one. For a forgotten key: when a claim may take over.
    #[schema(value_type = String, format = DateTime, required = false)]
    lease_expires_at: Option<Time>,
    /// With 500 and 503, if the call sent no attempt: the one made for it. Repeat the call with this.
    #[schema(nullable = false)]
    attempt: Option<String>,
    #[serde(skip)]
    kind: Code,
    /// For the log, where nothing else would tell the operator.
    #[serde(skip)]
    #[serialize_always]
    cause: Option<String>,
}

impl Problem {
    pub fn invalid(detail: impl Into<Cow<'static, str>>) -> Self {
        Self::from(codes::INVALID_REQUEST).saying(detail)
    }

    pub fn invalid_field(field: &'static str, why: &str) -> Self {
        let mut problem = Self::invalid(format!("`{field}`: {why}."));
        problem.0.reason = Some(field);
        problem
    }

    pub fn panicked() -> Self {
        let mut problem = Self::from(codes::INTERNAL);
        problem.0.cause = Some("the request's handler panicked".into());
        problem
    }

    pub fn saying(mut self, detail: impl Into<Cow<'static, str>>) -> Self {
        self.0.detail = detail.into();
        self
    }

    pub fn adding(self, sentence: &str) -> Self {
        let detail = format!("{} {sentence}", self.0.detail);
        self.saying(detail)
    }

    fn after(self, sentence: &str) -> Self {
        let detail = format!("{sentence} {}", self.0.detail);
        self.saying(detail)
    }

    fn because(self, cause: &str) -> Self {
        self.adding(&format!("The cause: {cause}."))
    }

    /// Adds the attempt only where the outcome is unknown.
    pub fn with_attempt(mut self, attempt: Option<String>) -> Self {
        if self.0.kind.status.is_server_error() {
            self.0.attempt = attempt;
        }
        self
    }

    pub fn status(&self) -> u16 {
        self.0.status
    }

    pub fn code(&self) -> &'static str {
        self.0.code
    }

    pub fn detail(&self) -> &str {
        &self.0.detail
    }
}

impl From<Code> for Problem {
    fn from(kind: Code) -> Self {
        Self(Box::new(Details {
            status: kind.status.as_u16(),
            title: kind.status.canonical_reason().unwrap_or_default(),
            code: kind.name,
            detail: kind.advice.into(),
            reason: None,
            result: None,
            granted_at: None,
            lease_expires_at: None,
            attempt: None,
            kind,
            cause: None,
        }))
    }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        let mut problem = Self::from(match refusal {
            Refusal::TokenInvalid => codes::TOKEN_INVALID,
            Refusal::TokenVoid => codes::TOKEN_VOID,
            Refusal::KeyForgotten(_) => codes::KEY_FORGOTTEN,
            Refusal::FirstSentAhead(_) => codes::FIRST_SENT_AHEAD,
            Refusal::FirstSentRequired(_) => codes::FIRST_SENT_AT_REQUIRED,
            Refusal::KeysPaused(_) => codes::KEYS_PAUSED,
            Refusal::HistoryHidden => codes::HISTORY_HIDDEN,
            Refusal::AlreadyGranted {
                forgotten: Some(_), ..
            } => codes::MAY_BE_GRANTED,
            Refusal::AlreadyGranted { .. } => codes::ALREADY_GRANTED,
            Refusal::AlreadyCompleted { .. } => codes::ALREADY_COMPLETED,
            Refusal::Cancelled => codes::CANCELLED,
            Refusal::NotHolder => codes::NOT_HOLDER,
            Refusal::FingerprintMismatch => codes::FINGERPRINT_MISMATCH,
            Refusal::Overloaded => codes::OVERLOADED,
            Refusal::Store(StoreError::Panicked) => codes::INTERNAL,
            Refusal::Store(StoreError::CallerLeft) => codes::CALLER_LEFT,
            Refusal::Store(StoreError::Full) => codes::STORE_FULL,
            Refusal::Store(StoreError::Held) => codes::RECORD_HELD,
            Refusal::Store(_) => codes::STORE_UNAVAILABLE,
        });
        match refusal {
            Refusal::AlreadyGranted {
                granted_at,
                lease_expires_at,
                forgotten,
            } => {
                if let Some(cause) = forgotten {
                    problem.0.reason = Some("forgotten");
                    problem = problem.because(cause.describe());
                }
                problem.0.granted_at = granted_at.map(Time);
                problem.0.lease_expires_at = lease_expires_at.map(Time);
            }
            Refusal::KeyForgotten(cause) => {
                problem = problem
                    .because(cause.map_or("the key is older than the retention", Event::describe));
            }
            Refusal::FirstSentAhead(by) => {
                problem.0.reason = Some("first_sent_at");
                let (ahead, most) = (by as f64 / 1000.0, MOST_AHEAD / 1000);
                problem = problem.after(&format!("`first_sent_at` is {ahead} seconds ahead of the store's clock, and a call waits for at most {most}."));
            }
            Refusal::FirstSentRequired(seen) => {
                problem = problem.after(&format!("The store can lose writes: {seen}. So it cannot tell a new key from a lost one."));
            }
            Refusal::KeysPaused(pause) => {
                let until = Time(pause.until);
                problem = problem
                    .adding(&format!("Otherwise it ends at {until}."))
                    .because(pause.moment.cause.describe());
            }
            Refusal::Store(StoreError::NoMajority(why)) => problem = problem.because(why),
            Refusal::Store(error @ (StoreError::DamagedMetadata | StoreError::NewerMetadata)) => {
                problem = problem.because(&error.to_string())
            }
            Refusal::TokenVoid => problem.0.reason = Some("void"),
            Refusal::AlreadyCompleted { result } => problem.0.result = result,
            Refusal::Store(error @ (StoreError::Unreadable | StoreError::Panicked)) => {
                problem.0.cause = Some(error.to_string())
            }
            _ => {}
        }
        problem
    }
}

impl From<Problem> for Reply {
    fn from(Problem(details): Problem) -> Self {
        let reply = Self::new(details.kind.status, details.code, &details);
        Self {
            cause: details.cause,
            ..reply
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        Reply::from(self).into_response()
    }
}
