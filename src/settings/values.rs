//! Reads single values. No error quotes the value, which may be a misplaced secret.

use std::{
    net::{SocketAddr, ToSocketAddrs},
    time::Duration,
};

use clap::ValueEnum;
use serde::{Deserialize, Deserializer, de::Error};

/// Keeps every sum of times far inside the 48 bits that are stored.
const LONGEST: Duration = Duration::from_secs(100 * 366 * 86_400);

pub fn duration<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    let parsed = humantime::parse_duration(String::deserialize(from)?.trim()).ok();
    let expected =
        "expected a duration with its unit, such as \"10s\" or \"7d\", of at most 100 years";
    parsed
        .filter(|time| *time <= LONGEST)
        .ok_or_else(|| Error::custom(expected))
}

pub fn period<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    let time = Some(duration(from)?).filter(|time| time.as_millis() > 0);
    time.ok_or_else(|| Error::custom("expected at least \"1ms\""))
}

pub fn optional_period<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    period(from).map(Some)
}

pub fn positive<'de, D: Deserializer<'de>>(from: D) -> Result<u32, D::Error> {
    let number = u32::deserialize(from).ok().filter(|number| *number > 0);
    number.ok_or_else(|| Error::custom("expected a whole number from 1 to 4294967295"))
}

pub fn address<'de, D: Deserializer<'de>>(from: D) -> Result<SocketAddr, D::Error> {
    let found = String::deserialize(from)?
        .trim()
        .to_socket_addrs()
        .into_iter()
        .flatten();
    let preferred = found.min_by_key(SocketAddr::is_ipv6);
    preferred
        .ok_or_else(|| Error::custom("expected an address and a port, such as \"127.0.0.1:8080\""))
}

pub fn level<'de, D: Deserializer<'de>>(from: D) -> Result<tracing::Level, D::Error> {
    let parsed = String::deserialize(from)?.trim().parse();
    parsed.map_err(|_| Error::custom("expected error, warn, info, debug or trace"))
}

/// One of an enum's names, in any case. An error lists them.
pub fn choice<'de, D: Deserializer<'de>, T: ValueEnum>(from: D) -> Result<T, D::Error> {
    T::from_str(String::deserialize(from)?.trim(), true).map_err(|_| {
        let names = T::value_variants().iter().filter_map(T::to_possible_value);
        let names: Vec<_> = names.map(|value| value.get_name().to_owned()).collect();
        let (last, others) = names.split_last().expect("an enum has names");
        Error::custom(format!("expected {} or {last}", others.join(", ")))
    })
}
