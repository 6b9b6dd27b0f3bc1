//! Why a store gave no answer.

/// After any of these, a write may or may not have happened.
#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    /// May pass by itself.
    #[error("{0}")]
    Unavailable(String),
    /// Needs an operator, so it also stops a start.
    #[error("{0}")]
    Refused(String),
    #[error("a stored value is damaged or from a newer release; it was left as it is")]
    Unreadable,
    #[error(
        "the store's metadata, which says when it may have lost records, is damaged; run `idemtoken resume` to replace it"
    )]
    DamagedMetadata,
    #[error("the store's metadata is from a newer release; run that release")]
    NewerMetadata,
    /// Only a store that is opened to be read gives this and the next. Any other is made or upgraded.
    #[error("it holds nothing; check store.url")]
    Absent,
    #[error("it is in the format of an earlier release; back it up, and add --upgrade-source")]
    EarlierFormat,
    /// This one has changed nothing.
    #[error("the caller left before its call reached the store")]
    CallerLeft,
    #[error("too many calls are queued for the store")]
    Overloaded,
    #[error("the store is full, and takes no new tokens or records")]
    Full,
    #[error("the store's worker panicked")]
    Panicked,
    #[error("a caller's open transaction holds the record")]
    Held,
    /// Only an op that shows the metadata gets this. The text has the cause and the cure.
    #[error("{0}")]
    NoMajority(&'static str),
}
