//! The commands that an operator runs.

use std::rc::Rc;

use idemtoken::{ledger::NotResumed, store::Millis};
use tokio::task::{JoinHandle, spawn_local};

use super::{
    checks::followed_by,
    instance::{DEFAULTS, open},
    journal::{Event, EventKind, Resume, ResumeEnd, Statement},
    network::Connection,
    store::InMemory,
    trace::describe_moment,
    world::{World, pause},
};

impl World {
    /// Whatever else is going on by then.
    pub fn answer_after(self: &Rc<Self>, delay: Millis) -> JoinHandle<()> {
        let world = self.clone();
        spawn_local(async move {
            pause(delay).await;
            world.resume(world.some_statement()).await;
        })
    }

    pub fn some_statement(&self) -> Statement {
        let now = self.time();
        let journal = self.journal();
        let is_harmless = |event: &&Event| !event.has_lost && event.kind.may_be_undone();
        let mut events = journal.latest_events(now);
        // Until the instances have told each shard of the other's event, the two count as one.
        let last = events[0];
        events.extend(journal.events.iter().filter(|other| {
            let is_of_another_shard = other.shard.zip(last.shard).is_some_and(|(a, b)| a != b);
            is_of_another_shard && last.time.at <= followed_by(&journal, other.time.at)
        }));
        if self.dice.percent(25) {
            Statement::GoOn
        } else if events.iter().all(is_harmless) {
            Statement::NothingWasLost
        } else if self.has_hasty_operator {
            Statement::Mistaken
        } else {
            Statement::GoOn
        }
    }

    pub async fn resume(&self, statement: Statement) -> ResumeEnd {
        let connection = Connection::new(self.store(), self.network.clone(), None);
        self.commands.borrow_mut().push(connection.clone());
        let started = self.time();
        let number = self.journal().resumes.len();
        self.journal().resumes.push(Resume {
            started,
            statement,
            end: None,
        });
        let mut settings = DEFAULTS.clone();
        settings.store.is_guest = true;
        let detector = open(connection, &settings);
        let end = match detector.resume(statement != Statement::GoOn).await {
            Ok(_) => ResumeEnd::Done,
            Err(NotResumed::CannotUndo(moment) | NotResumed::LaterEvent(moment)) => {
                self.remark(format!("the command names {}", describe_moment(moment)));
                ResumeEnd::Refused
            }
            Err(NotResumed::Store(_)) => ResumeEnd::Failed,
        };
        let time = self.time();
        self.journal().resumes[number].end = Some((time, end));
        end
    }

    /// To a new store, or to the former one. Again means that the present store is emptied and filled from the former.
    pub async fn migrate(&self, is_again: bool) -> bool {
        let (present, former) = (self.store(), self.former_store.borrow().clone());
        let (source, target) = match former {
            Some(former) if is_again => (former, present),
            None if is_again => return false,
            Some(former) if self.dice.percent(50) => (present, former),
            _ => (
                present,
                InMemory::with(self.setup, &self.dice, self.started),
            ),
        };
        self.stop_instances();
        self.copies.take();
        for command in self.commands.take() {
            command.cut();
        }
        empty(&target);

        let mut read_only = DEFAULTS.clone();
        read_only.store.is_read_only = true;
        let (from, to) = (
            open(source.clone(), &read_only),
            open(target.clone(), &DEFAULTS),
        );
        match idemtoken::migration::migrate(&from, &to, drop).await {
            Ok(()) => {
                self.store.replace(target);
                self.former_store.replace(Some(source));
                self.record_migration(is_again);
            }
            Err(why) => {
                self.remark(format!("a migration fails: {why}"));
                empty(&target);
                if is_again {
                    for shard in 0..target.shard_count() {
                        self.empty(shard);
                    }
                }
            }
        }
        self.start_instances().await;
        true
    }

    fn record_migration(&self, is_again: bool) {
        // The former store still has any pause that it had, even if that was ended in the present one.
        let has_had_a_pause = self.journal().events.iter().any(|event| event.may_pause);
        self.record(Event {
            has_lost: is_again,
            may_pause: is_again && has_had_a_pause,
            ..self.event(EventKind::Migration, None)
        });
        let time = self.time();
        for event in &mut self.journal().events {
            event.noted.get_or_insert(time);
        }
    }
}

fn empty(store: &InMemory) {
    for mut server in store.servers() {
        server.empty();
        server.has_replica = false;
    }
}
