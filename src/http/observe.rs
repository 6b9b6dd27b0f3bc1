//! What happens around every route: its span, its log line, its metrics, a panic, and the budget for a large reply.
//! As layers of the router, these would cost a call a fifth more.

use std::{panic::AssertUnwindSafe, time::Instant};

use axum::{
    body::{Body, HttpBody, to_bytes},
    http::StatusCode,
    response::{IntoResponse, Response},
};
use futures_util::FutureExt;
use tracing::{Instrument, Level, enabled, error, info};

use super::{
    app::App,
    budget::{Budget, FREE_BYTES},
    problem::Problem,
    reply::Observed,
};
use crate::telemetry::Trace;

/// In place of the route of a request that no handler takes.
pub const OTHER: &str = "other";

pub async fn observe(
    app: &App,
    route: &'static str,
    trace: Trace,
    answer: impl Future<Output = Response>,
) -> Response {
    let (started, span) = (Instant::now(), trace.span(route));
    let mut response = trace
        .around(or_500_after_a_panic(answer))
        .instrument(span.clone())
        .await;
    let is_large = response.body().size_hint().lower() > FREE_BYTES as u64;
    // A page has no outcome, and shares its bytes with all its readers.
    if is_large && response.extensions().get::<Observed>().is_some() {
        response = within(&app.budget, response).await;
    }
    if let Some(observed) = response.extensions_mut().remove() {
        span.in_scope(|| record(app, route, &trace, response.status(), observed, started));
    }
    trace.echo_request_id(response)
}

fn or_500_after_a_panic(answer: impl Future<Output = Response>) -> impl Future<Output = Response> {
    let caught = AssertUnwindSafe(answer).catch_unwind();
    caught.map(|answered| answered.unwrap_or_else(|_| Problem::panicked().into_response()))
}

async fn within(budget: &Budget, response: Response) -> Response {
    let (head, body) = response.into_parts();
    let bytes = to_bytes(body, usize::MAX)
        .await
        .expect("a reply is in memory");
    match budget.hold(bytes) {
        Ok(held) => Response::from_parts(head, Body::from(held)),
        Err(overloaded) => Problem::from(overloaded).into_response(),
    }
}

fn record(
    app: &App,
    route: &'static str,
    trace: &Trace,
    status: StatusCode,
    observed: Observed,
    started: Instant,
) {
    let route = if status == StatusCode::METHOD_NOT_ALLOWED {
        OTHER
    } else {
        route
    };
    let (Observed { outcome, cause }, took) = (observed, started.elapsed());
    app.metrics.answered(route, outcome, took);
    let is_logged = app.settings.log.requests || enabled!(Level::DEBUG);
    if !is_logged && cause.is_none() {
        return;
    }
    let (request_id, trace_id) = (trace.request_id(), trace.trace_id());
    let (request_id, status, micros) = (
        request_id.as_deref(),
        status.as_u16(),
        took.as_micros() as u64,
    );
    if let Some(cause) = cause {
        error!(route, request_id, trace_id, cause, "request failed");
    }
    if is_logged {
        info!(
            route,
            status, outcome, micros, request_id, trace_id, "request"
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_gets_500_and_has_a_cause_for_the_log() {
        let response = or_500_after_a_panic(async { panic!("a fault in a handler") }).await;
        assert_eq!(response.status(), StatusCode::INTERNAL_SERVER_ERROR);
        assert!(
            response
                .extensions()
                .get::<Observed>()
                .unwrap()
                .cause
                .is_some()
        );
    }
}
