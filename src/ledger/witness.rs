//! A *witness* is a record as the store confirmed it. Reading it again shows whether the store has lost writes.

use super::{Record, Stored};
use crate::store::{Action, Address, Millis, Op, Outcome, Revision, Snapshot, Store, StoreError};

#[derive(Clone, Copy)]
pub struct Witness {
    pub address: Address,
    pub revision: Revision,
    pub stage: Stage,
    pub written_at: Millis,
    pub kept_until: Millis,
}

/// How far a record had come.
#[derive(Clone, Copy)]
pub enum Stage {
    Grant {
        fence: u64,
        granted_at: Millis,
        is_settled: bool,
    },
    Cancelled,
}

#[derive(Clone, Copy)]
pub enum Fate {
    /// It is unchanged, so all that was written before it is there too.
    Kept,
    /// It was written again. That may have been after a loss, so it says nothing of earlier records.
    Changed(Witness),
    /// It has expired or cannot be read, and says nothing any more.
    Spent,
    Lost {
        noticed_at: Millis,
    },
    NoAnswer,
}

impl Stage {
    pub fn of(record: &Record, written_at: Millis) -> Self {
        let (Record::Granted(grant) | Record::Released(grant) | Record::Completed(grant)) = record
        else {
            return Self::Cancelled;
        };
        let is_settled = !matches!(record, Record::Granted(_));
        Self::Grant {
            fence: grant.fence,
            granted_at: grant.granted_at.unwrap_or(written_at),
            is_settled,
        }
    }

    fn can_lead_to(self, later: Self) -> bool {
        match (self, later) {
            (Self::Cancelled, _) => false,
            (Self::Grant { .. }, Self::Cancelled) => true,
            (
                Self::Grant {
                    fence,
                    granted_at,
                    is_settled,
                },
                Self::Grant {
                    fence: later_fence,
                    granted_at: later_granted_at,
                    is_settled: is_settled_later,
                },
            ) => {
                let is_same_grant = (later_fence, later_granted_at) == (fence, granted_at);
                later_fence > fence || is_same_grant && (is_settled_later || !is_settled)
            }
        }
    }
}

impl Witness {
    pub async fn fate(&self, store: &Store) -> Fate {
        match self.compare(store, Action::Peek).await {
            // Only what the replicas have too can be a witness. The store has not confirmed anything else.
            Fate::Changed(_) => self.compare(store, Action::Read).await,
            fate => fate,
        }
    }

    async fn compare(&self, store: &Store, read: Action) -> Fate {
        let reply = match store.run_aside(Op::new(self.address, read)).await {
            Ok(reply) if reply.now < self.kept_until => reply,
            Ok(_) | Err(StoreError::Unreadable) => return Fate::Spent,
            Err(_) => return Fate::NoAnswer,
        };
        let lost = Fate::Lost {
            noticed_at: reply.now,
        };
        let Outcome::Found(Snapshot::Record { entry, expires_at }) = reply.outcome else {
            return lost;
        };
        if entry.revision == self.revision {
            return Fate::Kept;
        }
        let Ok(stored) = Stored::decode(entry, expires_at) else {
            return Fate::Spent;
        };
        let stage = Stage::of(&stored.record, stored.written_at);
        if self.stage.can_lead_to(stage) {
            Fate::Changed(Self {
                revision: stored.revision,
                stage,
                ..*self
            })
        } else {
            lost
        }
    }
}
