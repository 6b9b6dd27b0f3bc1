//! The fields of the request bodies. Their comments and examples go into openapi.yaml, and checks.rs has their limits.

use serde::{Deserialize, Deserializer, de::Error};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::{names, time};
use crate::{
    ledger::{self, Number},
    store::Millis,
};

/// The operation, such as `checkout`.
#[derive(Deserialize, ToSchema)]
#[schema(example = "checkout")]
pub struct Scope(#[serde(deserialize_with = "text")] pub String);

/// The user or cart; only the same subject finds the record. `42` equals `"42"`.
#[derive(Deserialize, ToSchema)]
#[schema(example = "42")]
pub struct Subject(#[serde(deserialize_with = "text_or_integer")] pub String);

/// As issued; dashes and upper case make no difference. A malformed or empty one is an unknown token.
#[derive(Deserialize, ToSchema)]
#[schema(value_type = String, example = "9f1c0a6e5b7d4c2e8a3f6b1d0e9c7a54")]
pub struct Token(#[serde(deserialize_with = "token")] pub Option<ledger::Token>);

/// The caller's own serial number or `Idempotency-Key`. It is compared exactly. A missing value as a program prints it,
/// such as `undefined`, is refused, and so is an id that a float has rounded.
#[derive(Deserialize, ToSchema)]
#[schema(example = "order-20417")]
pub struct Key(#[serde(deserialize_with = "text_or_integer")] pub String);

/// How long the token lives if it is not used.
#[derive(Deserialize, ToSchema)]
#[schema(example = 1800)]
pub struct TtlSeconds(#[serde(deserialize_with = "integer")] pub i64);

/// Unused tokens kept for this scope and subject; the oldest go first. No cap without a subject.
#[derive(Deserialize, ToSchema)]
#[schema(example = 32)]
pub struct MaxLive(#[serde(deserialize_with = "integer")] pub i64);

// It has no example: all who copied one would share their grants.
/// A fresh random id for one run of the work, such as a new UUID, made outside the retry loop. Never a counter, a
/// constant, the token or the key. Resend it when a reply is lost, and the same grant comes back. If it is left out,
/// the service makes one.
#[derive(Deserialize, ToSchema)]
pub struct NewAttempt(#[serde(deserialize_with = "text")] pub String);

/// The `attempt` in the grant's reply.
#[derive(Deserialize, ToSchema)]
#[schema(example = "5d0b…")]
pub struct Attempt(#[serde(deserialize_with = "text")] pub String);

/// What the request asks for: any JSON, nested at most 128 deep. Only its hash is kept. Key order, spacing and
/// escapes make no difference, and `1.0` equals `1`.
#[derive(Deserialize, ToSchema)]
#[schema(value_type = Value)]
pub struct Fingerprint(#[serde(deserialize_with = "fingerprint")] pub ledger::Fingerprint);

/// After this long without complete, release or a repeat of the call, another attempt may take over. Without it,
/// nobody takes over.
#[derive(Deserialize, ToSchema)]
#[schema(example = 60)]
pub struct LeaseSeconds(#[serde(deserialize_with = "integer")] pub i64);

/// The longest that your work can take. If the store may have lost this key's record, the claim gets 409 until this
/// long after the loss, and then one attempt is granted with `takeover`. It sets no lease, and needs `first_sent_at`.
/// Send it only if you look for the order after a takeover.
#[derive(Deserialize, ToSchema)]
pub struct RecoverAfterSeconds(#[serde(deserialize_with = "integer")] pub i64);

/// While another attempt holds the grant, wait this long for it to end or lapse.
#[derive(Deserialize, ToSchema)]
#[schema(example = 2000)]
pub struct WaitMs(#[serde(deserialize_with = "integer")] pub i64);

/// A time no later than the operation's first try, such as when the cart was made. It comes from a server's clock, and is
/// the same with every try. Send Unix seconds or milliseconds, or text with an offset or UTC. With it, a key that the
/// store may have forgotten is never granted in silence. A store that can lose writes takes no new key without it.
/// If it is up to 5 seconds ahead of the store's clock, the call waits for that.
#[derive(Deserialize, ToSchema)]
#[schema(value_type = String, format = DateTime)]
pub struct FirstSentAt(#[serde(deserialize_with = "time")] pub Millis);

/// Any JSON. Duplicates get it back byte for byte.
#[derive(Deserialize, ToSchema)]
#[schema(value_type = Value)]
pub struct WorkResult(pub Box<RawValue>);

/// `completed` replaces the result, or erases it if none is sent. `released` lets the work run again.
#[derive(Deserialize, ToSchema)]
#[schema(example = "completed")]
pub struct NewState(#[serde(deserialize_with = "text")] pub String);

/// Only grants that were made at least this long ago.
#[derive(Deserialize, ToSchema)]
#[schema(example = 900)]
pub struct OlderThanSeconds(#[serde(deserialize_with = "integer")] pub i64);

/// The most grants on one page.
#[derive(Deserialize, ToSchema)]
#[schema(example = 100)]
pub struct Limit(#[serde(deserialize_with = "integer")] pub i64);

/// The `next_cursor` of the page before. Send the same filters with it.
#[derive(Deserialize, ToSchema)]
pub struct Cursor(#[serde(deserialize_with = "text")] pub String);

/// Converts a value's own text. serde's types would round a number, and quote the value in their errors.
fn read<'de, D: Deserializer<'de>, T>(
    from: D,
    convert: impl Fn(&RawValue) -> Result<T, &'static str>,
) -> Result<T, D::Error> {
    let json = <&RawValue>::deserialize(from)?;
    if json.get() == "null" {
        return Err(Error::custom("it is required"));
    }
    convert(json).map_err(Error::custom)
}

/// The body's one parse has checked the value, so only a string with an escape is read again.
fn string_in(json: &RawValue) -> Option<String> {
    let inside = json.get().strip_prefix('"')?.strip_suffix('"')?;
    match inside.as_bytes().contains(&b'\\') {
        true => serde_json::from_str(json.get()).ok(),
        false => Some(inside.into()),
    }
}

fn integer_in(json: &RawValue) -> Option<i128> {
    Number::parse(json.get())?.integer()
}

fn text<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    read(from, |json| string_in(json).ok_or("it must be a string"))
}

fn text_or_integer<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    read(from, |json| match integer_in(json) {
        Some(integer) if names::is_a_rounded_number(json.get(), integer) => Err(names::ROUNDED),
        Some(integer) => Ok(integer.to_string()),
        None => string_in(json).ok_or("it must be a string or a 64-bit integer"),
    })
}

fn integer<'de, D: Deserializer<'de>>(from: D) -> Result<i64, D::Error> {
    read(from, |json| match integer_in(json) {
        Some(integer) => Ok(integer.try_into().unwrap_or(i64::MAX)),
        None if string_in(json).is_some() => {
            Err("it must be an integer, and not a string; remove its quotes")
        }
        None => Err("it must be an integer"),
    })
}

/// It comes from a browser, so any string will do, even one that is not Unicode.
fn token<'de, D: Deserializer<'de>>(from: D) -> Result<Option<ledger::Token>, D::Error> {
    read(from, |json| match json.get().starts_with('"') {
        true => Ok(string_in(json).and_then(|text| ledger::Token::parse(&text))),
        false => Err("it must be a string"),
    })
}

fn fingerprint<'de, D: Deserializer<'de>>(from: D) -> Result<ledger::Fingerprint, D::Error> {
    read(from, |json| {
        ledger::Fingerprint::of(json).ok_or("it is nested over 128 deep")
    })
}

fn time<'de, D: Deserializer<'de>>(from: D) -> Result<Millis, D::Error> {
    read(from, |json| {
        time::parse(string_in(json).as_deref().unwrap_or(json.get()))
    })
}
