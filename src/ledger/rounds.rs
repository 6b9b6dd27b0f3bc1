//! Takes one call to the store. It sends the likely change with a guard, without reading. If the guard fails,
//! the store returns what it found, and the rules decide on that. So a first call and a duplicate each take
//! one round trip.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::{
    Answer, Call, Found, Identity, Ledger, MAX_ROUNDS, Name, Refusal, Stored,
    change::{Change, Guard},
    loss::{Key, LastRecord, Sighting, Verdict},
    record::plausible,
    rules::{self, Decision, Facts},
};
use crate::store::{
    Action, Address, Entry, Millis, Op, OpResult, Outcome, Precondition, Revision, Snapshot,
    StoreError,
};

pub struct Rounds<'a> {
    ledger: &'a Ledger,
    identity: &'a Identity<'a>,
    call: &'a Call,
    address: Address,
    caller_left: &'a CancellationToken,
    retention: Millis,
    /// Present if the call is about a key, and a loss could make its answer wrong.
    key: Option<Key<'a>>,
    /// A call that waits meets its record many times, and counts once.
    was_stamped_anew: AtomicBool,
}

/// One trip to the store.
struct Round<'a> {
    /// With none, the round only reads.
    change: Option<Change<'a>>,
    guard: Guard,
    precondition: Precondition,
    /// None in the first round, which is a guess.
    facts: Option<Facts>,
    /// The answer if the holder's own transaction has locked the record.
    while_held: Refusal,
}

impl<'a> Rounds<'a> {
    pub fn new(
        ledger: &'a Ledger,
        identity: &'a Identity<'a>,
        call: &'a Call,
        address: Address,
        caller_left: &'a CancellationToken,
    ) -> Self {
        let Identity {
            space,
            name,
            first_sent_at,
        } = identity;
        let retention = ledger.detector.retention(&space.scope);
        let guards_plain_key =
            !ledger.allows_key_loss && matches!(call, Call::Grant(_) | Call::Cancel);
        let is_watched =
            matches!(name, Name::Key(_)) && (first_sent_at.is_some() || guards_plain_key);
        Self {
            ledger,
            identity,
            call,
            address,
            caller_left,
            retention,
            key: is_watched.then_some(Key {
                scope: &space.scope,
                first_sent_at: *first_sent_at,
                retention,
            }),
            was_stamped_anew: false.into(),
        }
    }

    pub async fn answer(&self) -> Result<Answer, Refusal> {
        let mut round = self.first_round();
        for _ in 0..MAX_ROUNDS {
            let (revision, asked_at) = (rand::random(), Instant::now());
            let reply = match self.send(&round, revision).await {
                // The holder is committing its work, so it has not died after all.
                Err(StoreError::Held) if matches!(round.change, Some(Change::TakeOver(_))) => {
                    return Err(round.while_held);
                }
                reply => reply?,
            };
            self.tell_of_record(&reply, asked_at);
            let found = match reply.outcome {
                Outcome::Found(snapshot) => decode(snapshot)?,
                written => {
                    let change = round.change.ok_or(StoreError::Unreadable)?;
                    let verdict = round.facts.map(|facts| facts.verdict);
                    return self
                        .confirm(change, verdict, revision, written, reply.now)
                        .await;
                }
            };
            self.notice_a_new_stamp(&found);

            let is_void = reply.has_other_history || round.facts.is_some_and(Facts::is_void);
            let (verdict, precondition) = match &self.key {
                Some(key) if rules::needs_verdict(self.call, &found, reply.now) => {
                    let observation = reply.observation.ok_or(StoreError::Unreadable)?;
                    let judging = self.ledger.detector.judge(
                        self.address,
                        key,
                        &found,
                        &observation,
                        reply.now,
                    );
                    // Boxed, so that other calls do not carry its state.
                    Box::pin(judging).await?
                }
                _ if is_void => (Verdict::Void, self.usual_precondition()),
                _ => (Verdict::Trusted, self.usual_precondition()),
            };
            if let Verdict::Later(wait) = verdict {
                sleep(Duration::from_millis(wait)).await;
                round = self.first_round();
                continue;
            }

            let facts = Facts {
                is_token: self.address.token.is_some(),
                verdict,
                now: reply.now,
                called_at: round.facts.map_or(reply.now, |facts| facts.called_at),
            };
            let (guard, while_held) = (guard_of(&found), rules::while_held(&found));
            round = match rules::decide(self.call, found, facts)? {
                Decision::Answer(answer) => return Ok(answer),
                Decision::Write(change) => Round {
                    change: Some(change),
                    guard,
                    precondition,
                    facts: Some(facts),
                    while_held,
                },
            };
        }
        Err(Refusal::Overloaded)
    }

