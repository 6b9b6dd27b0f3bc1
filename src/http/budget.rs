//! All the request and reply bodies in flight share one budget of memory, `limits.buffered_bytes`.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use axum::body::Bytes;

use super::codes::{self, Code};

/// Bodies up to this size are outside the budget, so nothing shuts out an ordinary call.
pub const FREE_BYTES: usize = 1024;
const SMALL_BYTES: usize = 8 * 1024;
const MODEST_BYTES: usize = 128 * 1024;

pub enum Direction {
    Request,
    Reply,
}

pub struct Budget {
    bytes: usize,
    used: Arc<AtomicUsize>,
}

/// Goes back to the budget when it is dropped.
pub struct Share {
    used: Arc<AtomicUsize>,
    bytes: usize,
}

impl Drop for Share {
    fn drop(&mut self) {
        self.used.fetch_sub(self.bytes, Relaxed);
    }
}

struct HeldReply {
    body: Bytes,
    _share: Share,
}

impl AsRef<[u8]> for HeldReply {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}

impl Budget {
    pub fn new(bytes: u32) -> Self {
        Self {
            bytes: bytes as usize,
            used: Arc::default(),
        }
    }

    pub fn empty_share(&self) -> Share {
        Share {
            used: self.used.clone(),
            bytes: 0,
        }
    }

    /// A reply's share is freed once the caller has taken it.
    pub fn hold(&self, body: Bytes) -> Result<Bytes, Code> {
        let mut share = self.empty_share();
        self.grow(&mut share, body.len(), Direction::Reply)?;
        Ok(Bytes::from_owner(HeldReply {
            body,
            _share: share,
        }))
    }

    /// Makes the share large enough for a body of this size.
    pub fn grow(&self, share: &mut Share, size: usize, direction: Direction) -> Result<(), Code> {
        let ceiling = self.ceiling(direction, size);
        // The cap lets a result through that was stored under higher limits.
        let needed = size.saturating_sub(FREE_BYTES).min(ceiling);
        let more = needed.saturating_sub(share.bytes);
        if more > 0 {
            let within_ceiling = |used| Some(used + more).filter(|sum| *sum <= ceiling);
            let taken = self.used.fetch_update(Relaxed, Relaxed, within_ceiling);
            taken.map_err(|_| codes::OVERLOADED)?;
            share.bytes += more;
        }
        Ok(())
    }

    /// How full a body may make the budget. Replies give way to requests, since a complete that is refused
    /// can let work run twice. Larger bodies give way to smaller ones, and small ones may go half as far again.
    fn ceiling(&self, direction: Direction, size: usize) -> usize {
        let eighths = match direction {
            Direction::Reply if size > MODEST_BYTES => 4,
            Direction::Reply if size > SMALL_BYTES => 5,
            Direction::Request if size > MODEST_BYTES => 7,
            Direction::Request if size > SMALL_BYTES => 8,
            Direction::Reply => 10,
            Direction::Request => 12,
        };
        self.bytes / 8 * eighths
    }
}
