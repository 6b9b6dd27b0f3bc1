//! Accepts connections within their limit, and drains them on a signal.

mod connection;
mod reader;
mod timeouts;

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use anyhow::anyhow;
use socket2::SockRef;
use tokio::{
    net::{TcpListener, TcpSocket},
    signal::unix::{Signal, SignalKind, signal},
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::{info, warn};

use self::connection::Service;
use super::{admission::Connections, app::App};
use crate::{settings::Settings, telemetry::Throttle};

const BACKLOG: u32 = 4096;
/// For each connection. The kernel's buffers count against a container's memory, and would grow to megabytes. But a
/// sender gets only this much through in each round trip, so a result of 1 MB takes 16 of them.
const MAX_UNREAD_BYTES: u32 = 64 * 1024;
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// With the defaults, enough for the slowest body and its store call.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    terminate: Signal,
    interrupt: Signal,
}

impl Server {
    pub fn bind(settings: &Settings) -> anyhow::Result<Self> {
        let wanted = settings.server.listen;
        let bind = || -> io::Result<Self> {
            let socket = match socket_at(wanted) {
                // Every interface still means something on a machine without IPv6.
                Err(error)
                    if wanted.ip() == Ipv6Addr::UNSPECIFIED
                        && error.kind() != io::ErrorKind::AddrInUse =>
                {
                    socket_at((Ipv4Addr::UNSPECIFIED, wanted.port()).into())?
                }
                socket => socket?,
            };
            Ok(Self {
                address: socket.local_addr()?,
                listener: socket.listen(BACKLOG)?,
                terminate: signal(SignalKind::terminate())?,
                interrupt: signal(SignalKind::interrupt())?,
            })
        };
        bind().map_err(|why| {
            anyhow!("cannot listen on {wanted}: {why}; server.listen (IDEMTOKEN__SERVER__LISTEN) sets the address")
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// None if a signal comes before the work is done.
    pub async fn unless_stopped<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            done = work => Some(done),
            _ = self.terminate.recv() => None,
            _ = self.interrupt.recv() => None,
        }
    }

    /// Cancels `draining` on a signal, and returns once the work in flight is answered.
    pub async fn run(self, app: Arc<App>) {
        let service = Arc::new(Service::new(app.clone()));
        let connections = TaskTracker::new();
        let (limit, delay) = (
            app.settings.limits.connections,
            app.settings.server.shutdown_delay,
        );
        tokio::select! {
            () = accept(self.listener, &service, &connections, limit) => {}
            () = time_to_stop(self.terminate, self.interrupt, delay, &app.draining) => {}
        }
        service.close_when_idle();
        connections.close();
        if timeout(DRAIN_TIMEOUT, connections.wait()).await.is_err() {
            warn!(
                connections = connections.len(),
                "closing connections that did not finish"
            );
        }
    }
}

fn socket_at(address: SocketAddr) -> io::Result<TcpSocket> {
    let socket = if address.is_ipv4() {
        TcpSocket::new_v4()?
    } else {
        TcpSocket::new_v6()?
    };
    if address.ip() == Ipv6Addr::UNSPECIFIED {
        SockRef::from(&socket).set_only_v6(false)?;
    }
    socket.set_reuseaddr(true)?;
    socket.set_recv_buffer_size(MAX_UNREAD_BYTES)?;
    socket.bind(address)?;
    Ok(socket)
}

/// Waits for a signal, starts the draining, and then gives a load balancer time to notice.
async fn time_to_stop(
    mut terminate: Signal,
    mut interrupt: Signal,
    delay: Duration,
    draining: &CancellationToken,
) {
    let delay = tokio::select! {
        _ = terminate.recv() => delay,
        // Ctrl-C comes from a terminal, where there is no load balancer.
        _ = interrupt.recv() => Duration::ZERO,
    };
    info!("shutting down");
    draining.cancel();
    sleep(delay).await;
}

/// Never ends. When it is dropped, the listener closes.
async fn accept(
    listener: TcpListener,
    service: &Arc<Service>,
    connections: &TaskTracker,
    limit: u32,
) {
    let open = Connections::new(limit);
    let failures = Throttle::default();
    for number in 0.. {
        match listener.accept().await {
            Ok((stream, _)) => {
                let admission = Arc::new(open.add(number).await);
                connections.spawn(service.clone().serve(stream, admission));
            }
            Err(error) => {
                if failures.is_due() {
                    warn!(%error, "cannot accept connections for now");
                }
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}
