//! The HTTP API: the only part that knows routes, fields and status codes.
//!
//! A POST on one of the [`routes`] goes to the [`handler`]. It reads the request with [`incoming`], asks
//! the ledger, and answers with [`outgoing`].

mod bodies;
mod budget;
mod cursor;
mod handler;
mod incoming;
mod observe;
mod outgoing;
mod pages;
mod routes;
mod trace;

use std::{
    pin::pin,
    sync::{Arc, OnceLock},
};

use axum::{
    Router,
    body::Bytes,
    extract::{Request, State},
    http::HeaderMap,
    response::Response,
    routing::{get, post},
};
use tokio_util::sync::CancellationToken;

pub use incoming::auth::Clients;
pub use outgoing::response::slow_headers_reply;

use self::{
    bodies::Bodies,
    observe::observed,
    outgoing::{
        codes::{self, Code},
        problem::Problem,
        reply::Reply,
    },
    routes::ROUTES,
    trace::Trace,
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
    let mut router = pages::router().route("/healthz", get(healthz)).route("/readyz", get(readyz));
    for route in &ROUTES {
        let answer = move |State(app): Shared, request: Request| async move {
            let trace = Trace::of(request.headers());
            // Pinned here, or each layer below would hold and move a copy of the future.
            observed(&app, route.path, trace, pin!(handler::answer(&app, route, request))).await
        };
        router = router.route(route.path, post(answer));
    }
    router
        .method_not_allowed_fallback(|app, headers| misrouted(app, headers, codes::METHOD_NOT_ALLOWED))
        .fallback(|app, headers| misrouted(app, headers, codes::NOT_FOUND))
        .with_state(Arc::new(app))
}

async fn healthz(State(app): Shared, headers: HeaderMap) -> Response {
    observed(&app, "/healthz", Trace::of(&headers), async { Ok(Reply::state("alive")) }).await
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
    observed(&app, "/readyz", Trace::of(&headers), readiness).await
}

async fn misrouted(State(app): Shared, headers: HeaderMap, code: Code) -> Response {
    observed(&app, "other", Trace::of(&headers), async { Err(code.into()) }).await
}
