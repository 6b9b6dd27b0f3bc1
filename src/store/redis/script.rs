//! The Rust side of lua/batch.lua: its arguments and its reply.

use std::sync::LazyLock;

use deadpool_redis::redis::{Cmd, Script, Value};

use super::{failure::Failure, keys};
use crate::store::{
    Action, Entry, Guard, Millis, Op, Outcome, Reply, Snapshot, StoreError, entry::six_bytes, queue::MAX_BATCH_BYTES,
};

/// The first line has Redis refuse the script up front on a replica or with its memory full.
/// Without it, a demoted node would answer "not found".
pub const SOURCE: &str = concat!(
    "#!lua\n",
    include_str!("lua/format.lua"),
    include_str!("lua/issue.lua"),
    include_str!("lua/consume.lua"),
    include_str!("lua/record.lua"),
    include_str!("lua/batch.lua"),
);

static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(SOURCE));

pub fn call<'a>(ops: impl Iterator<Item = &'a Op> + Clone, prefix: &str, wait_follows: bool) -> Cmd {
    let key_count: usize = ops.clone().map(|op| 1 + usize::from(op.address.token.is_some())).sum();
    let mut command = Cmd::with_capacity(5 + key_count * 2, 128 * (1 + key_count));
    command.arg("EVALSHA").arg(SCRIPT.get_hash()).arg(key_count);
    let mut buffer = Vec::with_capacity(128);
    for op in ops.clone() {
        let owner_part = keys::write_record_key(&mut buffer, prefix, &op.address);
        command.arg(&buffer[..]);
        if op.address.token.is_some() {
            command.arg(&buffer[..owner_part]);
        }
    }
    command.arg(u8::from(wait_follows)).arg(MAX_BATCH_BYTES);
    for op in ops {
        buffer.clear();
        pack(op, &mut buffer);
        command.arg(&buffer[..]);
    }
    command
}

fn pack(Op { address, action }: &Op, out: &mut Vec<u8>) {
    let letter = match action {
        Action::Issue { .. } => b'i',
        Action::Read => b'r',
        Action::Probe => b't',
        Action::Write(write) => match write.guard {
            Guard::LiveToken => b'c',
            Guard::Absent => b'n',
            Guard::Revision(_) => b'p',
        },
        Action::Edit { .. } => b'e',
    };
    let token = address.token.as_slice().as_flattened();
    out.extend([letter, token.len() as u8]);
    out.extend(token);
    match action {
        Action::Issue { ttl, max_live } => {
            out.extend(six_bytes(*ttl));
            out.extend(max_live.to_be_bytes());
        }
        Action::Write(write) => {
            out.extend(six_bytes(write.keep));
            out.extend(write.revision);
            pack_bytes(&write.body, out);
            if let Guard::Revision(expected) = write.guard {
                out.extend(expected);
            }
        }
        Action::Edit { edit, revision, keep } => {
            out.extend(six_bytes(*keep));
            out.extend(revision);
            for part in [&edit.prefix, &edit.replacement, &edit.suffix] {
                pack_bytes(part, out);
            }
        }
        Action::Read | Action::Probe => {}
    }
}

fn pack_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend((bytes.len() as u32).to_be_bytes());
    out.extend(bytes);
}

/// The answers to the first ops of one call: at least one, and at most `sent`.
pub fn answers(reply: Value, sent: usize) -> Vec<Result<Reply, Failure>> {
    let failure = match reply {
        Value::Array(replies) => match replies[..] {
            [Value::Int(now), _, ..] if replies.len() <= 1 + sent => {
                let outcomes = replies.into_iter().skip(1).map(outcome);
                return outcomes.map(|outcome| Ok(Reply { now: now as Millis, outcome: outcome? })).collect();
            }
            _ => StoreError::Unreadable.into(),
        },
        other => unexpected(other),
    };
    (0..sent).map(|_| Err(failure.clone())).collect()
}

fn outcome(reply: Value) -> Result<Outcome, Failure> {
    let mut parts = match reply {
        Value::Int(pushed_out) => return Ok(Outcome::Applied { pushed_out: pushed_out as u64 }),
        Value::Array(parts) => parts.into_iter(),
        other => return Err(unexpected(other)),
    };
    Ok(Outcome::Found(match (parts.next(), parts.next()) {
        (None, _) => Snapshot::Nothing,
        (Some(Value::Int(time @ 0..)), None) => Snapshot::LiveToken { expires_at: time as Millis },
        (Some(Value::Int(time @ 0..)), Some(Value::BulkString(bytes))) => {
            Snapshot::Record { entry: Entry::decode(bytes)?, expires_at: time as Millis }
        }
        _ => return Err(StoreError::Unreadable.into()),
    }))
}

pub fn unexpected(reply: Value) -> Failure {
    match reply {
        Value::ServerError(error) => Failure::from_redis(&error.into()),
        _ => StoreError::Unreadable.into(),
    }
}
