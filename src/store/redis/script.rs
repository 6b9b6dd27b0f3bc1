//! The Rust side of lua/batch.lua, which describes the arguments and the reply.

use std::vec;

use deadpool_redis::redis::{Cmd, Value};

use super::{context::Context, failure::Failure, keys};
use crate::store::{
    Action, Entry, Guard, History, Listing, Millis, Op, Outcome, Recall, Reply, Snapshot, Source, StoreError,
    entry::six_bytes, queue::MAX_BATCH_BYTES,
};

/// What a plain issue or consume does not need is inside a function, which lua/batch.lua calls on demand.
const BODY: &str = concat!(
    include_str!("lua/format.lua"),
    include_str!("lua/history.lua"),
    include_str!("lua/issue.lua"),
    include_str!("lua/consume.lua"),
    "local function the_rest()\n",
    include_str!("lua/record.lua"),
    include_str!("lua/recall.lua"),
    include_str!("lua/index.lua"),
    "return { issue, consume, read, insert, replace, edit, restore, confirm, touch }, recall, update_index end\n",
    include_str!("lua/batch.lua"),
);

/// The `#!lua` line has a replica refuse the script up front. Without it, a demoted node would answer "not found".
///
/// A full Redis refuses the script too, unless it is `for_full`. It then makes no new token or record.
/// With `crosses_slots`, a Cluster checks the slot of each command inside the script, and not of the whole call.
pub fn source(for_full: bool, crosses_slots: bool) -> String {
    let flags = [for_full.then_some("allow-oom"), crosses_slots.then_some("allow-cross-slot-keys")];
    let flags: Vec<_> = flags.into_iter().flatten().collect();
    format!("#!lua flags={}\nlocal IS_FULL = {for_full}\n{BODY}", flags.join(","))
}

/// The Lua functions, numbered as in the list in [`BODY`].
enum Opcode {
    Issue = 1,
    Consume,
    Read,
    Insert,
    Replace,
    Edit,
    Restore,
    Confirm,
    Touch,
}

#[derive(Clone, Copy)]
pub struct Options<'a> {
    pub hash: &'a str,
    /// The ops are in many slots of one Cluster node, so the call cannot declare their keys.
    pub is_cross_slot: bool,
    pub wait_follows: bool,
    pub binds_tokens: bool,
}

/// What an op's [`Recall`] needs to know of the primary.
pub struct Memory {
    /// None for a Cluster node that has no slots yet.
    pub home_slot: Option<u16>,
    /// Whether a script may read the home slot while it serves another.
    pub crosses_slots: bool,
    pub may_go_back: bool,
}

pub fn call<'a>(
    ops: impl Iterator<Item = &'a Op> + Clone,
    context: &Context,
    options: Options<'_>,
    memory: Option<&Memory>,
) -> Cmd {
    let prefix = &context.settings.key_prefix;
    let keys_of = |op: &Op| 1 + usize::from(op.address.token.is_some()) + usize::from(op.listing.is_some());
    // A Cluster would refuse it among the keys of another slot.
    let moment_key = memory.filter(|_| !context.is_cluster).map(|_| keys::moment_key(prefix, None));
    let key_count = ops.clone().map(keys_of).sum::<usize>() + usize::from(moment_key.is_some());
    let mut command = Cmd::with_capacity(4 + key_count * 2, 128 * (1 + key_count));
    // The keys come first either way. Those that are not declared are the start of ARGV.
    let declared_keys = if options.is_cross_slot { 0 } else { key_count };
    command.arg("EVALSHA").arg(options.hash).arg(declared_keys);
    let mut buffer = Vec::with_capacity(128);
    for op in ops.clone() {
        let owner_part = keys::write_record_key(&mut buffer, prefix, &op.address);
        command.arg(&buffer[..]);
        if op.address.token.is_some() {
            command.arg(&buffer[..owner_part]);
        }
        if op.listing.is_some() {
            command.arg(keys::index_key(prefix, context.is_cluster.then(|| keys::slot(&op.address))));
        }
    }
    command.arg(moment_key);
    for op in ops.clone() {
        buffer.clear();
        let recall =
            op.recall.as_deref().zip(memory).map(|(recall, memory)| packed_recall(recall, op, memory, context));
        pack(op, &recall.unwrap_or_default(), &mut buffer);
        command.arg(&buffer[..]);
    }
    command.arg(options.packed(ops.count()));
    command
}

/// An empty batch, which names these keys and touches none.
pub fn greeting(hash: &str, keys: &[String]) -> Cmd {
    let options = Options { hash, is_cross_slot: false, wait_follows: false, binds_tokens: false };
    let mut command = Cmd::new();
    command.arg("EVALSHA").arg(hash).arg(keys.len()).arg(keys).arg(options.packed(0));
    command
}

impl Options<'_> {
    fn packed(self, op_count: usize) -> Vec<u8> {
        let mut packed = vec![self.wait_follows.into(), self.binds_tokens.into()];
        packed.extend((MAX_BATCH_BYTES as u32).to_be_bytes());
        packed.extend((op_count as u32).to_be_bytes());
        packed
    }
}

