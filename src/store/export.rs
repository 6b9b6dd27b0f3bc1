//! An export of all that a store holds, a page at a time.

use super::Address;

/// Each owner's live tokens come in the order of their issue. Expired content may be included.
#[derive(Clone, Copy)]
pub enum Content {
    Record { address: Address, bytes: usize },
    LiveToken(Address),
}

impl Content {
    /// For a row of the SQL stores, where only a record has a size.
    pub fn of(address: Address, bytes: Option<i64>) -> Self {
        bytes.map_or(Self::LiveToken(address), |bytes| Self::Record {
            address,
            bytes: bytes as usize,
        })
    }
}

/// How far an export has come. A store has several parts: tables, or primaries.
#[derive(Default)]
pub struct Export {
    pub part: usize,
    /// The place within the part, in the store's own terms. Empty at its start.
    pub after: Vec<u8>,
    pub is_done: bool,
}

impl Export {
    /// With no place, the part is done.
    pub fn advance(&mut self, place: Option<Vec<u8>>, parts: usize) {
        if place.is_none() {
            self.part += 1;
        }
        self.after = place.unwrap_or_default();
        self.is_done = self.part >= parts;
    }
}
