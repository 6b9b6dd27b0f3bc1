//! PostgreSQL with a synchronous standby, and what goes wrong with it.

use std::{thread::sleep, time::Duration};

use rand::{RngExt, rngs::StdRng};

use super::{
    overlap::Reach,
    scenarios::{Fault, Scenario, linger},
};
use crate::harness::*;

pub struct PostgresFaults {
    primary: Postgres,
    standby: Postgres,
    /// Stands for the address that moves to the new primary.
    proxy: Proxy,
}

impl PostgresFaults {
    pub fn start() -> Self {
        let primary = Postgres::start("");
        let standby = primary.standby();
        // The standby has this too, so once promoted it confirms nothing until it has a standby of its own.
        for server in [&primary, &standby] {
            server.set("synchronous_standby_names", "*");
        }
        Self { proxy: Proxy::start(primary.port), primary, standby }
    }
}

impl Scenario for PostgresFaults {
    fn reach(&self) -> Reach {
        Reach { postgres: vec![self.primary.port, self.standby.port], ..Reach::default() }
    }

    fn setup(&self) -> Setup {
        let url = self.primary.url().replace(&self.primary.port.to_string(), &self.proxy.port.to_string());
        Setup::new().set("store.url", url)
    }

    fn faults(&self) -> &'static [Fault] {
        use Fault::*;
        &[KillPrimaryAhead, KillServer, DropReplies, KillInstance, FreezeServer, StallReplica]
    }

    fn strike_store(&mut self, fault: Fault, random: &mut StdRng) {
        let mut freeze = |server: &Postgres| {
            server.signal("STOP");
            sleep(Duration::from_millis(random.random_range(1100..2600)));
            server.signal("CONT");
        };
        match fault {
            Fault::KillServer => self.primary.restart(),
            Fault::FreezeServer => freeze(&self.primary),
            Fault::StallReplica => freeze(&self.standby),
            Fault::DropReplies => {
                self.proxy.set(Mode::DropReplies);
                linger(random);
                self.proxy.set(Mode::Pass);
            }
            _ => {
                // Long enough for waiting commits to be cancelled, to show on the primary, and to be retried.
                self.standby.kill();
                sleep(Duration::from_secs(5));
                self.primary.kill();
                self.standby.restart();
                self.standby.query("SELECT pg_promote()");
                self.proxy.point_at(self.standby.port);
                let next = self.standby.standby();
                self.primary = std::mem::replace(&mut self.standby, next);
            }
        }
    }
}
