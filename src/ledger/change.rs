//! What the rules can do to a record, and how each change is asked of a store.

use serde_json::value::RawValue;

use super::{Answer, Call, Grant, Identity, Record};
use crate::store::{Action, IndexUpdate, Millis, Revision, Write};

/// What a change was decided on, and so what must still stand when it is written.
#[derive(Clone, Copy)]
pub enum Guard {
    Absent,
    LiveToken,
    Revision(Revision),
}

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
    ReplaceResult {
        done: Grant,
        result: Option<&'a RawValue>,
    },
    Release(Grant),
    Cancel,
}

impl Change<'_> {
    pub fn action(&self, guard: Guard, revision: Revision, retention: Millis) -> Action {
        let keep = self.keep(retention);
        let result = match self {
            // An edit has a guard of its own, so a holder can complete without reading its record.
            Self::Complete { attempt, result } => {
                return Action::Edit {
                    edit: Record::completion(attempt, *result),
                    revision,
                    keep,
                };
            }
            Self::ReplaceResult { result, .. } => *result,
            _ => None,
        };
        let body = self
            .record()
            .expect("only a completion has no whole record")
            .encode(result);
        let write = Write {
            revision,
            body,
            keep,
        };
        match guard {
            Guard::Absent => Action::Insert(write),
            Guard::LiveToken => Action::Consume(write),
            Guard::Revision(over) => Action::Replace { over, write },
        }
    }

    /// What the change means for the index of open grants.
    pub fn index_update(&self, identity: &Identity<'_>, call: &Call) -> Option<IndexUpdate> {
        match self {
            Self::Grant(_) if !call.means_to_settle() => None,
            Self::Grant(grant) | Self::TakeOver(grant) | Self::Renew(grant) => {
                Some(IndexUpdate::Open {
                    index_key: identity.index_key()?,
                    since: grant.granted_at,
                    holder: Record::start_when_granted_to(&grant.attempt),
                })
            }
            Self::Complete { .. } | Self::Release(_) => Some(IndexUpdate::Closed {
                index_key: identity.index_key()?,
            }),
            Self::ReplaceResult { .. } | Self::Cancel => None,
        }
    }

    /// The retention starts when the lease ends.
    fn keep(&self, retention: Millis) -> Millis {
        match self {
            Self::Grant(grant) | Self::TakeOver(grant) | Self::Renew(grant) => {
                grant.lease().unwrap_or(0) + retention
            }
            Self::Complete { .. }
            | Self::ReplaceResult { .. }
            | Self::Release(_)
            | Self::Cancel => retention,
        }
    }

    /// A holder may go on with a grant that survived, even if its token is void.
    pub fn is_holders_own(&self) -> bool {
        match self {
            Self::Renew(_)
            | Self::Complete { .. }
            | Self::ReplaceResult { .. }
            | Self::Release(_) => true,
            Self::Grant(_) | Self::TakeOver(_) | Self::Cancel => false,
        }
    }

    /// The record that it leaves. None for a completion, which keeps the rest of the record as it finds it.
    fn record(&self) -> Option<Record> {
        match self {
            Self::Grant(grant) | Self::TakeOver(grant) | Self::Renew(grant) => {
                Some(Record::Granted(grant.clone()))
            }
            Self::ReplaceResult { done, .. } => Some(Record::Completed(done.clone())),
            Self::Release(grant) => Some(Record::Released(grant.clone())),
            Self::Cancel => Some(Record::Cancelled),
            Self::Complete { .. } => None,
        }
    }

    /// The answer to the call that has just made this change.
    pub fn answer(self, written_at: Millis) -> Answer {
        match self {
            Self::Grant(grant) | Self::TakeOver(grant) | Self::Renew(grant) => Answer::Granted {
                grant,
                written_at,
                handle: None,
            },
            Self::Complete { .. } | Self::ReplaceResult { .. } => Answer::Completed,
            Self::Release(_) => Answer::Released,
            Self::Cancel => Answer::Cancelled,
        }
    }
}
