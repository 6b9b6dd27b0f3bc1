//! What a caller can ask of the ledger, and what it can be told.

use serde_json::value::RawValue;

use super::{Event, Fingerprint, Grant, Pause, Record, Stored};
use crate::store::{Millis, StoreError};

pub enum Call {
    /// Consume for a token, claim for a key.
    Grant(Claim),
    Complete {
        attempt: String,
        result: Option<Box<RawValue>>,
    },
    Release {
        attempt: String,
    },
    Cancel,
    Status,
    /// An operator corrects the record that this attempt completed.
    Override {
        attempt: String,
        correction: Correction,
    },
}

pub enum Correction {
    Result(Option<Box<RawValue>>),
    Release,
}

pub struct Claim {
    pub attempt: String,
    /// False if the service made the attempt.
    pub has_own_attempt: bool,
    pub fingerprint: Option<Fingerprint>,
    pub lease_seconds: Option<u32>,
    /// The longest that the work can take. Only a claim of a key has it.
    pub recover_after_seconds: Option<u32>,
}

impl Claim {
    /// How long a holder whose record was lost may still be at work. None if the caller has not said.
    pub fn longest_work(&self) -> Option<Millis> {
        let seconds = self.lease_seconds.max(self.recover_after_seconds)?;
        Some(Millis::from(seconds) * 1000)
    }
}

impl Call {
    /// A caller that sends neither an attempt nor a lease may never mean to complete, so its grant would
    /// be listed for ever.
    pub fn means_to_settle(&self) -> bool {
        matches!(self, Self::Grant(claim) if claim.has_own_attempt || claim.lease_seconds.is_some())
    }
}

pub enum Found {
    Nothing,
    Issued { expires_at: Millis },
    Record(Stored),
}

impl Found {
    pub fn is_granted(&self) -> bool {
        matches!(self, Self::Record(stored) if matches!(stored.record, Record::Granted(_)))
    }

    pub fn looks_free(&self) -> bool {
        match self {
            Self::Nothing | Self::Issued { .. } => true,
            Self::Record(stored) => stored.record.looks_free(),
        }
    }
}

pub enum Answer {
    Granted {
        grant: Grant,
        written_at: Millis,
        handle: Option<String>,
    },
    Completed,
    Released,
    Cancelled,
    Status(Found),
    /// The status of a key that the store may have forgotten.
    Forgotten,
}

/// A refusal changes nothing. After the last two, the outcome is unknown.
pub enum Refusal {
    TokenInvalid,
    /// The token is from another history of the store, which may have lost its use.
    TokenVoid,
    /// With no cause, the key is older than the retention.
    KeyForgotten(Option<Event>),
    /// By this much, against the store's clock.
    FirstSentAhead(Millis),
    /// The store can lose writes, for this reason, so it could not tell a new key from a lost one.
    FirstSentRequired(&'static str),
    /// The store may have lost keys, which it cannot tell from new ones without `first_sent_at`.
    KeysPaused(Pause),
    /// The store could have gone back in time unnoticed.
    HistoryHidden,
    AlreadyGranted {
        granted_at: Option<Millis>,
        lease_expires_at: Option<Millis>,
        /// Present if the key is forgotten, so that a holder is only feared.
        forgotten: Option<Event>,
    },
    AlreadyCompleted {
        result: Option<Box<RawValue>>,
    },
    Cancelled,
    NotHolder,
    FingerprintMismatch,
    Overloaded,
    Store(StoreError),
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Overloaded => Self::Overloaded,
            other => Self::Store(other),
        }
    }
}
