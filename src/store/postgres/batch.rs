//! The Rust side of sql/run.sql: its arguments and its rows.

use std::sync::Arc;

use tokio_postgres::{
    Row,
    types::{ToSql, Type},
};

use super::{Database, link::Link};
use crate::store::{
    Action, Entry, History, Listing, Millis, Op, Outcome, Recall, Recalled, Reply, Revision,
    Snapshot, StoreError, Write, queue::MAX_BATCH_BYTES,
};

/// Each op can take a lock, and PostgreSQL's default allows for this many in a transaction.
const MAX_OPS: usize = 64;
const RUN: &str = "SELECT * FROM idemtoken.run(
    $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19)";

/// None if the op did nothing and should be sent again.
pub type Answer = Result<Option<Reply>, StoreError>;

#[derive(Default)]
struct Arguments<'a> {
    action: &'static str,
    owner: &'a [u8],
    token: Option<&'a [u8]>,
    /// What the guard expects: a revision, the start of the body, or the memory.
    expected: Option<&'a [u8]>,
    revision: Option<&'a [u8]>,
    /// The new body, an edit's replacement, a whole entry to restore, or the new memory.
    body: Option<Vec<u8>>,
    suffix: Option<&'a [u8]>,
    /// A length of time from now.
    keep: Option<Millis>,
    /// An expiry that is given exactly.
    until: Option<Millis>,
    max_live: Option<u64>,
    label: Option<&'a [u8]>,
    since: Option<Millis>,
    /// Set only if the op lists its label. A label without it is taken off the list.
    holder: Option<&'a [u8]>,
    // The op only reads unless the store has this history and this memory, and its clock is in this range.
    history: Option<&'a [u8]>,
    memory: Option<&'a [u8]>,
    earliest: Option<Millis>,
    latest: Option<Millis>,
}

/// Answers the first ops: at least one.
pub async fn run<'a>(
    link: &Link,
    database: &Database,
    loses_writes: Option<&'static str>,
    ops: impl Iterator<Item = &'a Op>,
) -> Result<Vec<Answer>, StoreError> {
    let sent: Vec<_> = ops.take(MAX_OPS).collect();
    let ops: Vec<_> = sent
        .iter()
        .map(|op| Arguments::of(op, loses_writes.is_some()))
        .collect();
    let bytes = |field: for<'b> fn(&'b Arguments<'a>) -> Option<&'b [u8]>| {
        ops.iter().map(field).collect::<Vec<_>>()
    };
    let numbers = |field: fn(&Arguments<'a>) -> Option<u64>| -> Vec<_> {
        ops.iter()
            .map(|op| field(op).map(|number| number as i64))
            .collect()
    };
    let recalls = sent.iter().any(|op| op.recall.is_some());
    let parameters: [(&(dyn ToSql + Sync), Type); 19] = [
        (
            &ops.iter().map(|op| op.action).collect::<Vec<_>>(),
            Type::TEXT_ARRAY,
        ),
        (&bytes(|op| Some(op.owner)), Type::BYTEA_ARRAY),
        (&bytes(|op| op.token), Type::BYTEA_ARRAY),
        (&bytes(|op| op.expected), Type::BYTEA_ARRAY),
        (&bytes(|op| op.revision), Type::BYTEA_ARRAY),
        (&bytes(|op| op.body.as_deref()), Type::BYTEA_ARRAY),
        (&bytes(|op| op.suffix), Type::BYTEA_ARRAY),
        (&numbers(|op| op.keep), Type::INT8_ARRAY),
        (&numbers(|op| op.until), Type::INT8_ARRAY),
        (&numbers(|op| op.max_live), Type::INT8_ARRAY),
        (&bytes(|op| op.label), Type::BYTEA_ARRAY),
        (&numbers(|op| op.since), Type::INT8_ARRAY),
        (&bytes(|op| op.holder), Type::BYTEA_ARRAY),
        (&bytes(|op| op.history), Type::BYTEA_ARRAY),
        (&bytes(|op| op.memory), Type::BYTEA_ARRAY),
        (&numbers(|op| op.earliest), Type::INT8_ARRAY),
        (&numbers(|op| op.latest), Type::INT8_ARRAY),
        (&recalls, Type::BOOL),
        (&(MAX_BATCH_BYTES as i64), Type::INT8),
    ];
    let rows = link.commit(RUN, &parameters).await?;
    *database.history.lock() = history(&rows[0]);
    Ok(rows
        .iter()
        .zip(sent)
        .map(|(row, op)| answer(row, op, loses_writes))
        .collect())
}

