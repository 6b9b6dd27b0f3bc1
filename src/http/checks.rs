//! Holds the fields to their limits, which are settings, and turns them into the ledger's terms.

use std::time::Duration;

use super::{
    api_keys::Caller,
    fields::{
        Attempt, Fingerprint, FirstSentAt, Key, LeaseSeconds, NewAttempt, RecoverAfterSeconds,
        Scope, Subject, Token, WaitMs,
    },
    problem::Problem,
};
use crate::{
    ledger::{self, Claim, Identity, Name, Space},
    settings,
};

const FRESH_ATTEMPT: &str =
    "Make a fresh random id for each run of the work: duplicates that share one are all granted.";

/// Of an integer, or of the length of a text.
pub struct Bounds {
    field: &'static str,
    pub min: u32,
    pub max: u32,
    pub default: Option<u32>,
}

impl Bounds {
    pub fn text(&self, text: String) -> Result<String, Problem> {
        let Self {
            field, min, max, ..
        } = *self;
        if (min as usize..=max as usize).contains(&text.chars().count()) {
            return Ok(text);
        }
        Err(Problem::invalid(format!(
            "`{field}` must have {min} to {max} characters."
        )))
    }

    /// Only a field with a default may be left out.
    pub fn integer(&self, given: Option<i64>) -> Result<u32, Problem> {
        let Self {
            field,
            min,
            max,
            default,
        } = *self;
        let value = given.map_or(default, |given| given.try_into().ok());
        let wrong = || Problem::invalid(format!("`{field}` must be from {min} to {max}."));
        value
            .filter(|value| (min..=max).contains(value))
            .ok_or_else(wrong)
    }
}

pub struct Checks {
    pub default_scope: String,
    pub scope: Bounds,
    pub subject: Bounds,
    pub key: Bounds,
    pub new_attempt: Bounds,
    pub attempt: Bounds,
    pub ttl_seconds: Bounds,
    pub max_live: Bounds,
    pub lease_seconds: Bounds,
    pub recover_after_seconds: Bounds,
    pub wait_ms: Bounds,
    pub older_than_seconds: Bounds,
    pub limit: Bounds,
}

impl Checks {
    pub fn new(limits: &settings::Fields) -> Self {
        let within = |field, min, max| Bounds {
            field,
            min,
            max,
            default: None,
        };
        let or = |bounds, default| Bounds {
            default: Some(default),
            ..bounds
        };
        let with_default = |field, min, limit: &settings::Defaulted<u32>| {
            or(within(field, min, limit.max), limit.default)
        };
        Self {
            default_scope: limits.scope.default.clone(),
            scope: within("scope", 1, limits.scope.max),
            subject: within("subject", 1, limits.subject.max),
            key: within("key", 1, limits.key.max),
            new_attempt: within("attempt", limits.attempt.min, limits.attempt.max),
            attempt: within("attempt", 1, limits.attempt.max),
            ttl_seconds: with_default("ttl_seconds", 1, &limits.ttl_seconds),
            max_live: with_default("max_live", 1, &limits.max_live),
            lease_seconds: within("lease_seconds", 1, limits.lease_seconds.max),
            recover_after_seconds: within("recover_after_seconds", 1, limits.lease_seconds.max),
            wait_ms: with_default("wait_ms", 0, &limits.wait_ms),
            older_than_seconds: or(within("older_than_seconds", 0, u32::MAX), 0),
            limit: or(within("limit", 1, 1000), 100),
        }
    }

    pub fn space<'a>(
        &self,
        caller: &'a Caller,
        scope: Option<Scope>,
        subject: Option<Subject>,
    ) -> Result<Space<'a>, Problem> {
        let scope = scope.map_or_else(|| self.default_scope.clone(), |scope| scope.0);
        let subject = subject.map(|subject| self.subject.text(subject.0));
        Ok(Space {
            tenant: &caller.client.tenant,
            scope: self.scope.text(scope)?,
            subject: subject.transpose()?,
        })
    }

    pub fn token<'a>(
        &self,
        caller: &'a Caller,
        scope: Option<Scope>,
        subject: Option<Subject>,
        token: Token,
    ) -> Result<Identity<'a>, Problem> {
        Ok(Identity {
            space: self.space(caller, scope, subject)?,
            name: Name::Token(token.0),
            first_sent_at: None,
        })
    }

    /// Tokens cannot be guessed, but keys can collide. So a key needs its scope and its subject.
    pub fn key<'a>(
        &self,
        caller: &'a Caller,
        scope: Scope,
        subject: Subject,
        key: Key,
        time: Option<FirstSentAt>,
    ) -> Result<Identity<'a>, Problem> {
        Ok(Identity {
            space: self.space(caller, Some(scope), Some(subject))?,
            name: Name::Key(self.key.text(key.0)?),
            first_sent_at: time.map(|time| time.0),
        })
    }

    pub fn claim(
        &self,
        identity: &Identity<'_>,
        attempt: Option<NewAttempt>,
        fingerprint: Option<Fingerprint>,
        lease: Option<LeaseSeconds>,
        recover_after: Option<RecoverAfterSeconds>,
    ) -> Result<Claim, Problem> {
        let has_own_attempt = attempt.is_some();
        let attempt = match attempt {
            Some(own) => {
                let checked = self.new_attempt.text(own.0);
                unlike_the_name(
                    checked.map_err(|short| short.adding(FRESH_ATTEMPT))?,
                    identity,
                )?
            }
            None => ledger::Token::random().to_text(),
        };
        let lease_seconds = lease.map(|lease| self.lease_seconds.integer(Some(lease.0)));
        let recover_after_seconds =
            recover_after.map(|time| self.recover_after_seconds.integer(Some(time.0)));
        Ok(Claim {
            attempt,
            has_own_attempt,
            fingerprint: fingerprint.map(|given| given.0),
            lease_seconds: lease_seconds.transpose()?,
            recover_after_seconds: recover_after_seconds.transpose()?,
        })
    }

    pub fn holder(&self, identity: &Identity<'_>, attempt: Attempt) -> Result<String, Problem> {
        unlike_the_name(self.attempt.text(attempt.0)?, identity)
    }

    pub fn wait(&self, wait: Option<WaitMs>) -> Result<Duration, Problem> {
        let millis = self.wait_ms.integer(wait.map(|wait| wait.0))?;
        Ok(Duration::from_millis(millis.into()))
    }
}

/// Every duplicate would share such an attempt, and so the grant.
fn unlike_the_name(attempt: String, identity: &Identity<'_>) -> Result<String, Problem> {
    if identity.name.is_spelled(&attempt) {
        return Err(
            Problem::invalid("`attempt` must not equal the token or the key.")
                .adding(FRESH_ATTEMPT),
        );
    }
    Ok(attempt)
}
