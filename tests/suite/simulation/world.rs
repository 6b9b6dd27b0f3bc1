//! A store and its instances, and the course of one run. The seed picks a few kinds of event for each run, since a
//! run that has all of them at once hides one behind another.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    rc::Rc,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use idemtoken::store::Millis;
use parking_lot::MutexGuard;
use tokio::{
    task::spawn_local,
    time::{Instant, sleep},
};

use super::{
    dice::Dice,
    faults::Copies,
    instance::{Choices, Instance},
    journal::{Event, EventKind, Evidence, Journal, Kind, Time},
    network::{Connection, LONGEST_TROUBLE, Network},
    rivals,
    server::{Product, Setup},
    store::InMemory,
};

pub const EVENTS: [&str; 10] = [
    "deploy",
    "restart",
    "restore",
    "empty",
    "evict",
    "replica",
    "promote",
    "migrate",
    "migrate again",
    "damage",
];
const RETENTIONS: [Millis; 5] = [2_000, 5_000, 15_000, 600_000, 600_000];
/// A trip that is under way can take this long, and then each instance looks at the store within a second.
const RECOVERY: Millis = LONGEST_TROUBLE + 2_000;
const DAY: Millis = 86_400_000;

pub struct World {
    pub dice: Dice,
    pub setup: Setup,
    /// Those that the instances of this run choose from.
    pub retentions: [Millis; 2],
    pub started: Instant,
    pub network: Arc<Network>,
    pub store: RefCell<InMemory>,
    /// The store that the last migration left.
    pub former_store: RefCell<Option<InMemory>>,
    pub copies: RefCell<Copies>,
    /// Those of the operator's commands.
    pub commands: RefCell<Vec<Connection>>,
    /// It says that nothing was lost without finding out.
    pub has_hasty_operator: bool,
    has_careless_instances: bool,
    instances: RefCell<Vec<Rc<Instance>>>,
    counts: RefCell<BTreeMap<&'static str, u64>>,
}

/// What a run leaves.
pub struct Run {
    pub journal: Journal,
    pub trips: u64,
    /// How often each event came.
    pub counts: BTreeMap<&'static str, u64>,
    /// The kinds of new work that were not served after the last fault.
    pub unserved: Vec<Kind>,
}

impl World {
    pub async fn play(seed: u64) -> Run {
        let world = Rc::new(Self::new(Dice::new(seed)));
        world.first_start().await;

        let (longest_pause, duration) =
            world
                .dice
                .pick(&[(300, 12_000), (2_000, 25_000), (10_000, 30_000)]);
        let end = world.now() + duration;
        let orders = spawn_local(rivals::place_orders(world.clone(), end));
        let trouble = spawn_local(world.clone().trouble_the_network(end));

        world.cause_events(longest_pause, end).await;

        trouble.await.unwrap();
        pause(RECOVERY + world.setup.product.overlap()).await;
        if world.dice.percent(50) {
            world.resume(world.some_statement()).await;
            pause(RECOVERY).await;
        }
        let unserved = rivals::try_new_work(&world).await;
        orders.await.unwrap();
        Run {
            journal: std::mem::take(&mut world.journal()),
            trips: world.network.trips.load(Relaxed),
            counts: world.counts.take(),
            unserved,
        }
    }

    fn new(dice: Dice) -> Self {
        use Product::*;
        let started = Instant::now();
        let setup = Setup {
            product: dice.pick(&[Redis, Redis, Redis, RedisCluster, Postgres, Patroni]),
            loses_writes: dice.percent(15),
            awaits_replicas: dice.percent(20),
        };
        let network = Network::new(dice.clone(), dice.pick(&[3, 3, 3, 100]));
        network.journal.lock().setup = setup;
        Self {
            setup,
            retentions: [(); 2].map(|()| dice.pick(&RETENTIONS)),
            started,
            network,
            store: RefCell::new(InMemory::with(setup, &dice, started)),
            former_store: RefCell::default(),
            copies: RefCell::default(),
            commands: RefCell::default(),
            has_hasty_operator: dice.percent(30),
            has_careless_instances: dice.percent(25),
            instances: RefCell::default(),
            counts: RefCell::default(),
            dice,
        }
    }

    pub fn store(&self) -> InMemory {
        self.store.borrow().clone()
    }

