//! Turns a reply into an HTTP response.

use axum::{
    body::{Body, Bytes},
    http::{
        HeaderValue, StatusCode,
        header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE},
    },
    response::Response,
};

use super::{codes, problem::Problem, reply::Reply};

pub const PROBLEM_JSON: &str = "application/problem+json";

pub fn json_response(status: StatusCode, body: Bytes) -> Response {
    let mut response = Response::new(Body::from(body));
    *response.status_mut() = status;
    let headers = response.headers_mut();
    let content_type = if status.is_success() {
        "application/json"
    } else {
        PROBLEM_JSON
    };
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    if status.is_server_error() {
        headers.insert(RETRY_AFTER, HeaderValue::from_static("1"));
    } else if status == StatusCode::UNAUTHORIZED {
        headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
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
