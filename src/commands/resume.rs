//! `idemtoken resume`, with which an operator answers the service's doubt about its store.

use std::sync::Arc;

use anyhow::{anyhow, bail};

use super::{about_forgotten_keys, about_plain_keys, open, run};
use crate::{
    ledger::{LossDetector, Moment, NotResumed, Resumed},
    settings::Settings,
    store::StoreError,
    telemetry::Time,
};

const NO_SUCH_STORE: &str = "the service has never used this store; give this command the service's own settings, \
    such as IDEMTOKEN__STORE__URL and store.key_prefix";
const EARLIER_FORMAT: &str = "nothing was changed: the store is in the format of an earlier release, and an answer \
    would upgrade it under that release's instances; replace those first, as CHANGELOG.md says";

pub fn resume(mut settings: Settings, nothing_was_lost: bool) -> anyhow::Result<()> {
    settings.store.is_guest = true;
    run(1, async {
        match why_not_in_use(settings.clone()).await {
            // A first install may be answered before the first start.
            Some(StoreError::Absent) if !nothing_was_lost => bail!(NO_SUCH_STORE),
            Some(StoreError::EarlierFormat) => bail!(EARLIER_FORMAT),
            _ => {}
        }
        let store = open(&settings, &Arc::default()).await?;
        println!("store: {store}");
        store.check_primaries().await?;
        let detector = LossDetector::new(store, &settings, Arc::default());
        let resumed = detector.resume(nothing_was_lost).await.map_err(explain)?;
        tell(&resumed, nothing_was_lost);

        let summary = detector.summary().await?;
        if let Some(refusal) = summary.refusal_of_plain_keys {
            println!("still refused: {}", about_plain_keys(refusal));
        }
        if let Some(doubts) = summary.forgets_older_keys {
            println!("still in doubt: {}", about_forgotten_keys(doubts));
        }
        Ok(())
    })
}

/// Looks without changing anything. Any other trouble is met again when the store is opened.
async fn why_not_in_use(mut settings: Settings) -> Option<StoreError> {
    settings.store.is_read_only = true;
    let look = async {
        let store = open(&settings, &Arc::default()).await?;
        store.check_primaries().await?;
        anyhow::Ok(
            LossDetector::new(store, &settings, Arc::default())
                .summary()
                .await?,
        )
    };
    match look.await {
        Ok(summary) if summary.is_new => Some(StoreError::Absent),
        Ok(summary) => summary
            .is_in_an_earlier_format
            .then_some(StoreError::EarlierFormat),
        Err(error) => error.downcast_ref().cloned(),
    }
}

fn tell(resumed: &Resumed, nothing_was_lost: bool) {
    if resumed.has_replaced_metadata {
        println!("replaced: the store's damaged metadata");
    }
    match resumed.undone {
        Some(moment) => println!(
            "undone: the doubt about older keys, which began {}",
            event(moment)
        ),
        None if nothing_was_lost => {
            println!("undone: nothing, since the last event has had this answer already")
        }
        None => {}
    }
    match resumed.ended {
        Some(pause) => println!(
            "ended: the pause of keys without first_sent_at, which began {}",
            event(pause.moment)
        ),
        None if !nothing_was_lost => println!("ended: nothing, since no keys were paused"),
        None => {}
    }
}

fn explain(failure: NotResumed) -> anyhow::Error {
    match failure {
        NotResumed::CannotUndo(moment) => anyhow!(
            "nothing was changed: --nothing-was-lost undoes only a first install, a restart or a switchover that this \
             release has noted, and in which no loss was seen. Without it, `idemtoken resume` still ends any pause. \
             The last doubt began {}",
            event(moment)
        ),
        NotResumed::LaterEvent(moment) => anyhow!(
            "nothing was answered: the service noted a doubt while this command ran. If you know of that event, run it \
             again. The doubt began {}",
            event(moment)
        ),
        NotResumed::Store(error) => error.into(),
    }
}

fn event(moment: Moment) -> String {
    format!(
        "at {}, when {}",
        Time(moment.since),
        moment.cause.describe()
    )
}
