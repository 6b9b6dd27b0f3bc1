//! Which record a call is about, and where that record lives. The hash is frozen.

use sha2::{Digest, Sha256};

use super::Token;
use crate::store::{Address, History, Millis};

pub struct Identity<'a> {
    pub space: Space<'a>,
    pub name: Name,
    /// For a key: a time no later than its first use, if the caller knows one.
    pub first_sent_at: Option<Millis>,
}

/// A token or key means something only within one tenant, scope and subject.
pub struct Space<'a> {
    pub tenant: &'a str,
    pub scope: String,
    pub subject: Option<String>,
}

pub enum Name {
    /// None if malformed: it came from a browser, so it is an unknown token rather than a bad request.
    Token(Option<Token>),
    Key(String),
}

impl Name {
    pub fn is_spelled(&self, text: &str) -> bool {
        match self {
            Self::Token(token) => token.is_some() && *token == Token::parse(text),
            Self::Key(key) => key == text,
        }
    }

    pub fn history(&self) -> Option<History> {
        match self {
            Self::Token(token) => token.and_then(Token::history),
            Self::Key(_) => None,
        }
    }
}

impl Identity<'_> {
    pub fn address(&self) -> Option<Address> {
        match &self.name {
            Name::Token(token) => token.map(|token| self.space.address_of(token)),
            Name::Key(key) => Some(Address {
                owner: self.space.owner("key", key.as_bytes()),
                token: None,
            }),
        }
    }
}

impl Space<'_> {
    pub fn address_of(&self, token: Token) -> Address {
        let token = token.to_bytes();
        // With no subject, a token is its own owner, so no cap applies.
        let name: &[u8] = if self.subject.is_some() { &[] } else { &token };
        Address {
            owner: self.owner("token", name),
            token: Some(token),
        }
    }

    fn owner(&self, kind: &str, name: &[u8]) -> [u8; 16] {
        let subject = self.subject.as_deref().unwrap_or_default();
        let mut hash = Sha256::new();
        for part in [
            kind.as_bytes(),
            self.tenant.as_bytes(),
            self.scope.as_bytes(),
            subject.as_bytes(),
            name,
        ] {
            hash.update((part.len() as u32).to_be_bytes());
            hash.update(part);
        }
        *hash.finalize().first_chunk().expect("SHA-256 has 32 bytes")
    }
}
