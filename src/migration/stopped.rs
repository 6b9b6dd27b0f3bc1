//! Makes sure that no instance runs on the source. What it granted after the copy would be granted again in the target.

use std::time::Duration;

use anyhow::ensure;
use tokio::time::{Instant, sleep};

use crate::ledger::{LossDetector, SignOfLife};

const PAUSE_BETWEEN_LOOKS: Duration = Duration::from_millis(250);

/// Watches the source for as long as a running instance can be silent.
pub async fn check_that_it_has_stopped(source: &LossDetector) -> anyhow::Result<()> {
    let last = source.sign_of_life().await?;
    let until = Instant::now() + last.lasts;
    while Instant::now() < until {
        sleep(PAUSE_BETWEEN_LOOKS).await;
        check_silent_since(&last, source).await?;
    }
    Ok(())
}

pub async fn check_silent_since(last: &SignOfLife, source: &LossDetector) -> anyhow::Result<()> {
    ensure!(
        source.sign_of_life().await?.metadata == last.metadata,
        "an instance runs on the source, and what it grants would be missing in the target; stop every instance first"
    );
    Ok(())
}
