//! One record, live token or open grant on its way from the source to the target.

use super::tally::{Finding, Kind, Pass};
use crate::{
    ledger::{Identity, Record, Stored, Token},
    store::{
        Action, Address, Content, IndexEntry, IndexUpdate, Op, Outcome, Snapshot, Store, StoreError,
    },
};

const GOOD_AGAIN: &str = "the source has an open grant of a token that the target issued since its last restart, where \
    that token could be granted again; settle the open grants first, or restart the target";

pub enum Item {
    Content(Content),
    OpenGrant(IndexEntry),
}

/// An item as the source has it now.
pub enum Read {
    Wanted {
        kind: Kind,
        snapshot: Snapshot,
        write: Box<Op>,
    },
    Left {
        kind: Kind,
        finding: Finding,
    },
}

impl Item {
    pub fn bytes(&self) -> usize {
        match self {
            Self::Content(Content::Record { bytes, .. }) => *bytes,
            Self::Content(Content::LiveToken(_)) | Self::OpenGrant(_) => 0,
        }
    }

    pub async fn read(self, source: &Store, target: &Store) -> Result<Read, StoreError> {
        let (kind, address) = match &self {
            Self::Content(Content::Record { address, .. }) => (Kind::Record, Some(*address)),
            Self::Content(Content::LiveToken(address)) => (Kind::LiveToken, Some(*address)),
            Self::OpenGrant(entry) => (
                Kind::OpenGrant,
                Identity::from_index_key(&entry.index_key).and_then(|found| found.address()),
            ),
        };
        let left = |finding| Ok(Read::Left { kind, finding });
        let Some(address) = address else {
            return left(Finding::Unreadable);
        };
        let reply = match source.apply_unmetered(Op::new(address, Action::Peek)).await {
            Err(StoreError::Unreadable) => return left(Finding::Unreadable),
            other => other?,
        };
        let Outcome::Found(snapshot) = reply.outcome else {
            return left(Finding::Unreadable);
        };

        let record = record_in(&snapshot);
        if let Some(history) = address
            .token
            .and_then(|token| Token::from_bytes(token).history())
        {
            // The target may be the store that issued it, and may have used it since.
            let is_good_there = target.shard_of(&address).history == Some(history);
            match (&snapshot, &record) {
                (Snapshot::LiveToken { .. }, _) | (_, Some(Record::Released(_))) => {
                    return left(Finding::Gone);
                }
                (_, Some(Record::Granted(_))) if is_good_there => {
                    return Err(StoreError::Refused(GOOD_AGAIN.into()));
                }
                _ => {}
            }
        }
        match self.write(address, &snapshot, record) {
            Some(write) => Ok(Read::Wanted {
                kind,
                snapshot,
                write: Box::new(write),
            }),
            None => left(Finding::Gone),
        }
    }

    /// The op that adds this item to a store. None if the item has expired, or has been used or settled.
    fn write(self, address: Address, snapshot: &Snapshot, record: Option<Record>) -> Option<Op> {
        match (self, snapshot, record) {
            (Self::Content(Content::Record { .. }), Snapshot::Record { entry, expires_at }, _) => {
                Some(Op::new(
                    address,
                    Action::Restore {
                        over: None,
                        entry: entry.clone(),
                        expires_at: *expires_at,
                    },
                ))
            }
            (Self::Content(Content::LiveToken(_)), Snapshot::LiveToken { expires_at }, _) => {
                Some(Op::new(
                    address,
                    Action::Issue {
                        ttl: 0,
                        at_least_until: *expires_at,
                        max_live: u32::MAX,
                    },
                ))
            }
            (Self::OpenGrant(IndexEntry { since, index_key }), _, Some(Record::Granted(grant))) => {
                let holder = Record::start_when_granted_to(&grant.attempt);
                let index_update = Some(IndexUpdate::Open {
                    index_key,
                    since: Some(since),
                    holder,
                });
                Some(Op {
                    index_update,
                    ..Op::new(
                        address,
                        Action::Confirm {
                            over: snapshot.revision(),
                        },
                    )
                })
            }
            _ => None,
        }
    }
}

fn record_in(snapshot: &Snapshot) -> Option<Record> {
    let Snapshot::Record { entry, expires_at } = snapshot else {
        return None;
    };
    Stored::decode(entry.clone(), *expires_at)
        .ok()
        .map(|stored| stored.record)
}

impl Read {
    pub async fn bring_to(self, target: &Store, pass: Pass) -> Result<(Kind, Finding), StoreError> {
        let (kind, wanted, write) = match self {
            Self::Left { kind, finding } => return Ok((kind, finding)),
            Self::Wanted {
                kind,
                snapshot,
                write,
            } => (kind, snapshot, *write),
        };
        let op = if pass == Pass::Copy {
            write
        } else {
            Op::new(write.address, Action::Read)
        };
        let reply = match target.apply_unmetered(op).await {
            Err(StoreError::Unreadable) => return Ok((kind, Finding::Differs)),
            other => other?,
        };
        let finding = match reply.outcome {
            Outcome::Applied { .. } | Outcome::Edited { .. } => Finding::InTarget,
            Outcome::Found(found) if found == wanted => Finding::InTarget,
            Outcome::Found(_) if wanted.expires_at() <= Some(reply.now) => Finding::Gone,
            Outcome::Found(Snapshot::Nothing) => Finding::Missing,
            Outcome::Found(_) => Finding::Differs,
        };
        Ok((kind, finding))
    }
}
