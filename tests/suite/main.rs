//! Every test runs the real binary over real HTTP, on stores that it starts itself.

#[macro_use]
mod harness;

mod auth;
mod bad_input;
mod bound_tokens;
mod cluster;
mod docs;
mod durability;
mod faults;
mod fingerprints;
mod forgotten;
mod format;
mod leases;
mod limits;
mod losses;
mod migration;
mod model;
mod open_grants;
mod partial_failures;
mod postgres;
mod races;
mod recovery;
mod replicas;
mod round_trips;
mod settings;
mod shutdown;
mod slips;
mod sqlite_file;
mod state_table;
mod telemetry;
mod tls;
mod tokens;
mod topologies;
mod upgrades;
mod upkeep;
mod waiting;
