//! The Rust side of lua/batch.lua, which describes the arguments and the reply.

use std::{sync::Arc, vec};

use deadpool_redis::redis::{Cmd, ToRedisArgs, Value, from_redis_value};
use hex::FromHex;

use super::{
    failure::Failure,
    keys,
    primary::{OVERLAP, Primary},
};
use crate::store::{
    Action, Durability, Entry, History, Listing, Millis, Op, OpResult, Origin, Outcome,
    Precondition, Replicas, Shown, Snapshot, StoreError, Write, queue::MAX_BATCH_BYTES,
};

const LUA: &str = concat!(
    include_str!("lua/format.lua"),
    include_str!("lua/issue.lua"),
    include_str!("lua/consume.lua"),
    include_str!("lua/history.lua"),
    include_str!("lua/actions.lua"),
    include_str!("lua/records.lua"),
    include_str!("lua/memory.lua"),
    include_str!("lua/batch.lua"),
);

/// The script has two variants, since its first line says whether a full Redis may run it.
pub struct Hashes {
    pub usual: String,
    /// It makes no new token or record.
    pub for_full: String,
}

/// The `#!lua` line has a replica refuse the script up front. Without it, a demoted node would answer "not found".
/// With its flag, a Cluster checks the slot of each command inside the script, and not of the whole call.
pub fn source(is_full: bool, is_cluster: bool) -> String {
    let flags = [
        is_full.then_some("allow-oom"),
        is_cluster.then_some("allow-cross-slot-keys"),
    ];
    let flags = flags.into_iter().flatten().collect::<Vec<_>>().join(",");
    let constants = format!("local IS_FULL, MAX_BATCH_BYTES = {is_full}, {MAX_BATCH_BYTES}");
    format!("#!lua flags={flags}\n{constants}\n{LUA}")
}

/// How the script is called.
#[derive(Clone, Copy)]
pub struct Options<'a> {
    pub hash: &'a str,
    pub durability: Durability,
    /// The ops are in many slots of one Cluster node, so the call cannot declare their keys.
    pub is_cross_slot: bool,
    pub wait_follows: bool,
}

pub fn call<'a>(
    ops: impl Iterator<Item = &'a Op> + Clone,
    primary: &Primary,
    options: Options<'_>,
) -> Cmd {
    let (prefix, is_cluster) = (
        &primary.context.settings.key_prefix,
        primary.context.is_cluster,
    );
    let (mut keys, mut other_keys, mut argv) = (Args::new(), Args::new(), Args::new());
    // After a restart, the data has the log's mark, which must be gone before a replica copies it.
    let marks_own_log = !primary.context.has_failovers
        && (options.durability.replicas == Replicas::NotAwaited
            || primary.seen.has_started_from_own_log());
    for op in ops.clone() {
        keys.extend(keys::record_and_tokens(prefix, &op.address));
        let mut steps = Args::with_capacity(8);
        add(&mut steps, or_empty(op.address.token.as_ref()));
        if let Some(listing) = &op.listing {
            let index_key = keys::index_key(prefix, is_cluster.then(|| keys::slot(&op.address)));
            add_listing(&mut steps, &index_key, listing);
            other_keys.push(index_key.into());
        }
        let (precondition, action) = op.as_sent(options.durability);
        if let Precondition::History(history) = precondition {
            add(&mut steps, ("if_history", history.to_text()));
        }
        if precondition.shows_memory() {
            let slots = primary.slots().filter(|_| is_cluster);
            let memory_key =
                keys::memory_key(prefix, slots.as_ref().map(|slots| slots.home_slot()));
            let spare_key = slots.map(|slots| keys::spare_memory_key(prefix, slots.last_slot()));
            add(
                &mut steps,
                ("read_memory", &memory_key, spare_key.unwrap_or_default()),
            );
            add_memory_check(&mut steps, precondition);
            // A Cluster would refuse this one among the keys of another slot.
            other_keys.extend((!is_cluster).then(|| memory_key.into()));
        }
        add_action(&mut steps, action);
        if matches!(action, Action::Remember { .. }) && marks_own_log {
            add(&mut steps, keys::own_log_key(prefix));
        }
        add(&mut argv, steps.len());
        argv.append(&mut steps);
    }

    let mut command = Cmd::with_capacity(8 + 2 * argv.len(), 64 * argv.len());
    command.arg("EVALSHA").arg(options.hash);
    let needs_history = ops
        .clone()
        .any(|op| !matches!(op.precondition, Precondition::None));
    let kind = if options.wait_follows {
        "wait"
    } else if ops.clone().all(is_about_a_token_alone) {
        "tokens"
    } else {
        "records"
    };
    let about_the_batch = (ops.count(), needs_history, kind);
    if options.is_cross_slot {
        command.arg(0).arg(about_the_batch).arg(argv).arg(keys);
    } else {
        other_keys.dedup();
        keys.append(&mut other_keys);
        command
            .arg(keys.len())
            .arg(keys)
            .arg(about_the_batch)
            .arg(argv);
    }
    command
}