    /// A key is written at once only if the metadata that was last seen leaves no doubt about it.
    fn first_round(&self) -> Round<'a> {
        let likely_change = rules::likely_change(self.call);
        let (change, precondition) = match &self.key {
            None => (likely_change, self.usual_precondition()),
            Some(key) => match self.ledger.detector.guess(&self.address, key) {
                Some(precondition) => (likely_change, precondition),
                None => (None, Precondition::Look),
            },
        };
        Round {
            change,
            guard: self
                .address
                .token
                .map_or(Guard::Absent, |_| Guard::LiveToken),
            precondition,
            facts: None,
            while_held: Refusal::Store(StoreError::Held),
        }
    }

    /// Whatever the round finds, the next verdict then has its evidence.
    fn usual_precondition(&self) -> Precondition {
        match self.identity.name.history() {
            Some(history) => Precondition::History(history),
            None if self.key.is_some() => Precondition::Look,
            None => Precondition::None,
        }
    }

    /// Nobody would do the work of a grant that goes to a caller who has left.
    async fn send(&self, round: &Round<'a>, revision: Revision) -> Result<OpResult, StoreError> {
        let (store, op) = (&self.ledger.store, self.op(round, revision));
        let is_renewal = matches!(round.change, Some(Change::Renew(_)));
        match self.call {
            Call::Grant(_) if !is_renewal => store.apply_unless(op, self.caller_left).await,
            _ => store.apply(op).await,
        }
    }

    fn op(&self, round: &Round<'a>, revision: Revision) -> Op {
        let mut op = Op::new(self.address, Action::Read).with(round.precondition.clone());
        let Some(change) = &round.change else {
            return op;
        };
        op.action = change.action(round.guard, revision, self.retention);
        if change.is_holders_own() && self.address.token.is_some() {
            op.precondition = Precondition::None;
        }
        if self.ledger.records.tracks_open(&self.identity.space.scope) {
            op.index_update = change.index_update(self.identity, self.call);
        }
        op
    }

    /// If the store goes back, the loss detector looks for the newest record that it was told of.
    fn tell_of_record(&self, reply: &OpResult, asked_at: Instant) {
        if let Outcome::Found(Snapshot::Record { entry, .. }) = &reply.outcome
            && self.address.token.is_none()
        {
            self.ledger.detector.found_record(&Sighting {
                address: self.address,
                written_at: entry.written_at,
                seen_at: reply.now,
                asked_at,
            });
        }
        let Some(observation) = reply.observation.as_ref().filter(|_| self.key.is_some()) else {
            return;
        };
        let (written_at, kept_until) = match &reply.outcome {
            Outcome::Applied { .. } => (reply.now, reply.now + self.retention),
            Outcome::Found(Snapshot::Record { entry, expires_at }) => {
                (entry.written_at, *expires_at)
            }
            _ => return,
        };
        let record = LastRecord {
            address: self.address,
            seen_at: reply.now,
            history: observation.history,
            known_since: Instant::now(),
            written_at,
            kept_until,
            was_found_older: false,
        };
        self.ledger.detector.saw_record(record);
    }

    /// No key is written before its time. So a later time than the record's is not the one of the first try.
    fn notice_a_new_stamp(&self, found: &Found) {
        if let (Found::Record(stored), Some(first_sent_at)) = (found, self.identity.first_sent_at)
            && first_sent_at > stored.used_at()
            && !self.was_stamped_anew.swap(true, Relaxed)
        {
            self.ledger.tell_of_new_stamp(&self.identity.space.scope);
        }
    }

    /// Gives the caller's answer after a change that the store has made.
    async fn confirm(
        &self,
        change: Change<'a>,
        verdict: Option<Verdict>,
        revision: Revision,
        outcome: Outcome,
        now: Millis,
    ) -> Result<Answer, Refusal> {
        if let Outcome::Edited { before, expires_at } = outcome {
            // Boxed, so that other calls do not carry its state.
            Box::pin(self.undo_if_damaged(before, expires_at, revision)).await?;
        }
        if let Change::TakeOver(_) = &change {
            let metrics = &self.ledger.metrics;
            // An old cart is taken over from a holder that is only feared, which is no sign of a dead worker.
            match verdict {
                Some(Verdict::Forgotten(_) | Verdict::Expired) => metrics.forgotten_takeovers.inc(),
                _ => metrics.takeovers.inc(),
            };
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
        Snapshot::LiveToken { expires_at } => Found::Issued {
            expires_at: plausible(expires_at)?,
        },
        Snapshot::Record { entry, expires_at } => Found::Record(Stored::decode(entry, expires_at)?),
    })
}
