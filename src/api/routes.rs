//! The POST routes and their fields: the one table behind routing, validation and OpenAPI.

use super::fields::Field;

#[derive(Clone, Copy, PartialEq)]
pub enum Verb {
    Issue,
    Grant,
    Complete,
    Release,
    Cancel,
    Status,
}

pub struct Route {
    pub path: &'static str,
    pub verb: Verb,
    /// `Token` or `Key`.
    pub named_by: Field,
}

pub static ROUTES: [Route; 11] = [
    Route { path: "/tokens", verb: Verb::Issue, named_by: Field::Token },
    Route { path: "/tokens/consume", verb: Verb::Grant, named_by: Field::Token },
    Route { path: "/tokens/complete", verb: Verb::Complete, named_by: Field::Token },
    Route { path: "/tokens/release", verb: Verb::Release, named_by: Field::Token },
    Route { path: "/tokens/cancel", verb: Verb::Cancel, named_by: Field::Token },
    Route { path: "/tokens/status", verb: Verb::Status, named_by: Field::Token },
    Route { path: "/keys/claim", verb: Verb::Grant, named_by: Field::Key },
    Route { path: "/keys/complete", verb: Verb::Complete, named_by: Field::Key },
    Route { path: "/keys/release", verb: Verb::Release, named_by: Field::Key },
    Route { path: "/keys/cancel", verb: Verb::Cancel, named_by: Field::Key },
    Route { path: "/keys/status", verb: Verb::Status, named_by: Field::Key },
];

impl Route {
    pub fn fields(&self) -> impl Iterator<Item = Field> {
        use Field::*;
        let all: &[Field] = match self.verb {
            Verb::Issue => &[Scope, Subject, TtlSeconds, MaxLive],
            Verb::Grant => &[Scope, Subject, Token, Attempt, Fingerprint, LeaseSeconds, WaitMs],
            Verb::Complete => &[Scope, Subject, Token, Attempt, Result],
            Verb::Release => &[Scope, Subject, Token, Attempt],
            Verb::Cancel | Verb::Status => &[Scope, Subject, Token],
        };
        all.iter().map(|&field| if field == Token { self.named_by } else { field })
    }

    pub fn requires(&self, field: Field) -> bool {
        match field {
            Field::Token | Field::Key => true,
            // Tokens cannot be guessed, but keys can collide.
            Field::Scope | Field::Subject => self.named_by == Field::Key,
            Field::Attempt => self.verb != Verb::Grant,
            _ => false,
        }
    }
}