    pub fn journal(&self) -> MutexGuard<'_, Journal> {
        self.network.journal.lock()
    }

    pub fn now(&self) -> Millis {
        self.store.borrow().true_time()
    }

    pub fn time(&self) -> Time {
        self.journal().time(self.now())
    }

    pub fn remark(&self, text: String) {
        let time = self.time();
        self.journal().remarks.push((time, text));
    }

    /// One that has lost nothing.
    pub fn event(&self, kind: EventKind, shard: Option<usize>) -> Event {
        Event {
            time: self.time(),
            kind,
            shard,
            has_lost: false,
            went_back_to: None,
            may_pause: false,
            evidence: Evidence::None,
            noted: None,
        }
    }

    pub fn record(&self, event: Event) {
        self.journal().events.push(event);
    }

    /// Callers of a careless instance have agreed to its risks, and the others never reach it.
    pub fn instance(&self, is_careful: bool) -> Option<Rc<Instance>> {
        let mut instances = self.instances.borrow().clone();
        instances.retain(|instance| !is_careful || instance.choices.is_careful());
        (!instances.is_empty()).then(|| self.dice.pick(&instances))
    }

    async fn first_start(&self) {
        let store = self.store();
        let is_clock_ahead = self.dice.percent(5);
        for shard in 0..store.shard_count() {
            store.server(shard).clock_error = if is_clock_ahead { DAY } else { 0 };
            if self.dice.percent(35) {
                self.toggle_replica(shard);
            }
            self.record(self.event(EventKind::Install, Some(shard)));
        }
        self.start_instances().await;
        if is_clock_ahead {
            for shard in 0..store.shard_count() {
                store.server(shard).clock_error = 0;
                self.record(self.event(EventKind::ClockSetBack, Some(shard)));
            }
        }
    }

    /// In some runs it comes and goes, since the checks know the most about a fault that a calm has followed.
    async fn trouble_the_network(self: Rc<Self>, end: Millis) {
        let (dice, chance_of_trouble) = (&self.dice, &self.network.chance_of_trouble);
        let (chance, has_calms) = (dice.pick(&[0, 0, 2, 15, 40]), dice.percent(50));
        while self.now() < end {
            let is_calm = has_calms && dice.percent(65);
            chance_of_trouble.store(if is_calm { 0 } else { chance }, Relaxed);
            pause(dice.within(1..=5_000).min(end - self.now())).await;
        }
        chance_of_trouble.store(0, Relaxed);
    }

    async fn cause_events(self: &Rc<Self>, longest_pause: Millis, end: Millis) {
        let dice = &self.dice;
        let mut events = vec![dice.pick(&EVENTS)];
        events.extend(EVENTS.iter().filter(|_| dice.percent(22)));
        let (chance_of_answer, mut answers) = (dice.pick(&[0, 25, 60]), Vec::new());
        while self.now() < end {
            let longest = match dice.within(0..=19) {
                0..=2 => 5,
                3 => 5_000,
                _ => longest_pause,
            };
            pause(dice.within(0..=longest)).await;
            self.cause(dice.pick(&events)).await;
            if !dice.percent(chance_of_answer) {
                continue;
            }
            let longest_delay = dice.pick(&[0, 0, 50, 1_000, 5_000]);
            answers.push(self.answer_after(dice.within(0..=longest_delay)));
            // The next event strikes while the command runs, or just after it, and gets no answer of its own.
            if longest_delay == 0 && dice.percent(60) {
                let longest_leg = self.journal().longest_leg;
                pause(dice.within(1..=dice.pick(&[longest_leg, longest_leg, 1_000]))).await;
                self.cause(dice.pick(&events)).await;
                pause(dice.within(0..=3_000)).await;
            }
        }
        for answer in answers {
            answer.await.unwrap();
        }
    }

    async fn cause(self: &Rc<Self>, event: &'static str) {
        let shard = self.dice.within(1..=self.store().shard_count() as u64) as usize - 1;
        let has_happened = match event {
            "deploy" => self.deploy().await,
            "restart" => self.restart(shard),
            "restore" => self.restore(shard),
            "empty" => self.empty(shard),
            "evict" => self.evict(shard),
            "replica" => self.toggle_replica(shard),
            "promote" => self.promote(shard),
            "migrate" => self.migrate(false).await,
            "migrate again" => self.migrate(true).await,
            "damage" => self.damage(shard).await,
            _ => unreachable!("{event} is no event"),
        };
        if has_happened {
            *self.counts.borrow_mut().entry(event).or_default() += 1;
        }
    }

    async fn deploy(&self) -> bool {
        let count = self.instances.borrow().len() as u64;
        let place = self.dice.within(0..=count - 1) as usize;
        let new = self.start_instance(place).await;
        let old = std::mem::replace(&mut self.instances.borrow_mut()[place], new);
        self.stop_instance(&old);
        true
    }

    pub async fn start_instances(&self) {
        for place in 0..self.dice.within(1..=3) {
            let instance = self.start_instance(place as usize).await;
            self.instances.borrow_mut().push(instance);
        }
    }

    pub fn stop_instances(&self) {
        for instance in self.instances.take() {
            self.stop_instance(&instance);
        }
    }

    async fn start_instance(&self, place: usize) -> Rc<Instance> {
        let dice = &self.dice;
        let may_be_careless = self.has_careless_instances && place > 0;
        let choices = Choices {
            retention: dice.pick(&self.retentions),
            special_retention: dice.percent(30).then(|| dice.pick(&self.retentions)),
            assume_durable: may_be_careless && dice.percent(70),
            allow_key_loss: may_be_careless && dice.percent(30),
        };
        // Instances that start together would all look at the store in the same millisecond.
        if place > 0 && dice.percent(60) {
            pause(dice.within(0..=700)).await;
        }
        Rc::new(Instance::start(choices, self.store(), self.network.clone()).await)
    }

    fn stop_instance(&self, instance: &Instance) {
        instance.stop();
        let time = self.time();
        self.journal().instances[instance.number].stopped = Some(time);
    }
}

pub async fn pause(millis: Millis) {
    if millis > 0 {
        sleep(Duration::from_millis(millis)).await;
    }
}
