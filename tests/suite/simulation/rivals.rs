//! The callers. Each order has a few rivals, which make every call, and repeat their calls at once and long after.

use std::{cell::RefCell, rc::Rc, time::Duration};

use futures_util::future::join_all;
use idemtoken::{ledger::*, store::Millis};
use tokio::task::spawn_local;

use super::{
    checker::{Broken, Checker, Holder},
    instance::SPECIAL_SCOPE,
    store::EPOCH,
    world::{World, pause},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Token,
    TimedKey,
    PlainKey,
}

struct Order {
    world: Rc<World>,
    number: u64,
    kind: Kind,
    scope: &'static str,
    token: Option<Token>,
    placed_at: Millis,
    /// By the caller's clock, which may be off.
    first_sent_at: Millis,
    checker: RefCell<Checker>,
}

#[derive(Clone)]
struct Rival {
    order: Rc<Order>,
    attempt: String,
    lease_seconds: Option<u32>,
    first_sent_at: Option<Millis>,
    /// It keeps to the careful instances, and stamps no time anew.
    is_careful: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Verb {
    Grant,
    Complete,
    Release,
    Cancel,
    Status,
    Override,
}

/// Returns when the last rival is done.
pub async fn place_orders(world: Rc<World>, end: Millis) {
    let (dice, mut orders) = (&world.dice, Vec::new());
    let longest_pause = dice.pick(&[1_500, 8_000]);
    while world.elapsed() < end {
        let kind = dice.pick(&[Kind::Token, Kind::TimedKey, Kind::TimedKey, Kind::PlainKey]);
        orders.push(spawn_local(compete(
            world.clone(),
            orders.len() as u64,
            kind,
        )));
        pause(dice.within(0..=longest_pause)).await;
    }
    for order in orders {
        order.await.unwrap();
    }
}

pub async fn must_be_served(world: Rc<World>, kind: Kind) {
    let number = u64::MAX - kind as u64;
    let outcome = match Order::place(world.clone(), number, kind, 0).await {
        Some(order) => Rival::new(order, 0, false).ask(Verb::Grant).await,
        None => "no token",
    };
    if outcome != "granted" {
        let what = format!("after the faults, a new {kind:?} got {outcome:?}");
        world.trace.borrow_mut().fail(number, what);
    }
}

async fn compete(world: Rc<World>, number: u64, kind: Kind) {
    let dice = &world.dice.clone();
    let clock_error = dice.pick(&[0, 0, 0, 0, 0, 0, -20_000, -300, 1, 900, 4_000, 9_000]);
    let Some(order) = Order::place(world, number, kind, clock_error).await else {
        return;
    };
    let rivals = (0..dice.within(2..=5)).map(async |number| {
        if number > 0 {
            pause(order.some_time()).await;
        }
        // One that stamps anew or not at all could come before the time that the others give.
        let may_stray = number > 0 && clock_error <= 0;
        Rival::new(order.clone(), number, may_stray).run().await;
    });
    join_all(rivals).await;
}

impl Order {
    async fn place(
        world: Rc<World>,
        number: u64,
        kind: Kind,
        clock_error: i64,
    ) -> Option<Rc<Self>> {
        let mut order = Self {
            number,
            kind,
            scope: world.dice.pick(&["checkout", SPECIAL_SCOPE]),
            token: None,
            placed_at: world.elapsed(),
            first_sent_at: world.true_time().saturating_add_signed(clock_error),
            checker: RefCell::default(),
            world,
        };
        if kind == Kind::Token {
            let ttl_seconds = order.world.dice.pick(&[5, 60]);
            let instance = order.world.instance(true)?;
            let issued = instance.ledger.issue(&order.space(), ttl_seconds, 4).await;
            order.token = Some(issued.ok()?.0);
        }
        order.note(format!(
            "a {kind:?} in {}, with a clock that is off by {clock_error} ms",
            order.scope
        ));
        Some(Rc::new(order))
    }

    fn space(&self) -> Space<'static> {
        Space {
            tenant: "shop",
            scope: self.scope.into(),
            subject: Some((self.number % 5).to_string()),
        }
    }

