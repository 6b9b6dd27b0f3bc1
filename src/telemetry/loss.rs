//! Tells the operator that the store has lost records.

use std::time::{Duration, UNIX_EPOCH};

use tracing::error;

use super::Metrics;

/// Times are milliseconds since 1970.
pub struct Loss {
    pub cause: &'static str,
    /// None if nothing shows how far back it reaches.
    pub from: Option<u64>,
    pub until: u64,
}

impl Loss {
    pub fn tell(&self, metrics: &Metrics) {
        let text = |millis| {
            humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(millis)).to_string()
        };
        metrics.store_losses.inc();
        error!(
            cause = self.cause,
            from = self.from.map_or("any earlier time".into(), text),
            until = text(self.until),
            "the store has lost records that it confirmed; keys used in this window can be granted again"
        );
    }
}
