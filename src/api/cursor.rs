//! A place in the list of open grants, as text. Its form is not public, and it is never stored.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};

use crate::{ledger::Identity, store::Listed};

pub fn to_text(place: &Listed) -> String {
    URL_SAFE_NO_PAD.encode([&place.since.to_be_bytes()[..], &place.label].concat())
}

pub fn parse(text: &str) -> Option<Listed> {
    let bytes = URL_SAFE_NO_PAD.decode(text).ok()?;
    let (since, label) = bytes.split_first_chunk()?;
    Identity::from_label(label)?;
    Some(Listed {
        since: u64::from_be_bytes(*since),
        label: label.into(),
    })
}
