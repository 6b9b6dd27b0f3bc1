//! A batch of ops as one call of the script.

use deadpool_redis::redis::Cmd;
use rmp::encode::{self, ByteBuf};
use sha1_smol::Sha1;

use crate::store::{
    Action, Durability, History, IndexUpdate, Op, Precondition, Replicas, Revision, Write,
    redis::{config::Config, keys, slots::Slots},
};

/// Which of its functions the script must define. lua/format.lua has the same numbers.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Needs {
    Tokens = 1,
    Claims = 2,
    Everything = 3,
}

/// What holds for all the ops of one round trip.
pub struct Batch<'a> {
    pub config: &'a Config,
    /// None for a server that only a redirect has named.
    pub slots: Option<&'a Slots>,
    pub hash: &'a str,
    pub durability: Durability,
    pub has_started_from_own_log: bool,
    /// The ops are in many slots of one Cluster node, so the call cannot declare their keys.
    pub is_cross_slot: bool,
    pub wait_follows: bool,
    /// The script then ends with two writes that change nothing.
    pub ends_with_writes: bool,
}

impl Batch<'_> {
    pub fn call<'a>(&self, ops: impl Iterator<Item = &'a Op> + Clone) -> Cmd {
        let prefix = &self.config.settings.key_prefix;
        let op_count = ops.clone().count();
        let mut command = Cmd::with_capacity(8 + 3 * op_count, 256 * (1 + op_count));
        let mut packed = Packed::default();
        let add_keys = |command: &mut Cmd| {
            for op in ops.clone() {
                let (record_key, tokens_key_length) = keys::record_key(prefix, &op.address);
                command
                    .arg(&record_key)
                    .arg(&record_key[..tokens_key_length]);
            }
        };

        command.arg("EVALSHA").arg(self.hash);
        if self.is_cross_slot {
            command.arg(0);
        } else {
            let shared_keys = self.shared_keys(ops.clone());
            command.arg(2 * op_count + shared_keys.len());
            add_keys(&mut command);
            command.arg(shared_keys);
        }
        command.arg(self.pack_header(ops.clone(), op_count, &mut packed));
        for op in ops.clone() {
            command.arg(self.pack_op(op, &mut packed));
        }
        if self.is_cross_slot {
            add_keys(&mut command);
        }
        command
    }

    /// The keys that the ops use besides their own. A Cluster would refuse the metadata's among those of another slot.
    fn shared_keys<'a>(&self, mut ops: impl Iterator<Item = &'a Op> + Clone) -> Vec<String> {
        let config = self.config;
        let listed = ops.clone().find(|op| op.index_update.is_some());
        let needs_metadata = !config.is_cluster && ops.any(|op| op.precondition.shows_metadata());
        let metadata_key =
            needs_metadata.then(|| keys::metadata_key(&config.settings.key_prefix, None));
        listed
            .map(|op| self.open_grants_key(op))
            .into_iter()
            .chain(metadata_key)
            .collect()
    }

    fn open_grants_key(&self, op: &Op) -> String {
        let config = self.config;
        let slot = config.is_cluster.then(|| keys::slot(&op.address));
        keys::open_grants_key(&config.settings.key_prefix, slot)
    }

    fn pack_header<'a, 'b>(
        &self,
        mut ops: impl Iterator<Item = &'a Op> + Clone,
        op_count: usize,
        packed: &'b mut Packed,
    ) -> &'b [u8] {
        let needs_history = ops
            .clone()
            .any(|op| !matches!(op.precondition, Precondition::None));
        let needs = match self.ends_with_writes {
            true => Needs::Everything,
            false => ops.clone().map(needs_of).max().unwrap_or(Needs::Tokens),
        };
        packed
            .restart()
            .number(op_count as u64)
            .flag(needs_history)
            .number(needs as u64)
            .flag(self.ends_with_writes);
        if ops.any(|op| op.precondition.shows_metadata()) {
            let config = self.config;
            let prefix = &config.settings.key_prefix;
            if config.is_cluster {
                let slots = self
                    .slots
                    .expect("redirects.rs holds such an op until the slots are known");
                packed.bytes(keys::metadata_key(prefix, Some(slots.home_slot())));
                packed.bytes(keys::spare_metadata_key(prefix, slots.last_slot()));
            } else {
                packed.bytes(keys::metadata_key(prefix, None));
            }
        }
        packed.0.as_slice()
    }

    fn pack_op<'a>(&self, op: &Op, packed: &'a mut Packed) -> &'a [u8] {
        let (precondition, action) = op.as_sent(self.durability);
        packed
            .restart()
            .bytes(op.address.token.as_ref().map_or(&[][..], |token| token));
        match precondition {
            Precondition::None => packed.flag(false).flag(false),
            Precondition::History(history) => packed.history(Some(*history)).flag(false),
            Precondition::Look => packed.flag(false).flag(true),
            Precondition::AsSeen { seen, clock } => {
                packed
                    .history(seen.history)
                    .list(4)
                    .number(seen.evictions)
                    .bytes(seen.metadata_revision());
                packed.number(*clock.start()).number(*clock.end())
            }
        };
        match &op.index_update {
            None => packed.flag(false),
            Some(IndexUpdate::Closed { index_key }) => packed
                .list(2)
                .bytes(self.open_grants_key(op))
                .bytes(index_key),
            Some(IndexUpdate::Open {
                index_key,
                since,
                holder,
            }) => packed
                .list(4)
                .bytes(self.open_grants_key(op))
                .bytes(index_key)
                .bytes(holder)
                .number(since.unwrap_or(0)),
        };
        self.pack_action(action, packed);
        packed.0.as_slice()
    }

    /// The name of a Lua function, and then its own parameters.
    fn pack_action(&self, action: &Action, packed: &mut Packed) {
        match action {
            Action::Issue {
                ttl,
                at_least_until,
                max_live,
            } => packed
                .bytes("issue")
                .number(*ttl)
                .number((*max_live).into())
                .number(*at_least_until),
            Action::Consume(write) => packed.bytes("consume").write(write),
            Action::Read | Action::Peek => packed.bytes("read"),
            Action::Insert(write) => packed.bytes("insert").write(write),
            Action::Replace { over, write } => packed.bytes("replace").write(write).bytes(over),
            Action::Edit {
                edit,
                revision,
                keep,
            } => {
                packed.bytes("edit").number(*keep).bytes(revision);
                packed
                    .bytes(&edit.prefix)
                    .bytes(&edit.replacement)
                    .bytes(&edit.suffix)
            }
            Action::Restore {
                over,
                entry,
                expires_at,
            } => packed
                .bytes("restore")
                .revision(*over)
                .bytes(entry.encode())
                .number(*expires_at),
            Action::Confirm { over } => packed.bytes("restore").revision(*over),
            Action::Remember { over, metadata } => {
                // An idle instance writes this every few seconds, so the old value goes as its digest.
                let digest = Sha1::from(over).digest().to_string();
                packed.bytes("remember").bytes(digest).bytes(metadata);
                match self.marks_own_log() {
                    true => packed.bytes(keys::own_log_key(&self.config.settings.key_prefix)),
                    false => packed,
                }
            }
            Action::Probe => packed.bytes("touch"),
        };
    }

    /// After a restart, the data has the log's mark too, which must be gone before a replica copies it.
    fn marks_own_log(&self) -> bool {
        let is_needed =
            self.durability.replicas == Replicas::NotAwaited || self.has_started_from_own_log;
        is_needed && !self.config.plans_failover
    }
}

