//! The routes for a load balancer and for Prometheus.

use std::sync::Arc;

use axum::{extract::State, http::header::CONTENT_TYPE, response::IntoResponse};

use super::{
    app::App,
    codes,
    problem::Problem,
    reply::{Done, Reply},
};
use crate::telemetry::Metrics;

/// The process lives
#[utoipa::path(get, path = "/healthz", responses((status = 200, body = Done)))]
pub async fn healthz() -> Reply {
    Reply::state("alive")
}

/// The store takes writes
#[utoipa::path(get, path = "/readyz", responses((status = 200, body = Done)))]
pub async fn readyz(State(app): State<Arc<App>>) -> Result<Reply, Problem> {
    if app.draining.is_cancelled() {
        return Err(
            Problem::from(codes::OVERLOADED).saying("This instance is shutting down. Use another.")
        );
    }
    if !app.store.is_ready().await {
        return Err(Problem::from(codes::STORE_UNAVAILABLE)
            .saying("The store does not take writes. The log says why."));
    }
    Ok(Reply::state("ready"))
}

/// Prometheus metrics
#[utoipa::path(get, path = "/metrics", responses((status = 200, description = "The metrics, as OpenMetrics text.")))]
pub async fn metrics(State(app): State<Arc<App>>) -> impl IntoResponse {
    // Keeps store_up true on an idle instance.
    app.store.probe_all().await.ok();
    (
        [(CONTENT_TYPE, Metrics::CONTENT_TYPE)],
        app.metrics.render(),
    )
}
