//! The Rust side of sql/run.sql: its arguments and its rows.

use tokio_postgres::{
    Row,
    types::{ToSql, Type},
};

use super::{Database, link::Link};
use crate::store::{
    Action, Entry, History, Listing, Millis, Op, Outcome, Recall, Reply, Revision, Snapshot,
    Source, StoreError, Write, queue::MAX_BATCH_BYTES,
};

/// Each op can take a lock, and PostgreSQL's default allows for this many in a transaction.
const MAX_OPS: usize = 64;
const RUN: &str = "
    SELECT run.*, history, voids[ordinality] AS is_void, moment
    FROM idemtoken.guard($1, $15, $16, $17, $18, $19, $20, $21, $22),
        idemtoken.run(allowed, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14) WITH ORDINALITY run";
const RUN_WITHOUT_GUARD: &str = "
    SELECT *, NULL::bytea AS history, false AS is_void, NULL::bigint AS moment
    FROM idemtoken.run($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14)";

/// None if the op did nothing and should be sent again.
pub type Answer = Result<Option<Reply>, StoreError>;

#[derive(Default)]
struct Arguments<'a> {
    action: &'static str,
    owner: &'a [u8],
    token: Option<&'a [u8]>,
    /// What the guard expects: a revision, or the start of the body.
    expected: Option<&'a [u8]>,
    revision: Option<&'a [u8]>,
    /// The new body, an edit's replacement, or a whole entry to restore.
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
    history: Option<&'a [u8]>,
    recall: Option<&'a Recall>,
}

/// Answers the first ops: at least one.
pub async fn run<'a>(
    link: &Link,
    database: &Database,
    has_guard: bool,
    ops: impl Iterator<Item = &'a Op>,
) -> Result<Vec<Answer>, StoreError> {
    let ops: Vec<_> = ops.take(MAX_OPS).map(Arguments::of).collect();
    let bytes = |field: for<'b> fn(&'b Arguments<'a>) -> Option<&'b [u8]>| {
        ops.iter().map(field).collect::<Vec<_>>()
    };
    let numbers = |field: fn(&Arguments<'a>) -> Option<u64>| -> Vec<_> {
        ops.iter()
            .map(|op| field(op).map(|number| number as i64))
            .collect()
    };
    let moments = || ops.iter().filter_map(|op| Some(&op.recall?.moment));
    let parameters: [(&(dyn ToSql + Sync), Type); 22] = [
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
        (&(MAX_BATCH_BYTES as i64), Type::INT8),
        (&bytes(|op| op.history), Type::BYTEA_ARRAY),
        (&database.binds_tokens(), Type::BOOL),
        (&numbers(|op| Some(op.recall?.since)), Type::INT8_ARRAY),
        (
            &numbers(|op| Some(*op.recall?.clock.start())),
            Type::INT8_ARRAY,
        ),
        (
            &numbers(|op| Some(*op.recall?.clock.end())),
            Type::INT8_ARRAY,
        ),
        (&!database.settings.assume_durable, Type::BOOL),
        (
            &moments().map(|range| *range.start() as i64).max(),
            Type::INT8,
        ),
        (
            &moments().map(|range| *range.end() as i64).min(),
            Type::INT8,
        ),
    ];
    let rows = link
        .commit(if has_guard { RUN } else { RUN_WITHOUT_GUARD }, &parameters)
        .await?;
    let history = rows[0].get::<_, Option<&[u8]>>("history");
    *database.history.lock() = history.and_then(|mark| mark.try_into().ok()).map(History);
    let names_another = |op: &Arguments<'_>| op.history.is_some() && op.history != history;
    Ok(rows
        .iter()
        .zip(&ops)
        .map(|(row, op)| answer(row, names_another(op), link.source))
        .collect())
}

impl<'a> Arguments<'a> {
    fn of(op: &'a Op) -> Self {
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
        let history = op.history.as_ref().map(|History(mark)| &mark[..]);
        Self {
            action: op.action.name(),
            owner: &op.address.owner,
            token,
            label,
            since,
            holder,
            history,
            recall: op.recall.as_deref(),
            ..Self::of_action(&op.action)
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
            Action::Confirm { over } => Self {
                expected: revision(over),
                ..Self::default()
            },
        }
    }
}

fn answer(row: &Row, names_another_history: bool, source: Source) -> Answer {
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
    // A restore can take away a whole history, together with every trace of its tokens.
    let is_gone = names_another_history && matches!(outcome, Outcome::Found(Snapshot::Nothing));
    let has_other_history = row.get("is_void") || is_gone;
    let remembers_since = row
        .get::<_, Option<i64>>("moment")
        .map(|moment| moment as Millis);
    Ok(Some(Reply {
        now: row.get::<_, i64>("now") as Millis,
        outcome,
        has_other_history,
        remembers_since,
        source,
    }))
}
