//! A store and its instances, and all that an operator or a fault does to them. The seed picks a few kinds of
//! event for each run, since a run that has all of them at once hides one behind another.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use idemtoken::store::{History, Millis};
use tokio::{
    task::spawn_local,
    time::{Instant, sleep},
};

use super::{
    dice::Dice,
    instance::{self, Choices, Instance, Network},
    rivals::{self, Kind},
    store::{Data, EPOCH, InMemory},
    trace::{Report, Trace},
};

pub const EVENTS: [&str; 9] = [
    "deploy",
    "restart",
    "restore",
    "empty",
    "evict",
    "replica",
    "promote",
    "migrate",
    "migrate again",
];
const RETENTIONS: [Millis; 4] = [2_000, 5_000, 15_000, 600_000];
const TROUBLE_LASTS: Millis = 30_000;
/// An instance looks at the store every second, and a trip that is under way can take a few more.
const RECOVERY: Millis = 5_000;
const DAY: Millis = 86_400_000;

pub struct World {
    pub dice: Dice,
    /// Those that the instances of this run choose from.
    pub retentions: [Millis; 2],
    pub trace: RefCell<Trace>,
    /// When the store last went back in a way that nothing shows to a key without a time.
    pub last_restored_at: Cell<Option<Millis>>,
    /// Whether keys without a time have been served, and nothing has happened since that may stop them.
    pub serves_plain_keys: Cell<bool>,
    started: Instant,
    network: Arc<Network>,
    has_careless_instances: bool,
    store: RefCell<InMemory>,
    /// The store that the last migration left.
    former_store: RefCell<Option<InMemory>>,
    instances: RefCell<Vec<Rc<Instance>>>,
    backups: RefCell<Vec<(Millis, Data)>>,
    /// Each state at which a replica may have stalled or gone away.
    replicas: RefCell<Vec<(Millis, Data)>>,
    may_have_lost_by_promotion: Cell<bool>,
}

impl World {
    pub async fn play(seed: u64) -> Report {
        let world = Rc::new(Self::new(Dice::new(seed)));
        world.first_start().await;
        let chance = world.dice.pick(&[0, 2, 15]);
        world.network.chance_of_trouble.store(chance, Relaxed);

        let end = world.elapsed() + TROUBLE_LASTS;
        let orders = spawn_local(rivals::place_orders(world.clone(), end));
        let mut events = vec![world.dice.pick(&EVENTS)];
        events.extend(EVENTS.iter().filter(|_| world.dice.percent(25)));
        let longest_pause = world.dice.pick(&[2_000, 10_000]);
        while world.elapsed() < end {
            pause(world.dice.within(0..=longest_pause)).await;
            world.cause(world.dice.pick(&events)).await;
        }
        world.network.chance_of_trouble.store(0, Relaxed);
        pause(RECOVERY).await;
        world.new_work_is_served().await;
        orders.await.unwrap();
        world.trace.take().report(world.network.trips.load(Relaxed))
    }

    fn new(dice: Dice) -> Self {
        let started = Instant::now();
        Self {
            retentions: [(); 2].map(|()| dice.pick(&RETENTIONS)),
            trace: RefCell::default(),
            last_restored_at: Cell::default(),
            serves_plain_keys: Cell::default(),
            started,
            network: Arc::new(Network {
                dice: dice.clone(),
                chance_of_trouble: 0.into(),
                trips: 0.into(),
            }),
            has_careless_instances: dice.percent(25),
            store: RefCell::new(InMemory::new(new_history(&dice), started)),
            former_store: RefCell::default(),
            instances: RefCell::default(),
            backups: RefCell::default(),
            replicas: RefCell::default(),
            may_have_lost_by_promotion: Cell::default(),
            dice,
        }
    }

    pub fn elapsed(&self) -> Millis {
        self.started.elapsed().as_millis() as Millis
    }

