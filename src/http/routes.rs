//! Every route.

use std::sync::Arc;

use axum::{
    Router,
    http::Uri,
    middleware::from_fn_with_state,
    response::{IntoResponse, Redirect},
    routing::{get, post},
};
use tower_http::catch_panic::CatchPanicLayer;

use super::{
    admin, app::App, codes, keys, observe::observe, openapi, pages, probes, problem::Problem,
    tokens,
};

pub fn router(app: Arc<App>) -> Router {
    Router::new()
        .route("/tokens", post(tokens::issue))
        .route("/tokens/consume", post(tokens::consume))
        // All the rest is optional.
        .route("/tokens/complete", post(tokens::complete))
        .route("/tokens/release", post(tokens::release))
        .route("/tokens/cancel", post(tokens::cancel))
        .route("/tokens/status", post(tokens::status))
        .route("/keys/claim", post(keys::claim))
        .route("/keys/complete", post(keys::complete))
        .route("/keys/release", post(keys::release))
        .route("/keys/cancel", post(keys::cancel))
        .route("/keys/status", post(keys::status))
        .route("/tokens/override", post(admin::override_token))
        .route("/keys/override", post(admin::override_key))
        .route("/grants/list", post(admin::list_grants))
        // These need no API key.
        .route("/healthz", get(probes::healthz))
        .route("/readyz", get(probes::readyz))
        .route("/metrics", get(probes::metrics))
        .route("/", get(Redirect::to("docs/")))
        .route("/openapi.yaml", get(openapi::yaml))
        .route("/console", get(pages::console::page))
        .merge(pages::docs::router())
        .method_not_allowed_fallback(async || Problem::from(codes::METHOD_NOT_ALLOWED))
        .fallback(not_found)
        .layer((
            from_fn_with_state(app.clone(), observe),
            CatchPanicLayer::custom(|_| Problem::panicked().into_response()),
        ))
        .with_state(app)
}

async fn not_found(uri: Uri) -> Problem {
    let problem = Problem::from(codes::NOT_FOUND);
    if uri.path().ends_with('/') {
        problem.adding("No route ends in a slash: remove it.")
    } else {
        problem
    }
}
