//! PostgreSQL with a standby, and what goes wrong with it.

use std::{thread::sleep, time::Duration};

use rand::{RngExt, rngs::StdRng};

use super::{
    overlap::Reach,
    scenarios::{Care, Fault, Scenario, until_more_are_stored},
};
use crate::harness::*;

pub struct PostgresFaults {
    primary: Postgres,
    standby: Postgres,
    /// Stands for the address that moves to the new primary. It is far, so that the instances use several connections.
    proxy: Proxy,
    /// The second instance goes through it.
    pooler: Pooler,
    /// With full care, the standby is synchronous.
    care: Care,
}

impl PostgresFaults {
    pub fn start(care: Care) -> Self {
        let primary = Postgres::start("");
        let standby = primary.standby();
        // The standby has this too, so once promoted it confirms nothing until it has a standby of its own.
        for server in [&primary, &standby]
            .into_iter()
            .filter(|_| care == Care::Full)
        {
            server.set("synchronous_standby_names", "*");
        }
        let proxy = Proxy::far_from(primary.port, 4);
        Self {
            pooler: Pooler::start(proxy.port, 4),
            proxy,
            primary,
            standby,
            care,
        }
    }

    fn until_more_are_stored(&self) {
        until_more_are_stored(|| {
            self.primary
                .query("SELECT count(*) FROM idemtoken.ledger")
                .parse()
                .unwrap()
        });
    }

    fn with_proxy(&self, mode: Mode, millis: u64) {
        self.proxy.set(mode);
        sleep(Duration::from_millis(millis));
        self.proxy.set(Mode::Pass);
    }
}

impl Scenario for PostgresFaults {
    fn reach(&self) -> Reach {
        Reach {
            postgres: vec![self.primary.port, self.standby.port],
            ..Reach::default()
        }
    }

    fn setup(&self) -> Setup {
        Setup::new().set("store.url", self.primary.url_via(self.proxy.port))
    }

    fn instances(&self) -> Vec<Service> {
        vec![
            self.setup().start(),
            self.setup()
                .set("store.url", self.primary.url_via(self.pooler.port))
                .start(),
        ]
    }

    fn care(&self) -> Care {
        self.care
    }

    fn faults(&self) -> &'static [Fault] {
        use Fault::*;
        match self.care {
            Care::Full => &[
                KillPrimaryAhead,
                KillServer,
                DropReplies,
                KillInstance,
                FreezeServer,
                StallReplica,
                FreezeBeforeCommit,
            ],
            _ => &[KillPrimaryAhead, KillInstance, KillServer, Restore],
        }
    }

    fn strike_store(&mut self, fault: Fault, random: &mut StdRng) {
        let mut freeze = |server: &Postgres| {
            server.signal("STOP");
            sleep(Duration::from_millis(random.random_range(1100..2600)));
            server.signal("CONT");
        };
        match fault {
            Fault::KillServer => self.primary.restart(),
            Fault::Restore => {
                let backup = self.primary.back_up();
                self.until_more_are_stored();
                self.primary.restore(&backup);
                self.standby = self.primary.standby();
            }
            Fault::FreezeServer => freeze(&self.primary),
            Fault::StallReplica => freeze(&self.standby),
            Fault::DropReplies => self.with_proxy(Mode::DropReplies, random.random_range(200..600)),
            Fault::FreezeBeforeCommit => self.with_proxy(Mode::HoldCommits, 4000),
            _ => {
                self.standby.kill();
                match self.care {
                    // Long enough for waiting commits to be cancelled, to show on the primary, and to be retried.
                    Care::Full => sleep(Duration::from_secs(5)),
                    _ => self.until_more_are_stored(),
                }
                self.primary.kill();
                self.standby.restart();
                self.standby.query("SELECT pg_promote()");
                self.proxy.point_at(self.standby.port);
                let next = self.standby.standby();
                self.primary = std::mem::replace(&mut self.standby, next);
            }
        }
    }

    fn mend(&mut self) {
        assert!(
            !self.pooler.process.has_ended(),
            "{}",
            self.pooler.process.log()
        );
    }
}
