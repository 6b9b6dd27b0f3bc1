//! Takes one call to the store. It sends the likely change with a guard, without reading. If the guard fails,
//! the store returns what it found, and the rules decide on that. So a first call and a duplicate each take
//! one round trip.

use super::{
    Answer, Call, Found, Identity, Ledger, MAX_ROUNDS, Record, Refusal, Stored,
    change::{Change, Guard},
    forgetting::{self, Memory},
    rules::{self, Decision, Facts},
    witness::{Stage, Witness},
};
use crate::store::{
    Action, Address, Entry, Millis, Op, Outcome, Recall, Reply, Revision, Snapshot, StoreError,
};

pub struct Settling<'a> {
    pub ledger: &'a Ledger,
    pub identity: &'a Identity<'a>,
    pub call: &'a Call,
    pub address: Address,
    pub retention: Millis,
}

/// One trip to the store.
struct Round<'a> {
    /// With none, the round only reads.
    change: Option<Change<'a>>,
    guard: Guard,
    /// None in the first round, which is a guess.
    facts: Option<Facts>,
    /// The answer if the holder's own transaction has locked the record.
    while_held: Refusal,
}

impl<'a> Settling<'a> {
    pub async fn run(&self) -> Result<Answer, Refusal> {
        let mut round = Round {
            change: rules::likely_change(self.call),
            guard: if self.address.token.is_some() {
                Guard::LiveToken
            } else {
                Guard::Absent
            },
            facts: None,
            while_held: Refusal::Store(StoreError::Held),
        };
        for _ in 0..MAX_ROUNDS {
            let revision = rand::random();
            let reply = match self.ledger.store.run(self.op(&round, revision)).await {
                // The holder is committing its work, so it has not died after all.
                Err(StoreError::Held) if matches!(round.change, Some(Change::TakeOver(_))) => {
                    return Err(round.while_held);
                }
                reply => reply?,
            };
            let facts = self.facts(&reply, round.facts)?;
            let Outcome::Found(snapshot) = reply.outcome else {
                return self
                    .confirm(round.change.ok_or(StoreError::Unreadable)?, revision, reply)
                    .await;
            };
            let found = decode(snapshot)?;
            self.note_callers_completion(&found);
            let (guard, while_held) = (guard_of(&found), rules::while_held(&found));
            match rules::decide(self.call, found, facts)? {
                Decision::Answer(answer) => return Ok(answer),
                Decision::Write(change) => {
                    round = Round {
                        change: Some(change),
                        guard,
                        facts: Some(facts),
                        while_held,
                    }
                }
            }
        }
        Err(Refusal::Overloaded)
    }

    fn op(&self, round: &Round<'a>, revision: Revision) -> Op {
        let mut op = Op {
            history: self.identity.name.history(),
            ..Op::new(self.address, Action::Read)
        };
        if let Some(first_sent_at) = self.identity.first_sent_at {
            // A change that the rules decided on stands only while the moment does.
            let seen = round
                .facts
                .and_then(|facts| facts.memory)
                .map(|memory| Recall::since(memory.remembers_since));
            op = op.with(seen.unwrap_or_else(|| forgetting::guess(first_sent_at, self.retention)));
        }
        let Some(change) = &round.change else {
            return op;
        };
        op.action = change.action(round.guard, revision, self.retention);
        if change.is_holders_own() {
            op.history = None;
        }
        if self.ledger.records.tracks_open(&self.identity.space.scope) {
            op.listing = change.listing(self.identity, self.call);
        }
        op
    }

    fn facts(&self, reply: &Reply, earlier: Option<Facts>) -> Result<Facts, StoreError> {
        let memory = |first_sent_at| -> Result<_, StoreError> {
            let remembers_since = reply.remembers_since.ok_or(StoreError::Unreadable)?;
            Ok(Memory {
                first_sent_at,
                remembers_since,
                retention: self.retention,
            })
        };
        Ok(Facts {
            memory: self.identity.first_sent_at.map(memory).transpose()?,
            is_token: self.address.token.is_some(),
            is_void: reply.has_other_history || earlier.is_some_and(|facts| facts.is_void),
            now: reply.now,
            called_at: earlier.map_or(reply.now, |facts| facts.called_at),
        })
    }

    /// A caller may have completed it in SQL. Then this is all that an instance ever learns of that write.
    fn note_callers_completion(&self, found: &Found) {
        if let Found::Record(
            stored @ Stored {
                record: Record::Completed(_),
                revision,
                written_at,
                ..
            },
        ) = found
            && self.ledger.store.gives_handles()
        {
            self.ledger.losses.note_read(Witness {
                address: self.address,
                revision: *revision,
                stage: Stage::of(&stored.record, *written_at),
                written_at: *written_at,
                kept_until: stored.expires_at,
            });
        }
    }

    /// Takes note of a change that the store has made, and gives the caller's answer.
    async fn confirm(
        &self,
        change: Change<'a>,
        revision: Revision,
        reply: Reply,
    ) -> Result<Answer, Refusal> {
        let record = match reply.outcome {
            // Boxed, so that other calls do not carry its state.
            Outcome::Edited { before, expires_at } => {
                Box::pin(self.completed(before, expires_at, revision)).await?
            }
            _ => change.record().ok_or(StoreError::Unreadable)?,
        };
        if let Change::TakeOver(_) = change {
            self.ledger.metrics.takeovers.inc();
        }
        let witness = Witness {
            address: self.address,
            revision,
            stage: Stage::of(&record, reply.now),
            written_at: reply.now,
            kept_until: reply.now + change.keep(self.retention),
        };
        self.ledger.losses.note(reply.source, witness);
        Ok(change.answer(reply.now))
    }

    /// The store checked only the start of the body. A damaged record goes back as it was.
    async fn completed(
        &self,
        before: Entry,
        expires_at: Millis,
        revision: Revision,
    ) -> Result<Record, StoreError> {
        if let Ok(Stored {
            record: Record::Granted(grant),
            ..
        }) = Stored::decode(before.clone(), expires_at)
        {
            return Ok(Record::Completed(grant));
        }
        let undo = Action::Restore {
            over: Some(revision),
            entry: before,
            expires_at,
        };
        self.ledger.store.run(Op::new(self.address, undo)).await?;
        Err(StoreError::Unreadable)
    }
}

fn guard_of(found: &Found) -> Guard {
    match found {
        Found::Nothing => Guard::Absent,
        Found::Issued { .. } => Guard::LiveToken,
        Found::Record(stored) => Guard::Revision(stored.revision),
    }
}

fn decode(snapshot: Snapshot) -> Result<Found, StoreError> {
    Ok(match snapshot {
        Snapshot::Nothing => Found::Nothing,
        Snapshot::LiveToken { expires_at } => Found::Issued { expires_at },
        Snapshot::Record { entry, expires_at } => Found::Record(Stored::decode(entry, expires_at)?),
    })
}
