//! What the worker, the reader and the callers of one PostgreSQL store share.

use std::sync::{
    Mutex,
    atomic::{AtomicBool, AtomicU64},
};

use super::dialer::Dialer;
use crate::{
    settings::{self, BindTokens},
    store::{History, warnings::Warnings},
};

pub struct Database {
    pub dialer: Dialer,
    pub settings: settings::Store,
    pub warnings: Warnings,
    pub has_seen_schema: AtomicBool,
    /// The worker's connection while it finds the schema whole, else zero. The reader follows it.
    pub serving: AtomicU64,
    pub history: Mutex<Option<History>>,
}

impl Database {
    /// No server shows whether it will be replaced by a standby or by a backup, so `auto` always binds.
    pub fn binds_tokens(&self) -> bool {
        match self.settings.bind_tokens {
            BindTokens::Always => true,
            BindTokens::Never => false,
            BindTokens::Auto => !self.settings.assume_durable,
        }
    }
}
