//! An identity in clear, as the index of open grants keeps it: the postcard encoding of [`IndexKey`].
//! The order of its variants and fields is frozen.

use serde::{Deserialize, Serialize};

use super::{Identity, Name, Space, Token};

#[derive(Serialize, Deserialize)]
enum IndexKey<'a> {
    Token {
        tenant: &'a str,
        scope: &'a str,
        subject: Option<&'a str>,
        token: [u8; 16],
    },
    Key {
        tenant: &'a str,
        scope: &'a str,
        subject: Option<&'a str>,
        key: &'a str,
    },
}

impl<'a> Identity<'a> {
    /// None for a malformed token.
    pub fn index_key(&self) -> Option<Vec<u8>> {
        let (tenant, scope, subject) = (
            self.space.tenant,
            &*self.space.scope,
            self.space.subject.as_deref(),
        );
        let index_key = match &self.name {
            Name::Token(token) => IndexKey::Token {
                tenant,
                scope,
                subject,
                token: (*token)?.to_bytes(),
            },
            Name::Key(key) => IndexKey::Key {
                tenant,
                scope,
                subject,
                key,
            },
        };
        Some(
            postcard::to_extend(&index_key, Vec::with_capacity(96))
                .expect("a Vec takes any index key"),
        )
    }

    /// None for an index key that is damaged or from a newer release.
    pub fn from_index_key(index_key: &'a [u8]) -> Option<Self> {
        let (tenant, scope, subject, name) = match postcard::from_bytes(index_key).ok()? {
            IndexKey::Token {
                tenant,
                scope,
                subject,
                token,
            } => (
                tenant,
                scope,
                subject,
                Name::Token(Some(Token::from_bytes(token))),
            ),
            IndexKey::Key {
                tenant,
                scope,
                subject,
                key,
            } => (tenant, scope, subject, Name::Key(key.into())),
        };
        Some(Self {
            space: Space {
                tenant,
                scope: scope.into(),
                subject: subject.map(Into::into),
            },
            name,
            first_sent_at: None,
        })
    }
}
