//! The way out. The ledger's answer becomes a [`reply`], or a [`problem`] with one of the [`codes`].
//! [`response`] sends either one as HTTP.

pub mod codes;
pub mod problem;
pub mod reply;
pub mod response;
