//! A record as every store keeps it. Redis and PostgreSQL stamp the header themselves, so
//! redis/lua/format.lua and postgres/sql/functions.sql know this layout too.
//!
//! `version: 1 byte | revision: 8 | written_at: 6 | token_expires_at: 6, or zero | body`, big-endian.

use std::ops::Range;

use super::StoreError;

/// Milliseconds: a length of time, or a time on the store's clock counted from 1970.
pub type Millis = u64;

/// Random, because a counter would repeat after an expiry or a failover.
pub type Revision = [u8; 8];

pub const VERSION: u8 = 1;
const REVISION: Range<usize> = 1..9;
const WRITTEN_AT: Range<usize> = 9..15;
pub const TOKEN_EXPIRES_AT: Range<usize> = 15..21;
const HEADER_BYTES: usize = TOKEN_EXPIRES_AT.end;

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
        [
            &[VERSION][..],
            &self.revision,
            &six_bytes(self.written_at),
            &token_expires_at,
            &self.body,
        ]
        .concat()
    }

    pub fn decode(mut bytes: Vec<u8>) -> Result<Self, StoreError> {
        let Some(&header @ [VERSION, ..]) = bytes.first_chunk::<HEADER_BYTES>() else {
            return Err(StoreError::Unreadable);
        };
        bytes.drain(..HEADER_BYTES);
        Ok(Self {
            revision: header[REVISION]
                .try_into()
                .expect("the range has eight bytes"),
            written_at: from_six_bytes(&header[WRITTEN_AT]),
            token_expires_at: Some(from_six_bytes(&header[TOKEN_EXPIRES_AT]))
                .filter(|time| *time > 0),
            body: bytes,
        })
    }
}

pub fn six_bytes(time: Millis) -> [u8; 6] {
    let [_, _, low @ ..] = time.to_be_bytes();
    low
}

fn from_six_bytes(bytes: &[u8]) -> Millis {
    bytes
        .iter()
        .fold(0, |sum, &byte| sum << 8 | Millis::from(byte))
}
