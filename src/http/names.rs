//! Tells a key or a subject that could stand for many operations, because a program has lost a part of it.

use super::problem::Problem;
use crate::ledger::{Identity, Name};

/// What languages print for a value that is missing, in lower case.
const MISSING_VALUES: [&str; 9] = [
    "undefined",
    "null",
    "(null)",
    "none",
    "nil",
    "<nil>",
    "nan",
    "[object object]",
    "optional.empty",
];
/// From here on, a float cannot hold every integer.
const FIRST_INEXACT_FLOAT: i128 = 1 << 53;
pub const ROUNDED: &str =
    "it is an id as a float prints it, so it may have lost digits; send its whole text";

/// Only for a call that can begin a record. One that is there already can still be read and settled.
pub fn refuse_unsafe(identity: &Identity<'_>) -> Result<(), Problem> {
    refuse_rounded_subject(identity.space.subject.as_deref())?;
    let Name::Key(key) = &identity.name else {
        return Ok(());
    };
    if MISSING_VALUES
        .iter()
        .any(|missing| key.trim().eq_ignore_ascii_case(missing))
    {
        let why = "it is what a program prints for a missing value, so unrelated operations would share it";
        return Err(Problem::invalid_field("key", why));
    }
    match is_a_printed_float(key) {
        true => Err(Problem::invalid_field("key", ROUNDED)),
        false => Ok(()),
    }
}

pub fn refuse_rounded_subject(subject: Option<&str>) -> Result<(), Problem> {
    match subject.is_some_and(is_a_printed_float) {
        true => Err(Problem::invalid_field("subject", ROUNDED)),
        false => Ok(()),
    }
}

/// For a JSON number with this value. `42.0` is exact.
pub fn is_a_rounded_number(json: &str, value: i128) -> bool {
    json.contains(['.', 'e', 'E']) && value.abs() >= FIRST_INEXACT_FLOAT
}

/// As `1.874e+18`, Java's `1.874E18`, or `1874012345678901200.0`. An id in hex has no point and no plus.
fn is_a_printed_float(text: &str) -> bool {
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    if let Some((digit, exponent)) = unsigned.split_once("e+").or(unsigned.split_once("E+"))
        && digit.len() == 1
    {
        return is_digits(digit) && is_digits(exponent);
    }
    let Some((whole, rest)) = unsigned
        .split_once('.')
        .filter(|(whole, _)| is_digits(whole))
    else {
        return false;
    };
    match rest.split_once(['e', 'E']) {
        Some((fraction, exponent)) => {
            whole.len() == 1 && is_digits(fraction) && is_digits(exponent.trim_start_matches('+'))
        }
        None => whole.len() >= 16 && !rest.is_empty() && rest.bytes().all(|byte| byte == b'0'),
    }
}