/// It asks for the history. It names these keys and touches none.
pub fn empty_batch(hash: &str, keys: &[String]) -> Cmd {
    let about_the_batch = (0, true, "tokens");
    Cmd::new()
        .arg(("EVALSHA", hash, keys.len(), keys))
        .arg(about_the_batch)
        .take()
}

fn is_about_a_token_alone(op: &Op) -> bool {
    use Action::{Consume, Issue, Peek, Read};
    op.listing.is_none()
        && !op.precondition.shows_memory()
        && matches!(op.action, Issue { .. } | Consume(_) | Read | Peek)
}

type Args = Vec<Vec<u8>>;

fn add(args: &mut Args, values: impl ToRedisArgs) {
    values.write_redis_args(args);
}

fn or_empty<const LENGTH: usize>(bytes: Option<&[u8; LENGTH]>) -> &[u8] {
    bytes.map_or(&[], |bytes| bytes)
}

/// Each is the name of a Lua function, and then its own parameters.
fn add_action(steps: &mut Args, action: &Action) {
    let mut add_write = |name: &str, write: &Write| {
        add(steps, (name, write.keep, &write.revision[..], &write.body))
    };
    match action {
        Action::Issue {
            ttl,
            at_least_until,
            max_live,
        } => {
            add(steps, ("issue", ttl, max_live));
            add(steps, Some(at_least_until).filter(|until| **until > 0));
        }
        Action::Consume(write) => add_write("consume", write),
        Action::Read | Action::Peek => add(steps, "read"),
        Action::Insert(write) => add_write("insert", write),
        Action::Replace { over, write } => {
            add_write("replace", write);
            add(steps, &over[..]);
        }
        Action::Edit {
            edit,
            revision,
            keep,
        } => {
            add(steps, ("edit", keep, &revision[..]));
            add(steps, (&edit.prefix, &edit.replacement, &edit.suffix));
        }
        Action::Restore {
            over,
            entry,
            expires_at,
        } => {
            add(
                steps,
                (
                    "restore",
                    or_empty(over.as_ref()),
                    entry.encode(),
                    expires_at,
                ),
            );
        }
        Action::Confirm { over } => add(steps, ("restore", or_empty(over.as_ref()))),
        Action::Remember { over, memory } => add(steps, ("remember", over, memory)),
        Action::Probe => add(steps, "touch"),
    }
}

fn add_listing(steps: &mut Args, index_key: &str, listing: &Listing) {
    match listing {
        Listing::Open {
            label,
            since,
            holder,
        } => {
            add(
                steps,
                ("and_list", index_key, label, since.unwrap_or(0), holder),
            );
        }
        Listing::Closed { label } => add(steps, ("and_unlist", index_key, label)),
    }
}

