//! Serves one connection until it closes, goes quiet or is drained.

use std::{
    convert::Infallible,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::{
    http::{HeaderValue, Request, header::CONNECTION},
    response::Response,
};
use futures_util::FutureExt;
use http_body_util::BodyExt;
use hyper::{
    body::{Body, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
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
    api::{self, Api},
    settings::Limits,
    telemetry::{Counted, Metrics},
};

/// Bounds a request's headers, and with them the memory of a connection.
const MAX_BUFFER_BYTES: usize = 16 * 1024;
#[cfg(target_os = "linux")]
const MAX_UNSENT_BYTES: u32 = 16 * 1024;
const LINGER: Duration = Duration::from_secs(2);

pub struct Service {
    api: Api,
    limits: Limits,
    metrics: Arc<Metrics>,
    draining: CancellationToken,
    closing: CancellationToken,
}

impl Service {
    pub fn new(
        api: Api,
        limits: Limits,
        metrics: Arc<Metrics>,
        draining: CancellationToken,
    ) -> Self {
        Self {
            api,
            limits,
            metrics,
            draining,
            closing: CancellationToken::new(),
        }
    }

    pub fn close_when_idle(&self) {
        self.closing.cancel();
    }

    pub async fn serve(self: Arc<Self>, mut stream: TcpStream, admission: Admission) {
        let _counted = Counted::new(&self.metrics.connections);
        stream.set_nodelay(true).ok();
        // The kernel's buffers count against a container's memory, and would take megabytes for a slow reader.
        #[cfg(target_os = "linux")]
        SockRef::from(&stream)
            .set_tcp_notsent_lowat(MAX_UNSENT_BYTES)
            .ok();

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

    async fn converse(&self, stream: &mut TcpStream, admission: &Admission) {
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
    async fn exchange(
        &self,
        stream: &mut TcpStream,
        pace: &Pace,
        admission: &Admission,
    ) -> Option<Phase> {
        // Boxed, so that an idle connection does not carry a request's state.
        let answer = service_fn(|request| {
            self.answer(request, pace, admission)
                .map(Ok::<_, Infallible>)
                .boxed()
        });
        let mut builder = http1::Builder::new();
        builder
            .max_buf_size(MAX_BUFFER_BYTES)
            .header_read_timeout(None);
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

    async fn answer(
        &self,
        request: Request<Incoming>,
        pace: &Pace,
        admission: &Admission,
    ) -> Response {
        pace.enter(Phase::Answering);
        let is_read = AtomicBool::new(request.body().is_end_stream());
        let at_the_end = async {
            is_read.store(true, Relaxed);
            None
        };
        let request = request.map(|body| body.with_trailers(at_the_end));
        let mut response = self
            .api
            .answer(request, || admission.has_seat() || admission.take_seat())
            .await;
        pace.enter(Phase::Idle);
        // An unread body ends the connection. Unless told, a client would send its next call on it.
        if !is_read.load(Relaxed) || self.draining.is_cancelled() {
            response
                .headers_mut()
                .insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }
}
