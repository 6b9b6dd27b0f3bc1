//! The way to the store. It delays, repeats and loses trips, and writes each one into the journal.

use std::{
    collections::HashMap,
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

use async_trait::async_trait;
use idemtoken::{
    ledger::{Found, Stored},
    store::*,
};
use parking_lot::Mutex;
use tokio::task::{self, yield_now};

use super::{
    dice::Dice,
    journal::{Journal, Note, Sight, Trip},
    store::InMemory,
    world::pause,
};

const LONGEST_SLOW_LEG: Millis = 1_200;
/// No op runs, and no reply comes, later than this after it was sent.
pub const LONGEST_TROUBLE: Millis = 3_000;

tokio::task_local! {
    /// For whom the ledger is at work.
    pub static PURPOSE: Purpose;
}

#[derive(Clone, Copy)]
pub enum Purpose {
    /// With the number of the order.
    Issue(usize),
    /// With the number of the exchange.
    Call(usize),
}

/// What all connections share.
pub struct Network {
    pub dice: Dice,
    /// Of each trip, in percent.
    pub chance_of_trouble: AtomicU64,
    pub trips: AtomicU64,
    pub journal: Mutex<Journal>,
}

impl Network {
    pub fn new(dice: Dice, longest_leg: Millis) -> Arc<Self> {
        let mut journal = Journal::default();
        journal.longest_leg = longest_leg;
        Arc::new(Self {
            dice,
            chance_of_trouble: 0.into(),
            trips: 0.into(),
            journal: Mutex::new(journal),
        })
    }
}

#[derive(Clone)]
pub struct Connection {
    store: InMemory,
    network: Arc<Network>,
    /// None for an operator's command.
    instance: Option<usize>,
    opened_at: Millis,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    is_cut: AtomicBool,
    /// Of each shard, as its last reply showed it.
    histories: Mutex<HashMap<usize, History>>,
    /// The last one that each task has had of each shard.
    sights: Mutex<HashMap<(Option<task::Id>, usize), Sight>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Trouble {
    Slow,
    RequestLost,
    ReplyLost,
    /// The reply is lost with its connection, and the op goes again on a new one.
    SentTwice,
    /// The caller has given up by the time that the store runs the op.
    RunLate,
}

/// An op on its way, and what the journal must know of its sender.
struct Request {
    op: Arc<Op>,
    shard: usize,
    purpose: Option<Purpose>,
    task: Option<task::Id>,
    last_sight: Option<Sight>,
}

impl Connection {
    pub fn new(store: InMemory, network: Arc<Network>, instance: Option<usize>) -> Self {
        Self {
            opened_at: store.true_time(),
            store,
            network,
            instance,
            state: Arc::default(),
        }
    }

    /// Nothing more reaches the store or comes back.
    pub fn cut(&self) {
        self.state.is_cut.store(true, Relaxed);
    }

    fn request(&self, op: &Arc<Op>) -> Request {
        let (shard, task) = (self.store.shard_number(&op.address), task::try_id());
        Request {
            op: op.clone(),
            shard,
            purpose: PURPOSE.try_get().ok(),
            task,
            last_sight: self.state.sights.lock().get(&(task, shard)).copied(),
        }
    }

    /// No command can know what happened between the operator's decision and its first reading of the store. So that
    /// reading takes no time here. An empty shard is dated by its blank, and that date counts for the other shards too.
    fn is_first_reading(&self, op: &Op) -> bool {
        let is_reading = match &op.action {
            Action::Remember { over, .. } => over.is_empty() && self.store.shards().len() > 1,
            action => matches!(action, Action::Peek | Action::Read),
        };
        self.instance.is_none()
            && self.store.true_time() == self.opened_at
            && is_reading
            && !self.state.is_cut.load(Relaxed)
    }

    fn pick_trouble(&self, request: &Request) -> Option<Trouble> {
        use Trouble::*;
        let dice = &self.network.dice;
        // A command makes only a few trips, so each has more trouble.
        let factor = if self.instance.is_some() { 1 } else { 2 };
        if !dice.percent(factor * self.network.chance_of_trouble.load(Relaxed)) {
            return None;
        }
        let now = self.store.true_time();
        let mut journal = self.network.journal.lock();
        journal.troubles.push(now..=now + LONGEST_TROUBLE);
        if let Some(Purpose::Call(exchange)) = request.purpose {
            journal.exchanges[exchange].had_trouble = true;
        }
        Some(dice.pick(&[Slow, RequestLost, ReplyLost, SentTwice, RunLate]))
    }

    /// Most legs take no time, so that calls meet in one millisecond and land on the edges of expiries.
    async fn travel(&self, trouble: Option<Trouble>) -> Result<(), StoreError> {
        let dice = &self.network.dice;
        let longest_leg = self.network.journal.lock().longest_leg;
        let millis = match trouble {
            Some(Trouble::Slow | Trouble::SentTwice) => dice.within(0..=LONGEST_SLOW_LEG),
            _ if dice.percent(30) => dice.within(1..=longest_leg),
            _ => 0,
        };
        pause(millis).await;
        for _ in 0..dice.within(0..=2) {
            yield_now().await;
        }
        if self.state.is_cut.load(Relaxed) {
            return Err(lost());
        }
        Ok(())
    }

    fn run_late(&self, request: Request) {
        let connection = self.clone();
        let delay = self.network.dice.within(0..=LONGEST_TROUBLE - 200);
        tokio::spawn(async move {
            pause(delay).await;
            if !connection.state.is_cut.load(Relaxed) {
                connection.run(&request);
            }
        });
    }

    fn run(&self, request: &Request) -> (OpResult, History) {
        let Request { op, shard, .. } = request;
        let mut server = self.store.server(*shard);
        let mut journal = self.network.journal.lock();
        let time = journal.time(self.store.true_time());
        server.data.expire(time.at);
        let before = server.data.snapshot(op.address);
        let reply = server.apply(op, time.at);
        let has_written = !matches!(reply.outcome, Outcome::Found(_));

        match (&op.action, request.purpose) {
            (Action::Remember { metadata, .. }, _) => {
                if has_written && metadata.len() > METADATA_REVISION_BYTES {
                    let sight = request.last_sight.expect("a write follows a look");
                    server.data.has_noted_a_replica = sight.has_replica;
                    journal.add_note(Note {
                        time,
                        shard: *shard,
                        instance: self.instance,
                        sight,
                    });
                }
                // The metadata that follows a blank is dated by that write.
                if !has_written || metadata.len() > METADATA_REVISION_BYTES {
                    return (reply, server.history);
                }
            }
            (Action::Peek, _) | (_, None) => {}
            (_, Some(Purpose::Issue(order))) => {
                journal.orders[order].issued_in = Some(server.history);
            }
            (_, Some(Purpose::Call(exchange))) => {
                journal.exchanges[exchange].trips.push(Trip {
                    time,
                    history: server.history,
                    found: decode(before),
                    written: has_written.then(|| decode(server.data.snapshot(op.address))),
                });
            }
        }
        if op.precondition.shows_metadata() {
            let has_replica = server.has_replica;
            let mut sights = self.state.sights.lock();
            sights.insert((request.task, *shard), Sight { time, has_replica });
        }
        (reply, server.history)
    }
}

fn decode(snapshot: Snapshot) -> Found {
    match snapshot {
        Snapshot::Nothing => Found::Nothing,
        Snapshot::LiveToken { expires_at } => Found::Issued { expires_at },
        Snapshot::Record { entry, expires_at } => {
            Found::Record(Stored::decode(entry, expires_at).expect("no record is damaged"))
        }
    }
}

fn lost() -> StoreError {
    StoreError::Unavailable("the connection broke".into())
}

#[async_trait]
impl Backend for Connection {
    async fn apply(&self, op: &Arc<Op>) -> Result<OpResult, StoreError> {
        self.network.trips.fetch_add(1, Relaxed);
        let request = self.request(op);
        if self.is_first_reading(op) {
            return Ok(self.run(&request).0);
        }
        let trouble = self.pick_trouble(&request);

        self.travel(trouble).await?;
        match trouble {
            Some(Trouble::RequestLost) => return Err(lost()),
            Some(Trouble::RunLate) => {
                self.run_late(request);
                return Err(lost());
            }
            _ => {}
        }
        let (mut reply, mut history) = self.run(&request);
        if trouble == Some(Trouble::SentTwice) && op.may_be_sent_again() {
            self.travel(trouble).await?;
            (reply, history) = self.run(&request);
        }
        self.travel(trouble).await?;
        if trouble == Some(Trouble::ReplyLost) {
            return Err(lost());
        }
        self.state.histories.lock().insert(request.shard, history);
        Ok(reply)
    }

    fn shard_of(&self, address: &Address) -> Shard {
        let shard = self.store.shard_number(address);
        Shard {
            id: shard as u16,
            history: self.state.histories.lock().get(&shard).copied(),
        }
    }

    fn shards(&self) -> Vec<Address> {
        self.store.shards()
    }

    async fn check(&self) -> Vec<Warning> {
        self.store.check().await
    }

    async fn list_open(
        &self,
        after: Option<&IndexEntry>,
        limit: usize,
        wanted: Wanted<'_>,
    ) -> Result<Vec<IndexEntry>, StoreError> {
        self.store.list_open(after, limit, wanted).await
    }

    async fn count_open(&self) -> Result<u64, StoreError> {
        self.store.count_open().await
    }

    async fn export(&self, export: &mut Export) -> Result<Vec<Content>, StoreError> {
        self.store.export(export).await
    }
}

impl fmt::Display for Connection {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.store.fmt(out)
    }
}
