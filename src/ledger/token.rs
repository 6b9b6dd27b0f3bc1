//! A token is a UUID. Version 4 is all random. Version 8 is *bound*: it has 82 random bits, and its
//! last five bytes name the history of the store that issued it.

use uuid::{Builder, Uuid, Version};

use crate::store::History;

#[derive(Clone, Copy, PartialEq)]
pub struct Token(Uuid);

impl Token {
    pub fn random() -> Self {
        Self(Builder::from_random_bytes(rand::random()).into_uuid())
    }

    pub fn bound_to(history: Option<History>) -> Self {
        let Some(History(mark)) = history else {
            return Self::random();
        };
        let mut bytes: [u8; 16] = rand::random();
        *bytes
            .last_chunk_mut()
            .expect("a mark is shorter than a token") = mark;
        Self(Builder::from_custom_bytes(bytes).into_uuid())
    }

    pub fn history(self) -> Option<History> {
        let is_bound = self.0.get_version() == Some(Version::Custom);
        let mark = self.0.as_bytes().last_chunk()?;
        is_bound.then_some(History(*mark))
    }

    /// Takes the plain and the dashed spelling, in either case.
    pub fn parse(text: &str) -> Option<Self> {
        match text.len() {
            32 | 36 => Uuid::try_parse(text).ok().map(Self),
            _ => None,
        }
    }

    pub fn to_text(self) -> String {
        self.0
            .simple()
            .encode_lower(&mut Uuid::encode_buffer())
            .to_owned()
    }

    pub fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(Uuid::from_bytes(bytes))
    }

    pub fn to_bytes(self) -> [u8; 16] {
        self.0.into_bytes()
    }
}
