//! Key names, and their Cluster slots. They are frozen: a changed name hides records, and hidden
//! records are granted again.
//!
//! - `PREFIX{owner}`: a key's record, or the live tokens of a token's owner
//! - `PREFIX{owner}token`: a token's record, in the same slot as the live tokens
//! - `PREFIXopen`: the index of open grants
//! - `PREFIXopen{tag}`: the same on a Cluster, for one slot. The tag is the lowest number in that slot.
//! - `PREFIXslots{tag}`: on a Cluster, the slots of one shard that have such an index
//! - `PREFIXsince`, or `PREFIXsince{tag}` on a Cluster: a primary's metadata
//! - `PREFIXspare{tag}HISTORY`: on a Cluster, a copy of that. The script adds the history.
//! - `PREFIXlog`: beside a replica that is not waited for, whether the server has started from its own log

use std::sync::LazyLock;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};

use crate::store::Address;

pub const SLOTS: u16 = 16_384;

/// The record's key, and how much of it is the key of its owner's live tokens. For a key, the two are the same.
pub fn record_key(prefix: &str, address: &Address) -> (Vec<u8>, usize) {
    let owner = text(&address.owner);
    let tokens_key_length = prefix.len() + owner.len() + 2;
    let token = address.token.as_ref().map(text);
    let token = token.as_ref().map_or(&[][..], |token| token);
    (
        [prefix.as_bytes(), b"{", &owner, b"}", token].concat(),
        tokens_key_length,
    )
}

/// Matches the keys that have a brace right after the prefix.
pub fn pattern(prefix: &str) -> String {
    let escaped = ["\\", "*", "?", "["]
        .iter()
        .fold(prefix.to_owned(), |text, sign| {
            text.replace(sign, &format!("\\{sign}"))
        });
    escaped + "{*"
}

pub fn parse(key: &[u8], prefix: &str) -> Option<Address> {
    let (owner, token) = str::from_utf8(key)
        .ok()?
        .strip_prefix(prefix)?
        .strip_prefix('{')?
        .split_once('}')?;
    Address::from_id(
        &[
            URL_SAFE_NO_PAD.decode(owner).ok()?,
            URL_SAFE_NO_PAD.decode(token).ok()?,
        ]
        .concat(),
    )
}

pub fn slot(address: &Address) -> u16 {
    slot_of_tag(&text(&address.owner))
}

pub fn open_grants_key(prefix: &str, slot: Option<u16>) -> String {
    in_slot(prefix, "open", slot)
}

pub fn slot_index_key(prefix: &str, home_slot: u16) -> String {
    in_slot(prefix, "slots", Some(home_slot))
}

pub fn metadata_key(prefix: &str, home_slot: Option<u16>) -> String {
    in_slot(prefix, "since", home_slot)
}

pub fn spare_metadata_key(prefix: &str, last_slot: u16) -> String {
    in_slot(prefix, "spare", Some(last_slot))
}

pub fn own_log_key(prefix: &str) -> String {
    format!("{prefix}log")
}

/// An address that no caller has.
pub fn address_in(slot: u16) -> Address {
    let mut addresses = (0_u128..).map(|number| Address {
        owner: number.to_be_bytes(),
        token: None,
    });
    addresses
        .find(|address| self::slot(address) == slot)
        .expect("every slot has an address")
}

fn in_slot(prefix: &str, name: &str, slot: Option<u16>) -> String {
    match slot {
        Some(slot) => format!("{prefix}{name}{{{}}}", SLOT_TAGS[usize::from(slot)]),
        None => [prefix, name].concat(),
    }
}

static SLOT_TAGS: LazyLock<Vec<u32>> = LazyLock::new(|| {
    /// The numbers below this one reach every slot.
    const ENOUGH: u32 = 110_000;
    let mut tags = vec![None; SLOTS.into()];
    for number in 0..ENOUGH {
        tags[usize::from(slot_of_tag(number.to_string().as_bytes()))].get_or_insert(number);
    }
    tags.into_iter()
        .map(|tag| tag.expect("every slot has a number"))
        .collect()
});

fn slot_of_tag(tag: &[u8]) -> u16 {
    crc16::State::<crc16::XMODEM>::calculate(tag) % SLOTS
}

/// Raw bytes could hold a brace, which would end the hash tag early.
fn text(bytes: &[u8; 16]) -> [u8; 22] {
    let mut text = [0; 22];
    URL_SAFE_NO_PAD
        .encode_slice(bytes, &mut text)
        .expect("16 bytes make 22 characters");
    text
}
