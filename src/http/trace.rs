//! The ids that tie a request to its caller's logs: `X-Request-Id`, and the trace id in W3C's `traceparent`.

use std::{
    borrow::Cow,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use axum::{
    http::{HeaderMap, HeaderName, HeaderValue},
    response::Response,
};
use tracing::{Level, Span, enabled, error_span};

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
const MAX_REQUEST_ID_BYTES: usize = 512;
const TRACE_ID_DIGITS: usize = 32;

/// It has copies, since a header that is kept pins the connection's whole read buffer.
pub struct Trace {
    request_id: Option<HeaderValue>,
    trace_id: Option<u128>,
}

impl Trace {
    pub fn of(headers: &HeaderMap) -> Self {
        let request_id = headers
            .get(REQUEST_ID)
            .filter(|id| id.len() <= MAX_REQUEST_ID_BYTES);
        Self {
            request_id: request_id.and_then(|id| HeaderValue::from_bytes(id.as_bytes()).ok()),
            trace_id: headers.get(TRACEPARENT).and_then(parse_trace_id),
        }
    }

    pub fn request_id(&self) -> Option<Cow<'_, str>> {
        self.request_id
            .as_ref()
            .map(|id| String::from_utf8_lossy(id.as_bytes()))
    }

    pub fn trace_id(&self) -> Option<String> {
        self.trace_id.map(|id| format!("{id:0TRACE_ID_DIGITS$x}"))
    }

    /// It puts the ids on each line about the request. A request with no id has a span only at the level `debug`,
    /// where `number` tells its lines apart.
    pub fn span(&self, route: &str) -> Span {
        static REQUESTS: AtomicU64 = AtomicU64::new(1);
        if self.request_id.is_none() && self.trace_id.is_none() && !enabled!(Level::DEBUG) {
            return Span::none();
        }
        error_span!(
            "request",
            number = REQUESTS.fetch_add(1, Relaxed),
            route,
            request_id = self.request_id().as_deref(),
            trace_id = self.trace_id(),
        )
    }

    pub fn echo_request_id(self, mut response: Response) -> Response {
        if let Some(id) = self.request_id {
            response.headers_mut().insert(REQUEST_ID, id);
        }
        response
    }
}

/// The header is `version-traceid-parentid-flags`, in hex. An id of all zeros means that there is none.
fn parse_trace_id(traceparent: &HeaderValue) -> Option<u128> {
    let digits = traceparent.to_str().ok()?.split('-').nth(1)?;
    if digits.len() != TRACE_ID_DIGITS || !digits.bytes().all(|digit| digit.is_ascii_hexdigit()) {
        return None;
    }
    u128::from_str_radix(digits, 16).ok().filter(|id| *id != 0)
}
