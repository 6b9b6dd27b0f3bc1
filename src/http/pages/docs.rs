//! `/docs`: Swagger UI on our openapi.yaml. build.rs provides its two files, so the page works offline.

use axum::{
    Router,
    http::header::CONTENT_TYPE,
    response::{Html, Redirect},
    routing::get,
};

const SCRIPT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/swagger-ui-bundle.js"));
const STYLE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/swagger-ui.css"));

/// The addresses are relative, so the page also works under a proxy's path. The validator would be a
/// call to the outside.
const PAGE: &str = r##"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<title>idemtoken API</title>
<link rel="icon" href="data:,">
<link rel="stylesheet" href="swagger-ui.css">
<div id="docs"></div>
<script src="swagger-ui-bundle.js"></script>
<script>SwaggerUIBundle({ url: new URL("../openapi.yaml", location.href).href, dom_id: "#docs", deepLinking: true, validatorUrl: null })</script>
"##;

pub fn router<State: Clone + Send + Sync + 'static>() -> Router<State> {
    Router::new()
        .route("/docs", get(Redirect::to("docs/")))
        .route("/docs/", get(Html(PAGE)))
        .route("/docs/index.html", get(Html(PAGE)))
        .route(
            "/docs/swagger-ui-bundle.js",
            get(([(CONTENT_TYPE, "text/javascript; charset=utf-8")], SCRIPT)),
        )
        .route(
            "/docs/swagger-ui.css",
            get(([(CONTENT_TYPE, "text/css; charset=utf-8")], STYLE)),
        )
}
