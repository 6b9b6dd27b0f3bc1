//! Hashes what a JSON value means, however it is written. The hash is frozen. It is SHA-256 over:
//!
//! - `true`, `false` or `null`: the word.
//! - A string: `"`, then its UTF-8 with escapes resolved. A lone surrogate takes three bytes.
//! - A number: `#`, then [`Number::canonical`], so 2.50 is `#25e-1`. If its exponent does not fit 32 bits, its own text.
//! - An array: `[`, then each element's hash.
//! - An object: `{`, then each member's name's hash and value's hash, stably sorted by the name's hash.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use super::Number;

type Hash = [u8; 32];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint(Hash);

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
    /// Hashes the next value. None if it is nested too deep.
    fn value(&mut self, depth_left: usize) -> Option<Hash> {
        let hasher = if self.take('[') {
            self.array(depth_left.checked_sub(1)?)?
        } else if self.take('{') {
            self.object(depth_left.checked_sub(1)?)?
        } else if self.rest.starts_with('"') {
            Sha256::new_with_prefix("\"").chain_update(self.scalar::<ByteBuf>()?)
        } else {
            self.number_or_word()?
        };
        Some(hasher.finalize().into())
    }

    fn array(&mut self, depth_left: usize) -> Option<Sha256> {
        let mut hasher = Sha256::new_with_prefix("[");
        while !self.take(']') {
            hasher.update(self.value(depth_left)?);
        }
        Some(hasher)
    }

    fn object(&mut self, depth_left: usize) -> Option<Sha256> {
        let mut members = Vec::new();
        while !self.take('}') {
            let name = self.value(depth_left)?;
            let value = self.value(depth_left)?;
            members.push((name, value));
        }
        // The sort is stable, so the values of a repeated name keep their order.
        members.sort_by_key(|(name, _)| *name);
        let mut hasher = Sha256::new_with_prefix("{");
        for (name, value) in members {
            hasher.update(name);
            hasher.update(value);
        }
        Some(hasher)
    }

    /// The words are `true`, `false` and `null`.
    fn number_or_word(&mut self) -> Option<Sha256> {
        let text = self.scalar::<&RawValue>()?.get();
        Some(match Number::parse(text) {
            Some(number) => Sha256::new_with_prefix("#").chain_update(number.canonical()),
            None => Sha256::new_with_prefix(text),
        })
    }

    /// Skips spacing and separators. Then it takes `bracket` if that is next, and says whether it did.
    fn take(&mut self, bracket: char) -> bool {
        self.rest = self
            .rest
            .trim_start_matches([' ', '\t', '\r', '\n', ',', ':']);
        let Some(after_bracket) = self.rest.strip_prefix(bracket) else {
            return false;
        };
        self.rest = after_bracket;
        true
    }

    /// Lets serde_json read the next string, number or word, and steps past it.
    fn scalar<T: Deserialize<'a>>(&mut self) -> Option<T> {
        let mut values = serde_json::Deserializer::from_str(self.rest).into_iter();
        let value = values.next()?.ok();
        self.rest = &self.rest[values.byte_offset()..];
        value
    }
}
