//! Holds request and reply bodies within one memory budget.

use std::sync::Arc;

use axum::{
    body::{Body, Bytes, HttpBody},
    http::{HeaderMap, header::CONTENT_TYPE},
};
use http_body_util::BodyExt;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

use super::{codes, problem::Problem};
use crate::settings::Limits;

/// Bodies up to this size are outside the budget, so large ones never shut out ordinary calls.
const FREE_BYTES: usize = 8 * 1024;

pub struct Bodies {
    budget: Arc<Semaphore>,
    limits: Limits,
}

/// Bytes, and their share of the budget until this is dropped.
#[derive(Default)]
pub struct Held {
    pub bytes: Vec<u8>,
    share: Option<OwnedSemaphorePermit>,
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Bodies {
    pub fn new(limits: Limits) -> Self {
        Self { budget: Arc::new(Semaphore::new(limits.buffered_bytes as usize)), limits }
    }

    pub async fn read(&self, headers: &HeaderMap, mut body: Body) -> Result<Held, Problem> {
        self.check_size(body.size_hint().lower())?;
        let is_json = is_labelled_json(headers);
        let read = async {
            let mut held = Held::default();
            while let Some(frame) = body.frame().await {
                let frame = frame.map_err(|_| Problem::invalid("The body was cut off or badly chunked."))?;
                let Ok(chunk) = frame.into_data() else { continue };
                if !is_json && !chunk.is_empty() {
                    return Err(codes::UNSUPPORTED_MEDIA_TYPE.into());
                }
                self.check_size((held.bytes.len() + chunk.len()) as u64)?;
                held.bytes.extend_from_slice(&chunk);
                // Paid for as it arrives: a slow sender holds no more than it has sent.
                self.pay(&mut held)?;
            }
            Ok(held)
        };
        timeout(self.limits.body_timeout, read).await.map_err(|_| codes::REQUEST_TIMEOUT)?
    }

    /// A reply's share is freed once the caller has taken it.
    pub fn hold(&self, bytes: Vec<u8>) -> Result<Bytes, Problem> {
        if bytes.len() <= FREE_BYTES {
            return Ok(bytes.into());
        }
        let mut held = Held { bytes, share: None };
        self.pay(&mut held)?;
        Ok(Bytes::from_owner(held))
    }

    fn pay(&self, held: &mut Held) -> Result<(), Problem> {
        let paid = held.share.as_ref().map_or(0, OwnedSemaphorePermit::num_permits);
        // The cap lets a result through that was stored under higher limits.
        let price = held.bytes.len().saturating_sub(FREE_BYTES).min(self.limits.buffered_bytes as usize);
        if price > paid {
            let more =
                self.budget.clone().try_acquire_many_owned((price - paid) as u32).map_err(|_| codes::OVERLOADED)?;
            match &mut held.share {
                Some(share) => share.merge(more),
                none => *none = Some(more),
            }
        }
        Ok(())
    }

    fn check_size(&self, bytes: u64) -> Result<(), Problem> {
        if bytes > self.limits.body_bytes.into() { Err(codes::TOO_LARGE.into()) } else { Ok(()) }
    }
}

fn is_labelled_json(headers: &HeaderMap) -> bool {
    let label = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
    label.and_then(|label| label.trim().split_once('/')).is_some_and(|(kind, subtype)| {
        kind.eq_ignore_ascii_case("application")
            && subtype.rsplit('+').next().is_some_and(|end| end.eq_ignore_ascii_case("json"))
    })
}