fn history(row: &Row) -> Option<History> {
    row.get::<_, Option<&[u8]>>("history")?
        .try_into()
        .ok()
        .map(History)
}

impl<'a> Arguments<'a> {
    fn of(op: &'a Op, store_loses_writes: bool) -> Self {
        let (label, since, holder) = match &op.listing {
            Some(Listing::Open {
                label,
                since,
                holder,
            }) => (Some(&label[..]), *since, Some(&holder[..])),
            Some(Listing::Closed { label }) => (Some(&label[..]), None, None),
            None => (None, None, None),
        };
        let token = op.address.token.as_ref().map(|token| &token[..]);
        let (seen, clock) = match &op.recall {
            Some(Recall::Guard { seen, clock }) => (Some(seen), Some(clock)),
            Some(Recall::Look) | None => (None, None),
        };
        let history = seen.map_or(&op.history, |seen| &seen.history);
        let action = if op.needs_durable && store_loses_writes {
            &Action::Read
        } else {
            &op.action
        };
        Self {
            action: action.name(),
            owner: &op.address.owner,
            token,
            label,
            since,
            holder,
            history: history.as_ref().map(|History(mark)| &mark[..]),
            memory: seen.map(|seen| &seen.memory[..]),
            earliest: clock.map(|clock| *clock.start()),
            latest: clock.map(|clock| *clock.end()),
            ..Self::of_action(action)
        }
    }

    fn of_action(action: &'a Action) -> Self {
        let of_write = |write: &'a Write| Self {
            revision: Some(&write.revision),
            body: Some(write.body.clone()),
            keep: Some(write.keep),
            ..Self::default()
        };
        let revision = |over: &'a Option<Revision>| over.as_ref().map(|revision| &revision[..]);
        match action {
            Action::Issue {
                ttl,
                at_least_until,
                max_live,
            } => Self {
                keep: Some(*ttl),
                until: Some(*at_least_until),
                max_live: Some((*max_live).into()),
                ..Self::default()
            },
            Action::Read | Action::Peek | Action::Probe => Self::default(),
            Action::Insert(write) | Action::Consume(write) => of_write(write),
            Action::Replace { over, write } => Self {
                expected: Some(over),
                ..of_write(write)
            },
            Action::Edit {
                edit,
                revision,
                keep,
            } => Self {
                expected: Some(&edit.prefix),
                revision: Some(revision),
                body: Some(edit.replacement.clone()),
                suffix: Some(&edit.suffix),
                keep: Some(*keep),
                ..Self::default()
            },
            Action::Restore {
                over,
                entry,
                expires_at,
            } => Self {
                expected: revision(over),
                body: Some(entry.encode()),
                until: Some(*expires_at),
                ..Self::default()
            },
            Action::Remember { over, memory } => Self {
                expected: Some(over),
                body: Some(memory.clone()),
                ..Self::default()
            },
            Action::Confirm { over } => Self {
                expected: revision(over),
                ..Self::default()
            },
        }
    }
}

fn answer(row: &Row, op: &Op, loses_writes: Option<&'static str>) -> Answer {
    let number = row
        .get::<_, Option<i64>>("number")
        .map(|number| number as u64);
    let entry = row
        .get::<_, Option<Vec<u8>>>("found_entry")
        .map(Entry::decode)
        .transpose()?;
    let outcome = match (row.get("outcome"), number, entry) {
        ("busy", ..) => return Ok(None),
        ("held", ..) => return Err(StoreError::Held),
        ("applied", Some(pushed_out), _) => Outcome::Applied { pushed_out },
        ("edited", Some(expires_at), Some(before)) => Outcome::Edited { before, expires_at },
        ("found", Some(expires_at), Some(entry)) => {
            Outcome::Found(Snapshot::Record { entry, expires_at })
        }
        ("found", Some(expires_at), None) => Outcome::Found(Snapshot::LiveToken { expires_at }),
        ("found", None, None) => Outcome::Found(Snapshot::Nothing),
        _ => return Err(StoreError::Unreadable),
    };
    let history = history(row);
    let recalled = op.recall.as_ref().map(|_| Recalled {
        history,
        memory: row.get("recalled"),
        ..Recalled::default()
    });
    Ok(Some(Reply {
        now: row.get::<_, i64>("now") as Millis,
        outcome,
        has_other_history: op.history.is_some() && op.history != history,
        recalled: recalled.map(Arc::new),
        loses_writes,
    }))
}