    /// A pause, which often ends on the very millisecond of a lease's or a retention's end.
    fn some_time(&self) -> Millis {
        let dice = &self.world.dice;
        match dice.within(0..=5) {
            0 => dice.within(0..=2),
            1 => dice.within(0..=1_000),
            2 | 3 => dice.within(0..=10_000),
            4 => dice.pick(&[1_000, 2_000]) + dice.within(0..=2) - 1,
            _ => dice.pick(&self.world.retentions).min(15_000) + dice.within(0..=2) - 1,
        }
    }

    fn note(&self, text: String) {
        let mut trace = self.world.trace.borrow_mut();
        trace.note(self.world.elapsed(), Some(self.number), text);
    }

    /// Nothing tells a key without a time from a new one after a restore, or after its retention.
    fn covers_plain_calls(&self) -> bool {
        let world = &self.world;
        let shortest_retention = world.retentions[0].min(world.retentions[1]);
        world.last_restored_at.get() < Some(self.placed_at)
            && world.elapsed() < self.placed_at + shortest_retention
    }
}

impl Rival {
    fn new(order: Rc<Order>, number: u64, may_stray: bool) -> Self {
        let (world, is_timed) = (&order.world, order.kind == Kind::TimedKey);
        let (first_sent_at, is_careful) = match world.dice.within(0..=9) {
            0 if may_stray && is_timed => (Some(world.true_time()), false),
            1 if may_stray => (None, true),
            2 | 3 if may_stray => (is_timed.then_some(order.first_sent_at), false),
            _ => (is_timed.then_some(order.first_sent_at), true),
        };
        Self {
            attempt: format!("attempt {number}"),
            lease_seconds: world.dice.pick(&[None, None, Some(1), Some(2)]),
            first_sent_at,
            is_careful,
            order,
        }
    }

    async fn run(self) {
        let dice = &self.order.world.dice;
        if dice.percent(25) {
            self.insist(dice.pick(&[Verb::Cancel, Verb::Cancel, Verb::Status]))
                .await;
            return;
        }
        if !self.gets_the_grant().await {
            return;
        }
        if dice.percent(40) {
            pause(self.order.some_time()).await;
        }
        match dice.within(0..=9) {
            0..=3 => {
                self.insist(Verb::Complete).await;
                if dice.percent(10) {
                    self.insist(Verb::Override).await;
                }
            }
            4..=8 => {
                self.order.checker.borrow_mut().releasing(&self.attempt);
                self.insist(Verb::Release).await;
            }
            _ => self
                .order
                .note(format!("{} dies at its work", self.attempt)),
        }
    }

    /// Whatever it is told, a rival may come back.
    async fn gets_the_grant(&self) -> bool {
        for _ in 0..self.order.world.dice.within(1..=4) {
            if matches!(self.insist(Verb::Grant).await, "granted" | "taken over") {
                return true;
            }
            pause(self.order.some_time()).await;
        }
        false
    }

