//! The Rust side of lua/batch.lua, which describes the arguments and the reply.

use std::{sync::Arc, vec};

use deadpool_redis::redis::{Cmd, Value, from_redis_value};

use super::{discovery::OVERLAP, failure::Failure, keys, primary::Primary};
use crate::store::{
    Action, Entry, History, Listing, Millis, Op, Outcome, Recall, Recalled, Reply, Revision,
    Snapshot, StoreError, Write, entry::six_bytes, queue::MAX_BATCH_BYTES,
};

const START: &str = concat!(
    include_str!("lua/format.lua"),
    include_str!("lua/history.lua"),
    include_str!("lua/issue.lua"),
    include_str!("lua/consume.lua"),
);
const THE_REST: &str = concat!(
    include_str!("lua/record.lua"),
    include_str!("lua/extras.lua")
);
const WITHOUT_THE_REST: &str =
    "local insert, replace, edit, restore, touch, remember, run_with_extras, recalled";

/// No history has this name, so an op that carries it only reads.
const NO_SUCH_HISTORY: &[u8] = b"?";

#[derive(Clone, Copy, PartialEq)]
pub enum Script {
    /// Only issues, consumes and reads, which makes a lone call cheaper.
    Plain,
    Whole,
    /// A full Redis refuses the other two. This one makes no new token or record.
    ForFull,
}

impl Script {
    pub const ALL: [Self; 3] = [Self::Plain, Self::Whole, Self::ForFull];

    pub fn cheapest_for<'a>(mut ops: impl Iterator<Item = &'a Op>, wait_follows: bool) -> Self {
        let is_plain = |op: &Op| {
            let has_extras = op.recall.is_some() || op.listing.is_some();
            !has_extras
                && matches!(
                    op.action,
                    Action::Issue { .. } | Action::Consume(_) | Action::Read | Action::Peek
                )
        };
        if !wait_follows && ops.all(is_plain) {
            Self::Plain
        } else {
            Self::Whole
        }
    }

    /// The `#!lua` line has a replica refuse the script up front. Without it, a demoted node would answer "not found".
    /// With `crosses_slots`, a Cluster checks the slot of each command inside the script, and not of the whole call.
    pub fn source(self, crosses_slots: bool) -> String {
        let is_full = self == Self::ForFull;
        let flags = [
            is_full.then_some("allow-oom"),
            crosses_slots.then_some("allow-cross-slot-keys"),
        ];
        let flags = flags.into_iter().flatten().collect::<Vec<_>>().join(",");
        let rest = if self == Self::Plain {
            WITHOUT_THE_REST
        } else {
            THE_REST
        };
        format!(
            "#!lua flags={flags}\nlocal IS_FULL = {is_full}\n{START}{rest}{}",
            include_str!("lua/batch.lua")
        )
    }
}

/// Numbered as `actions` in lua/batch.lua.
enum Opcode {
    Issue = 1,
    Consume,
    Read,
    Insert,
    Replace,
    Edit,
    Restore,
    Touch,
    Remember,
}

