//! The ids that tie a request to its caller's logs: `X-Request-Id`, and the trace id in W3C's `traceparent`.

use std::{
    borrow::Cow,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use axum::{
    http::{HeaderMap, HeaderName, HeaderValue},
    response::Response,
};
use tokio::task::futures::TaskLocalFuture;
use tracing::{Span, debug_span};

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
const MAX_REQUEST_ID_BYTES: usize = 512;
const TRACE_ID_DIGITS: usize = 32;

tokio::task_local! {
    /// A span would do too, but would cost each call with an id a seventh more.
    static CURRENT: Trace;
}

/// `warn!`, with the ids of the request that is being answered.
macro_rules! warn_of_call {
    ($($line:tt)+) => {{
        let trace = $crate::telemetry::Trace::current();
        tracing::warn!(
            request_id = trace.request_id().as_deref(),
            trace_id = trace.trace_id(),
            $($line)+
        )
    }};
}
pub(crate) use warn_of_call;

/// It has copies, since a header that is kept pins the connection's whole read buffer.
#[derive(Clone, Default)]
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

    /// Makes it the current one while `answer` runs.
    pub fn around<Answer: Future>(&self, answer: Answer) -> TaskLocalFuture<Self, Answer> {
        CURRENT.scope(self.clone(), answer)
    }

    pub fn current() -> Self {
        CURRENT.try_get().unwrap_or_default()
    }

    pub fn request_id(&self) -> Option<Cow<'_, str>> {
        self.request_id
            .as_ref()
            .map(|id| String::from_utf8_lossy(id.as_bytes()))
    }

    pub fn trace_id(&self) -> Option<String> {
        self.trace_id.map(|id| format!("{id:0TRACE_ID_DIGITS$x}"))
    }

    /// Above the level `debug` there is no span, and its fields are never worked out.
    /// `number` tells apart the lines of requests that sent no id.
    pub fn span(&self, route: &str) -> Span {
        static REQUESTS: AtomicU64 = AtomicU64::new(1);
        debug_span!(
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
