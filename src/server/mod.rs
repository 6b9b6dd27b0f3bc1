//! Accepts connections within their limit, and drains them on a signal.

mod connection;
mod pace;

use std::{collections::VecDeque, io, net::SocketAddr, sync::Arc, time::Duration};

use axum::Router;
use tokio::{
    net::{TcpListener, TcpSocket},
    signal::unix::{Signal, SignalKind, signal},
    sync::Semaphore,
    task::JoinHandle,
    time::{Instant, sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::{info, warn};

use self::connection::Service;
use crate::{
    settings::{Limits, Settings},
    telemetry::Metrics,
};

const BACKLOG: u32 = 4096;
/// Connections past the limit that are held just long enough to answer a probe or say 503.
const MAX_OVER_LIMIT: usize = 256;
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
const ACCEPT_QUIET_PERIOD: Duration = Duration::from_secs(15);
/// With the defaults, enough for the slowest body and its store call.
const DRAIN_PATIENCE: Duration = Duration::from_secs(15);

pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    terminate: Signal,
    interrupt: Signal,
    limits: Limits,
    shutdown_delay: Duration,
}

impl Server {
    pub fn bind(settings: &Settings) -> Result<Self, String> {
        let wanted = settings.server.listen;
        let bind = || -> io::Result<Self> {
            let socket = if wanted.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
            socket.set_reuseaddr(true)?;
            socket.bind(wanted)?;
            Ok(Self {
                address: socket.local_addr()?,
                listener: socket.listen(BACKLOG)?,
                terminate: signal(SignalKind::terminate())?,
                interrupt: signal(SignalKind::interrupt())?,
                limits: settings.limits,
                shutdown_delay: settings.server.shutdown_delay,
            })
        };
        bind().map_err(|why| {
            format!("cannot listen on {wanted}: {why}; server.listen (IDEMTOKEN__SERVER__LISTEN) sets the address")
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Cancels `draining` on a signal, and returns once the work in flight is answered.
    pub async fn run(self, router: Router, metrics: Arc<Metrics>, draining: CancellationToken) {
        let Self { listener, mut terminate, mut interrupt, limits, shutdown_delay, .. } = self;
        let service = Arc::new(Service::new(router, limits, metrics, draining.clone()));
        let connections = TaskTracker::new();
        let told_to_stop = async {
            // Ctrl-C comes from a terminal, where no load balancer needs time.
            let delay = tokio::select! {
                _ = terminate.recv() => shutdown_delay,
                _ = interrupt.recv() => Duration::ZERO,
            };
            info!("shutting down");
            draining.cancel();
            sleep(delay).await;
        };
        tokio::select! {
            () = accept(listener, &service, &connections, limits) => {}
            () = told_to_stop => {}
        }
        service.close_when_idle();
        connections.close();
        if timeout(DRAIN_PATIENCE, connections.wait()).await.is_err() {
            warn!(connections = connections.len(), "closing connections that did not finish");
        }
    }
}

async fn accept(listener: TcpListener, service: &Arc<Service>, connections: &TaskTracker, limits: Limits) {
    // Some descriptors stay free for the store and for the connections past the limit.
    let descriptors = rlimit::increase_nofile_limit(u64::MAX).map_or(usize::MAX, |limit| limit as usize);
    let allowed = (limits.connections as usize).min(descriptors / 4 * 3);
    if allowed < limits.connections as usize {
        warn!(allowed, "the open-file limit allows fewer connections than limits.connections; raise `ulimit -n`");
    }
    let places = Arc::new(Semaphore::new(allowed));
    let mut over_limit: VecDeque<JoinHandle<()>> = VecDeque::new();
    let mut warned_at: Option<Instant> = None;
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                let place = places.clone().try_acquire_owned().ok();
                let has_place = place.is_some();
                let task = connections.spawn(service.clone().serve(stream, place));
                if !has_place {
                    // The oldest gives way, so that silent connections cannot keep a probe out.
                    over_limit.retain(|task| !task.is_finished());
                    over_limit.push_back(task);
                    if over_limit.len() > MAX_OVER_LIMIT.min(descriptors / 8) {
                        over_limit.pop_front().inspect(JoinHandle::abort);
                    }
                }
            }
            Err(error) => {
                if warned_at.is_none_or(|at| at.elapsed() > ACCEPT_QUIET_PERIOD) {
                    warned_at = Some(Instant::now());
                    warn!(%error, "cannot accept connections for now");
                }
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}
