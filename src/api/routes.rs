//! The POST routes and their fields: the one table behind routing, validation and OpenAPI.

use super::incoming::fields::{self, Field};
use crate::settings::Role;

#[derive(Clone, Copy, PartialEq)]
pub enum Verb {
    Issue,
    Grant,
    Complete,
    Release,
    Cancel,
    Status,
    Override,
    List,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Family {
    Tokens,
    Keys,
    Grants,
}

pub struct Route {
    pub path: &'static str,
    pub verb: Verb,
    pub family: Family,
}

pub static ROUTES: [Route; 14] = [
    Route {
        path: "/tokens",
        verb: Verb::Issue,
        family: Family::Tokens,
    },
    Route {
        path: "/tokens/consume",
        verb: Verb::Grant,
        family: Family::Tokens,
    },
    Route {
        path: "/tokens/complete",
        verb: Verb::Complete,
        family: Family::Tokens,
    },
    Route {
        path: "/tokens/release",
        verb: Verb::Release,
        family: Family::Tokens,
    },
    Route {
        path: "/tokens/cancel",
        verb: Verb::Cancel,
        family: Family::Tokens,
    },
    Route {
        path: "/tokens/status",
        verb: Verb::Status,
        family: Family::Tokens,
    },
    Route {
        path: "/tokens/override",
        verb: Verb::Override,
        family: Family::Tokens,
    },
    Route {
        path: "/keys/claim",
        verb: Verb::Grant,
        family: Family::Keys,
    },
    Route {
        path: "/keys/complete",
        verb: Verb::Complete,
        family: Family::Keys,
    },
    Route {
        path: "/keys/release",
        verb: Verb::Release,
        family: Family::Keys,
    },
    Route {
        path: "/keys/cancel",
        verb: Verb::Cancel,
        family: Family::Keys,
    },
    Route {
        path: "/keys/status",
        verb: Verb::Status,
        family: Family::Keys,
    },
    Route {
        path: "/keys/override",
        verb: Verb::Override,
        family: Family::Keys,
    },
    Route {
        path: "/grants/list",
        verb: Verb::List,
        family: Family::Grants,
    },
];

impl Route {
    /// The field that names the record.
    pub fn named_by(&self) -> &'static Field {
        if self.family == Family::Keys {
            &fields::KEY
        } else {
            &fields::TOKEN
        }
    }

    pub fn fields(&self) -> impl Iterator<Item = &'static Field> {
        use fields::*;
        let own: &[&Field] = match self.verb {
            Verb::Issue => &[&TTL_SECONDS, &MAX_LIVE],
            Verb::Grant => &[&NEW_ATTEMPT, &FINGERPRINT, &LEASE_SECONDS, &WAIT_MS],
            Verb::Complete => &[&ATTEMPT, &RESULT],
            Verb::Release => &[&ATTEMPT],
            Verb::Cancel | Verb::Status => &[],
            Verb::Override => &[&ATTEMPT, &STATE, &RESULT],
            Verb::List => &[&OLDER_THAN_SECONDS, &LIMIT, &CURSOR],
        };
        let is_about_one_record = !matches!(self.verb, Verb::Issue | Verb::List);
        let name = is_about_one_record.then(|| self.named_by());
        let asks_if_free = self.family == Family::Keys
            && matches!(self.verb, Verb::Grant | Verb::Cancel | Verb::Status);
        [&SCOPE, &SUBJECT]
            .into_iter()
            .chain(name)
            .chain(own.iter().copied())
            .chain(asks_if_free.then_some(&FIRST_SENT_AT))
    }

    pub fn requires(&self, field: &Field) -> bool {
        match field.name {
            "token" | "key" | "state" => true,
            // Tokens cannot be guessed, but keys can collide.
            "scope" | "subject" => self.family == Family::Keys,
            "attempt" => self.verb != Verb::Grant,
            _ => false,
        }
    }

    pub fn least_role(&self) -> Role {
        match self.verb {
            Verb::Issue => Role::Issuer,
            Verb::Grant | Verb::Complete | Verb::Release | Verb::Cancel | Verb::Status => {
                Role::Full
            }
            Verb::Override | Verb::List => Role::Admin,
        }
    }
}
