//! Hashes what a JSON value means, however it is written. The hash is frozen; docs/format.md defines it.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use super::Number;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint([u8; 32]);

impl Fingerprint {
    pub const MAX_DEPTH: usize = 128;

    /// None if it is nested deeper than `MAX_DEPTH`.
    pub fn of(json: &RawValue) -> Option<Self> {
        Walk { rest: json.get() }.value(Self::MAX_DEPTH).map(Self)
    }
}

/// Steps through text that is known to be valid JSON. `serde_json::Value` would round numbers, and
/// refuse the lone surrogate that JavaScript sends for half an emoji.
struct Walk<'a> {
    rest: &'a str,
}

impl<'a> Walk<'a> {
    fn value(&mut self, depth_left: usize) -> Option<[u8; 32]> {
        let hash = if self.take('[') {
            let (mut hash, depth_left) = (Sha256::new_with_prefix("["), depth_left.checked_sub(1)?);
            while !self.take(']') {
                hash.update(self.value(depth_left)?);
            }
            hash
        } else if self.take('{') {
            let (mut members, depth_left) = (Vec::new(), depth_left.checked_sub(1)?);
            while !self.take('}') {
                members.push([self.value(depth_left)?, self.value(depth_left)?]);
            }
            members.sort_by_key(|[name, _]| *name);
            Sha256::new_with_prefix("{").chain_update(members.as_flattened().as_flattened())
        } else if self.rest.starts_with('"') {
            Sha256::new_with_prefix("\"").chain_update(self.scalar::<ByteBuf>()?)
        } else {
            let text = self.scalar::<&RawValue>()?.get();
            match Number::parse(text) {
                Some(number) => Sha256::new_with_prefix("#").chain_update(number.canonical()),
                None => Sha256::new_with_prefix(text),
            }
        };
        Some(hash.finalize().into())
    }

    /// Skips spacing and separators, then takes `bracket` if it is next.
    fn take(&mut self, bracket: char) -> bool {
        self.rest = self.rest.trim_start_matches([' ', '\t', '\r', '\n', ',', ':']);
        self.rest.strip_prefix(bracket).map(|rest| self.rest = rest).is_some()
    }

    fn scalar<T: Deserialize<'a>>(&mut self) -> Option<T> {
        let mut values = serde_json::Deserializer::from_str(self.rest).into_iter();
        let value = values.next()?.ok();
        self.rest = &self.rest[values.byte_offset()..];
        value
    }
}
