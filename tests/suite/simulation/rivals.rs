//! The callers. Each order has a few rivals, which make every call, and repeat their calls at once and long after.

use std::{rc::Rc, sync::Arc, time::Duration};

use idemtoken::{ledger::*, store::Millis};
use serde_json::value::{RawValue, to_raw_value};
use tokio::task::spawn_local;
use tokio_util::sync::CancellationToken;

use super::{
    instance::SPECIAL_SCOPE,
    journal::{self, Exchange, Kind},
    network::{PURPOSE, Purpose},
    trace::name_of,
    world::{World, pause},
};

struct Order {
    world: Rc<World>,
    /// Its place in the journal.
    number: usize,
    kind: Kind,
    scope: &'static str,
    token: Option<Token>,
    /// By the caller's clock, which may be off.
    first_sent_at: Millis,
}

#[derive(Clone)]
struct Rival {
    order: Rc<Order>,
    attempt: String,
    lease_seconds: Option<u32>,
    recover_after_seconds: Option<u32>,
    fingerprint: Option<Fingerprint>,
    first_sent_at: Option<Millis>,
    /// It keeps to the careful instances, and stamps no time anew.
    is_careful: bool,
}

#[derive(Clone, Copy)]
enum Verb {
    Grant,
    Complete,
    Release,
    Cancel,
    Status,
    OverrideResult,
    OverrideRelease,
}

/// Returns when the last rival is done.
pub async fn place_orders(world: Rc<World>, end: Millis) {
    use Kind::*;
    let (dice, mut orders) = (&world.dice, Vec::new());
    let longest_pause = dice.pick(&[1_500, 6_000]);
    while world.now() < end {
        let kind = dice.pick(&[Token, TimedKey, TimedKey, PlainKey, PlainKey]);
        orders.push(spawn_local(compete(world.clone(), kind)));
        pause(dice.within(0..=longest_pause)).await;
    }
    for order in orders {
        order.await.unwrap();
    }
}

/// Returns the kinds that were not served. A plain key may have a reason for that, which the checks know.
pub async fn try_new_work(world: &Rc<World>) -> Vec<Kind> {
    let mut unserved = Vec::new();
    for kind in [Kind::Token, Kind::TimedKey, Kind::PlainKey] {
        let is_served = match Order::place(world.clone(), kind, 0).await {
            Some(order) => Rival::new(order, 0, false).ask(Verb::Grant).await == "granted",
            None => false,
        };
        if !is_served && kind != Kind::PlainKey {
            unserved.push(kind);
        }
    }
    unserved
}

async fn compete(world: Rc<World>, kind: Kind) {
    let dice = &world.dice.clone();
    let clock_error = dice.pick(&[0, 0, 0, 0, 0, 0, -20_000, -300, 1, 900, 4_000, 9_000]);
    let Some(order) = Order::place(world, kind, clock_error).await else {
        return;
    };
    let rivals = (0..dice.within(2..=5)).map(|number| {
        let order = order.clone();
        spawn_local(async move {
            if number > 0 {
                pause(order.some_time()).await;
            }
            // One that stamps anew or not at all could come before the time that the others give.
            let may_stray = number > 0 && clock_error <= 0;
            Rival::new(order, number, may_stray).run().await;
        })
    });
    for rival in Vec::from_iter(rivals) {
        rival.await.unwrap();
    }
}

impl Order {
    async fn place(world: Rc<World>, kind: Kind, clock_error: i64) -> Option<Rc<Self>> {
        let number = world.journal().orders.len();
        let mut order = Self {
            number,
            kind,
            scope: world.dice.pick(&["checkout", SPECIAL_SCOPE]),
            token: (kind == Kind::Token).then(Token::random),
            first_sent_at: world.now().saturating_add_signed(clock_error),
            world: world.clone(),
        };
        // A subject's tokens are all on one shard.
        let address = order.identity(None).address().unwrap();
        world.journal().orders.push(journal::Order {
            kind,
            scope: order.scope,
            shard: world.store().shard_number(&address),
            issued_in: None,
        });
        if kind == Kind::Token {
            let (instance, space) = (world.instance(true)?, order.space());
            let issuing = instance.ledger.issue(&space, world.dice.pick(&[5, 60]), 4);
            let (token, _) = PURPOSE.scope(Purpose::Issue(number), issuing).await.ok()?;
            order.token = Some(token);
        }
        Some(Rc::new(order))
    }

    fn space(&self) -> Space<'static> {
        Space {
            tenant: "shop",
            scope: self.scope.into(),
            subject: Some((self.number % 5).to_string()),
        }
    }

    fn identity(&self, first_sent_at: Option<Millis>) -> Identity<'static> {
        Identity {
            space: self.space(),
            name: match self.token {
                Some(token) => Name::Token(Some(token)),
                None => Name::Key(self.number.to_string()),
            },
            first_sent_at,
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
}

