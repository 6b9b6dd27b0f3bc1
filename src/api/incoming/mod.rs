//! The way in. [`auth`] says who is calling. [`json_body`] checks the body against the route's [`fields`].
//! [`command`] turns that body into a call to the ledger.

pub mod auth;
pub mod command;
pub mod fields;
pub mod json_body;
