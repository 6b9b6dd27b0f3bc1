//! Each store action as SQL, inside the batch's transaction.

use std::sync::Arc;

use rusqlite::{Connection, OptionalExtension, Params};

use crate::store::{
    Action, Address, Edit, Entry, History, IndexUpdate, Millis, Observation, Op, OpResult, Origin,
    Outcome, Revision, Snapshot, StoreError, Write,
};

/// A new record can split a page in each of its tables and indexes. A probe asks for as many bytes.
pub const ROOM_FOR_A_RECORD: u32 = 32 * 1024;
const APPLIED: Outcome = Outcome::Applied { pushed_out: 0 };

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// Fails the whole batch.
    #[error(transparent)]
    Sql(#[from] rusqlite::Error),
    /// Fails one op, which has written nothing.
    #[error(transparent)]
    Op(#[from] StoreError),
}

type Result<T> = std::result::Result<T, Failure>;

pub struct Tables<'a> {
    pub db: &'a Connection,
    pub now: Millis,
}

impl Tables<'_> {
    pub fn apply(&self, op: &Op, history: History, origin: Origin) -> Result<OpResult> {
        let mut observation = Observation {
            history: Some(history),
            origin,
            ..Observation::default()
        };
        if op.precondition.shows_metadata() {
            let mut select = self.db.prepare_cached("SELECT memory FROM history")?;
            observation.metadata = select.query_row([], |row| row.get(0))?;
        }
        let action = if op.precondition.holds(&observation, self.now) {
            &op.action
        } else {
            &Action::Read
        };
        let outcome = self.act(&op.address, action)?;
        if let Some(index_update) = &op.index_update {
            self.update_index(index_update, &outcome)?;
        }
        Ok(OpResult {
            now: self.now,
            outcome,
            has_other_history: op.precondition.names_another_history(observation.history),
            observation: op
                .precondition
                .shows_metadata()
                .then(|| Arc::new(observation)),
        })
    }

    fn update_index(&self, index_update: &IndexUpdate, outcome: &Outcome) -> Result<usize> {
        match (index_update, outcome) {
            (
                IndexUpdate::Open {
                    index_key, holder, ..
                },
                Outcome::Found(Snapshot::Record { entry, .. }),
            ) if entry.body.starts_with(holder) => self.execute(
                "INSERT OR IGNORE INTO open_grants VALUES (?, ?)",
                (index_key, entry.written_at as i64),
            ),
            (_, Outcome::Found(_)) => Ok(0),
            (
                IndexUpdate::Open {
                    index_key, since, ..
                },
                _,
            ) => self.execute(
                "REPLACE INTO open_grants VALUES (?, ?)",
                (index_key, since.unwrap_or(self.now) as i64),
            ),
            (IndexUpdate::Closed { index_key }, _) => {
                self.execute("DELETE FROM open_grants WHERE label = ?", [index_key])
            }
        }
    }

    fn act(&self, address: &Address, action: &Action) -> Result<Outcome> {
        match action {
            Action::Issue {
                ttl,
                at_least_until,
                max_live,
            } => self.issue(address, (self.now + ttl).max(*at_least_until), *max_live),
            Action::Read | Action::Peek => self.found(address),
            Action::Insert(write) => self.insert(address, write, None),
            Action::Consume(write) => match self.live_token(address)? {
                Some(token_expires_at) => self.insert(address, write, Some(token_expires_at)),
                None => self.found(address),
            },
            Action::Replace { over, write } => self.replace(address, write, *over),
            Action::Edit {
                edit,
                revision,
                keep,
            } => self.edit(address, edit, *revision, *keep),
            Action::Restore {
                over,
                entry,
                expires_at,
            } => self.restore(address, *over, entry, *expires_at),
            Action::Confirm { over } => {
                let found = self.snapshot(address)?;
                Ok(if found.revision() == *over {
                    APPLIED
                } else {
                    Outcome::Found(found)
                })
            }
            Action::Remember { over, metadata } => {
                match self.execute(
                    "UPDATE history SET memory = ? WHERE memory = ?",
                    (metadata, over),
                )? {
                    0 => Ok(Outcome::Found(Snapshot::Nothing)),
                    _ => Ok(APPLIED),
                }
            }
            Action::Probe => {
                let filler = "REPLACE INTO ledger VALUES (x'', 0, zeroblob(?))";
                self.execute(filler, [ROOM_FOR_A_RECORD])?;
                self.execute("DELETE FROM ledger WHERE id = x''", [])?;
                Ok(APPLIED)
            }
        }
    }

    /// Says whether expired rows may be left.
    pub fn sweep(&self, rows: usize) -> Result<bool> {
        let mut most = 0;
        for table in ["ledger", "live_tokens"] {
            let expired = format!("SELECT rowid FROM {table} WHERE expires_at <= ? LIMIT {rows}");
            let delete = format!("DELETE FROM {table} WHERE rowid IN ({expired})");
            most = most.max(self.execute(&delete, [self.now as i64])?);
        }
        Ok(most == rows)
    }

    fn issue(&self, address: &Address, expires_at: Millis, max_live: u32) -> Result<Outcome> {
        // A late second run must not bring a consumed token back.
        if self
            .db
            .prepare_cached("SELECT 1 FROM ledger WHERE id = ?")?
            .exists([address.id()])?
        {
            return self.found(address);
        }
        let (owner, now) = (address.owner, self.now as i64);
        self.execute(
            "INSERT OR IGNORE INTO live_tokens VALUES (?, ?, ?)",
            (owner, address.token, expires_at as i64),
        )?;
        let live = "SELECT count(*) FROM live_tokens WHERE owner = ? AND expires_at > ?";
        let live: u32 = self
            .db
            .prepare_cached(live)?
            .query_row((owner, now), |row| row.get(0))?;
        let pushed_out = live.saturating_sub(max_live);
        if pushed_out > 0 {
            let oldest = "DELETE FROM live_tokens WHERE rowid IN
                (SELECT rowid FROM live_tokens WHERE owner = ? AND expires_at > ? ORDER BY rowid LIMIT ?)";
            self.execute(oldest, (owner, now, pushed_out))?;
        }
        Ok(Outcome::Applied {
            pushed_out: pushed_out.into(),
        })
    }

    /// Insert first: only an expired row that the sweep has not reached gives way.
    fn insert(
        &self,
        address: &Address,
        write: &Write,
        token_expires_at: Option<Millis>,
    ) -> Result<Outcome> {
        let entry = Entry {
            revision: write.revision,
            written_at: self.now,
            token_expires_at,
            body: write.body.clone(),
        };
        let expires_at = (self.now + write.keep).max(token_expires_at.unwrap_or(0));
        let insert = "INSERT INTO ledger VALUES (?1, ?2, ?3)
            ON CONFLICT (id) DO UPDATE SET expires_at = ?2, entry = ?3 WHERE expires_at <= ?4";
        if self.execute(
            insert,
            (
                address.id(),
                expires_at as i64,
                entry.encode(),
                self.now as i64,
            ),
        )? == 0
        {
            return self.found(address);
        }
        if let Some(token) = address.token {
            self.execute(
                "DELETE FROM live_tokens WHERE owner = ? AND token = ?",
                (address.owner, token),
            )?;
        }
        Ok(APPLIED)
    }

    fn replace(&self, address: &Address, write: &Write, expected: Revision) -> Result<Outcome> {
        let old = match self.snapshot(address)? {
            Snapshot::Record { entry, .. } if entry.revision == expected => entry,
            other => return Ok(Outcome::Found(other)),
        };
        let new = Entry {
            revision: write.revision,
            written_at: self.now,
            body: write.body.clone(),
            ..old
        };
        self.update(address, &new, write.keep)?;
        Ok(APPLIED)
    }

    fn edit(
        &self,
        address: &Address,
        edit: &Edit,
        revision: Revision,
        keep: Millis,
    ) -> Result<Outcome> {
        let (before, expires_at) = match self.snapshot(address)? {
            Snapshot::Record { entry, expires_at } if entry.body.starts_with(&edit.prefix) => {
                (entry, expires_at)
            }
            other => return Ok(Outcome::Found(other)),
        };
        let body = [
            &edit.replacement,
            &before.body[edit.prefix.len()..],
            &edit.suffix,
        ]
        .concat();
        self.update(
            address,
            &Entry {
                revision,
                body,
                ..before
            },
            keep,
        )?;
        Ok(Outcome::Edited { before, expires_at })
    }

    fn restore(
        &self,
        address: &Address,
        over: Option<Revision>,
        entry: &Entry,
        expires_at: Millis,
    ) -> Result<Outcome> {
        let found = self.snapshot(address)?;
        if found.revision() != over {
            return Ok(Outcome::Found(found));
        }
        self.execute(
            "REPLACE INTO ledger VALUES (?, ?, ?)",
            (address.id(), expires_at as i64, entry.encode()),
        )?;
        Ok(APPLIED)
    }

    fn update(&self, address: &Address, entry: &Entry, keep: Millis) -> Result<usize> {
        let update = "UPDATE ledger SET expires_at = max(expires_at, ?), entry = ? WHERE id = ?";
        self.execute(
            update,
            ((self.now + keep) as i64, entry.encode(), address.id()),
        )
    }

    fn found(&self, address: &Address) -> Result<Outcome> {
        Ok(Outcome::Found(self.snapshot(address)?))
    }

    fn snapshot(&self, address: &Address) -> Result<Snapshot> {
        let mut select = self.db.prepare_cached(
            "SELECT expires_at, entry FROM ledger WHERE id = ? AND expires_at > ?",
        )?;
        let row = select.query_row((address.id(), self.now as i64), |row| {
            <(i64, Vec<u8>)>::try_from(row)
        });
        if let Some((expires_at, bytes)) = row.optional()? {
            return Ok(Snapshot::Record {
                entry: Entry::decode(bytes)?,
                expires_at: expires_at as Millis,
            });
        }
        Ok(match self.live_token(address)? {
            Some(expires_at) => Snapshot::LiveToken { expires_at },
            None => Snapshot::Nothing,
        })
    }

    fn live_token(&self, address: &Address) -> Result<Option<Millis>> {
        let select =
            "SELECT expires_at FROM live_tokens WHERE owner = ? AND token = ? AND expires_at > ?";
        let values = (address.owner, address.token, self.now as i64);
        let expires_at = self
            .db
            .prepare_cached(select)?
            .query_row(values, |row| row.get::<_, i64>(0))
            .optional()?;
        Ok(expires_at.map(|time| time as Millis))
    }

    fn execute(&self, sql: &str, values: impl Params) -> Result<usize> {
        Ok(self.db.prepare_cached(sql)?.execute(values)?)
    }
}
