//! A store in memory. It passes the same contract as the real ones, and its data can be copied and put back.

use std::{collections::BTreeMap, fmt, sync::Arc};

use async_trait::async_trait;
use idemtoken::store::*;
use parking_lot::Mutex;
use tokio::time::Instant;

/// The store's clock at its start.
pub const EPOCH: Millis = 1_800_000_000_000;
const APPLIED: Outcome = Outcome::Applied { pushed_out: 0 };

/// All that a backup or a replica has a copy of. Tokens are random, so whatever is listed goes by the order of
/// writing, and never by address.
#[derive(Clone, Default)]
pub struct Data {
    records: Vec<Row>,
    live_tokens: Vec<(Address, Millis)>,
    open_grants: BTreeMap<Vec<u8>, Millis>,
    pub metadata: Vec<u8>,
}

#[derive(Clone)]
struct Row {
    address: Address,
    entry: Entry,
    expires_at: Millis,
}

pub struct Server {
    pub data: Data,
    pub history: History,
    pub timeline: u32,
    pub evictions: u64,
    pub is_durable: bool,
    pub has_replica: bool,
    pub awaits_replicas: bool,
    pub clock_error: Millis,
    started: Instant,
}

#[derive(Clone)]
pub struct InMemory(pub Arc<Mutex<Server>>);

impl InMemory {
    pub fn new(history: History, started: Instant) -> Self {
        Self(Arc::new(Mutex::new(Server {
            data: Data::default(),
            history,
            timeline: 1,
            evictions: 0,
            is_durable: true,
            has_replica: false,
            awaits_replicas: false,
            clock_error: 0,
            started,
        })))
    }
}

impl Server {
    fn now(&self) -> Millis {
        EPOCH + self.started.elapsed().as_millis() as Millis + self.clock_error
    }

    pub fn evict(&mut self, mut is_chosen: impl FnMut() -> bool) {
        self.data.records.retain(|_| !is_chosen());
        self.data.live_tokens.retain(|_| !is_chosen());
        if is_chosen() {
            self.data.metadata.clear();
        }
        self.evictions += 1;
    }

    pub fn apply(&mut self, op: &Op) -> OpResult {
        let now = self.now();
        self.data.records.retain(|row| row.expires_at > now);
        self.data.live_tokens.retain(|(_, until)| *until > now);
        let observation = Observation {
            history: Some(self.history),
            origin: Origin::Timeline(self.timeline),
            evictions: self.evictions,
            overlap: 0,
            process: None,
            slots: None,
            durability: Durability {
                loses_writes: (!self.is_durable).then_some("it is simulated so"),
                replicas: Replicas::of(self.has_replica, self.awaits_replicas),
            },
            metadata: self.data.metadata.clone(),
        };
        let action = if op.precondition.holds(&observation, now) {
            &op.action
        } else {
            &Action::Read
        };
        let outcome = self.data.act(op.address, action, now);
        if let Some(index_update) = &op.index_update {
            self.data.update_index(index_update, &outcome, now);
        }
        OpResult {
            now,
            outcome,
            has_other_history: op.precondition.names_another_history(observation.history),
            observation: op
                .precondition
                .shows_metadata()
                .then(|| Arc::new(observation)),
        }
    }
}

impl Data {
    fn act(&mut self, address: Address, action: &Action, now: Millis) -> Outcome {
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

    fn snapshot(&self, address: Address) -> Snapshot {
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

    fn update_index(&mut self, index_update: &IndexUpdate, outcome: &Outcome, now: Millis) {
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

#[async_trait]
impl Backend for InMemory {
    async fn apply(&self, op: &Arc<Op>) -> Result<OpResult, StoreError> {
        Ok(self.0.lock().apply(op))
    }

    fn shard_of(&self, _: &Address) -> Shard {
        Shard {
            id: 0,
            history: Some(self.0.lock().history),
        }
    }

    async fn check(&self) -> Vec<Warning> {
        Vec::new()
    }

    async fn list_open(
        &self,
        after: Option<&IndexEntry>,
        limit: usize,
    ) -> Result<Vec<IndexEntry>, StoreError> {
        let open_grants = self.0.lock().data.open_grants.clone();
        let mut entries: Vec<_> = open_grants
            .into_iter()
            .map(|(index_key, since)| IndexEntry { since, index_key })
            .filter(|entry| Some(entry) > after)
            .collect();
        entries.sort();
        entries.truncate(limit);
        Ok(entries)
    }

    async fn count_open(&self) -> Result<u64, StoreError> {
        Ok(self.0.lock().data.open_grants.len() as u64)
    }

    async fn export(&self, export: &mut Export) -> Result<Vec<Content>, StoreError> {
        export.advance(None, 1);
        let data = &self.0.lock().data;
        let records = data.records.iter().map(|row| Content::Record {
            address: row.address,
            bytes: row.entry.body.len(),
        });
        let tokens = data
            .live_tokens
            .iter()
            .map(|(address, _)| Content::LiveToken(*address));
        Ok(records.chain(tokens).collect())
    }
}

impl fmt::Display for InMemory {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a store in memory")
    }
}
