//! The routes that do not answer in JSON: the docs, the console and the metrics. They need no API key.

mod console;
mod docs;
mod openapi;

use std::sync::Arc;

use axum::{
    Router,
    extract::{Request, State},
    http::header::CONTENT_TYPE,
    middleware::{Next, from_fn},
    response::{IntoResponse, Response},
    routing::get,
};
use tracing::Instrument;

use super::{App, Shared, trace::Trace};
use crate::telemetry::Metrics;

pub fn router() -> Router<Arc<App>> {
    docs::router()
        .route("/openapi.yaml", get(openapi))
        .route("/console", get(console::page))
        .route("/metrics", get(metrics))
        .route_layer(from_fn(traced))
}

async fn traced(request: Request, next: Next) -> Response {
    let trace = Trace::of(request.headers());
    let response = next.run(request).instrument(trace.span("page")).await;
    trace.echo_request_id(response)
}

async fn metrics(State(app): Shared) -> impl IntoResponse {
    // Keeps store_up true on an idle instance.
    app.store.probe_all().await.ok();
    (
        [(CONTENT_TYPE, Metrics::CONTENT_TYPE)],
        app.metrics.render(),
    )
}

async fn openapi(State(app): Shared) -> impl IntoResponse {
    let yaml = app
        .openapi
        .get_or_init(|| openapi::yaml(&app.settings.fields).into());
    ([(CONTENT_TYPE, "application/yaml")], yaml.clone())
}