fn pack(Op { address, history, listing, action, .. }: &Op, recall: &[u8], out: &mut Vec<u8>) {
    let opcode = match action {
        Action::Issue { .. } => Opcode::Issue,
        Action::Read | Action::Peek => Opcode::Read,
        Action::Write(write) => match write.guard {
            Guard::LiveToken => Opcode::Consume,
            Guard::Absent => Opcode::Insert,
            Guard::Revision(_) => Opcode::Replace,
        },
        Action::Edit { .. } => Opcode::Edit,
        Action::Restore { .. } => Opcode::Restore,
        Action::Confirm { .. } => Opcode::Confirm,
        Action::Probe => Opcode::Touch,
    };
    out.push(opcode as u8);
    pack_short(address.token.as_ref().map_or(&[], |token| token), out);
    pack_short(history.as_ref().map_or(&[], |History(mark)| mark), out);
    pack_long(recall, out);
    pack_listing(listing.as_ref(), out);
    match action {
        Action::Issue { ttl, at_least_until, max_live } => {
            out.extend(six_bytes(*ttl));
            out.extend(six_bytes(*at_least_until));
            out.extend(max_live.to_be_bytes());
        }
        Action::Write(write) => {
            out.extend(six_bytes(write.keep));
            out.extend(write.revision);
            pack_long(&write.body, out);
            if let Guard::Revision(expected) = write.guard {
                out.extend(expected);
            }
        }
        Action::Edit { edit, revision, keep } => {
            out.extend(six_bytes(*keep));
            out.extend(revision);
            for part in [&edit.prefix, &edit.replacement, &edit.suffix] {
                pack_long(part, out);
            }
        }
        Action::Restore { over, entry, expires_at } => {
            out.extend(six_bytes(*expires_at));
            pack_short(over.as_ref().map_or(&[], |revision| revision), out);
            pack_long(&entry.encode(), out);
        }
        Action::Confirm { over } => pack_short(over.as_ref().map_or(&[], |revision| revision), out),
        Action::Read | Action::Peek | Action::Probe => {}
    }
}

/// The arguments of lua/recall.lua.
fn packed_recall(recall: &Recall, op: &Op, memory: &Memory, context: &Context) -> Vec<u8> {
    let settings = &context.settings;
    let key = match memory.home_slot {
        _ if !context.is_cluster => keys::moment_key(&settings.key_prefix, None),
        Some(home) if memory.crosses_slots || home == keys::slot(&op.address) => {
            keys::moment_key(&settings.key_prefix, Some(home))
        }
        _ => String::new(),
    };
    let mut packed = Vec::new();
    pack_long(key.as_bytes(), &mut packed);
    packed.extend([u8::from(memory.may_go_back), u8::from(!settings.is_read_only)]);
    for time in [recall.moment.start(), recall.moment.end(), &recall.since, recall.clock.start(), recall.clock.end()] {
        packed.extend(six_bytes(*time));
    }
    packed
}

/// The arguments of lua/index.lua, which are empty if there is no listing.
fn pack_listing(listing: Option<&Listing>, out: &mut Vec<u8>) {
    let (label, since, holder): (_, _, &[u8]) = match listing {
        None => return pack_long(&[], out),
        Some(Listing::Open { label, since, holder }) => (label, since.unwrap_or(0), holder),
        Some(Listing::Closed { label }) => (label, 0, &[]),
    };
    let mut packed = Vec::with_capacity(label.len() + holder.len() + 16);
    pack_long(label, &mut packed);
    packed.extend(six_bytes(since));
    pack_long(holder, &mut packed);
    pack_long(&packed, out);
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
    pub history: ReturnedHistory,
    remembers_since: Option<Millis>,
    outcomes: vec::IntoIter<Value>,
}

#[derive(Clone, Copy)]
pub enum ReturnedHistory {
    NotNeeded,
    Hidden,
    Known(History),
}

impl ReturnedHistory {
    pub fn was_read(self) -> bool {
        !matches!(self, Self::NotNeeded)
    }

    pub fn known(self) -> Option<History> {
        match self {
            Self::Known(history) => Some(history),
            Self::NotNeeded | Self::Hidden => None,
        }
    }
}

impl Returned {
    pub fn parse(reply: Value) -> Result<Self, Failure> {
        let Value::Array(parts) = reply else { return Err(unexpected(reply)) };
        let mut parts = parts.into_iter();
        let Some(Value::Int(now)) = parts.next() else { return Err(StoreError::Unreadable.into()) };
        let history = match parts.next() {
            Some(Value::BulkString(mark)) => {
                mark.try_into().map_or(ReturnedHistory::Hidden, |mark| ReturnedHistory::Known(History(mark)))
            }
            _ => ReturnedHistory::NotNeeded,
        };
        let remembers_since = if let Some(Value::Int(moment)) = parts.next() { Some(moment as Millis) } else { None };
        Ok(Self { now: now as Millis, history, remembers_since, outcomes: parts })
    }

    /// The answers to the first of the ops that were sent. The script may have left the last ones undone.
    pub fn answers<'a>(
        self,
        ops: impl Iterator<Item = &'a Op>,
        source: Source,
    ) -> impl Iterator<Item = Result<Reply, Failure>> {
        ops.zip(self.outcomes).map(move |(op, reply)| {
            let has_other_history = op.history.is_some() && op.history != self.history.known();
            Ok(Reply {
                now: self.now,
                outcome: outcome(reply)?,
                has_other_history,
                remembers_since: self.remembers_since,
                source,
            })
        })
    }
}

fn outcome(reply: Value) -> Result<Outcome, Failure> {
    let mut parts = match reply {
        Value::Int(pushed_out) => return Ok(Outcome::Applied { pushed_out: pushed_out as u64 }),
        Value::Array(parts) => parts.into_iter(),
        other => return Err(unexpected(other)),
    };
    let snapshot = match (parts.next(), parts.next()) {
        (None, _) => Snapshot::Nothing,
        (Some(Value::Int(time @ 0..)), None) => Snapshot::LiveToken { expires_at: time as Millis },
        (Some(Value::Int(time @ 0..)), Some(Value::BulkString(bytes))) => {
            let (entry, expires_at) = (Entry::decode(bytes)?, time as Millis);
            if parts.next().is_some() {
                return Ok(Outcome::Edited { before: entry, expires_at });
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