/// It asks for the history. It names these keys and touches none.
pub fn empty(hash: &str, keys: &[String]) -> Cmd {
    let mut header = Packed::default();
    header.number(0).flag(true).number(Needs::Tokens as u64);
    Cmd::new()
        .arg(("EVALSHA", hash, keys.len(), keys))
        .arg(header.0.as_slice())
        .take()
}

fn needs_of(op: &Op) -> Needs {
    use Action::{Consume, Edit, Insert, Issue, Peek, Read};
    let is_bare = op.index_update.is_none() && !op.precondition.shows_metadata();
    match op.action {
        Issue { .. } | Consume(_) | Read | Peek if is_bare => Needs::Tokens,
        Issue { .. } | Consume(_) | Read | Peek | Insert(_) | Edit { .. } => Needs::Claims,
        _ => Needs::Everything,
    }
}

/// Values in MessagePack, one after another. Redis takes one such argument far more cheaply than many plain ones.
struct Packed(ByteBuf);

impl Default for Packed {
    fn default() -> Self {
        Self(ByteBuf::with_capacity(256))
    }
}

impl Packed {
    fn restart(&mut self) -> &mut Self {
        self.0.as_mut_vec().clear();
        self
    }

    fn flag(&mut self, flag: bool) -> &mut Self {
        let Ok(()) = encode::write_bool(&mut self.0, flag);
        self
    }

    fn number(&mut self, number: u64) -> &mut Self {
        let Ok(_) = encode::write_uint(&mut self.0, number);
        self
    }

    /// As a string, since Redis's Lua knows no other kind of bytes.
    fn bytes(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        let bytes = bytes.as_ref();
        let Ok(_) = encode::write_str_len(&mut self.0, bytes.len() as u32);
        self.0.as_mut_vec().extend_from_slice(bytes);
        self
    }

    /// The next values, this many, are one table.
    fn list(&mut self, length: u32) -> &mut Self {
        let Ok(_) = encode::write_array_len(&mut self.0, length);
        self
    }

    /// In hex, as INFO has it. A hidden one is empty.
    fn history(&mut self, history: Option<History>) -> &mut Self {
        let Some(History(mark)) = history else {
            return self.bytes("");
        };
        let mut digits = [0; 10];
        hex::encode_to_slice(mark, &mut digits).expect("a byte has two digits");
        self.bytes(digits)
    }

    fn revision(&mut self, revision: Option<Revision>) -> &mut Self {
        self.bytes(revision.as_ref().map_or(&[][..], |revision| revision))
    }

    fn write(&mut self, write: &Write) -> &mut Self {
        self.number(write.keep)
            .bytes(write.revision)
            .bytes(&write.body)
    }
}
