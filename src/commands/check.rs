//! `idemtoken check`. It only looks, so anyone can run it beside a service of any release.

use std::sync::Arc;

use anyhow::{Context, bail};

use super::{about_forgotten_keys, about_plain_keys, open, run};
use crate::{
    http::{Clients, Problem},
    ledger::{LossDetector, LossSummary, Refusal},
    settings::Settings,
    store::{Store, StoreError, Warning},
};

const WOULD_CREATE: &str = "a start would create the store, and begin with no records";
const WOULD_UPGRADE_POSTGRES: &str = "a start would upgrade the schema for good, and older instances would then refuse \
    every call; back it up, and replace them all at once";
const WOULD_UPGRADE_SQLITE: &str = "a start would upgrade the file for good, which counts as a restart of the store; \
    an older instance would then refuse calls, and could not start on it; back it up first";
const WOULD_UPGRADE_METADATA: &str = "a start would upgrade the store's metadata for good, and older instances would then \
    refuse new keys; back it up, and replace them all at once";

pub fn check(mut settings: Settings) -> anyhow::Result<()> {
    Clients::new(&settings)?;
    settings.store.is_read_only = true;
    run(1, async {
        let (change, warnings) = match open(&settings, &Default::default()).await {
            Ok(store) => look_at(store, &settings).await?,
            // SQLite tells this when it is opened.
            Err(error) => match error.downcast_ref() {
                Some(StoreError::Absent) => (WOULD_CREATE.into(), Vec::new()),
                Some(StoreError::EarlierFormat) => (WOULD_UPGRADE_SQLITE.into(), Vec::new()),
                _ => return Err(error),
            },
        };
        println!("changes: {change}");
        if let Some(warning) = warnings.iter().find(|warning| warning.refuses_calls) {
            bail!("calls are refused: {}", warning.text);
        }
        if settings.store.binds_tokens() {
            println!(
                "tokens: after a restart, a failover or a restore of the store, the unused ones get 410"
            );
        }
        let verdict = if !warnings.is_empty() {
            "usable, with the risks above"
        } else if settings.store.assume_durable {
            "usable, on your word (store.assume_durable) that the store is durable"
        } else {
            "ok"
        };
        println!("{verdict}: the settings are valid and the store takes writes");
        Ok(())
    })
}

/// Returns what a start would change, and the store's risks.
async fn look_at(store: Arc<Store>, settings: &Settings) -> anyhow::Result<(String, Vec<Warning>)> {
    println!("store: {store}");
    let probed = store.probe_all().await;
    let warnings = store.check().await;
    for warning in &warnings {
        println!("warning: {}", warning.text);
    }
    let change = match probed {
        Err(StoreError::Absent) => WOULD_CREATE.into(),
        Err(StoreError::EarlierFormat) => WOULD_UPGRADE_POSTGRES.into(),
        Err(error) => return Err(error.into()),
        Ok(()) => {
            let detector = LossDetector::new(store, settings, Arc::default());
            let summary = detector.summary().await;
            let summary = summary.context("keys would get 503")?;
            let change = change_by_a_start(&summary);
            let hides_history = warnings
                .iter()
                .any(|warning| warning.risk == "history_hidden");
            check_keys(summary, hides_history, settings)?;
            change
        }
    };
    Ok((change, warnings))
}

fn change_by_a_start(summary: &LossSummary) -> String {
    match summary.new_event {
        _ if summary.is_new => {
            "a start would begin with no records, so keys with an earlier first_sent_at would get 410".into()
        }
        _ if summary.is_in_an_earlier_format => WOULD_UPGRADE_METADATA.into(),
        Some(cause) => format!(
            "a start would give 410 to unused keys with an earlier first_sent_at, because {}; older instances would go on",
            cause.describe()
        ),
        None => "a start would change nothing, and other instances would go on".into(),
    }
}

fn check_keys(
    summary: LossSummary,
    hides_history: bool,
    settings: &Settings,
) -> anyhow::Result<()> {
    if hides_history && !settings.store.allow_key_loss && !settings.store.assume_durable {
        bail!(
            "every new key is refused. {}",
            Problem::from(Refusal::HistoryHidden).detail()
        );
    }
    if let Some(doubts) = summary.forgets_older_keys.filter(|_| !summary.is_new) {
        println!("older keys: {}", about_forgotten_keys(doubts));
    }
    match summary.refusal_of_plain_keys {
        // A store that has never taken one may be meant for tokens and for keys with a time.
        Some(refusal @ Refusal::FirstSentRequired(_)) if !summary.has_served_plain_keys => {
            println!("keys: {}", about_plain_keys(refusal))
        }
        Some(refusal) => bail!(about_plain_keys(refusal)),
        None => {}
    }
    Ok(())
}
