//! Which record a call is about, and where that record lives. The hash is frozen.

use sha2::{Digest, Sha256};
use uuid::Uuid;

use crate::store::Address;

pub struct Identity<'a> {
    pub tenant: &'a str,
    pub scope: String,
    pub subject: Option<String>,
    pub name: Name,
}

pub enum Name {
    /// None if malformed: it came from a browser, so it is an unknown token rather than a bad request.
    Token(Option<Token>),
    Key(String),
}

#[derive(Clone, Copy, PartialEq)]
pub struct Token(Uuid);

impl Token {
    pub fn random() -> Self {
        Self(uuid::Builder::from_random_bytes(rand::random()).into_uuid())
    }

    /// Takes the plain and the dashed spelling, in either case.
    pub fn parse(text: &str) -> Option<Self> {
        Uuid::try_parse(text).ok().filter(|_| matches!(text.len(), 32 | 36)).map(Self)
    }

    pub fn to_text(self) -> String {
        self.0.simple().encode_lower(&mut Uuid::encode_buffer()).to_owned()
    }
}

impl Name {
    pub fn is_spelled(&self, text: &str) -> bool {
        match self {
            Self::Token(token) => token.is_some() && *token == Token::parse(text),
            Self::Key(key) => key == text,
        }
    }
}

impl Identity<'_> {
    pub fn address(&self) -> Option<Address> {
        let subject = self.subject.as_deref().unwrap_or_default().as_bytes();
        let (kind, name, token) = match &self.name {
            Name::Key(key) => ("key", key.as_bytes(), None),
            Name::Token(None) => return None,
            Name::Token(Some(Token(token))) if self.subject.is_some() => ("token", &[][..], Some(token)),
            // With no subject, a token is its own owner, so no cap applies.
            Name::Token(Some(Token(token))) => ("token", &token.as_bytes()[..], Some(token)),
        };
        let mut hash = Sha256::new();
        for part in [kind.as_bytes(), self.tenant.as_bytes(), self.scope.as_bytes(), subject, name] {
            hash.update((part.len() as u32).to_be_bytes());
            hash.update(part);
        }
        let hash = hash.finalize();
        Some(Address { owner: std::array::from_fn(|index| hash[index]), token: token.map(|token| token.into_bytes()) })
    }
}
