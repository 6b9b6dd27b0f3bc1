//! A record and its stored body: the postcard encoding of [`Record`], then the result, if any.
//! The order of variants and fields is the format, and is frozen.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::Fingerprint;
use crate::store::{Edit, Entry, Millis, Revision, StoreError};

#[derive(Clone, Serialize, Deserialize)]
pub enum Record {
    Granted(Grant),
    Released(Grant),
    Completed(Grant),
    Cancelled,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    /// First, so that a store can check the holder without parsing.
    pub attempt: String,
    pub fence: u64,
    pub takeover: bool,
    /// None until the record is rewritten: a new grant dates from the store's own stamp.
    pub granted_at: Option<Millis>,
    /// Runs from the store's stamp.
    pub lease_seconds: Option<u32>,
    pub fingerprint: Option<Fingerprint>,
    /// Attempts that released or were taken over, oldest first.
    pub retired: Vec<String>,
}

/// Stands in `retired` for whoever may have held a forgotten key. No caller's attempt is empty.
pub const UNKNOWN_HOLDER: &str = "";

impl Grant {
    /// Whether this grant, or one before it, took over a forgotten key.
    pub fn follows_unknown_holder(&self) -> bool {
        self.retired.iter().any(|attempt| attempt == UNKNOWN_HOLDER)
    }

    pub fn lease(&self) -> Option<Millis> {
        self.lease_seconds
            .map(|seconds| Millis::from(seconds) * 1000)
    }

    pub fn lease_expires_at(&self, written_at: Millis) -> Option<Millis> {
        self.lease().map(|lease| written_at + lease)
    }

    pub fn has_lapsed(&self, written_at: Millis, now: Millis) -> bool {
        self.lease_expires_at(written_at)
            .is_some_and(|end| end <= now)
    }
}

impl Record {
    /// Whether it shows no holder, no result and no cancel.
    pub fn looks_free(&self) -> bool {
        matches!(self, Self::Released(_))
    }

    pub fn encode(&self, result: Option<&RawValue>) -> Vec<u8> {
        let mut body =
            postcard::to_extend(self, Vec::with_capacity(96)).expect("a Vec takes any record");
        body.extend(result.map_or("", RawValue::get).as_bytes());
        body
    }

    pub fn start_when_granted_to(attempt: &str) -> Vec<u8> {
        Head::Granted(attempt).encode()
    }

    /// The edit that completes a record, if it is granted to `attempt`.
    pub fn completion(attempt: &str, result: Option<&RawValue>) -> Edit {
        Edit {
            prefix: Self::start_when_granted_to(attempt),
            replacement: Head::Completed(attempt).encode(),
            suffix: result.map_or("", RawValue::get).into(),
        }
    }
}

/// How a body starts: the state and the attempt. The variants are in the order of [`Record`]'s.
#[derive(Serialize)]
enum Head<'a> {
    Granted(&'a str),
    #[expect(dead_code, reason = "it holds its place in the order")]
    Released(&'a str),
    Completed(&'a str),
}

impl Head<'_> {
    fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("a Vec takes any text")
    }
}

/// A record as it was read, with what the store stamped on it.
pub struct Stored {
    pub record: Record,
    pub result: Option<Box<RawValue>>,
    pub revision: Revision,
    pub written_at: Millis,
    pub token_expires_at: Option<Millis>,
    pub expires_at: Millis,
}

impl Stored {
    /// When its last holder was first granted, or when it was cancelled.
    pub fn used_at(&self) -> Millis {
        match &self.record {
            Record::Granted(grant) | Record::Released(grant) | Record::Completed(grant) => {
                grant.granted_at.unwrap_or(self.written_at)
            }
            Record::Cancelled => self.written_at,
        }
    }

    pub fn decode(entry: Entry, expires_at: Millis) -> Result<Self, StoreError> {
        let Entry {
            revision,
            written_at,
            token_expires_at,
            body,
        } = entry;
        let (mut record, rest) =
            postcard::take_from_bytes(&body).map_err(|_| StoreError::Unreadable)?;
        if let Record::Granted(grant) | Record::Released(grant) | Record::Completed(grant) =
            &mut record
        {
            plausible(*grant.granted_at.get_or_insert(written_at))?;
        }
        if !rest.is_empty() && !matches!(record, Record::Completed(_)) {
            return Err(StoreError::Unreadable);
        }
        let result = (!rest.is_empty()).then(|| serde_json::from_slice(rest));
        let result = result.transpose().map_err(|_| StoreError::Unreadable)?;
        Ok(Self {
            record,
            result,
            revision,
            written_at: plausible(written_at)?,
            token_expires_at,
            expires_at: plausible(expires_at)?,
        })
    }
}

/// No setting leads to a time after the year 9000, and a reply could not show one after 9999.
pub fn plausible(time: Millis) -> Result<Millis, StoreError> {
    const YEAR_9000: Millis = 221_845_392_000_000;
    if time < YEAR_9000 {
        Ok(time)
    } else {
        Err(StoreError::Unreadable)
    }
}
