//! What the rules can do to a record, and how each change is asked of a store.

use serde_json::value::RawValue;

use super::{Answer, Grant, Record, witnesses::Deed};
use crate::store::{Action, Guard, Millis, Revision, Write};

pub enum Change<'a> {
    /// A grant to the first attempt, or to the next one after a release.
    Grant(Grant),
    /// A grant to a new attempt, over a lapsed lease.
    TakeOver(Grant),
    /// The same holder, with its lease started again.
    Renew(Grant),
    Complete {
        attempt: &'a str,
        result: Option<&'a RawValue>,
    },
    Release(Grant),
    Cancel,
}

impl Change<'_> {
    /// `guard` says what the change was decided on.
    pub fn action(&self, guard: Guard, revision: Revision, retention: Millis) -> Action {
        let keep = self.keep(retention);
        let record = match self {
            Self::Grant(grant) | Self::TakeOver(grant) | Self::Renew(grant) => Record::Granted(grant.clone()),
            Self::Release(grant) => Record::Released(grant.clone()),
            Self::Cancel => Record::Cancelled,
            // An edit has a guard of its own, so a holder can complete without reading its record.
            Self::Complete { attempt, result } => {
                return Action::Edit { edit: Record::completion(attempt, *result), revision, keep };
            }
        };
        Action::Write(Write { guard, revision, body: record.encode(), keep })
    }

    /// The retention starts when the lease ends.
    pub fn keep(&self, retention: Millis) -> Millis {
        match self {
            Self::Grant(grant) | Self::TakeOver(grant) | Self::Renew(grant) => grant.lease().unwrap_or(0) + retention,
            Self::Complete { .. } | Self::Release(_) | Self::Cancel => retention,
        }
    }

    /// A holder may go on with a grant that survived, even if its token is void.
    pub fn is_holders_own(&self) -> bool {
        match self {
            Self::Renew(_) | Self::Complete { .. } | Self::Release(_) => true,
            Self::Grant(_) | Self::TakeOver(_) | Self::Cancel => false,
        }
    }

    pub fn deed(&self) -> Deed {
        match self {
            Self::Grant(grant) | Self::TakeOver(grant) | Self::Renew(grant) => Deed::Granted(grant.attempt.clone()),
            Self::Complete { attempt, .. } => Deed::Completed(attempt.to_string()),
            Self::Release(grant) => Deed::Released(grant.attempt.clone()),
            Self::Cancel => Deed::Cancelled,
        }
    }

    /// The answer to the call that has just made this change.
    pub fn answer(self, written_at: Millis) -> Answer {
        match self {
            Self::Grant(grant) | Self::TakeOver(grant) | Self::Renew(grant) => Answer::Granted { grant, written_at },
            Self::Complete { .. } => Answer::Completed,
            Self::Release(_) => Answer::Released,
            Self::Cancel => Answer::Cancelled,
        }
    }
}
