//! A checked body as a call to the ledger, with the defaults filled in.

use std::time::Duration;

use super::{
    fields::Field,
    input::Input,
    problem::Problem,
    routes::{Route, Verb},
};
use crate::{
    ledger::{Call, Claim, Fingerprint, Identity, Name, Space, Token},
    settings::Fields,
};

pub enum Command<'a> {
    Issue { space: Space<'a>, ttl_seconds: u32, max_live: u32 },
    Run { identity: Identity<'a>, call: Call, wait: Duration, attempt_is_ours: bool },
}

impl<'a> Command<'a> {
    pub fn parse(body: &[u8], route: &Route, tenant: &'a str, limits: &Fields) -> Result<Self, Problem> {
        let input = Input::parse(body, route, limits)?;
        let scope = input.text(Field::Scope)?.unwrap_or_else(|| limits.scope.default.clone());
        let space = Space { tenant, scope, subject: input.text(Field::Subject)? };
        let spelling = input.text(route.named_by)?.unwrap_or_default();
        let attempt = input.text(Field::Attempt)?;
        let attempt_is_ours = attempt.is_none();
        let repeats_spelling = attempt.as_ref() == Some(&spelling);
        let name = match route.named_by {
            Field::Key => Name::Key(spelling),
            _ => Name::Token(Token::parse(&spelling)),
        };
        // Every duplicate would share such an attempt, and so the grant.
        if repeats_spelling || attempt.as_ref().is_some_and(|attempt| name.is_spelled(attempt)) {
            let named_by = route.named_by.name();
            return Err(Problem::invalid(format!(
                "`attempt` must not equal the {named_by}. Make a fresh random id for each run of the work."
            )));
        }
        let attempt = || attempt.unwrap_or_else(|| Token::random().to_text());

        let mut wait_ms = 0;
        let call = match route.verb {
            Verb::Issue => {
                let ttl_seconds = input.integer(Field::TtlSeconds)?.unwrap_or(limits.ttl_seconds.default);
                let max_live = input.integer(Field::MaxLive)?.unwrap_or(limits.max_live.default);
                return Ok(Self::Issue { space, ttl_seconds, max_live });
            }
            Verb::Grant => {
                wait_ms = input.integer(Field::WaitMs)?.unwrap_or(limits.wait_ms.default);
                let lease_seconds = input.integer(Field::LeaseSeconds)?;
                Call::Grant(Claim { attempt: attempt(), fingerprint: fingerprint(&input)?, lease_seconds })
            }
            Verb::Complete => {
                Call::Complete { attempt: attempt(), result: input.json(Field::Result).map(ToOwned::to_owned) }
            }
            Verb::Release => Call::Release { attempt: attempt() },
            Verb::Cancel => Call::Cancel,
            Verb::Status => Call::Status,
        };
        let wait = Duration::from_millis(wait_ms.into());
        Ok(Self::Run { identity: Identity { space, name }, call, wait, attempt_is_ours })
    }

    /// The attempt that the caller does not know, yet needs in order to repeat the call.
    pub fn attempt_made_here(&self) -> Option<&str> {
        match self {
            Self::Run { call: Call::Grant(claim), attempt_is_ours: true, .. } => Some(&claim.attempt),
            _ => None,
        }
    }
}

fn fingerprint(input: &Input<'_>) -> Result<Option<Fingerprint>, Problem> {
    let too_deep = || Problem::invalid(format!("`fingerprint` is nested over {} deep.", Fingerprint::MAX_DEPTH));
    input.json(Field::Fingerprint).map(|json| Fingerprint::of(json).ok_or_else(too_deep)).transpose()
}
