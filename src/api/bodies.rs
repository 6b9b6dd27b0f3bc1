//! Reads request bodies and holds reply bodies, within the limits and the [`Budget`].

use std::sync::Arc;

use axum::{
    body::{Body, Bytes, HttpBody},
    http::{HeaderMap, header::CONTENT_TYPE},
};
use http_body_util::BodyExt;
use tokio::time::timeout;

use super::{
    budget::{Budget, Direction, FREE_BYTES, Share},
    outgoing::{codes, problem::Problem},
};
use crate::settings::Limits;

pub struct Bodies {
    budget: Arc<Budget>,
    limits: Limits,
}

/// Bytes, and their share of the budget until this is dropped.
pub struct Held {
    pub bytes: Vec<u8>,
    pub share: Share,
}

impl Held {
    fn pay(&mut self) -> Result<(), Problem> {
        if self.share.cover(self.bytes.len()) { Ok(()) } else { Err(codes::OVERLOADED.into()) }
    }
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Bodies {
    pub fn new(limits: Limits) -> Self {
        Self { budget: Budget::new(limits.buffered_bytes as usize), limits }
    }

    pub async fn read(&self, is_json: bool, mut body: Body) -> Result<Held, Problem> {
        self.check_size(body.size_hint().lower())?;
        let read = async {
            let mut held = Held { bytes: Vec::new(), share: self.budget.share(Direction::Request) };
            while let Some(frame) = body.frame().await {
                let frame = frame.map_err(|_| Problem::invalid("The body was cut off or badly chunked."))?;
                let Ok(chunk) = frame.into_data() else { continue };
                if !is_json && !chunk.is_empty() {
                    return Err(codes::UNSUPPORTED_MEDIA_TYPE.into());
                }
                self.check_size((held.bytes.len() + chunk.len()) as u64)?;
                held.bytes.extend_from_slice(&chunk);
                // Paid for as it arrives: a slow sender holds no more than it has sent.
                held.pay()?;
            }
            Ok(held)
        };
        timeout(self.limits.body_timeout, read).await.map_err(|_| codes::REQUEST_TIMEOUT)?
    }

    /// A reply's share is freed once the caller has taken it.
    pub fn hold(&self, mut bytes: Vec<u8>) -> Result<Bytes, Problem> {
        if bytes.len() <= FREE_BYTES {
            return Ok(bytes.into());
        }
        bytes.shrink_to_fit();
        let mut held = Held { bytes, share: self.budget.share(Direction::Reply) };
        held.pay()?;
        Ok(Bytes::from_owner(held))
    }

    fn check_size(&self, bytes: u64) -> Result<(), Problem> {
        if bytes > self.limits.body_bytes.into() { Err(codes::TOO_LARGE.into()) } else { Ok(()) }
    }
}

pub fn is_labelled_json(headers: &HeaderMap) -> bool {
    let content_type = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let media_type = content_type.split(';').next().unwrap_or_default().trim();
    let Some((kind, subtype)) = media_type.split_once('/') else { return false };
    // This is `json` for application/json, and for a type such as application/vnd.shop+json.
    let syntax = subtype.rsplit('+').next().unwrap_or_default();
    kind.eq_ignore_ascii_case("application") && syntax.eq_ignore_ascii_case("json")
}
