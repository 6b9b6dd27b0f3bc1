//! The Redis store. It has three parts:
//!
//! - The [`Deployment`] routes: it knows which server is the primary of each slot.
//! - A [`server`] queues its ops. Its [`connection`] sends them in batches, and inspects it every second.
//! - The [`script`] runs a batch inside Redis.
//!
//! [`discovery`] and [`redirects`] are only for Sentinel and Cluster, and [`slot_index`] only for Cluster.

mod commands;
mod connection;
mod deployment;
mod dialer;
mod discovery;
mod export;
mod failure;
mod index;
mod info;
mod keys;
mod redirects;
mod risks;
mod script;
mod server;
mod slot_index;
mod slots;
mod url;

pub use deployment::Deployment;
