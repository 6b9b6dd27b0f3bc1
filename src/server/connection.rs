//! Serves one connection until it closes, goes quiet or is drained.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::{
    Router,
    http::{HeaderValue, Request, header::CONNECTION},
};
use futures_util::TryFutureExt;
use http_body_util::BodyExt;
use hyper::{
    body::{Body, Bytes, Incoming},
    server::conn::http1,
    service::{Service as _, service_fn},
};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use socket2::SockRef;
use tokio::{
    io::{self, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use super::{
    lobby::Admission,
    pace::{Pace, Phase},
};
use crate::{
    api::{self, Seating},
    settings::Limits,
    telemetry::{Counted, Metrics},
};

/// Bounds a request's headers, and with them the memory of a connection.
const MAX_BUFFER_BYTES: usize = 16 * 1024;
#[cfg(target_os = "linux")]
const MAX_UNSENT_BYTES: u32 = 16 * 1024;
const LINGER: Duration = Duration::from_secs(2);

pub struct Service {
    router: TowerToHyperService<Router>,
    limits: Limits,
    metrics: Arc<Metrics>,
    draining: CancellationToken,
    closing: CancellationToken,
}

impl Service {
    pub fn new(router: Router, limits: Limits, metrics: Arc<Metrics>, draining: CancellationToken) -> Self {
        Self { router: TowerToHyperService::new(router), limits, metrics, draining, closing: CancellationToken::new() }
    }

    pub fn close_when_idle(&self) {
        self.closing.cancel();
    }

    pub async fn serve(self: Arc<Self>, mut stream: TcpStream, admission: Arc<Admission>) {
        let _counted = Counted::new(&self.metrics.connections);
        stream.set_nodelay(true).ok();
        // The kernel's buffers count against a container's memory, and would take megabytes for a slow reader.
        #[cfg(target_os = "linux")]
        SockRef::from(&stream).set_tcp_notsent_lowat(MAX_UNSENT_BYTES).ok();

        let is_shown_out = tokio::select! {
            biased;
            () = admission.until_shown_out() => true,
            () = self.converse(&mut stream, &admission) => false,
        };
        if is_shown_out {
            // A reset frees those buffers at once.
            SockRef::from(&stream).set_linger(Some(Duration::ZERO)).ok();
        }
    }

    async fn converse(&self, stream: &mut TcpStream, admission: &Arc<Admission>) {
        let pace = Pace::new(self.limits.header_timeout, self.limits.idle_timeout);
        let stalled = self.exchange(stream, &pace, admission).await;

        let farewell = async {
            if stalled == Some(Phase::Headers) {
                stream.write_all(&api::slow_headers_reply()).await?;
            }
            stream.shutdown().await?;
            // Closing on unread bytes resets the connection, which can destroy a refusal on its way.
            io::copy(stream, &mut io::sink()).await
        };
        if stalled != Some(Phase::Idle) {
            timeout(LINGER, farewell).await.ok();
        }
    }

    /// Returns the phase in which the caller stalled, if it did.
    async fn exchange(&self, stream: &mut TcpStream, pace: &Pace, admission: &Arc<Admission>) -> Option<Phase> {
        let answer = service_fn(|mut request: Request<Incoming>| {
            pace.enter(Phase::Answering);
            if !admission.has_seat() {
                request.extensions_mut().insert::<Arc<dyn Seating>>(admission.clone());
            }
            let (request, is_read) = noting_its_end(request);
            self.router.call(request).map_ok(move |mut response| {
                pace.enter(Phase::Idle);
                // An unread body ends the connection. Unless told, a client would send its next call on it.
                if !is_read.load(Relaxed) || self.draining.is_cancelled() {
                    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
                }
                response
            })
        });
        let mut builder = http1::Builder::new();
        builder.max_buf_size(MAX_BUFFER_BYTES).header_read_timeout(None);
        let mut http = pin!(builder.serve_connection(TokioIo::new(pace.watch(stream)), answer));
        tokio::select! {
            biased;
            _ = &mut http => return None,
            phase = pace.stalled() => return Some(phase),
            () = self.closing.cancelled() => {}
        }
        http.as_mut().graceful_shutdown();
        http.await.ok();
        None
    }
}

/// The flag is set once the whole body has been read.
fn noting_its_end(
    request: Request<Incoming>,
) -> (Request<impl Body<Data = Bytes, Error = hyper::Error>>, Arc<AtomicBool>) {
    let is_read = Arc::new(AtomicBool::new(request.body().is_end_stream()));
    let flag = is_read.clone();
    let at_the_end = async move {
        flag.store(true, Relaxed);
        None
    };
    (request.map(|body| body.with_trailers(at_the_end)), is_read)
}
