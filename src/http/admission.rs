//! Who may keep a connection open. A new connection is *pending*. Its first call with a valid key admits it as one
//! of `limits.connections`. When too many are pending, the oldest is closed, so silent or keyless connections
//! never keep a caller or a probe away.

use std::{
    collections::BTreeMap,
    future::poll_fn,
    pin::pin,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::Poll,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use crate::telemetry::{Throttle, warn_of_call};

const MAX_PENDING: usize = 1024;
/// Each connection gets this long to make its call, so the callers of one burst do not push each other out.
const GRACE: Duration = Duration::from_millis(200);
const ROOM_CHECKS: Duration = Duration::from_millis(5);

pub struct Connections {
    permits: Arc<Semaphore>,
    max_pending: usize,
    /// By number, which is the order of arrival.
    pending: Mutex<BTreeMap<u64, Pending>>,
    closing_lines: Throttle,
    limit_lines: Throttle,
}

struct Pending {
    arrived_at: Instant,
    closed: CancellationToken,
}

/// One connection's standing.
pub struct Admission {
    connections: Arc<Connections>,
    number: u64,
    permit: OnceLock<OwnedSemaphorePermit>,
    /// Cancelled once the caller has closed its sending half. It may still read, but nothing tells that from being gone.
    pub caller_left: CancellationToken,
    is_body_read: AtomicBool,
    closed: CancellationToken,
}

/// How a request came. It goes with the request to the extractors.
#[derive(Clone)]
pub struct Arrival {
    pub route: &'static str,
    pub connection: Arc<Admission>,
}

impl Connections {
    pub fn new(wanted: u32) -> Arc<Self> {
        // Some descriptors stay free for the pending ones and for the store.
        let descriptors =
            rlimit::increase_nofile_limit(u64::MAX).map_or(usize::MAX, |limit| limit as usize);
        let allowed = (wanted as usize).min(descriptors / 4 * 3);
        if allowed < wanted as usize {
            warn!(
                allowed,
                "the open-file limit allows fewer connections than limits.connections; raise `ulimit -n`"
            );
        }
        Arc::new(Self {
            permits: Arc::new(Semaphore::new(allowed)),
            max_pending: MAX_PENDING.min(descriptors / 8).max(1),
            pending: Mutex::default(),
            closing_lines: Throttle::default(),
            limit_lines: Throttle::default(),
        })
    }

    /// Waits until there is room for another pending one.
    pub async fn add(self: &Arc<Self>, number: u64) -> Admission {
        while !self.make_room() {
            sleep(ROOM_CHECKS).await;
        }
        let closed = CancellationToken::new();
        self.pending.lock().insert(
            number,
            Pending {
                arrived_at: Instant::now(),
                closed: closed.clone(),
            },
        );
        Admission {
            connections: self.clone(),
            number,
            permit: OnceLock::new(),
            caller_left: CancellationToken::new(),
            is_body_read: false.into(),
            closed,
        }
    }

    fn make_room(&self) -> bool {
        let mut pending = self.pending.lock();
        if pending.len() < self.max_pending {
            return true;
        }
        let Some(oldest) = pending
            .first_entry()
            .filter(|oldest| oldest.get().arrived_at.elapsed() >= GRACE)
        else {
            return false;
        };
        oldest.remove().closed.cancel();
        if self.closing_lines.is_due() {
            warn!(
                most = self.max_pending,
                "too many connections have made no admitted call; closing the oldest"
            );
        }
        true
    }
}

impl Admission {
    fn is_admitted(&self) -> bool {
        self.permit.get().is_some()
    }

    /// That of the request which is being answered.
    pub fn is_body_read(&self) -> bool {
        self.is_body_read.load(Relaxed)
    }

    pub fn note_body_read(&self, is_read: bool) {
        self.is_body_read.store(is_read, Relaxed);
    }

    /// Never ends once it is admitted, and then costs a call nothing.
    pub async fn until_closed(&self) {
        let mut closed = pin!(self.closed.cancelled());
        poll_fn(|context| {
            if self.is_admitted() {
                Poll::Pending
            } else {
                closed.as_mut().poll(context)
            }
        })
        .await
    }

    /// False if `limits.connections` is reached.
    pub fn admit(&self) -> bool {
        if self.is_admitted() {
            return true;
        }
        let Ok(permit) = self.connections.permits.clone().try_acquire_owned() else {
            if self.connections.limit_lines.is_due() {
                warn_of_call!("limits.connections is reached, so calls on new connections get 503");
            }
            return false;
        };
        // A connection that is being closed must not start a call that it cannot answer.
        self.connections
            .pending
            .lock()
            .remove(&self.number)
            .is_some()
            && self.permit.set(permit).is_ok()
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        self.connections.pending.lock().remove(&self.number);
    }
}
