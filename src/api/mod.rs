//! The HTTP API: the only part that knows routes, fields and status codes.
//!
//! A POST on one of the [`routes`] goes to the [`handler`]. It reads the request with [`incoming`], asks
//! the ledger, and answers with [`outgoing`].

mod bodies;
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
    body::{Body, Bytes, HttpBody},
    extract::State,
    http::{HeaderMap, Method, Request, header::ALLOW},
    response::Response,
    routing::{any, get},
};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use tokio_util::sync::CancellationToken;

pub use incoming::auth::Clients;
pub use outgoing::{codes::first_sent_at_required, response::slow_headers_reply};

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
use crate::{
    ledger::{Ledger, Memories},
    settings::Settings,
    store::Store,
    telemetry::Metrics,
};

pub struct Api {
    app: Arc<App>,
    /// For all that is not a call: pages, probes and wrong addresses.
    router: TowerToHyperService<Router>,
}

struct App {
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

impl Api {
    pub fn new(
        settings: Settings,
        clients: Clients,
        store: Arc<Store>,
        memories: Memories,
        metrics: Arc<Metrics>,
        draining: CancellationToken,
    ) -> Self {
        let ledger = Ledger::new(
            store.clone(),
            memories,
            &settings,
            metrics.clone(),
            draining.clone(),
        );
        let bodies = Bodies::new(settings.limits);
        let app = Arc::new(App {
            settings,
            clients,
            bodies,
            ledger,
            store,
            metrics,
            draining,
            openapi: OnceLock::new(),
        });
        Self {
            router: TowerToHyperService::new(router().with_state(app.clone())),
            app,
        }
    }

    /// A call goes straight to its handler, since the router would make it dearer.
    /// `take_seat` is false if `limits.connections` leaves no room for this connection.
    pub async fn answer(
        &self,
        request: Request<impl HttpBody<Data = Bytes>>,
        take_seat: impl Fn() -> bool,
    ) -> Response {
        let is_post = request.method() == Method::POST;
        let Some(route) = ROUTES
            .iter()
            .find(|route| is_post && route.path == request.uri().path())
        else {
            let Ok(response) = self.router.call(request.map(|_| Body::empty())).await;
            return response;
        };
        let trace = Trace::of(request.headers());
        // Pinned here, or each layer below would hold and move a copy of the future.
        observed(
            &self.app,
            route.path,
            trace,
            pin!(handler::answer(&self.app, route, request, take_seat)),
        )
        .await
    }
}

fn router() -> Router<Arc<App>> {
    let wrong_method = |app, headers| misrouted(app, headers, codes::METHOD_NOT_ALLOWED);
    let mut router = pages::router()
        .route("/healthz", get(healthz))
        .route("/readyz", get(readyz));
    for route in &ROUTES {
        let only_post = move |app, headers| async move {
            ([(ALLOW, "POST")], wrong_method(app, headers).await)
        };
        router = router.route(route.path, any(only_post));
    }
    router
        .method_not_allowed_fallback(wrong_method)
        .fallback(|app, headers| misrouted(app, headers, codes::NOT_FOUND))
}

async fn healthz(State(app): Shared, headers: HeaderMap) -> Response {
    observed(&app, "/healthz", Trace::of(&headers), async {
        Ok(Reply::state("alive"))
    })
    .await
}

async fn readyz(State(app): Shared, headers: HeaderMap) -> Response {
    let readiness = async {
        if app.draining.is_cancelled() {
            return Err(Problem::from(codes::OVERLOADED)
                .saying("This instance is shutting down. Use another."));
        }
        if !app.store.is_ready().await {
            return Err(Problem::from(codes::STORE_UNAVAILABLE)
                .saying("The store does not take writes. The log says why."));
        }
        Ok(Reply::state("ready"))
    };
    observed(&app, "/readyz", Trace::of(&headers), readiness).await
}

async fn misrouted(State(app): Shared, headers: HeaderMap, code: Code) -> Response {
    observed(&app, "other", Trace::of(&headers), async {
        Err(code.into())
    })
    .await
}
