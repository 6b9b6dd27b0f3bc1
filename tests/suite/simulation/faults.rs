//! What happens to one server of the store. Each function returns false if it cannot happen now.

use std::rc::Rc;

use idemtoken::store::METADATA_REVISION_BYTES;
use tokio::task::spawn_local;

use super::{
    data::Data,
    journal::{Event, EventKind, Evidence, ResumeEnd, Statement, Time},
    store::EPOCH,
    world::{World, pause},
};

/// No version of the metadata starts with this byte.
const DAMAGED: u8 = 0;
/// They outlast any trouble of the network.
const MOST_REPAIRS: usize = 40;

/// The states that a server can go back to.
#[derive(Default)]
pub struct Copies {
    backups: Vec<State>,
    /// Each state at which a replica may have stalled or gone away.
    replicas: Vec<State>,
}

#[derive(Clone)]
struct State {
    shard: usize,
    made: Time,
    data: Rc<Data>,
}

impl World {
    /// Called between any two calls, so that the store can go back to any such state.
    pub fn maybe_copy(&self, shard: usize) {
        if !self.dice.percent(40) {
            return;
        }
        let store = self.store();
        let server = store.server(shard);
        if server.data.metadata.first() == Some(&DAMAGED) {
            return;
        }
        let copy = State {
            shard,
            made: self.time(),
            data: Rc::new(server.data.clone()),
        };
        let mut copies = self.copies.borrow_mut();
        if server.has_replica {
            copies.replicas.push(copy.clone());
        }
        copies.backups.push(copy);
    }

    pub fn restart(self: &Rc<Self>, shard: usize) -> bool {
        let store = self.store();
        let mut server = store.server(shard);
        if self.dice.percent(20) {
            server.rewrite_log();
        }
        server.restart(&self.dice);
        self.end_process(shard);
        self.record(Event {
            may_pause: server.may_seem_promoted() && server.data.has_noted_a_replica,
            ..self.event(EventKind::Restart, Some(shard))
        });
        if self.setup.product.is_redis() && std::mem::take(&mut server.has_replica) {
            let world = self.clone();
            spawn_local(async move {
                pause(world.dice.within(0..=1_000)).await;
                world.attach_replica(shard);
            });
        }
        true
    }

    pub fn restore(&self, shard: usize) -> bool {
        let Some(backup) = self.any_of(&self.copies.borrow().backups, shard) else {
            return false;
        };
        self.store()
            .server(shard)
            .restore(Data::clone(&backup.data), &self.dice);
        self.end_process(shard);
        self.record(Event {
            went_back_to: self.time_if_no_loss_since(&backup),
            ..self.loss(EventKind::Restore, shard)
        });
        true
    }

    pub fn empty(&self, shard: usize) -> bool {
        self.store().server(shard).empty();
        self.record(Event {
            went_back_to: Some(Time::default()),
            ..self.loss(EventKind::Emptying, shard)
        });
        true
    }

    /// Even a Redis that passes for durable may have had another policy for a moment.
    pub fn evict(&self, shard: usize) -> bool {
        if !self.setup.product.is_redis() {
            return false;
        }
        let store = self.store();
        let mut server = store.server(shard);
        server.evict(&self.dice);
        self.record(Event {
            evidence: match has_metadata(&server.data) {
                true => Evidence::UntilRestart,
                false => Evidence::None,
            },
            ..self.loss(EventKind::Eviction, shard)
        });
        true
    }

    /// No key is served until the operator has had the metadata replaced.
    pub async fn damage(&self, shard: usize) -> bool {
        self.store().server(shard).data.metadata =
            [&[DAMAGED][..], &self.dice.history().0].concat();
        self.record(Event {
            may_pause: true,
            ..self.event(EventKind::Damage, Some(shard))
        });
        pause(self.dice.within(0..=1_500)).await;
        for _ in 0..MOST_REPAIRS {
            if self.resume(Statement::GoOn).await == ResumeEnd::Done {
                break;
            }
            pause(1_000).await;
        }
        true
    }

    pub fn toggle_replica(&self, shard: usize) -> bool {
        if self.setup.awaits_replicas {
            return false;
        }
        if std::mem::take(&mut self.store().server(shard).has_replica) {
            self.remark(format!("shard {shard}: the replica leaves"));
        } else {
            self.attach_replica(shard);
        }
        true
    }

    pub fn promote(self: &Rc<Self>, shard: usize) -> bool {
        let store = self.store();
        let mut server = store.server(shard);
        let is_awaited = self.setup.awaits_replicas;
        let is_up_to_date = is_awaited || server.has_replica && self.dice.percent(40);
        let (data, went_back_to) = if is_up_to_date {
            (server.data.clone(), None)
        } else if let Some(replica) = self.any_of(&self.copies.borrow().replicas, shard) {
            (
                Data::clone(&replica.data),
                self.time_if_no_loss_since(&replica),
            )
        } else {
            return false;
        };
        let evidence = if data.has_noted_a_replica {
            Evidence::Lasting
        } else if self.setup.product.is_redis() && has_metadata(&data) {
            Evidence::UntilRestart
        } else {
            Evidence::None
        };
        server.promote(data, &self.dice);
        drop(server);
        self.end_process(shard);
        self.record(Event {
            has_lost: !is_up_to_date,
            went_back_to,
            may_pause: !is_awaited,
            evidence,
            ..self.event(EventKind::Promotion, Some(shard))
        });
        // A replica can also be promoted by a restart with other settings.
        if self.dice.percent(20) {
            self.restart(shard);
        }
        if self.dice.percent(50) {
            self.toggle_replica(shard);
        }
        true
    }

    fn attach_replica(&self, shard: usize) {
        let effect = match self.store().server(shard).attach_replica(&self.dice) {
            true => ", and the same process begins a new history",
            false => "",
        };
        self.remark(format!("shard {shard}: a replica attaches{effect}"));
    }

    fn loss(&self, kind: EventKind, shard: usize) -> Event {
        Event {
            has_lost: true,
            may_pause: true,
            ..self.event(kind, Some(shard))
        }
    }

    /// What only the process showed is gone, unless it has been noted.
    fn end_process(&self, shard: usize) {
        for event in self.journal().unnoted_events(shard) {
            if event.evidence == Evidence::UntilRestart {
                event.evidence = Evidence::None;
            }
        }
    }

    /// A recent copy is as likely as all the older ones together.
    fn any_of(&self, copies: &[State], shard: usize) -> Option<State> {
        let most = self.dice.pick(&[10, usize::MAX]);
        let of_the_shard = copies.iter().rev().filter(|copy| copy.shard == shard);
        let choices = Vec::from_iter(of_the_shard.take(most));
        let copy = (!choices.is_empty()).then(|| self.dice.pick(&choices))?;
        self.remark(format!(
            "shard {shard} goes back to {} ms",
            copy.made.at - EPOCH
        ));
        Some(copy.clone())
    }

    /// None if the store has had a loss since, so that the copy may have writes that the store lacks.
    fn time_if_no_loss_since(&self, copy: &State) -> Option<Time> {
        let journal = self.journal();
        let last_loss = journal.last_loss(copy.shard, Time::END);
        Some(copy.made).filter(|made| last_loss.is_none_or(|loss| loss.time < *made))
    }
}

fn has_metadata(data: &Data) -> bool {
    data.metadata.len() > METADATA_REVISION_BYTES
}
