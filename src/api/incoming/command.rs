//! A checked body as a call to the ledger.

use std::time::Duration;

use super::{fields, json_body::JsonBody};
use crate::{
    api::{
        cursor,
        outgoing::problem::Problem,
        routes::{Family, Route, Verb},
    },
    ledger::{Call, Claim, Correction, Fingerprint, Identity, Name, Query, Space, Token},
    settings::Fields,
    store::Millis,
};

const FRESH_ATTEMPT: &str =
    "Make a fresh random id for each run of the work: duplicates that share one are all granted.";

pub enum Command<'a> {
    Issue {
        space: Space<'a>,
        ttl_seconds: u32,
        max_live: u32,
    },
    Run {
        identity: Identity<'a>,
        call: Call,
        wait: Duration,
    },
    List(Query<'a>),
}

impl<'a> Command<'a> {
    pub fn parse(
        body: &[u8],
        route: &Route,
        tenant: &'a str,
        limits: &Fields,
    ) -> Result<Self, Problem> {
        let json = JsonBody::parse(body, route, limits)?;
        let (scope, subject) = (json.text(&fields::SCOPE)?, json.text(&fields::SUBJECT)?);
        let space = |scope: Option<String>, subject| Space {
            tenant,
            scope: scope.unwrap_or_else(|| limits.scope.default.clone()),
            subject,
        };
        let (name, attempt) = name_and_attempt(&json, route)?;
        // A route that needs the attempt has made sure of it.
        let holder = || attempt.clone().unwrap_or_default();
        let result = || json.raw(&fields::RESULT).map(ToOwned::to_owned);

        let call = match route.verb {
            Verb::List => {
                return Ok(Self::List(Query {
                    tenant,
                    scope,
                    subject,
                    ..paging(&json)?
                }));
            }
            Verb::Issue => {
                let (ttl_seconds, max_live) = (
                    json.or_default(&fields::TTL_SECONDS)?,
                    json.or_default(&fields::MAX_LIVE)?,
                );
                return Ok(Self::Issue {
                    space: space(scope, subject),
                    ttl_seconds,
                    max_live,
                });
            }
            Verb::Grant => Call::Grant(Claim {
                lease_seconds: json.integer(&fields::LEASE_SECONDS)?,
                fingerprint: fingerprint(&json)?,
                has_own_attempt: attempt.is_some(),
                attempt: attempt.unwrap_or_else(|| Token::random().to_text()),
            }),
            Verb::Complete => Call::Complete {
                attempt: holder(),
                result: result(),
            },
            Verb::Release => Call::Release { attempt: holder() },
            Verb::Cancel => Call::Cancel,
            Verb::Status => Call::Status,
            Verb::Override => {
                let correction = match (json.text(&fields::STATE)?.as_deref(), result()) {
                    (Some("released"), Some(_)) => {
                        return Err(Problem::invalid(
                            "`result` goes only with the state `completed`.",
                        ));
                    }
                    (Some("released"), None) => Correction::Release,
                    (_, result) => Correction::Result(result),
                };
                Call::Override {
                    attempt: holder(),
                    correction,
                }
            }
        };
        let wait = Duration::from_millis(json.or_default(&fields::WAIT_MS)?.into());
        let wait = if route.verb == Verb::Grant {
            wait
        } else {
            Duration::ZERO
        };
        let identity = Identity {
            space: space(scope, subject),
            name,
            first_sent_at: json.time(&fields::FIRST_SENT_AT)?,
        };
        Ok(Self::Run {
            identity,
            call,
            wait,
        })
    }

    /// The attempt that the caller does not know, yet needs in order to repeat the call.
    pub fn attempt_made_here(&self) -> Option<&str> {
        match self {
            Self::Run {
                call: Call::Grant(claim),
                ..
            } if !claim.has_own_attempt => Some(&claim.attempt),
            _ => None,
        }
    }
}

fn name_and_attempt(json: &JsonBody<'_>, route: &Route) -> Result<(Name, Option<String>), Problem> {
    let spelling = json.text(route.named_by())?.unwrap_or_default();
    let attempt = match route.verb {
        Verb::Grant => json
            .text(&fields::NEW_ATTEMPT)
            .map_err(|problem| problem.adding(FRESH_ATTEMPT))?,
        _ => json.text(&fields::ATTEMPT)?,
    };
    let repeats_spelling = attempt.as_ref() == Some(&spelling);
    let name = if route.family == Family::Keys {
        Name::Key(spelling)
    } else {
        Name::Token(Token::parse(&spelling))
    };
    // Every duplicate would share such an attempt, and so the grant.
    if repeats_spelling
        || attempt
            .as_ref()
            .is_some_and(|attempt| name.is_spelled(attempt))
    {
        let named_by = route.named_by().name;
        return Err(Problem::invalid(format!(
            "`attempt` must not equal the {named_by}. {FRESH_ATTEMPT}"
        )));
    }
    Ok((name, attempt))
}

fn paging(json: &JsonBody<'_>) -> Result<Query<'static>, Problem> {
    let unknown = || Problem::invalid("`cursor` must be the `next_cursor` of an earlier reply.");
    let after = json
        .text(&fields::CURSOR)?
        .filter(|text| !text.is_empty())
        .map(|text| cursor::parse(&text).ok_or_else(unknown))
        .transpose()?;
    let older_than = Millis::from(json.or_default(&fields::OLDER_THAN_SECONDS)?) * 1000;
    Ok(Query {
        after,
        older_than,
        limit: json.or_default(&fields::LIMIT)? as usize,
        ..Query::default()
    })
}

fn fingerprint(json: &JsonBody<'_>) -> Result<Option<Fingerprint>, Problem> {
    let too_deep = || {
        Problem::invalid(format!(
            "`fingerprint` is nested over {} deep.",
            Fingerprint::MAX_DEPTH
        ))
    };
    json.raw(&fields::FINGERPRINT)
        .map(|value| Fingerprint::of(value).ok_or_else(too_deep))
        .transpose()
}