    /// Repeats a call whose outcome is unknown. Copies of it may come much later.
    async fn insist(&self, verb: Verb) -> &'static str {
        for _ in 0..self.order.world.dice.within(0..=2) {
            let copy = self.clone();
            spawn_local(async move {
                pause(copy.order.some_time()).await;
                copy.ask(verb).await;
            });
        }
        let mut outcome = self.ask(verb).await;
        for _ in 0..3 {
            if outcome == "unavailable" {
                pause(self.order.world.dice.within(0..=1_500)).await;
                outcome = self.ask(verb).await;
            }
        }
        outcome
    }

    async fn ask(&self, verb: Verb) -> &'static str {
        let (order, world) = (&self.order, &self.order.world);
        let Some(instance) = world.instance(self.is_careful) else {
            return "unavailable";
        };
        let takes_a_time = matches!(verb, Verb::Grant | Verb::Cancel | Verb::Status);
        let identity = Identity {
            space: order.space(),
            name: match order.token {
                Some(token) => Name::Token(Some(token)),
                None => Name::Key(order.number.to_string()),
            },
            first_sent_at: self.first_sent_at.filter(|_| takes_a_time),
        };
        let wait = Duration::from_millis(world.dice.pick(&[0, 0, 0, 0, 120]));
        let sent_at = world.true_time();
        let answer = instance
            .ledger
            .answer(&identity, &self.call(verb), wait, || false)
            .await;

        let outcome = name_of(&answer);
        world.trace.borrow_mut().count(outcome);
        order.note(format!(
            "{self}: {verb:?} sent at {} ms: {outcome}",
            sent_at - EPOCH
        ));
        if let Err(broken) = self.check(answer, sent_at) {
            let what = format!("{:?}: {broken}", order.kind);
            world.trace.borrow_mut().fail(order.number, what);
        }
        world.maybe_copy_the_store();
        outcome
    }

    fn call(&self, verb: Verb) -> Call {
        let attempt = self.attempt.clone();
        match verb {
            Verb::Grant => Call::Grant(Claim {
                attempt,
                has_own_attempt: true,
                fingerprint: None,
                lease_seconds: self.lease_seconds,
                recover_after_seconds: None,
            }),
            Verb::Complete => Call::Complete {
                attempt,
                result: None,
            },
            Verb::Release => Call::Release { attempt },
            Verb::Cancel => Call::Cancel,
            Verb::Status => Call::Status,
            Verb::Override => Call::Override {
                attempt,
                correction: Correction::Release,
            },
        }
    }

    fn check(&self, answer: Result<Answer, Refusal>, sent_at: Millis) -> Result<(), Broken> {
        let order = &self.order;
        let is_plain = order.token.is_none() && self.first_sent_at.is_none();
        let is_covered = self.is_careful && (!is_plain || order.covers_plain_calls());
        let mut checker = order.checker.borrow_mut();
        match answer {
            Ok(Answer::Granted {
                grant, written_at, ..
            }) => {
                let is_new = grant.fence == 1 && grant.granted_at.is_none();
                if is_plain && is_covered && is_new {
                    order.world.serves_plain_keys.set(true);
                }
                checker.granted(Holder {
                    granted_at: grant.granted_at.unwrap_or(written_at),
                    is_takeover: grant.takeover,
                    attempt: grant.attempt,
                    is_covered,
                })
            }
            Ok(Answer::Cancelled) => checker.cancelled(sent_at, is_covered),
            _ => Ok(()),
        }
    }
}

impl std::fmt::Display for Rival {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let time = match self.first_sent_at {
            Some(time) if time == self.order.first_sent_at => "",
            Some(_) => ", stamped anew",
            None if self.order.kind == Kind::TimedKey => ", with no time",
            None => "",
        };
        let lease = self.lease_seconds.map_or("", |_| ", with a lease");
        let care = if self.is_careful { "" } else { ", careless" };
        write!(out, "{}{lease}{time}{care}", self.attempt)
    }
}

fn name_of(answer: &Result<Answer, Refusal>) -> &'static str {
    match answer {
        Ok(Answer::Granted { grant, .. }) if grant.takeover => "taken over",
        Ok(Answer::Granted { .. }) => "granted",
        Ok(Answer::Completed) => "completed",
        Ok(Answer::Released) => "released",
        Ok(Answer::Cancelled) => "cancelled",
        Ok(Answer::Status(_) | Answer::Forgotten) => "status",
        Err(Refusal::TokenInvalid) => "token invalid",
        Err(Refusal::TokenVoid) => "void",
        Err(Refusal::KeyForgotten(_)) => "key forgotten",
        Err(Refusal::FirstSentAhead(_)) => "too far ahead",
        Err(Refusal::FirstSentRequired(_)) => "needs a time",
        Err(Refusal::KeysPaused(_)) => "after a promotion",
        Err(Refusal::AlreadyGranted { .. }) => "already granted",
        Err(Refusal::AlreadyCompleted { .. }) => "already completed",
        Err(Refusal::Cancelled) => "already cancelled",
        Err(Refusal::NotHolder) => "not holder",
        Err(Refusal::FingerprintMismatch) => "another fingerprint",
        Err(Refusal::Overloaded | Refusal::Store(_) | Refusal::HistoryHidden) => "unavailable",
    }
}
