//! The store interface: what can be asked, and what comes back. Bodies are opaque here.

use std::sync::{Arc, OnceLock};

use super::{Durability, Entry, Millis, Observation, Precondition, Revision};

/// Where a record lives. The tokens of one `owner` count against one cap.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Address {
    pub owner: [u8; 16],
    pub token: Option<[u8; 16]>,
}

impl Address {
    /// The owner, and then the token if there is one: a row's name in the SQL stores.
    pub fn id(&self) -> Vec<u8> {
        [
            &self.owner[..],
            self.token.as_ref().map_or(&[], |token| token),
        ]
        .concat()
    }

    pub fn from_id(id: &[u8]) -> Option<Self> {
        let (owner, token) = id.split_first_chunk()?;
        let token = if token.is_empty() {
            None
        } else {
            Some(token.try_into().ok()?)
        };
        Some(Self {
            owner: *owner,
            token,
        })
    }
}

pub struct Op {
    pub address: Address,
    pub precondition: Precondition,
    pub index_update: Option<IndexUpdate>,
    pub action: Action,
    /// Set by whichever comes first: a worker that takes the op, or a caller that withdraws it.
    pub is_taken: OnceLock<bool>,
}

/// A change to the index of open grants, made in one step with the op's write.
pub enum IndexUpdate {
    /// If the op writes, the index key is listed from `since`, or from now. If it does not, but finds a body
    /// that starts with `holder`, the index key is listed too: that holder's first call may not have listed it.
    Open {
        index_key: Vec<u8>,
        since: Option<Millis>,
        holder: Vec<u8>,
    },
    /// If the op writes, the index key is removed.
    Closed { index_key: Vec<u8> },
}

/// An entry of that index. The index is in the order of these fields.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct IndexEntry {
    pub since: Millis,
    pub index_key: Vec<u8>,
}

/// Each action is atomic, and safe to run twice.
pub enum Action {
    /// Makes the address's token live, and drops the owner's oldest past `max_live`.
    Issue {
        ttl: Millis,
        /// Zero, except for a token that is copied with its expiry.
        at_least_until: Millis,
        max_live: u32,
    },
    Read,
    /// A read on which no answer rests, so it does not wait for replicas.
    Peek,
    /// Writes where there is no record.
    Insert(Write),
    /// Writes where there is no record and the token is live. That ends the token's life.
    Consume(Write),
    /// Writes over the record that has this revision.
    Replace {
        over: Revision,
        write: Write,
    },
    /// Changes the body in place, if it starts with the edit's prefix. `written_at` stays.
    Edit {
        edit: Edit,
        revision: Revision,
        keep: Millis,
    },
    /// Writes a record exactly as given, over that revision or, with none, where there is no record.
    Restore {
        over: Option<Revision>,
        entry: Entry,
        expires_at: Millis,
    },
    /// Changes no record, but counts as a write if the record has that revision or, with none, is absent.
    Confirm {
        over: Option<Revision>,
    },
    /// Replaces the shard's metadata, if it is `over`. The op must have a precondition that shows the metadata.
    Remember {
        over: Vec<u8>,
        metadata: Vec<u8>,
    },
    /// A write that leaves nothing behind.
    Probe,
}

pub struct Write {
    pub revision: Revision,
    pub body: Vec<u8>,
    /// The record is kept at least this long, and never less long than the record or the live token
    /// that it follows.
    pub keep: Millis,
}

pub struct Edit {
    pub prefix: Vec<u8>,
    /// Takes the place of the prefix.
    pub replacement: Vec<u8>,
    /// Is added at the end.
    pub suffix: Vec<u8>,
}

impl Action {
    /// As in the log and in postgres/sql/run.sql.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Issue { .. } => "issue",
            Self::Read => "read",
            Self::Peek => "peek",
            Self::Insert(_) => "insert",
            Self::Consume(_) => "consume",
            Self::Replace { .. } => "replace",
            Self::Edit { .. } => "edit",
            Self::Restore { .. } => "restore",
            Self::Confirm { .. } => "confirm",
            Self::Remember { .. } => "remember",
            Self::Probe => "probe",
        }
    }
}

