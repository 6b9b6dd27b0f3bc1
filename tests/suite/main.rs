//! The tests run the real binary over real HTTP, on stores that they start.
//! Only the stores' contract and the simulation use the library.

#[macro_use]
mod harness;

mod faults;
mod guarantees;
mod operating;
mod postgres;
mod simulation;

mod http {
    mod auth;
    mod bad_input;
    mod callers_that_leave;
    mod docs;
    mod fingerprints;
    mod limits;
    mod shutdown;
    mod telemetry;
}

mod ledger {
    mod fences;
    mod forgotten;
    mod key_loss;
    mod leases;
    mod losses;
    mod model;
    mod open_grants;
    mod ordinary_days;
    mod races;
    mod round_trips;
    mod state_table;
    mod tokens;
    pub mod waiting;
}

mod redis {
    mod bound_tokens;
    mod cluster;
    mod durability;
    mod false_alarms;
    mod histories;
    mod in_flight;
    mod majority;
    mod replicas;
    pub mod topologies;
    mod torn_log;
    mod upkeep;
}

mod settings {
    mod loading;
    mod slips;
}

mod store {
    mod contract;
    mod format;
    mod imports;
    mod migration;
    mod partial_failures;
    mod recovery;
    mod rotation;
    mod sqlite_file;
    mod sqlite_server;
    mod tls;
    mod upgrades;
}
