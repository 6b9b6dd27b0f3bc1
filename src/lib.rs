//! idemtoken: an HTTP service that lets any backend run an operation once. docs/architecture.md has a reading path.
//!
//! A request flows straight down and back, and imports run the same way:
//!
//! - `http` has the routes, and turns requests into calls and answers into replies.
//! - [`ledger`] holds the rules, and runs them against a store.
//! - [`store`] does guarded writes on Redis, PostgreSQL or SQLite, and knows no rule.
//!
//! The public items are for the binary and the tests. They are no stable API.

pub mod background;
pub mod commands;
mod http;
pub mod ledger;
pub mod migration;
pub mod settings;
pub mod store;
pub mod telemetry;