impl Op {
    pub fn new(address: Address, action: Action) -> Self {
        Self {
            address,
            precondition: Precondition::None,
            index_update: None,
            action,
            is_taken: OnceLock::new(),
        }
    }

    /// False if its caller has withdrawn it.
    pub fn take(&self) -> bool {
        *self.is_taken.get_or_init(|| true)
    }

    /// False if a worker has taken it, so that it may have run.
    pub fn withdraw(&self) -> bool {
        !self.is_taken.get_or_init(|| false)
    }

    pub fn with(self, precondition: Precondition) -> Self {
        Self {
            precondition,
            ..self
        }
    }

    /// What a server is to be asked. Its durability is known only on our side, so that part is checked here.
    pub fn as_sent(&self, durability: Durability) -> (&Precondition, &Action) {
        match &self.precondition {
            Precondition::AsSeen { seen, .. } if seen.durability != durability => {
                (&Precondition::Look, &Action::Read)
            }
            precondition => (precondition, &self.action),
        }
    }

    /// The ops that may not be get 503. Each follows a read at once, so its connection is never merely stale.
    pub fn may_be_sent_again(&self) -> bool {
        match &self.action {
            // A release whose reply was lost could meet the next holder, and be refused as if it had changed nothing.
            Action::Replace { .. } => false,
            // On a store that was emptied meanwhile, it would bring an old revision back.
            Action::Remember { over, .. } => !over.is_empty(),
            _ => true,
        }
    }

    /// What the op costs a batch, in bytes written or their equal in work.
    pub fn weight(&self) -> usize {
        /// An issue looks at each of its owner's live tokens.
        const PER_LIVE_TOKEN: usize = 512;
        /// Keeps a batch from shrinking to one op where there is no cap.
        const MOST_COUNTED: u32 = 256;
        match &self.action {
            Action::Issue { max_live, .. } => {
                (*max_live).min(MOST_COUNTED) as usize * PER_LIVE_TOKEN
            }
            _ => self.bytes_written(),
        }
    }

    pub fn bytes_written(&self) -> usize {
        match &self.action {
            Action::Insert(write) | Action::Consume(write) | Action::Replace { write, .. } => {
                write.body.len()
            }
            Action::Edit { edit, .. } => edit.suffix.len(),
            Action::Restore { entry, .. } => entry.body.len(),
            Action::Remember { metadata, .. } => metadata.len(),
            Action::Issue { .. }
            | Action::Read
            | Action::Peek
            | Action::Confirm { .. }
            | Action::Probe => 0,
        }
    }
}

pub struct OpResult {
    pub now: Millis,
    pub outcome: Outcome,
    /// The op named a history, and the store has another.
    pub has_other_history: bool,
    /// Present if the op's precondition shows the metadata.
    pub observation: Option<Arc<Observation>>,
}

impl OpResult {
    pub fn size(&self) -> usize {
        match &self.outcome {
            Outcome::Found(Snapshot::Record { entry, .. }) => entry.body.len(),
            _ => 0,
        }
    }
}

pub enum Outcome {
    Applied {
        pushed_out: u64,
    },
    /// An edit was applied. This is the record as it was, with the expiry that it had.
    Edited {
        before: Entry,
        expires_at: Millis,
    },
    /// What a read found, or what stood in the way of a write.
    Found(Snapshot),
}

#[derive(PartialEq)]
pub enum Snapshot {
    Nothing,
    LiveToken { expires_at: Millis },
    Record { entry: Entry, expires_at: Millis },
}

impl Snapshot {
    pub fn expires_at(&self) -> Option<Millis> {
        match self {
            Self::Record { expires_at, .. } | Self::LiveToken { expires_at } => Some(*expires_at),
            Self::Nothing => None,
        }
    }

    pub fn revision(&self) -> Option<Revision> {
        match self {
            Self::Record { entry, .. } => Some(entry.revision),
            Self::Nothing | Self::LiveToken { .. } => None,
        }
    }
}
