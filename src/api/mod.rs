//! The HTTP API: the only part that knows routes, fields and status codes.

mod auth;
mod bodies;
mod budget;
mod calls;
mod codes;
mod command;
mod console;
mod cursor;
mod fields;
mod input;
mod openapi;
mod problem;
mod reply;
mod respond;
mod routes;

use std::{
    pin::pin,
    sync::{Arc, OnceLock},
};

use axum::{
    Router,
    body::Bytes,
    extract::{Request, State},
    http::{HeaderMap, header::CONTENT_TYPE},
    middleware::{Next, from_fn},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use tokio_util::sync::CancellationToken;
use utoipa_swagger_ui::{Config, SwaggerUi};

pub use auth::Clients;
pub use respond::slow_headers_reply;

use self::{
    bodies::Bodies,
    codes::Code,
    problem::Problem,
    reply::Reply,
    respond::{observed, request_id, with_request_id},
    routes::ROUTES,
};
use crate::{ledger::Ledger, settings::Settings, store::Store, telemetry::Metrics};

/// Comes with a request whose connection has made no admitted call yet.
pub trait Seating: Send + Sync {
    /// False if `limits.connections` is reached.
    fn take_seat(&self) -> bool;
}

pub struct App {
    settings: Settings,
    clients: Clients,
    bodies: Bodies,
    ledger: Ledger,
    store: Arc<Store>,
    metrics: Arc<Metrics>,
    draining: CancellationToken,
    /// Rendered once, so that slow readers share one copy.
    openapi: OnceLock<Bytes>,
}

type Shared = State<Arc<App>>;

impl App {
    pub fn new(
        settings: Settings,
        clients: Clients,
        store: Store,
        metrics: Arc<Metrics>,
        draining: CancellationToken,
    ) -> Self {
        let store = Arc::new(store);
        let ledger = Ledger::new(store.clone(), &settings, metrics.clone(), draining.clone());
        Self {
            bodies: Bodies::new(settings.limits),
            settings,
            clients,
            ledger,
            store,
            metrics,
            draining,
            openapi: OnceLock::new(),
        }
    }
}

pub fn router(app: App) -> Router {
    let mut router = pages().route("/healthz", get(healthz)).route("/readyz", get(readyz));
    for route in &ROUTES {
        let handler = move |State(app): Shared, request: Request| async move {
            let id = request_id(request.headers());
            // Pinned here, or each layer below would hold and move a copy of the future.
            observed(&app, route.path, id, pin!(calls::answer(&app, route, request))).await
        };
        router = router.route(route.path, post(handler));
    }
    router
        .method_not_allowed_fallback(|app, headers| misrouted(app, headers, codes::METHOD_NOT_ALLOWED))
        .fallback(|app, headers| misrouted(app, headers, codes::NOT_FOUND))
        .with_state(Arc::new(app))
}

/// The routes that do not answer in JSON.
fn pages() -> Router<Arc<App>> {
    // The validator would be a call to the outside.
    let docs = Config::new(["../openapi.yaml"]).validator_url("none").use_base_layout();
    let echo_request_id = |request: Request, next: Next| async {
        let id = request_id(request.headers());
        with_request_id(next.run(request).await, id)
    };
    Router::from(SwaggerUi::new("/docs").config(docs))
        .route("/openapi.yaml", get(openapi))
        .route("/console", get(console::page))
        .route("/metrics", get(metrics))
        .route_layer(from_fn(echo_request_id))
}

async fn healthz(State(app): Shared, headers: HeaderMap) -> Response {
    observed(&app, "/healthz", request_id(&headers), async { Ok(Reply::state("alive")) }).await
}

async fn readyz(State(app): Shared, headers: HeaderMap) -> Response {
    let readiness = async {
        if app.draining.is_cancelled() {
            return Err(Problem::from(codes::OVERLOADED).saying("This instance is shutting down. Use another."));
        }
        if !app.store.is_ready().await {
            return Err(
                Problem::from(codes::STORE_UNAVAILABLE).saying("The store does not take writes. The log says why.")
            );
        }
        Ok(Reply::state("ready"))
    };
    observed(&app, "/readyz", request_id(&headers), readiness).await
}

async fn metrics(State(app): Shared) -> impl IntoResponse {
    // Keeps store_up true on an idle instance.
    app.store.probe_all().await.ok();
    ([(CONTENT_TYPE, Metrics::CONTENT_TYPE)], app.metrics.render())
}

async fn openapi(State(app): Shared) -> impl IntoResponse {
    (
        [(CONTENT_TYPE, "application/yaml")],
        app.openapi.get_or_init(|| openapi::yaml(&app.settings.fields).into()).clone(),
    )
}

async fn misrouted(State(app): Shared, headers: HeaderMap, code: Code) -> Response {
    observed(&app, "other", request_id(&headers), async { Err(code.into()) }).await
}
