//! The Rust side of sql/run.sql: its arguments and its rows.

use std::{borrow::Cow, fmt, sync::Arc};

use serde::{Serialize, Serializer};
use serde_with::skip_serializing_none;
use tokio_postgres::{Row, types::Type};

use super::{
    connection::{Parameters, PgConnection},
    database::Database,
};
use crate::store::{
    Action, Durability, Entry, History, IndexUpdate, Millis, Observation, Op, OpResult, Origin,
    Outcome, Precondition, Revision, Snapshot, StoreError, Write, queue::count_within,
};

/// Each op can take a lock, and PostgreSQL's default allows for this many in a transaction.
const MAX_OPS: usize = 64;
/// A batch ends once it has sent or read this much. Its bytes go as hex in JSON, which the client library copies twice.
const MAX_BYTES: usize = 512 * 1024;
const RUN: &str = "SELECT * FROM idemtoken.run($1::json, $2, $3, $4)";

/// None if the op did nothing and should be sent again.
pub type Output = Result<Option<OpResult>, StoreError>;

/// The type `idemtoken.op` of sql/actions.sql, which says what the fields mean.
#[skip_serializing_none]
#[derive(Default, Serialize)]
struct SqlOp<'a> {
    action: &'static str,
    id: Option<Bytea<'a>>,
    owner: Option<Bytea<'a>>,
    token: Option<Bytea<'a>>,
    expected: Option<Bytea<'a>>,
    revision: Option<Bytea<'a>>,
    body: Option<Bytea<'a>>,
    suffix: Option<Bytea<'a>>,
    keep: Option<Millis>,
    until: Option<Millis>,
    max_live: Option<u32>,
    label: Option<Bytea<'a>>,
    since: Option<Millis>,
    holder: Option<Bytea<'a>>,
    history: Option<Bytea<'a>>,
    looks: Option<bool>,
    memory_revision: Option<Bytea<'a>>,
    earliest: Option<Millis>,
    latest: Option<Millis>,
}

struct Bytea<'a>(Cow<'a, [u8]>);

impl fmt::Display for Bytea<'_> {
    /// In pieces, so that a large result is not copied once more.
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("\\x")?;
        let mut pieces = self.0.chunks(4096);
        pieces.try_for_each(|piece| out.write_str(&hex::encode(piece)))
    }
}

impl Serialize for Bytea<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

fn bytea(bytes: &[u8]) -> Option<Bytea<'_>> {
    Some(Bytea(bytes.into()))
}

/// How many of the first ops one batch takes.
pub fn size<'a>(ops: impl Iterator<Item = &'a Op>) -> usize {
    count_within(MAX_BYTES, ops.take(MAX_OPS))
}

/// Answers the first ops: at least one.
pub async fn run<'a>(
    connection: &PgConnection,
    database: &Database,
    durability: Durability,
    ops: impl Iterator<Item = &'a Op>,
) -> Result<Vec<Output>, StoreError> {
    let sent: Vec<_> = ops.collect();
    let ops: Vec<_> = sent.iter().map(|op| SqlOp::of(op, durability)).collect();
    let ops = serde_json::to_string(&ops).expect("its keys are text");
    let checks_metadata = sent.iter().any(|op| op.precondition.shows_metadata());
    let only_peeks =
        database.settings.is_read_only || sent.iter().all(|op| matches!(op.action, Action::Peek));
    let parameters: &Parameters<'_> = &[
        (&ops, Type::TEXT),
        (&checks_metadata, Type::BOOL),
        (&only_peeks, Type::BOOL),
        (&(MAX_BYTES as i64), Type::INT8),
    ];
    let rows = connection.commit(RUN, parameters).await?;
    *database.history.lock() = history(&rows[0]);
    Ok(rows
        .iter()
        .zip(sent)
        .map(|(row, op)| answer(row, op, durability))
        .collect())
}

fn history(row: &Row) -> Option<History> {
    row.get::<_, Option<&[u8]>>("history")?
        .try_into()
        .ok()
        .map(History)
}