/// How the script is called.
#[derive(Clone, Copy)]
pub struct Options<'a> {
    pub hash: &'a str,
    pub loses_writes: Option<&'static str>,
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
    let index_key = |op: &Op| keys::index_key(prefix, is_cluster.then(|| keys::slot(&op.address)));
    let has_recall = ops.clone().any(|op| op.recall.is_some());
    let mut extra_keys: Vec<_> = ops
        .clone()
        .filter(|op| op.listing.is_some())
        .map(index_key)
        .collect();
    let memory_key = || keys::memory_key(prefix, primary.home_slot().filter(|_| is_cluster));
    let spare_key = || {
        let shard = primary.shard().filter(|_| is_cluster);
        shard.map_or(String::new(), |shard| {
            keys::spare_memory_key(prefix, shard.last_slot())
        })
    };
    // A Cluster would refuse this one among the keys of another slot.
    extra_keys.extend((has_recall && !is_cluster).then(memory_key));
    extra_keys.dedup();

    let key_count = ops
        .clone()
        .map(|op| 1 + usize::from(op.address.token.is_some()))
        .sum::<usize>()
        + extra_keys.len();
    let mut command = Cmd::with_capacity(4 + key_count * 2, 128 * (1 + key_count));
    // The keys come first either way. Those that are not declared are the start of ARGV.
    command
        .arg("EVALSHA")
        .arg(options.hash)
        .arg(if options.is_cross_slot { 0 } else { key_count });
    let mut buffer = Vec::with_capacity(128);
    for op in ops.clone() {
        let owner_part = keys::write_record_key(&mut buffer, prefix, &op.address);
        command.arg(&buffer[..]);
        if op.address.token.is_some() {
            command.arg(&buffer[..owner_part]);
        }
    }
    command.arg(extra_keys);

    let mut needs_history = has_recall;
    for op in ops.clone() {
        let history = match &op.history {
            _ if op.needs_durable && options.loses_writes.is_some() => NO_SUCH_HISTORY,
            Some(History(mark)) => &mark[..],
            None => &[],
        };
        needs_history |= op.history.is_some();
        let recall = op
            .recall
            .as_ref()
            .map(|recall| packed_recall(recall, &memory_key(), &spare_key()));
        let listing = op
            .listing
            .as_ref()
            .map(|listing| packed_listing(listing, &index_key(op)));
        buffer.clear();
        pack_short(
            op.address.token.as_ref().map_or(&[], |token| token),
            &mut buffer,
        );
        pack_short(history, &mut buffer);
        pack_long(&recall.unwrap_or_default(), &mut buffer);
        pack_long(&listing.unwrap_or_default(), &mut buffer);
        pack_action(&op.action, &mut buffer);
        command.arg(&buffer[..]);
    }
    command.arg(packed_batch(
        options.wait_follows,
        needs_history,
        ops.count(),
    ));
    command
}

/// An empty batch, which asks for the history. It names these keys and touches none.
pub fn greeting(hash: &str, keys: &[String]) -> Cmd {
    Cmd::new()
        .arg("EVALSHA")
        .arg(hash)
        .arg(keys.len())
        .arg(keys)
        .arg(packed_batch(false, true, 0))
        .take()
}

fn packed_batch(wait_follows: bool, needs_history: bool, op_count: usize) -> Vec<u8> {
    let [room, op_count] = [MAX_BATCH_BYTES, op_count].map(|count| (count as u32).to_be_bytes());
    [
        &[wait_follows.into(), needs_history.into()][..],
        &room,
        &op_count,
    ]
    .concat()
}

fn pack_action(action: &Action, out: &mut Vec<u8>) {
    match action {
        Action::Issue {
            ttl,
            at_least_until,
            max_live,
        } => {
            out.push(Opcode::Issue as u8);
            out.extend(six_bytes(*ttl));
            out.extend(six_bytes(*at_least_until));
            out.extend(max_live.to_be_bytes());
        }
        Action::Read | Action::Peek => out.push(Opcode::Read as u8),
        Action::Consume(write) => pack_write(Opcode::Consume, write, out),
        Action::Insert(write) => pack_write(Opcode::Insert, write, out),
        Action::Replace { over, write } => {
            pack_write(Opcode::Replace, write, out);
            out.extend(over);
        }
        Action::Edit {
            edit,
            revision,
            keep,
        } => {
            out.push(Opcode::Edit as u8);
            out.extend(six_bytes(*keep));
            out.extend(revision);
            for part in [&edit.prefix, &edit.replacement, &edit.suffix] {
                pack_long(part, out);
            }
        }
        Action::Restore {
            over,
            entry,
            expires_at,
        } => pack_restore(over.as_ref(), *expires_at, &entry.encode(), out),
        Action::Confirm { over } => pack_restore(over.as_ref(), 0, &[], out),
        Action::Remember { over, memory } => {
            out.push(Opcode::Remember as u8);
            pack_long(over, out);
            pack_long(memory, out);
        }
        Action::Probe => out.push(Opcode::Touch as u8),
    }
}

