//! Takes one call to the store. It sends the likely change with a guard, without reading. If the guard fails,
//! the store returns what it found, and the rules decide on that. So a first call and a duplicate each take
//! one round trip.

use std::sync::Arc;

use super::{
    Answer, Call, Found, Identity, Ledger, MAX_ROUNDS, Refusal, Stored,
    change::{Change, Guard},
    forgetting::{self, Doubt},
    memories::Remembered,
    rules::{self, Decision, Facts},
};
use crate::store::{
    Action, Address, Entry, MemoryCheck, Millis, Op, OpResult, Outcome, Revision, Shown, Snapshot,
    StoreError,
};

pub struct Rounds<'a> {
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
    /// Present for a key with `first_sent_at`.
    memory_check: Option<MemoryCheck>,
    /// None in the first round, which is a guess.
    facts: Option<Facts>,
    /// The answer if the holder's own transaction has locked the record.
    while_held: Refusal,
}

impl<'a> Rounds<'a> {
    pub async fn answer(&self) -> Result<Answer, Refusal> {
        let mut round = self.first_round();
        for _ in 0..MAX_ROUNDS {
            let revision = rand::random();
            let reply = match self.ledger.store.apply(self.op(&round, revision)).await {
                // The holder is committing its work, so it has not died after all.
                Err(StoreError::Held) if matches!(round.change, Some(Change::TakeOver(_))) => {
                    return Err(round.while_held);
                }
                reply => reply?,
            };
            let mut facts = self.facts(&reply, round.facts);
            let found = match reply.outcome {
                Outcome::Found(snapshot) => decode(snapshot)?,
                written => {
                    let change = round.change.ok_or(StoreError::Unreadable)?;
                    return self.confirm(change, revision, written, reply.now).await;
                }
            };
            let mut memory_check = self.identity.first_sent_at.map(|_| MemoryCheck::Look);
            if let Some(first_sent_at) = self.identity.first_sent_at.filter(|_| found.looks_free())
            {
                // Boxed, so that other calls do not carry its state.
                let remembered = Box::pin(self.remembered(reply.shown, reply.now)).await?;
                facts.doubt = Some(self.doubt(
                    forgetting::last_known_free(first_sent_at, &found),
                    &remembered,
                ));
                memory_check = facts.doubt.map(|doubt| doubt.guard(&remembered, reply.now));
            }
            let (guard, while_held) = (guard_of(&found), rules::while_held(&found));
            match rules::decide(self.call, found, facts)? {
                Decision::Answer(answer) => return Ok(answer),
                Decision::Write(change) => {
                    round = Round {
                        change: Some(change),
                        guard,
                        memory_check,
                        facts: Some(facts),
                        while_held,
                    }
                }
            }
        }
        Err(Refusal::Overloaded)
    }

    /// A key with `first_sent_at` is written at once only if the memory that was last seen leaves no doubt.
    fn first_round(&self) -> Round<'a> {
        let mut round = Round {
            change: rules::likely_change(self.call),
            guard: if self.address.token.is_some() {
                Guard::LiveToken
            } else {
                Guard::Absent
            },
            memory_check: None,
            facts: None,
            while_held: Refusal::Store(StoreError::Held),
        };
        if let Some(first_sent_at) = self.identity.first_sent_at {
            let last_seen = self
                .ledger
                .memories
                .last_seen(&self.address)
                .filter(|seen| self.may_rest_on(&seen.shown));
            let guard = last_seen.and_then(|seen| self.doubt(first_sent_at, &seen).guess(&seen));
            round.change = round.change.filter(|_| guard.is_some());
            round.memory_check = guard.or(Some(MemoryCheck::Look));
        }
        round
    }

    async fn remembered(
        &self,
        shown: Option<Arc<Shown>>,
        now: Millis,
    ) -> Result<Arc<Remembered>, Refusal> {
        let shown = shown.ok_or(StoreError::Unreadable)?;
        if !self.may_rest_on(&shown) {
            return Err(Refusal::HistoryHidden);
        }
        Ok(self
            .ledger
            .memories
            .update(self.address, &shown, now)
            .await?)
    }

    fn may_rest_on(&self, shown: &Shown) -> bool {
        shown.history.is_some() || !self.ledger.needs_history
    }

    fn doubt(&self, free_at: Millis, remembered: &Remembered) -> Doubt {
        Doubt::new(
            free_at,
            remembered,
            &self.identity.space.scope,
            self.retention,
        )
    }

    /// Without `first_sent_at`, a key whose record was lost cannot be told from a new one.
    fn needs_durable(&self) -> bool {
        self.ledger.protects_keys
            && self.address.token.is_none()
            && self.identity.first_sent_at.is_none()
            && matches!(self.call, Call::Grant(_) | Call::Cancel)
    }

    fn op(&self, round: &Round<'a>, revision: Revision) -> Op {
        let mark = self.identity.name.history();
        let mut op = Op {
            history: mark.map(|mark| self.ledger.memories.history_for(mark, &self.address)),
            needs_durable: self.needs_durable() && matches!(round.guard, Guard::Absent),
            memory_check: round.memory_check.clone(),
            ..Op::new(self.address, Action::Read)
        };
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

    fn facts(&self, reply: &OpResult, earlier: Option<Facts>) -> Facts {
        Facts {
            is_token: self.address.token.is_some(),
            is_void: reply.has_other_history || earlier.is_some_and(|facts| facts.is_void),
            first_sent_at: self.identity.first_sent_at,
            doubt: None,
            loses_writes: reply.loses_writes.filter(|_| self.needs_durable()),
            now: reply.now,
            called_at: earlier.map_or(reply.now, |facts| facts.called_at),
        }
    }

    /// Gives the caller's answer after a change that the store has made.
    async fn confirm(
        &self,
        change: Change<'a>,
        revision: Revision,
        outcome: Outcome,
        now: Millis,
    ) -> Result<Answer, Refusal> {
        if let Outcome::Edited { before, expires_at } = outcome {
            // Boxed, so that other calls do not carry its state.
            Box::pin(self.undo_if_damaged(before, expires_at, revision)).await?;
        }
        if let Change::TakeOver(_) = change {
            self.ledger.metrics.takeovers.inc();
        }
        Ok(change.answer(now))
    }

    /// The store checked only the start of the body. A damaged record goes back as it was.
    async fn undo_if_damaged(
        &self,
        before: Entry,
        expires_at: Millis,
        revision: Revision,
    ) -> Result<(), StoreError> {
        if Stored::decode(before.clone(), expires_at).is_ok() {
            return Ok(());
        }
        let undo = Action::Restore {
            over: Some(revision),
            entry: before,
            expires_at,
        };
        self.ledger.store.apply(Op::new(self.address, undo)).await?;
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
