//! What one server holds, and what each action does to it.

use std::collections::BTreeMap;

use idemtoken::store::*;

const APPLIED: Outcome = Outcome::Applied { pushed_out: 0 };

/// All that a backup or a replica has a copy of. Tokens are random, so whatever is listed goes by the order of
/// writing, and never by address.
#[derive(Clone, Default)]
pub struct Data {
    records: Vec<Row>,
    live_tokens: Vec<(Address, Millis)>,
    open_grants: BTreeMap<Vec<u8>, Millis>,
    pub metadata: Vec<u8>,
    /// Whether the writer of the metadata had seen a replica that is not waited for. Only the checks read this.
    pub has_noted_a_replica: bool,
}

#[derive(Clone)]
struct Row {
    address: Address,
    entry: Entry,
    expires_at: Millis,
}

impl Data {
    pub fn expire(&mut self, now: Millis) {
        self.records.retain(|row| row.expires_at > now);
        self.live_tokens.retain(|(_, until)| *until > now);
    }

    pub fn evict(&mut self, mut is_chosen: impl FnMut() -> bool) {
        self.records.retain(|_| !is_chosen());
        self.live_tokens.retain(|_| !is_chosen());
        if is_chosen() {
            self.metadata.clear();
            self.has_noted_a_replica = false;
        }
    }

    pub fn contents(&self) -> Vec<Content> {
        let records = self.records.iter().map(|row| Content::Record {
            address: row.address,
            bytes: row.entry.body.len(),
        });
        let tokens = self.live_tokens.iter();
        records
            .chain(tokens.map(|(address, _)| Content::LiveToken(*address)))
            .collect()
    }

    pub fn index(&self) -> Vec<IndexEntry> {
        let entry = |(index_key, since)| IndexEntry { since, index_key };
        self.open_grants.clone().into_iter().map(entry).collect()
    }

    pub fn act(&mut self, address: Address, action: &Action, now: Millis) -> Outcome {
        let entry_of = |write: &Write, token_expires_at| Entry {
            revision: write.revision,
            written_at: now,
            token_expires_at,
            body: write.body.clone(),
        };
        match (action, self.snapshot(address)) {
            (Action::Issue { .. }, Snapshot::LiveToken { .. }) | (Action::Probe, _) => APPLIED,
            (
                Action::Issue {
                    ttl,
                    at_least_until,
                    max_live,
                },
                Snapshot::Nothing,
            ) => self.issue(address, (now + ttl).max(*at_least_until), *max_live),
            (Action::Insert(write), Snapshot::Nothing) => {
                self.put(address, entry_of(write, None), now + write.keep)
            }
            (Action::Consume(write), Snapshot::LiveToken { expires_at }) => {
                self.live_tokens.retain(|(token, _)| *token != address);
                let entry = entry_of(write, Some(expires_at));
                self.put(address, entry, expires_at.max(now + write.keep))
            }
            (Action::Replace { over, write }, Snapshot::Record { entry, expires_at })
                if entry.revision == *over =>
            {
                let entry = entry_of(write, entry.token_expires_at);
                self.put(address, entry, expires_at.max(now + write.keep))
            }
            (
                Action::Edit {
                    edit,
                    revision,
                    keep,
                },
                Snapshot::Record { entry, expires_at },
            ) if entry.body.starts_with(&edit.prefix) => {
                let middle = &entry.body[edit.prefix.len()..];
                let edited = Entry {
                    revision: *revision,
                    body: [&edit.replacement, middle, &edit.suffix].concat(),
                    ..entry
                };
                self.put(address, edited, expires_at.max(now + keep));
                Outcome::Edited {
                    before: entry,
                    expires_at,
                }
            }
            (
                Action::Restore {
                    over,
                    entry,
                    expires_at,
                },
                found,
            ) if found.revision() == *over => self.put(address, entry.clone(), *expires_at),
            (Action::Confirm { over }, found) if found.revision() == *over => APPLIED,
            (Action::Remember { over, metadata }, _) if self.metadata == *over => {
                self.metadata.clone_from(metadata);
                APPLIED
            }
            (_, found) => Outcome::Found(found),
        }
    }

    pub fn snapshot(&self, address: Address) -> Snapshot {
        if let Some(row) = self.records.iter().find(|row| row.address == address) {
            return Snapshot::Record {
                entry: row.entry.clone(),
                expires_at: row.expires_at,
            };
        }
        match self.live_tokens.iter().find(|(token, _)| *token == address) {
            Some(&(_, expires_at)) => Snapshot::LiveToken { expires_at },
            None => Snapshot::Nothing,
        }
    }

    fn put(&mut self, address: Address, entry: Entry, expires_at: Millis) -> Outcome {
        self.records.retain(|row| row.address != address);
        self.records.push(Row {
            address,
            entry,
            expires_at,
        });
        APPLIED
    }

    fn issue(&mut self, address: Address, expires_at: Millis, max_live: u32) -> Outcome {
        self.live_tokens.push((address, expires_at));
        let is_owners = |(token, _): &(Address, Millis)| token.owner == address.owner;
        let live = self
            .live_tokens
            .iter()
            .filter(|token| is_owners(token))
            .count() as u64;
        let pushed_out = live.saturating_sub(max_live.into());
        for _ in 0..pushed_out {
            let oldest = self.live_tokens.iter().position(is_owners).unwrap();
            self.live_tokens.remove(oldest);
        }
        Outcome::Applied { pushed_out }
    }

    pub fn update_index(&mut self, index_update: &IndexUpdate, outcome: &Outcome, now: Millis) {
        match (index_update, outcome) {
            (
                IndexUpdate::Open {
                    index_key, holder, ..
                },
                Outcome::Found(Snapshot::Record { entry, .. }),
            ) if entry.body.starts_with(holder) => {
                self.open_grants
                    .entry(index_key.clone())
                    .or_insert(entry.written_at);
            }
            (_, Outcome::Found(_)) => {}
            (
                IndexUpdate::Open {
                    index_key, since, ..
                },
                _,
            ) => {
                self.open_grants
                    .insert(index_key.clone(), since.unwrap_or(now));
            }
            (IndexUpdate::Closed { index_key }, _) => {
                self.open_grants.remove(index_key);
            }
        }
    }
}
