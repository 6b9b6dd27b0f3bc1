//! What surrounds the handler of every JSON route: its span, its log line, its metrics, and a guard against panics.

use std::{panic::AssertUnwindSafe, time::Instant};

use axum::response::Response;
use futures_util::FutureExt;
use tracing::{Instrument, Level, enabled, error, info};

use super::{
    App,
    outgoing::{problem::Problem, reply::Reply, response::json_response},
    trace::Trace,
};

pub async fn observed(
    app: &App,
    route: &'static str,
    trace: Trace,
    handler: impl Future<Output = Result<Reply, Problem>>,
) -> Response {
    let started = Instant::now();
    let render = |problem: Problem| {
        if let Some(cause) = problem.cause() {
            let (request_id, trace_id) = (trace.request_id(), trace.trace_id());
            error!(
                route,
                request_id = request_id.as_deref(),
                trace_id,
                cause,
                "request failed"
            );
        }
        Reply::from(problem)
    };
    // The guard covers the rendering of a problem too.
    let rendered = handler.map(|answered| Ok(answered.unwrap_or_else(render)));
    let span = trace.span(route);
    let answered = without_panics(rendered).instrument(span.clone()).await;
    let _in_span = span.enter();

    let reply = answered.unwrap_or_else(render);
    let (status, outcome, body) = match app.bodies.hold(reply.json) {
        Ok(body) => (reply.status, reply.outcome, body),
        Err(overloaded) => {
            let reply = Reply::from(overloaded);
            (reply.status, reply.outcome, reply.json.into())
        }
    };

    let took = started.elapsed();
    app.metrics.answered(route, outcome, took);
    if app.settings.log.requests || enabled!(Level::DEBUG) {
        let (request_id, trace_id, micros) = (
            trace.request_id(),
            trace.trace_id(),
            took.as_micros() as u64,
        );
        info!(
            route,
            status = status.as_u16(),
            outcome,
            micros,
            request_id = request_id.as_deref(),
            trace_id,
            "request"
        );
    }
    trace.echo_request_id(json_response(status, body))
}

pub fn without_panics(
    work: impl Future<Output = Result<Reply, Problem>>,
) -> impl Future<Output = Result<Reply, Problem>> {
    AssertUnwindSafe(work)
        .catch_unwind()
        .map(|outcome| outcome.unwrap_or_else(|_| Err(Problem::panicked())))
}