impl<'a> SqlOp<'a> {
    fn of(op: &'a Op, durability: Durability) -> Self {
        let (precondition, action) = op.as_sent(durability);
        let mut sql = Self {
            action: action.name(),
            id: Some(Bytea(op.address.id().into())),
            owner: bytea(&op.address.owner),
            token: op.address.token.as_ref().and_then(|token| bytea(token)),
            ..Self::of_action(action)
        };
        match &op.index_update {
            Some(IndexUpdate::Open {
                index_key,
                since,
                holder,
            }) => {
                (sql.label, sql.since, sql.holder) = (bytea(index_key), *since, bytea(holder));
            }
            Some(IndexUpdate::Closed { index_key }) => sql.label = bytea(index_key),
            None => {}
        }
        match precondition {
            Precondition::None => {}
            Precondition::History(History(mark)) => sql.history = bytea(mark),
            Precondition::Look => sql.looks = Some(true),
            Precondition::AsSeen { seen, clock } => {
                sql.history = seen.history.as_ref().and_then(|History(mark)| bytea(mark));
                sql.memory_revision = bytea(seen.metadata_revision());
                (sql.earliest, sql.latest) = (Some(*clock.start()), Some(*clock.end()));
            }
        }
        sql
    }

    fn of_action(action: &'a Action) -> Self {
        let of_write = |write: &'a Write| Self {
            revision: bytea(&write.revision),
            body: bytea(&write.body),
            keep: Some(write.keep),
            ..Self::default()
        };
        let revision = |over: &'a Option<Revision>| bytea(over.as_ref()?);
        match action {
            Action::Issue {
                ttl,
                at_least_until,
                max_live,
            } => Self {
                keep: Some(*ttl),
                until: Some(*at_least_until),
                max_live: Some(*max_live),
                ..Self::default()
            },
            Action::Read | Action::Peek | Action::Probe => Self::default(),
            Action::Insert(write) | Action::Consume(write) => of_write(write),
            Action::Replace { over, write } => Self {
                expected: bytea(over),
                ..of_write(write)
            },
            Action::Edit {
                edit,
                revision,
                keep,
            } => Self {
                expected: bytea(&edit.prefix),
                revision: bytea(revision),
                body: bytea(&edit.replacement),
                suffix: bytea(&edit.suffix),
                keep: Some(*keep),
                ..Self::default()
            },
            Action::Restore {
                over,
                entry,
                expires_at,
            } => Self {
                expected: revision(over),
                body: Some(Bytea(entry.encode().into())),
                until: Some(*expires_at),
                ..Self::default()
            },
            Action::Remember { over, metadata } => Self {
                expected: bytea(over),
                body: bytea(metadata),
                ..Self::default()
            },
            Action::Confirm { over } => Self {
                expected: revision(over),
                ..Self::default()
            },
        }
    }
}

fn answer(row: &Row, op: &Op, durability: Durability) -> Output {
    let number = |name| row.get::<_, Option<i64>>(name).map(|number| number as u64);
    let entry = row.get::<_, Option<Vec<u8>>>("found_entry");
    let outcome = match (row.get("outcome"), entry, number("found_until")) {
        ("busy", ..) => return Ok(None),
        ("held", ..) => return Err(StoreError::Held),
        ("applied", None, _) => Outcome::Applied {
            pushed_out: number("pushed_out").unwrap_or(0),
        },
        ("applied", Some(before), Some(expires_at)) => Outcome::Edited {
            before: Entry::decode(before)?,
            expires_at,
        },
        ("found", Some(entry), Some(expires_at)) => Outcome::Found(Snapshot::Record {
            entry: Entry::decode(entry)?,
            expires_at,
        }),
        ("found", None, Some(expires_at)) => Outcome::Found(Snapshot::LiveToken { expires_at }),
        ("found", None, None) => Outcome::Found(Snapshot::Nothing),
        _ => return Err(StoreError::Unreadable),
    };
    let history = history(row);
    let observation = match (row.get("shown"), &op.precondition) {
        (Some(metadata), _) => Some(Arc::new(Observation {
            history,
            origin: number("timeline").map_or(Origin::Unclear, |timeline| {
                Origin::Timeline(timeline as u32)
            }),
            durability,
            metadata,
            ..Observation::default()
        })),
        (None, Precondition::AsSeen { seen, .. }) => Some(seen.clone()),
        (None, _) => None,
    };
    Ok(Some(OpResult {
        now: row.get::<_, i64>("now") as Millis,
        outcome,
        has_other_history: op.precondition.names_another_history(history),
        observation,
    }))
}