    pub fn true_time(&self) -> Millis {
        EPOCH + self.elapsed()
    }

    /// Callers of a careless instance have agreed to its risks, and the others never reach it.
    pub fn instance(&self, is_careful: bool) -> Option<Rc<Instance>> {
        let mut instances = self.instances.borrow().clone();
        instances.retain(|instance| !is_careful || instance.choices.is_careful());
        (!instances.is_empty()).then(|| self.dice.pick(&instances))
    }

    /// Called between any two calls, so that the store can go back to any such state.
    pub fn maybe_copy_the_store(&self) {
        if !self.dice.percent(40) {
            return;
        }
        let store = self.store();
        let server = store.0.lock();
        let copy = (self.elapsed(), server.data.clone());
        // A replica of an empty store shows nothing of its primary, and counts as an emptied store.
        if server.has_replica && !server.data.metadata.is_empty() {
            self.replicas.borrow_mut().push(copy.clone());
        }
        self.backups.borrow_mut().push(copy);
    }

    fn store(&self) -> InMemory {
        self.store.borrow().clone()
    }

    fn note(&self, text: String) {
        self.trace.borrow_mut().note(self.elapsed(), None, text);
    }

    async fn first_start(&self) {
        let (is_durable, awaits_replicas) = (self.dice.percent(60), self.dice.percent(25));
        let clock_error = if self.dice.percent(5) { DAY } else { 0 };
        self.note(format!(
            "durable: {is_durable}, waits for replicas: {awaits_replicas}, clock ahead by {clock_error} ms at first"
        ));
        let store = self.store();
        {
            let mut server = store.0.lock();
            (server.is_durable, server.awaits_replicas) = (is_durable, awaits_replicas);
            server.clock_error = clock_error;
        }
        self.start_instances().await;
        store.0.lock().clock_error = 0;
    }

    async fn start_instances(&self) {
        for number in 0..self.dice.within(1..=3) {
            let instance = self.start_instance(number as usize).await;
            self.instances.borrow_mut().push(instance);
        }
    }

    async fn start_instance(&self, number: usize) -> Rc<Instance> {
        let dice = &self.dice;
        let may_be_careless = self.has_careless_instances && number > 0;
        let choices = Choices {
            retention: dice.pick(&self.retentions),
            special_retention: dice.percent(30).then(|| dice.pick(&self.retentions)),
            assume_durable: may_be_careless && dice.percent(70),
            allow_key_loss: may_be_careless && dice.percent(30),
        };
        self.note(format!("instance {number} starts with {choices:?}"));
        Rc::new(Instance::start(choices, self.store(), self.network.clone()).await)
    }

    async fn cause(&self, event: &'static str) {
        let has_happened = match event {
            "deploy" => self.deploy().await,
            "migrate" => self.migrate(false).await,
            "migrate again" => self.migrate(true).await,
            _ => self.strike_the_store(event),
        };
        if has_happened {
            self.trace.borrow_mut().count(event);
        }
    }

    async fn deploy(&self) -> bool {
        let count = self.instances.borrow().len() as u64;
        let number = self.dice.within(0..=count - 1) as usize;
        let new = self.start_instance(number).await;
        std::mem::replace(&mut self.instances.borrow_mut()[number], new).stop();
        true
    }

