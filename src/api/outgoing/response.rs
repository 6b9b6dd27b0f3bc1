//! Turns an outcome into an HTTP response, and counts and logs it.

use std::time::Instant;

use axum::{
    body::{Body, Bytes},
    http::{
        HeaderMap, HeaderName, HeaderValue, StatusCode,
        header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE},
    },
    response::Response,
};
use futures_util::FutureExt;
use tracing::{error, info};

use super::{App, calls::without_panics, codes, problem::Problem, reply::Reply};

pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
pub const PROBLEM_JSON: &str = "application/problem+json";
const MAX_REQUEST_ID_BYTES: usize = 512;

/// Copied, since a header that is kept pins the connection's whole read buffer.
pub fn request_id(headers: &HeaderMap) -> Option<HeaderValue> {
    let id = headers.get(REQUEST_ID).filter(|id| id.len() <= MAX_REQUEST_ID_BYTES)?;
    HeaderValue::from_bytes(id.as_bytes()).ok()
}

pub async fn observed(
    app: &App,
    route: &'static str,
    request_id: Option<HeaderValue>,
    work: impl Future<Output = Result<Reply, Problem>>,
) -> Response {
    let started = Instant::now();
    let id_text = || request_id.as_ref().map(|id| String::from_utf8_lossy(id.as_bytes()));
    let render = |problem: Problem| {
        if let Some(cause) = problem.cause() {
            error!(route, request_id = id_text().as_deref(), cause, "request failed");
        }
        Reply::from(problem)
    };
    let rendered = work.map(|outcome| Ok(outcome.unwrap_or_else(render)));
    let reply = without_panics(rendered).await.unwrap_or_else(render);
    let (status, outcome, body) = match app.bodies.hold(reply.json) {
        Ok(body) => (reply.status, reply.outcome, body),
        Err(overloaded) => {
            let reply = Reply::from(overloaded);
            (reply.status, reply.outcome, reply.json.into())
        }
    };

    let took = started.elapsed();
    app.metrics.answered(route, outcome, took);
    if app.settings.log.requests {
        let micros = took.as_micros() as u64;
        info!(route, status = status.as_u16(), outcome, micros, request_id = id_text().as_deref(), "request");
    }
    with_request_id(json_response(status, body), request_id)
}

pub fn with_request_id(mut response: Response, request_id: Option<HeaderValue>) -> Response {
    if let Some(id) = request_id {
        response.headers_mut().insert(REQUEST_ID, id);
    }
    response
}

fn json_response(status: StatusCode, body: Bytes) -> Response {
    let mut response = Response::new(Body::from(body));
    *response.status_mut() = status;
    let mut set = |name, value| response.headers_mut().insert(name, HeaderValue::from_static(value));
    set(CONTENT_TYPE, if status.is_success() { "application/json" } else { PROBLEM_JSON });
    if status.is_server_error() {
        set(RETRY_AFTER, "1");
    } else if status == StatusCode::UNAUTHORIZED {
        set(WWW_AUTHENTICATE, "Bearer");
    }
    response
}

/// The whole reply to headers that came too slowly, when there is no request to answer.
pub fn slow_headers_reply() -> Vec<u8> {
    let Reply { status, json, .. } = Problem::from(codes::REQUEST_TIMEOUT).into();
    let length = json.len();
    let head = format!(
        "HTTP/1.1 {status}\r\ncontent-type: {PROBLEM_JSON}\r\ncontent-length: {length}\r\nconnection: close\r\n\r\n"
    );
    [head.into_bytes(), json].concat()
}
