//! A record as both stores keep it. redis/lua/format.lua is the same layout for Redis's side.
//!
//! `version: 1 byte | revision: 8 | written_at: 6 | token_expires_at: 6, or zero | body`, big-endian.

use super::{Millis, Revision, StoreError};

const VERSION: u8 = 1;
const HEADER_BYTES: usize = 21;

#[derive(Clone, PartialEq)]
pub struct Entry {
    pub revision: Revision,
    pub written_at: Millis,
    pub token_expires_at: Option<Millis>,
    pub body: Vec<u8>,
}

impl Entry {
    pub fn encode(&self) -> Vec<u8> {
        let token_expires_at = six_bytes(self.token_expires_at.unwrap_or(0));
        [&[VERSION][..], &self.revision, &six_bytes(self.written_at), &token_expires_at, &self.body].concat()
    }

    pub fn decode(mut bytes: Vec<u8>) -> Result<Self, StoreError> {
        let Some(&header @ [VERSION, ..]) = bytes.first_chunk::<HEADER_BYTES>() else {
            return Err(StoreError::Unreadable);
        };
        let time = |at: usize| header[at..at + 6].iter().fold(0, |sum, &byte| sum << 8 | Millis::from(byte));
        bytes.drain(..HEADER_BYTES);
        Ok(Self {
            revision: std::array::from_fn(|index| header[1 + index]),
            written_at: time(9),
            token_expires_at: Some(time(15)).filter(|time| *time > 0),
            body: bytes,
        })
    }
}

pub fn six_bytes(time: Millis) -> [u8; 6] {
    let [_, _, low @ ..] = time.to_be_bytes();
    low
}
