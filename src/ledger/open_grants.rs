//! Finds the grants that are neither completed nor released.
//!
//! The write that makes a grant also puts its index key in an index, so no open grant is missing there.
//! The index can hold too much: a record can expire or be evicted. So each entry is
//! checked against its record when it is read, and removed if the grant is no longer open.

use futures_util::{Stream, StreamExt, TryStreamExt, stream};

use super::{Grant, Identity, Name, Record, Stored};
use crate::store::{
    Action, IndexEntry, IndexUpdate, Millis, Op, Outcome, Snapshot, Store, StoreError,
};

const ENTRIES_IN_A_READ: usize = 4096;
const CHECKS_AT_ONCE: usize = 32;

pub struct Query<'a> {
    pub tenant: &'a str,
    pub scope: Option<String>,
    pub subject: Option<String>,
    pub older_than: Millis,
    pub after: Option<IndexEntry>,
    pub limit: usize,
}

pub struct Page {
    pub grants: Vec<OpenGrant>,
    /// Where the next page starts, if there are more.
    pub next: Option<IndexEntry>,
}

pub struct OpenGrant {
    pub scope: String,
    pub subject: Option<String>,
    pub name: Name,
    pub grant: Grant,
    pub granted_at: Millis,
    pub lease_expires_at: Option<Millis>,
    checked_at: Millis,
    pub(super) entry: IndexEntry,
}

#[derive(Clone, Copy)]
pub enum Purpose {
    /// A caller will act on it, so it must rest on what the replicas have too.
    Answer,
    Gauges,
}

impl Query<'_> {
    fn matches(&self, entry: &IndexEntry) -> bool {
        Identity::from_index_key(&entry.index_key).is_some_and(|Identity { space, .. }| {
            self.tenant == space.tenant
                && self
                    .scope
                    .as_ref()
                    .is_none_or(|scope| *scope == space.scope)
                && (self.subject.is_none() || self.subject == space.subject)
        })
    }
}

pub async fn list(store: &Store, query: &Query<'_>) -> Result<Page, StoreError> {
    // A node that is no longer a primary would show an index that lacks the newest grants.
    store.check_primaries().await?;
    // One more than was asked for shows whether there is a next page.
    let mut grants = find(store, query, query.limit + 1).await?;
    let has_more = grants.len() > query.limit;
    grants.truncate(query.limit);
    let next = has_more.then(|| grants[query.limit - 1].entry.clone());
    Ok(Page { grants, next })
}

async fn find(store: &Store, query: &Query<'_>, most: usize) -> Result<Vec<OpenGrant>, StoreError> {
    let mut grants = Vec::new();
    let mut after = query.after.clone();
    let is_wanted = |entry: &IndexEntry| query.matches(entry);
    loop {
        let mut entries = store
            .search_open(after.as_ref(), ENTRIES_IN_A_READ, &is_wanted)
            .await?;
        let is_last_read = entries.len() < ENTRIES_IN_A_READ;
        after = entries.last().cloned();
        entries.retain(is_wanted);

        let mut checked = check_all(store, entries, Purpose::Answer);
        while let Some(still_open) = checked.try_next().await? {
            let Some(open) = still_open else { continue };
            // The index is in order of age, so all that follow are too young as well.
            if open.checked_at.saturating_sub(open.entry.since) < query.older_than {
                return Ok(grants);
            }
            if open.age() >= query.older_than {
                grants.push(open);
            }
            if grants.len() == most {
                return Ok(grants);
            }
        }
        if is_last_read {
            return Ok(grants);
        }
    }
}

impl OpenGrant {
    pub fn age(&self) -> Millis {
        self.checked_at.saturating_sub(self.granted_at)
    }
}

pub fn check_all(
    store: &Store,
    entries: Vec<IndexEntry>,
    purpose: Purpose,
) -> impl Stream<Item = Result<Option<OpenGrant>, StoreError>> + Unpin {
    stream::iter(entries)
        .map(move |entry| check(store, entry, purpose))
        .buffered(CHECKS_AT_ONCE)
}

/// What cannot be read is left in the index and out of the list, so that it hides no other grant.
pub async fn check(
    store: &Store,
    entry: IndexEntry,
    purpose: Purpose,
) -> Result<Option<OpenGrant>, StoreError> {
    let Some(identity) = Identity::from_index_key(&entry.index_key) else {
        return Ok(None);
    };
    let Some(address) = identity.address() else {
        return Ok(None);
    };
    let read = match purpose {
        Purpose::Answer => store.apply(Op::new(address, Action::Read)).await,
        Purpose::Gauges => store.apply_unmetered(Op::new(address, Action::Peek)).await,
    };
    let (checked_at, snapshot) = match read.map(|reply| (reply.now, reply.outcome)) {
        Ok((now, Outcome::Found(snapshot))) => (now, snapshot),
        Ok(_) | Err(StoreError::Unreadable) => return Ok(None),
        Err(error) => return Err(error),
    };

    let over = snapshot.revision();
    if let Snapshot::Record {
        entry: stored,
        expires_at,
    } = snapshot
    {
        let Ok(Stored {
            record, written_at, ..
        }) = Stored::decode(stored, expires_at)
        else {
            return Ok(None);
        };
        if let Record::Granted(grant) = record {
            let (scope, subject, name) =
                (identity.space.scope, identity.space.subject, identity.name);
            let (granted_at, lease_expires_at) = (
                grant.granted_at.unwrap_or(written_at),
                grant.lease_expires_at(written_at),
            );
            return Ok(Some(OpenGrant {
                scope,
                subject,
                name,
                grant,
                granted_at,
                lease_expires_at,
                checked_at,
                entry,
            }));
        }
    }
    // The guard keeps the entry if the record has been granted again meanwhile.
    let unlist = Op {
        index_update: Some(IndexUpdate::Closed {
            index_key: entry.index_key,
        }),
        ..Op::new(address, Action::Confirm { over })
    };
    store.apply_unmetered(unlist).await?;
    Ok(None)
}
