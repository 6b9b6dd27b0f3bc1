//! The Redis store. Each file imports only those that come after it here:
//!
//! - [`deployment`] opens the store, and is its backend.
//! - [`index`], [`slot_index`], [`export`] and [`redirects`] are functions that take the routes.
//! - [`routes`] knows which server is the primary of each slot.
//! - A [`server`] queues its ops.
//! - Its worker, in [`connection`], sends them in batches, and inspects the server every second.
//! - [`status`] holds what is known of a server.
//! - [`pipeline`] is one round trip, and the [`script`] runs a batch inside Redis. Both return what they learn.
//! - [`risks`], [`info`] and [`discovery`] read what a server shows of itself and of the others.
//! - [`config`], [`dialer`], [`url`], [`slots`], [`keys`] and [`failure`] are what all of those share.
//!
//! `discovery` and `redirects` are only for Sentinel and Cluster, and `slot_index` only for Cluster.

mod config;
mod connection;
mod deployment;
mod dialer;
mod discovery;
mod export;
mod failure;
mod index;
mod info;
mod keys;
mod pipeline;
mod redirects;
mod risks;
mod routes;
mod script;
mod server;
mod slot_index;
mod slots;
mod status;
mod url;

pub use deployment::Deployment;