impl Rival {
    fn new(order: Rc<Order>, number: u64, may_stray: bool) -> Self {
        let (dice, is_timed) = (&order.world.dice, order.kind == Kind::TimedKey);
        let (first_sent_at, is_careful) = match dice.within(0..=9) {
            0 if may_stray && is_timed => (Some(order.world.now()), false),
            1 if may_stray => (None, true),
            2 | 3 if may_stray => (is_timed.then_some(order.first_sent_at), false),
            _ => (is_timed.then_some(order.first_sent_at), true),
        };
        let recover_after_seconds = dice.pick(&[None, None, Some(1), Some(3)]);
        let request = dice.pick(&[None, None, Some("cart"), Some("cart"), Some("other cart")]);
        Self {
            attempt: format!("attempt {number}"),
            lease_seconds: dice.pick(&[None, None, Some(1), Some(2)]),
            recover_after_seconds: recover_after_seconds.filter(|_| order.token.is_none()),
            fingerprint: request.and_then(|request| Fingerprint::of(&json(request))),
            first_sent_at,
            is_careful,
            order,
        }
    }

    async fn run(self) {
        let dice = &self.order.world.dice;
        if dice.percent(25) {
            self.insist(dice.pick(&[Verb::Cancel, Verb::Status])).await;
            return;
        }
        if !self.gets_the_grant().await {
            // A confused caller settles what it never held.
            if dice.percent(15) {
                let verbs = [Verb::Complete, Verb::Release, Verb::OverrideResult];
                self.ask(dice.pick(&verbs)).await;
            }
            return;
        }
        if dice.percent(40) {
            pause(self.order.some_time()).await;
        }
        match dice.within(0..=9) {
            0..=2 => {
                self.insist(Verb::Complete).await;
                if dice.percent(30) {
                    let verbs = [Verb::OverrideRelease, Verb::OverrideResult, Verb::Release];
                    self.insist(dice.pick(&verbs)).await;
                }
            }
            3..=7 => {
                self.insist(Verb::Release).await;
            }
            // It dies at its work.
            _ => {}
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
        let dice = &self.order.world.dice;
        for _ in 0..dice.within(0..=2) {
            let mut copy = self.clone();
            if dice.percent(10) {
                (copy.lease_seconds, copy.fingerprint) = (dice.pick(&[None, Some(2)]), None);
            }
            spawn_local(async move {
                pause(copy.order.some_time()).await;
                copy.ask(verb).await;
            });
        }
        let mut outcome = self.ask(verb).await;
        for _ in 0..3 {
            if outcome == "unavailable" {
                pause(dice.within(0..=1_500)).await;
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
        let identity = order.identity(self.first_sent_at.filter(|_| takes_a_time));
        let number = world.journal().exchanges.len();
        let (call, sent) = (Arc::new(self.call(verb, number)), world.time());
        world.journal().exchanges.push(Exchange {
            order: order.number,
            instance: instance.number,
            attempt: self.attempt.clone(),
            call: call.clone(),
            first_sent_at: identity.first_sent_at,
            is_careful: self.is_careful,
            sent,
            trips: Vec::new(),
            had_trouble: false,
            answer: None,
        });

        let wait = Duration::from_millis(world.dice.pick(&[0, 0, 0, 0, 120]));
        let never_leaves = CancellationToken::new();
        let answering = instance
            .ledger
            .answer(&identity, &call, wait, &never_leaves);
        let answer = PURPOSE.scope(Purpose::Call(number), answering).await;
        let (outcome, answered) = (name_of(&answer), world.time());
        world.journal().exchanges[number].answer = Some((answered, answer));
        let shard = world.journal().orders[order.number].shard;
        world.maybe_copy(shard);
        outcome
    }

    /// Each call has a result of its own, so that a repeat that replaced the first one would show.
    fn call(&self, verb: Verb, number: usize) -> Call {
        let attempt = self.attempt.clone();
        let result = || Some(json(&format!("result {number}")));
        match verb {
            Verb::Grant => Call::Grant(Claim {
                attempt,
                has_own_attempt: true,
                fingerprint: self.fingerprint,
                lease_seconds: self.lease_seconds,
                recover_after_seconds: self.recover_after_seconds,
            }),
            Verb::Complete => Call::Complete {
                attempt,
                result: result(),
            },
            Verb::Release => Call::Release { attempt },
            Verb::Cancel => Call::Cancel,
            Verb::Status => Call::Status,
            Verb::OverrideResult => Call::Override {
                attempt,
                correction: Correction::Result(result()),
            },
            Verb::OverrideRelease => Call::Override {
                attempt,
                correction: Correction::Release,
            },
        }
    }
}

fn json(text: &str) -> Box<RawValue> {
    to_raw_value(text).unwrap()
}
