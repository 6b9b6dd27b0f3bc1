//! Reads request bodies and holds reply bodies. All the large ones in flight share one memory budget.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use axum::{
    body::{Bytes, HttpBody},
    http::{HeaderMap, header::CONTENT_TYPE},
};
use http_body_util::BodyExt;
use tokio::time::timeout;

use super::outgoing::{codes, problem::Problem};
use crate::settings::Limits;

/// Bodies up to this size are outside the budget, so large ones never shut out ordinary calls.
const FREE_BYTES: usize = 8 * 1024;
const MODEST_BYTES: usize = 128 * 1024;

enum Direction {
    Request,
    Reply,
}

pub struct Bodies {
    limits: Limits,
    used: Arc<AtomicUsize>,
}

/// Bytes, and their share of the budget.
pub struct Held {
    pub bytes: Vec<u8>,
    pub share: Share,
}

/// Goes back to the budget when it is dropped.
pub struct Share {
    used: Arc<AtomicUsize>,
    paid: usize,
}

impl Drop for Share {
    fn drop(&mut self) {
        self.used.fetch_sub(self.paid, Relaxed);
    }
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Bodies {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            used: Arc::default(),
        }
    }

    pub async fn read(
        &self,
        is_json: bool,
        body: impl HttpBody<Data = Bytes>,
    ) -> Result<Held, Problem> {
        self.check_size(body.size_hint().lower())?;
        let read = async {
            let (mut body, mut held) = (pin!(body), self.unpaid(Vec::new()));
            while let Some(frame) = body.frame().await {
                let frame = frame
                    .map_err(|_| Problem::invalid("The body was cut off or badly chunked."))?;
                let Ok(chunk) = frame.into_data() else {
                    continue;
                };
                if !is_json && !chunk.is_empty() {
                    return Err(codes::UNSUPPORTED_MEDIA_TYPE.into());
                }
                self.check_size((held.bytes.len() + chunk.len()) as u64)?;
                held.bytes.extend_from_slice(&chunk);
                // Paid for as it arrives: a slow sender holds no more than it has sent.
                self.pay(&mut held, Direction::Request)?;
            }
            Ok(held)
        };
        timeout(self.limits.body_timeout, read)
            .await
            .map_err(|_| codes::REQUEST_TIMEOUT)?
    }

    /// A reply's share is freed once the caller has taken it.
    pub fn hold(&self, mut bytes: Vec<u8>) -> Result<Bytes, Problem> {
        if bytes.len() <= FREE_BYTES {
            return Ok(bytes.into());
        }
        bytes.shrink_to_fit();
        let mut held = self.unpaid(bytes);
        self.pay(&mut held, Direction::Reply)?;
        Ok(Bytes::from_owner(held))
    }

    fn unpaid(&self, bytes: Vec<u8>) -> Held {
        Held {
            bytes,
            share: Share {
                used: self.used.clone(),
                paid: 0,
            },
        }
    }

    /// Pays for what a body has grown by.
    fn pay(&self, Held { bytes, share }: &mut Held, direction: Direction) -> Result<(), Problem> {
        let ceiling = self.ceiling(direction, bytes.len());
        // The cap lets a result through that was stored under higher limits.
        let more = bytes
            .len()
            .saturating_sub(FREE_BYTES)
            .min(ceiling)
            .saturating_sub(share.paid);
        if more > 0 {
            let within_ceiling = |used| Some(used + more).filter(|sum| *sum <= ceiling);
            self.used
                .fetch_update(Relaxed, Relaxed, within_ceiling)
                .map_err(|_| codes::OVERLOADED)?;
            share.paid += more;
        }
        Ok(())
    }

    /// How full a body may make the budget. Replies give way to requests, since a complete that is refused
    /// can let work run twice. Huge bodies give way to modest ones.
    fn ceiling(&self, direction: Direction, size: usize) -> usize {
        let eighths = match (direction, size <= MODEST_BYTES) {
            (Direction::Reply, false) => 4,
            (Direction::Reply, true) => 5,
            (Direction::Request, false) => 7,
            (Direction::Request, true) => 8,
        };
        self.limits.buffered_bytes as usize / 8 * eighths
    }

    fn check_size(&self, bytes: u64) -> Result<(), Problem> {
        if bytes > self.limits.body_bytes.into() {
            Err(codes::TOO_LARGE.into())
        } else {
            Ok(())
        }
    }
}

pub fn is_labelled_json(headers: &HeaderMap) -> bool {
    let content_type = headers
        .get(CONTENT_TYPE)
        .and_then(|value| value.to_str().ok())
        .unwrap_or_default();
    let media_type = content_type.split(';').next().unwrap_or_default().trim();
    let Some((kind, subtype)) = media_type.split_once('/') else {
        return false;
    };
    // This is `json` for application/json, and for a type such as application/vnd.shop+json.
    let syntax = subtype.rsplit('+').next().unwrap_or_default();
    kind.eq_ignore_ascii_case("application") && syntax.eq_ignore_ascii_case("json")
}
