//! Serves one connection until it closes, goes quiet or is drained.

use std::{convert::Infallible, pin::pin, sync::Arc, time::Duration};

use axum::{
    Router,
    http::{HeaderValue, Request, header::CONNECTION},
    response::Response,
};
use futures_util::FutureExt;
use hyper::{
    body::{Body, Incoming},
    server::conn::http1,
    service::{Service as _, service_fn},
};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use socket2::SockRef;
use tokio::{
    io::{self, AsyncWriteExt, BufWriter},
    net::TcpStream,
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use super::{
    reader::Reader,
    timeouts::{Phase, Timeouts},
};
use crate::{
    http::{
        admission::{Admission, Arrival},
        app::App,
        codes,
        observe::{OTHER, observe},
        problem::Problem,
        reply::{PROBLEM_JSON, Reply},
        routes::router,
    },
    telemetry::{Counted, Trace},
};

/// Bounds a request's headers, and with them the memory of a connection.
const MAX_BUFFER_BYTES: usize = 16 * 1024;
#[cfg(target_os = "linux")]
const MAX_UNSENT_BYTES: u32 = 4 * 1024;
const LINGER: Duration = Duration::from_secs(2);

pub struct Service {
    app: Arc<App>,
    router: TowerToHyperService<Router>,
    paths: Vec<&'static str>,
    closing: CancellationToken,
}

impl Service {
    pub fn new(app: Arc<App>) -> Self {
        let (router, paths) = router(app.clone());
        Self {
            router: TowerToHyperService::new(router),
            paths,
            app,
            closing: CancellationToken::new(),
        }
    }

    pub fn close_when_idle(&self) {
        self.closing.cancel();
    }

    pub async fn serve(self: Arc<Self>, mut stream: TcpStream, admission: Arc<Admission>) {
        let _counted = Counted::new(&self.app.metrics.connections);
        stream.set_nodelay(true).ok();
        // The kernel's buffers count against a container's memory, and would take megabytes for a slow reader.
        #[cfg(target_os = "linux")]
        SockRef::from(&stream)
            .set_tcp_notsent_lowat(MAX_UNSENT_BYTES)
            .ok();

        let must_close = tokio::select! {
            biased;
            () = admission.until_closed() => true,
            () = self.serve_and_close(&mut stream, &admission) => false,
        };
        if must_close {
            // A reset frees those buffers at once.
            SockRef::from(&stream).set_linger(Some(Duration::ZERO)).ok();
        }
    }

    async fn serve_and_close(&self, stream: &mut TcpStream, admission: &Arc<Admission>) {
        let limits = &self.app.settings.limits;
        let timeouts = Timeouts::new(limits.header_timeout, limits.idle_timeout);
        let stalled = self.serve_requests(stream, &timeouts, admission).await;

        let closing = async {
            if stalled == Some(Phase::Headers) {
                stream.write_all(&slow_headers_reply()).await?;
            }
            stream.shutdown().await?;
            // Closing on unread bytes resets the connection, which can destroy a refusal on its way.
            io::copy(stream, &mut io::sink()).await
        };
        if stalled != Some(Phase::Idle) {
            timeout(LINGER, closing).await.ok();
        }
    }

    /// Returns the phase in which the caller stalled, if it did.
    async fn serve_requests(
        &self,
        stream: &mut TcpStream,
        timeouts: &Timeouts,
        admission: &Arc<Admission>,
    ) -> Option<Phase> {
        let (reader, writer) = stream.split();
        let reader = Reader::new(reader, timeouts, &admission.caller_left);
        // Boxed, so that an idle connection does not carry a request's state.
        let answer = service_fn(|request| {
            self.answer(request, timeouts, admission)
                .map(Ok::<_, Infallible>)
                .boxed()
        });
        let mut builder = http1::Builder::new();
        builder
            .max_buf_size(MAX_BUFFER_BYTES)
            .header_read_timeout(None)
            // A call that has reached the store is finished, logged and answered, even if its caller has left.
            .half_close(true);
        // One plain send of a small reply costs the kernel less than a vectored write.
        let io = TokioIo::new(io::join(&reader, BufWriter::with_capacity(1024, writer)));
        let mut http = pin!(builder.serve_connection(io, answer));
        tokio::select! {
            biased;
            _ = &mut http => return None,
            phase = timeouts.stalled() => return Some(phase),
            () = reader.watch_for_the_end() => {}
            () = self.closing.cancelled() => {}
        }
        http.as_mut().graceful_shutdown();
        tokio::select! {
            biased;
            _ = http => {}
            () = reader.watch_for_the_end() => {}
        }
        None
    }

    async fn answer(
        &self,
        mut request: Request<Incoming>,
        timeouts: &Timeouts,
        admission: &Arc<Admission>,
    ) -> Response {
        timeouts.enter(Phase::Answering);
        let route = self
            .paths
            .iter()
            .find(|path| **path == request.uri().path());
        let (route, trace) = (
            route.map_or(OTHER, |path| path),
            Trace::of(request.headers()),
        );
        admission.note_body_read(request.body().is_end_stream());
        request.extensions_mut().insert(Arrival {
            route,
            connection: admission.clone(),
        });
        let answer = self.router.call(request).map(|Ok(response)| response);
        let mut response = observe(&self.app, route, trace, answer).await;
        timeouts.enter(Phase::Idle);
        // An unread body ends the connection. Unless told, a client would send its next call on it.
        if !admission.is_body_read() || self.app.draining.is_cancelled() {
            response
                .headers_mut()
                .insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }
}

/// The whole reply to headers that came too slowly, when there is no request to answer.
fn slow_headers_reply() -> Vec<u8> {
    let Reply { status, json, .. } = Problem::from(codes::REQUEST_TIMEOUT).into();
    let length = json.len();
    let head = format!(
        "HTTP/1.1 {status}\r\ncontent-type: {PROBLEM_JSON}\r\ncontent-length: {length}\r\nconnection: close\r\n\r\n"
    );
    [head.into_bytes(), json].concat()
}
