//! What `idemtoken.complete` needs to know of a grant, in letters, digits and underscores.
//! sql/complete.sql reads it. Callers may keep one through an upgrade, so the form has a version.

use crate::store::{Address, Millis};

pub fn handle(address: &Address, granted: &[u8], keep: Millis, max_result_bytes: u32) -> String {
    format!("h1_{}_{}_{keep}_{max_result_bytes}", hex(&address.id()), hex(granted))
}

fn hex(bytes: &[u8]) -> String {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    digits.filter_map(|digit| char::from_digit(digit.into(), 16)).collect()
}