    fn strike_the_store(&self, event: &str) -> bool {
        let store = self.store();
        let mut server = store.0.lock();
        match event {
            "restart" => {
                self.note("the store restarts, and loses nothing".into());
                server.history = new_history(&self.dice);
                server.evictions = 0;
            }
            "restore" => {
                let Some((at, backup)) = self.any_of(&self.backups) else {
                    return false;
                };
                self.note(format!("the store goes back to {at} ms"));
                (server.data, server.history) = (backup, new_history(&self.dice));
                self.lose_plain_keys(server.is_durable);
            }
            "empty" => {
                self.note("the store is emptied".into());
                server.data = Data::default();
                self.lose_plain_keys(server.is_durable);
            }
            "evict" if !server.is_durable => {
                self.note("the store evicts".into());
                server.evict(|| self.dice.percent(40));
            }
            "replica" if !server.awaits_replicas => {
                server.has_replica = !server.has_replica;
                self.note(format!("a replica is attached: {}", server.has_replica));
            }
            "promote" if server.awaits_replicas => {
                self.note("a replica that was waited for is promoted".into());
                server.timeline += 1;
                server.history = new_history(&self.dice);
            }
            "promote" => {
                let Some((at, replica)) = self.any_of(&self.replicas) else {
                    return false;
                };
                self.note(format!("a replica that stalled at {at} ms is promoted"));
                (server.data, server.history) = (replica, new_history(&self.dice));
                server.timeline += 1;
                server.has_replica = false;
                self.may_have_lost_by_promotion.set(true);
            }
            _ => return false,
        }
        true
    }

    /// A recent copy is as likely as all the older ones together.
    fn any_of(&self, copies: &RefCell<Vec<(Millis, Data)>>) -> Option<(Millis, Data)> {
        let copies = copies.borrow();
        let recent = &copies[copies.len().saturating_sub(15)..];
        let choices = if self.dice.percent(50) {
            recent
        } else {
            &copies
        };
        (!choices.is_empty()).then(|| self.dice.pick(choices))
    }

    /// A store that is not durable must have refused them.
    fn lose_plain_keys(&self, is_durable: bool) {
        self.serves_plain_keys.set(false);
        if is_durable {
            self.last_restored_at.set(Some(self.elapsed()));
        }
    }

    /// To a new store, or to the former one. Again means that the present store is emptied and filled from the former.
    async fn migrate(&self, is_again: bool) -> bool {
        let (present, former) = (self.store(), self.former_store.borrow().clone());
        let (is_durable, awaits_replicas) = {
            let server = present.0.lock();
            (server.is_durable, server.awaits_replicas)
        };
        let (source, target) = match former {
            Some(former) if is_again => (former, present),
            None if is_again => return false,
            Some(former) if self.dice.percent(50) => (present, former),
            _ => (
                present,
                InMemory::new(new_history(&self.dice), self.started),
            ),
        };
        self.note(format!(
            "a migration to an emptied store; again: {is_again}"
        ));
        for instance in self.instances.take() {
            instance.stop();
        }
        {
            let mut server = target.0.lock();
            (server.is_durable, server.awaits_replicas) = (is_durable, awaits_replicas);
            (server.data, server.has_replica) = (Data::default(), false);
        }
        if is_again {
            self.lose_plain_keys(is_durable);
        }
        self.serves_plain_keys.set(false);
        self.backups.take();
        self.replicas.take();

        match instance::migrate(source.clone(), target.clone()).await {
            Ok(()) => {
                self.store.replace(target);
                self.former_store.replace(Some(source));
            }
            Err(why) => {
                self.note(format!("it fails, and the target is emptied again: {why}"));
                target.0.lock().data = Data::default();
            }
        }
        self.start_instances().await;
        true
    }

    async fn new_work_is_served(self: &Rc<Self>) {
        let takes_plain_keys = {
            let store = self.store();
            let server = store.0.lock();
            server.is_durable
                && !self.may_have_lost_by_promotion.get()
                && (!server.has_replica || self.serves_plain_keys.get())
        };
        let kinds = [Kind::Token, Kind::TimedKey].into_iter();
        for kind in kinds.chain(takes_plain_keys.then_some(Kind::PlainKey)) {
            rivals::must_be_served(self.clone(), kind).await;
        }
    }
}

fn new_history(dice: &Dice) -> History {
    History([(); 5].map(|()| dice.within(0..=255) as u8))
}

pub async fn pause(millis: Millis) {
    if millis > 0 {
        sleep(Duration::from_millis(millis)).await;
    }
}
