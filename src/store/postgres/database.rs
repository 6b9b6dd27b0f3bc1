//! What the worker, the reader and the callers share.

use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;

use super::dialer::Dialer;
use crate::{
    settings,
    store::{
        History,
        risks::{DISK_FULL, Warnings},
    },
};

pub struct Database {
    pub dialer: Dialer,
    pub settings: settings::Store,
    pub warnings: Warnings,
    pub has_seen_schema: AtomicBool,
    /// The worker's pool while it finds the schema whole, else zero. The reader follows it.
    pub serving: AtomicU64,
    pub history: Mutex<Option<History>>,
}

impl Database {
    pub fn note_full_disk(&self) {
        let warning = DISK_FULL.warning("PostgreSQL");
        self.warnings.add_for_a_while(&warning);
    }

    /// A write has failed for lack of room, and none of the worker's trials since has found any.
    pub fn is_disk_full(&self) -> bool {
        let warnings = self.warnings.list();
        warnings
            .iter()
            .any(|warning| warning.risk == DISK_FULL.label)
    }
}