fn pack_write(opcode: Opcode, write: &Write, out: &mut Vec<u8>) {
    out.push(opcode as u8);
    out.extend(six_bytes(write.keep));
    out.extend(write.revision);
    pack_long(&write.body, out);
}

fn pack_restore(over: Option<&Revision>, expires_at: Millis, record: &[u8], out: &mut Vec<u8>) {
    out.push(Opcode::Restore as u8);
    pack_short(over.map_or(&[], |revision| revision), out);
    out.extend(six_bytes(expires_at));
    pack_long(record, out);
}

fn packed_recall(recall: &Recall, memory_key: &str, spare_key: &str) -> Vec<u8> {
    let mut packed = Vec::new();
    pack_long(memory_key.as_bytes(), &mut packed);
    pack_long(spare_key.as_bytes(), &mut packed);
    if let Recall::Guard { seen, clock } = recall {
        pack_short(
            seen.history.as_ref().map_or(&[], |History(mark)| mark),
            &mut packed,
        );
        packed.extend(six_bytes(seen.evictions));
        pack_long(&seen.memory, &mut packed);
        packed.extend(six_bytes(*clock.start()));
        packed.extend(six_bytes(*clock.end()));
    }
    packed
}

fn packed_listing(listing: &Listing, index_key: &str) -> Vec<u8> {
    let (label, since, holder): (_, _, &[u8]) = match listing {
        Listing::Open {
            label,
            since,
            holder,
        } => (label, since.unwrap_or(0), holder),
        Listing::Closed { label } => (label, 0, &[]),
    };
    let mut packed = Vec::with_capacity(index_key.len() + label.len() + holder.len() + 18);
    pack_long(index_key.as_bytes(), &mut packed);
    pack_long(label, &mut packed);
    packed.extend(six_bytes(since));
    pack_long(holder, &mut packed);
    packed
}

/// `Bc0` in lua/format.lua.
fn pack_short(bytes: &[u8], out: &mut Vec<u8>) {
    out.push(bytes.len() as u8);
    out.extend(bytes);
}

/// `I4c0` in lua/format.lua.
fn pack_long(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend((bytes.len() as u32).to_be_bytes());
    out.extend(bytes);
}

/// What one call of the script returned.
pub struct Returned {
    now: Millis,
    pub has_read_history: bool,
    /// None if it is hidden, or was not read.
    pub history: Option<History>,
    /// The count of evictions, whether the primary was promoted, and its memory.
    recalled: Option<(u64, bool, Vec<u8>)>,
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
        let recalled = from_redis_value(parts.next().unwrap_or_default()).ok();
        let (has_read_history, history) = (
            mark.is_some(),
            mark.and_then(|mark| mark.try_into().ok()).map(History),
        );
        Ok(Self {
            now: now as Millis,
            has_read_history,
            history,
            recalled,
            outcomes: parts,
        })
    }

    /// The answers to the first of the ops that were sent. The script may have left the last ones undone.
    pub fn answers<'a>(
        self,
        ops: impl Iterator<Item = &'a Op>,
        primary: &Primary,
        options: Options<'_>,
    ) -> impl Iterator<Item = Result<Reply, Failure>> {
        let Self { now, history, .. } = self;
        let recalled = self.recalled.map(|(evictions, was_promoted, memory)| {
            let overlaps = was_promoted && primary.context.no_majority.is_some();
            let overlap = if overlaps { OVERLAP } else { 0 };
            Arc::new(Recalled {
                history,
                evictions,
                overlap,
                memory,
            })
        });
        ops.zip(self.outcomes).map(move |(op, reply)| {
            Ok(Reply {
                now,
                outcome: outcome(reply)?,
                has_other_history: op.history.is_some() && op.history != history,
                recalled: recalled.clone(),
                loses_writes: options.loses_writes,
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
