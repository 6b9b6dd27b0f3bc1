//! What the worker, the reader and the callers share.

use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;

use super::dialer::Dialer;
use crate::{
    settings,
    store::{History, risks::Warnings},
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
