//! Who may keep a connection open. A new connection is a *guest*. Its first call with a valid key gives it one of
//! the `limits.connections` seats. When there are too many guests, the oldest is shown out, so silent or
//! keyless connections never keep a caller or a probe away.

use std::{
    collections::BTreeMap,
    future::poll_fn,
    pin::pin,
    sync::{Arc, OnceLock},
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

use crate::telemetry::Throttle;

const MAX_GUESTS: usize = 1024;
/// Every guest gets this long to make its call, so the callers of one burst do not push each other out.
const GRACE: Duration = Duration::from_millis(200);
const GRACE_CHECKS: Duration = Duration::from_millis(5);

pub struct Lobby {
    seats: Arc<Semaphore>,
    max_guests: usize,
    /// By number, which is the order of arrival.
    guests: Mutex<BTreeMap<u64, Guest>>,
    crowding: Throttle,
    lack_of_seats: Throttle,
}

struct Guest {
    arrived_at: Instant,
    shown_out: CancellationToken,
}

/// One connection's standing.
pub struct Admission {
    lobby: Arc<Lobby>,
    number: u64,
    seat: OnceLock<OwnedSemaphorePermit>,
    shown_out: CancellationToken,
}

impl Lobby {
    pub fn new(wanted_seats: u32) -> Arc<Self> {
        // Some descriptors stay free for the guests and for the store.
        let descriptors =
            rlimit::increase_nofile_limit(u64::MAX).map_or(usize::MAX, |limit| limit as usize);
        let allowed = (wanted_seats as usize).min(descriptors / 4 * 3);
        if allowed < wanted_seats as usize {
            warn!(
                allowed,
                "the open-file limit allows fewer connections than limits.connections; raise `ulimit -n`"
            );
        }
        Arc::new(Self {
            seats: Arc::new(Semaphore::new(allowed)),
            max_guests: MAX_GUESTS.min(descriptors / 8).max(1),
            guests: Mutex::default(),
            crowding: Throttle::default(),
            lack_of_seats: Throttle::default(),
        })
    }

    /// Waits until there is room for another guest.
    pub async fn enter(self: &Arc<Self>, number: u64) -> Admission {
        while !self.make_room() {
            sleep(GRACE_CHECKS).await;
        }
        let shown_out = CancellationToken::new();
        self.guests.lock().insert(
            number,
            Guest {
                arrived_at: Instant::now(),
                shown_out: shown_out.clone(),
            },
        );
        Admission {
            lobby: self.clone(),
            number,
            seat: OnceLock::new(),
            shown_out,
        }
    }

    fn make_room(&self) -> bool {
        let mut guests = self.guests.lock();
        if guests.len() < self.max_guests {
            return true;
        }
        let Some(oldest) = guests
            .first_entry()
            .filter(|oldest| oldest.get().arrived_at.elapsed() >= GRACE)
        else {
            return false;
        };
        oldest.remove().shown_out.cancel();
        if self.crowding.is_due() {
            warn!(
                most = self.max_guests,
                "too many connections have made no admitted call; closing the oldest"
            );
        }
        true
    }
}

impl Admission {
    pub fn has_seat(&self) -> bool {
        self.seat.get().is_some()
    }

    /// Never ends once there is a seat, and then costs a call nothing.
    pub async fn until_shown_out(&self) {
        let mut shown_out = pin!(self.shown_out.cancelled());
        poll_fn(|context| {
            if self.has_seat() {
                Poll::Pending
            } else {
                shown_out.as_mut().poll(context)
            }
        })
        .await
    }

    /// False if `limits.connections` is reached.
    pub fn take_seat(&self) -> bool {
        let Ok(seat) = self.lobby.seats.clone().try_acquire_owned() else {
            if self.lobby.lack_of_seats.is_due() {
                warn!("limits.connections is reached, so calls on new connections get 503");
            }
            return false;
        };
        // A guest that has just been shown out must not start a call that it cannot answer.
        self.lobby.guests.lock().remove(&self.number).is_some() && self.seat.set(seat).is_ok()
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        self.lobby.guests.lock().remove(&self.number);
    }
}
