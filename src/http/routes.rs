//! Every route.

use std::sync::Arc;

use axum::{
    Router,
    http::Uri,
    response::Redirect,
    routing::{get, post},
};

use super::{admin, app::App, codes, keys, openapi, pages, probes, problem::Problem, tokens};

/// Returns the router, and the paths that the log and the metrics tell apart.
pub fn router(app: Arc<App>) -> (Router, Vec<&'static str>) {
    let routes = [
        ("/tokens", post(tokens::issue)),
        ("/tokens/consume", post(tokens::consume)),
        // All the rest is optional.
        ("/tokens/complete", post(tokens::complete)),
        ("/tokens/release", post(tokens::release)),
        ("/tokens/cancel", post(tokens::cancel)),
        ("/tokens/status", post(tokens::status)),
        ("/keys/claim", post(keys::claim)),
        ("/keys/complete", post(keys::complete)),
        ("/keys/release", post(keys::release)),
        ("/keys/cancel", post(keys::cancel)),
        ("/keys/status", post(keys::status)),
        ("/tokens/override", post(admin::override_token)),
        ("/keys/override", post(admin::override_key)),
        ("/grants/list", post(admin::list_grants)),
        // These need no API key.
        ("/healthz", get(probes::healthz)),
        ("/readyz", get(probes::readyz)),
        ("/metrics", get(probes::metrics)),
        ("/", get(Redirect::to("docs/"))),
        ("/openapi.yaml", get(openapi::yaml)),
        ("/console", get(pages::console::page)),
    ];
    let paths = routes.iter().map(|(path, _)| *path).collect();
    let router = routes
        .into_iter()
        .fold(pages::docs::router(), |router, (path, handler)| {
            router.route(path, handler)
        })
        .method_not_allowed_fallback(async || Problem::from(codes::METHOD_NOT_ALLOWED))
        .fallback(not_found)
        .with_state(app);
    (router, paths)
}

async fn not_found(uri: Uri) -> Problem {
    let problem = Problem::from(codes::NOT_FOUND);
    if uri.path().ends_with('/') {
        problem.adding("No route ends in a slash: remove it.")
    } else {
        problem
    }
}
