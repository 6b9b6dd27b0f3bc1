//! Each store action as SQL, inside the batch's transaction.

use rusqlite::{Connection, OptionalExtension, Params, Result};

use crate::store::{Action, Address, Entry, Guard, Millis, Op, Outcome, Revision, Snapshot, StoreError};

/// More than a batch can add, so the sweep keeps up with any load.
const SWEEP_ROWS: usize = 512;

const APPLIED: Outcome = Outcome::Applied { pushed_out: 0 };

/// An unreadable record fails one op, where an SQL error fails the batch.
type Readable<T> = std::result::Result<T, StoreError>;

pub struct Tables<'a> {
    pub db: &'a Connection,
    pub now: Millis,
}

impl Tables<'_> {
    pub fn apply(&self, Op { address, action }: &Op) -> Result<Readable<Outcome>> {
        match action {
            Action::Issue { ttl, max_live } => self.issue(address, *ttl, *max_live).map(Ok),
            Action::Read => self.found(address),
            Action::Write { guard, revision, body, keep } => {
                self.write(address, guard, *revision, body, self.now + keep)
            }
            Action::Probe => {
                let expired_row = "INSERT OR REPLACE INTO ledger VALUES (x'', 0, randomblob(8))";
                self.execute(expired_row, []).map(|_| Ok(APPLIED))
            }
        }
    }

    /// Says whether expired rows may be left.
    pub fn sweep(&self) -> Result<bool> {
        let mut most = 0;
        for table in ["ledger", "live_tokens"] {
            let expired = format!("SELECT rowid FROM {table} WHERE expires_at <= ? LIMIT {SWEEP_ROWS}");
            let delete = format!("DELETE FROM {table} WHERE rowid IN ({expired})");
            most = most.max(self.execute(&delete, [self.now as i64])?);
        }
        Ok(most == SWEEP_ROWS)
    }

    fn issue(&self, address: &Address, ttl: Millis, max_live: u32) -> Result<Outcome> {
        let (owner, now) = (address.owner, self.now as i64);
        self.execute("INSERT INTO live_tokens VALUES (?, ?, ?)", (owner, address.token, now + ttl as i64))?;
        let live = "SELECT count(*) FROM live_tokens WHERE owner = ? AND expires_at > ?";
        let live: u32 = self.db.prepare_cached(live)?.query_row((owner, now), |row| row.get(0))?;
        let pushed_out = live.saturating_sub(max_live);
        if pushed_out > 0 {
            let oldest = "DELETE FROM live_tokens WHERE rowid IN
                (SELECT rowid FROM live_tokens WHERE owner = ? AND expires_at > ? ORDER BY rowid LIMIT ?)";
            self.execute(oldest, (owner, now, pushed_out))?;
        }
        Ok(Outcome::Applied { pushed_out: pushed_out.into() })
    }

    fn write(
        &self,
        address: &Address,
        guard: &Guard,
        revision: Revision,
        body: &[u8],
        keep_until: Millis,
    ) -> Result<Readable<Outcome>> {
        let mut new = Entry { revision, written_at: self.now, token_expires_at: None, body: body.to_vec() };
        if let Guard::Absent | Guard::LiveToken = guard {
            if let Guard::LiveToken = guard {
                new.token_expires_at = self.live_token(address)?;
                if new.token_expires_at.is_none() {
                    return self.found(address);
                }
            }
            return self.insert(address, &new, keep_until);
        }

        let snapshot = match self.snapshot(address)? {
            Ok(snapshot) => snapshot,
            Err(unreadable) => return Ok(Err(unreadable)),
        };
        let old = match (guard, &snapshot) {
            (Guard::Revision(expected), Snapshot::Record { entry, .. }) if entry.revision == *expected => entry,
            (Guard::StartsWith(head), Snapshot::Record { entry, .. }) if entry.body.starts_with(head) => {
                let (new_head, tail) = body.split_at(head.len());
                new.body = [new_head, &entry.body[head.len()..], tail].concat();
                new.written_at = entry.written_at;
                entry
            }
            _ => return Ok(Ok(Outcome::Found(snapshot))),
        };
        new.token_expires_at = old.token_expires_at;
        let update = "UPDATE ledger SET expires_at = max(expires_at, ?), entry = ? WHERE id = ?";
        self.execute(update, (keep_until as i64, new.encode(), id(address)))?;
        Ok(Ok(APPLIED))
    }

    /// Insert first: only an expired row that the sweep has not reached gives way.
    fn insert(&self, address: &Address, entry: &Entry, keep_until: Millis) -> Result<Readable<Outcome>> {
        let expires_at = keep_until.max(entry.token_expires_at.unwrap_or(0));
        let insert = "INSERT INTO ledger VALUES (?1, ?2, ?3)
            ON CONFLICT (id) DO UPDATE SET expires_at = ?2, entry = ?3 WHERE expires_at <= ?4";
        if self.execute(insert, (id(address), expires_at as i64, entry.encode(), self.now as i64))? == 0 {
            return self.found(address);
        }
        if let Some(token) = address.token {
            self.execute("DELETE FROM live_tokens WHERE owner = ? AND token = ?", (address.owner, token))?;
        }
        Ok(Ok(APPLIED))
    }

    fn found(&self, address: &Address) -> Result<Readable<Outcome>> {
        Ok(self.snapshot(address)?.map(Outcome::Found))
    }

    fn snapshot(&self, address: &Address) -> Result<Readable<Snapshot>> {
        let mut select =
            self.db.prepare_cached("SELECT expires_at, entry FROM ledger WHERE id = ? AND expires_at > ?")?;
        let row = select.query_row((id(address), self.now as i64), |row| <(i64, Vec<u8>)>::try_from(row));
        Ok(match row.optional()? {
            Some((time, bytes)) => {
                Entry::decode(bytes).map(|entry| Snapshot::Record { entry, expires_at: time as Millis })
            }
            None => {
                Ok(self.live_token(address)?.map_or(Snapshot::Nothing, |expires_at| Snapshot::LiveToken { expires_at }))
            }
        })
    }

    fn live_token(&self, address: &Address) -> Result<Option<Millis>> {
        let select = "SELECT expires_at FROM live_tokens WHERE owner = ? AND token = ? AND expires_at > ?";
        let values = (address.owner, address.token, self.now as i64);
        self.db.prepare_cached(select)?.query_row(values, |row| Ok(row.get::<_, i64>(0)? as Millis)).optional()
    }

    fn execute(&self, sql: &str, values: impl Params) -> Result<usize> {
        self.db.prepare_cached(sql)?.execute(values)
    }
}

fn id(address: &Address) -> Vec<u8> {
    [&address.owner[..], address.token.as_slice().as_flattened()].concat()
}
