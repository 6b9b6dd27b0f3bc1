//! `idemtoken resume`, with which an operator answers the service's doubt about its store.

use std::sync::Arc;

use anyhow::{anyhow, bail};

use super::{about_plain_keys, open, run};
use crate::{
    ledger::{LossDetector, Moment, NotResumed, Resumed},
    settings::Settings,
    store::StoreError,
    telemetry::Time,
};

pub fn resume(mut settings: Settings, nothing_was_lost: bool) -> anyhow::Result<()> {
    settings.store.is_guest = true;
    run(1, async {
        // A store that is not there has no pause, so this is most likely not the one that the service uses.
        if !nothing_was_lost && is_absent(settings.clone()).await {
            bail!(
                "there is no such store; give this command the service's own settings, such as IDEMTOKEN__STORE__URL"
            );
        }
        let store = open(&settings, &Arc::default()).await?;
        println!("store: {store}");
        store.probe_all().await?;
        let detector = LossDetector::new(store, &settings, Arc::default());
        let resumed = detector.resume(nothing_was_lost).await.map_err(explain)?;
        tell(&resumed, nothing_was_lost);
        if let Some(refusal) = detector.summary().await?.refusal_of_plain_keys {
            println!("still refused: {}", about_plain_keys(refusal));
        }
        Ok(())
    })
}

async fn is_absent(mut settings: Settings) -> bool {
    settings.store.is_read_only = true;
    let look = async { anyhow::Ok(open(&settings, &Arc::default()).await?.probe_all().await?) };
    look.await
        .is_err_and(|error| matches!(error.downcast_ref(), Some(StoreError::Absent)))
}

fn tell(resumed: &Resumed, nothing_was_lost: bool) {
    if resumed.has_replaced_metadata {
        println!("replaced: the store's damaged metadata");
    }
    match resumed.ended {
        Some(pause) => println!(
            "ended: the pause of keys without first_sent_at, which began {}",
            event(pause.moment)
        ),
        None => println!("ended: no pause"),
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
    if let Some(moment) = resumed.still_forgotten {
        println!(
            "still in doubt: unused keys with a first_sent_at before {}, when {}",
            Time(moment.since),
            moment.cause.describe()
        );
    }
}

fn explain(failure: NotResumed) -> anyhow::Error {
    match failure {
        NotResumed::CannotUndo(moment) => anyhow!(
            "nothing was changed: the last doubt began {}, and no answer undoes that. \
             To end a pause all the same, run `idemtoken resume` without --nothing-was-lost",
            event(moment)
        ),
        NotResumed::LaterEvent(moment) => anyhow!(
            "nothing was answered: the service noted a doubt while this command ran, {}. If you know of that, run it again",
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
