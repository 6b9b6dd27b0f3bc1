//! Every test runs the real binary over real HTTP, on stores that it starts itself.

#[macro_use]
mod harness;

mod faults;
mod guarantees;
mod postgres;

mod api {
    mod auth;
    mod bad_input;
    mod docs;
    mod fingerprints;
}

mod ledger {
    mod forgotten;
    mod key_loss;
    mod leases;
    mod losses;
    mod model;
    mod open_grants;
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
    mod majority;
    mod replicas;
    pub mod topologies;
    mod upkeep;
}

mod server {
    mod limits;
    mod shutdown;
    mod telemetry;
}

mod settings {
    mod loading;
    mod slips;
}

mod store {
    mod format;
    mod migration;
    mod partial_failures;
    mod recovery;
    mod sqlite_file;
    mod tls;
    mod upgrades;
}