fn add_memory_check(steps: &mut Args, precondition: &Precondition) {
    let Precondition::AsSeen { seen, clock } = precondition else {
        return add(steps, "look");
    };
    let history = seen.history.map(History::to_text).unwrap_or_default();
    add(
        steps,
        (
            "if_as_seen",
            history,
            seen.evictions,
            seen.memory_revision(),
        ),
    );
    add(steps, (clock.start(), clock.end()));
}

/// What one call of the script returned.
pub struct Returned {
    now: Millis,
    pub has_read_history: bool,
    /// None if it is hidden, or was not read.
    pub history: Option<History>,
    /// The count of evictions, whether the primary was promoted, and its memory.
    shown: Option<(u64, bool, Vec<u8>)>,
    outcomes: vec::IntoIter<Value>,
}

impl Returned {
    pub fn parse(reply: Value) -> Result<Self, Failure> {
        let Value::Array(parts) = reply else {
            return Err(unexpected(reply));
        };
        let mut parts = parts.into_iter();
        let Some(Value::Int(now)) = parts.next() else {
            return Err(StoreError::Unreadable.into());
        };
        let mark = if let Some(Value::BulkString(mark)) = parts.next() {
            Some(mark)
        } else {
            None
        };
        let shown = from_redis_value(parts.next().unwrap_or_default()).ok();
        let (has_read_history, history) = (
            mark.is_some(),
            mark.and_then(|mark| FromHex::from_hex(mark).ok())
                .map(History),
        );
        Ok(Self {
            now: now as Millis,
            has_read_history,
            history,
            shown,
            outcomes: parts,
        })
    }

    /// The answers to the first of the ops that were sent. The script may have left the last ones undone.
    pub fn answers<'a>(
        self,
        ops: impl Iterator<Item = &'a Op>,
        primary: &Primary,
        options: Options<'_>,
    ) -> impl Iterator<Item = Result<OpResult, Failure>> {
        let Self { now, history, .. } = self;
        let shown = self.shown.map(|(evictions, was_promoted, memory)| {
            let overlaps = was_promoted && primary.context.has_failovers;
            let overlap = if overlaps { OVERLAP } else { 0 };
            Arc::new(Shown {
                history,
                origin: match was_promoted {
                    true => Origin::Promotion,
                    false if primary.seen.has_started_from_own_log() => Origin::NoPromotion,
                    false => Origin::Unclear,
                },
                evictions,
                overlap,
                durability: options.durability,
                memory,
            })
        });
        ops.zip(self.outcomes).map(move |(op, reply)| {
            Ok(OpResult {
                now,
                outcome: outcome(reply)?,
                has_other_history: op.precondition.names_another_history(history),
                // The script sends the memory only if some op has not seen it.
                shown: match &op.precondition {
                    Precondition::AsSeen { seen, .. } if shown.is_none() => Some(seen.clone()),
                    _ => shown.clone(),
                },
            })
        })
    }
}

fn outcome(reply: Value) -> Result<Outcome, Failure> {
    let mut parts = match reply {
        Value::Int(pushed_out) => {
            return Ok(Outcome::Applied {
                pushed_out: pushed_out as u64,
            });
        }
        Value::Array(parts) => parts.into_iter(),
        other => return Err(unexpected(other)),
    };
    let snapshot = match (parts.next(), parts.next()) {
        (None, _) => Snapshot::Nothing,
        (Some(Value::Int(time @ 0..)), None) => Snapshot::LiveToken {
            expires_at: time as Millis,
        },
        (Some(Value::Int(time @ 0..)), Some(Value::BulkString(bytes))) => {
            let (entry, expires_at) = (Entry::decode(bytes)?, time as Millis);
            if parts.next().is_some() {
                return Ok(Outcome::Edited {
                    before: entry,
                    expires_at,
                });
            }
            Snapshot::Record { entry, expires_at }
        }
        _ => return Err(StoreError::Unreadable.into()),
    };
    Ok(Outcome::Found(snapshot))
}

fn unexpected(reply: Value) -> Failure {
    match reply {
        Value::ServerError(error) => Failure::from_redis(&error.into()),
        _ => StoreError::Unreadable.into(),
    }
}
