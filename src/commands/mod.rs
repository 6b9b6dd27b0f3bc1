//! What the binary can be asked to do. An error is one sentence for the operator.

mod check;
mod healthcheck;
mod resume;

use std::{io::Write, path::Path, sync::Arc, thread, time::Duration};

use anyhow::{Context, bail};
use tokio::runtime;
use tracing::{info, warn};

pub use self::{check::check, healthcheck::healthcheck, resume::resume};
use crate::{
    background,
    http::{App, Clients, Problem, Server},
    ledger::{Doubts, LossDetector, Refusal},
    migration,
    settings::{self, Settings},
    store::{self, Action, Address, Op, Store, StoreError},
    telemetry::{self, Metrics, Time},
};

/// No caller waits for a migration, so a slow moment need not stop it.
const MIGRATION_TIMEOUT: Duration = Duration::from_secs(60);

pub fn serve(mut settings: Settings) -> anyhow::Result<()> {
    settings.store.is_server = true;
    let clients = Clients::new(&settings)?;
    let metrics = Arc::new(Metrics::default());
    let log = telemetry::start_logging(&settings.log, &metrics);
    let outcome = run(settings.server.threads, async {
        let mut server = Server::bind(&settings)?;
        // SQLite may wait for another server to stop.
        let opened = server.unless_stopped(open(&settings, &metrics)).await;
        let Some(store) = opened.transpose()? else {
            return Ok(());
        };
        let detector = Arc::new(LossDetector::new(store.clone(), &settings, metrics.clone()));
        // A store that is merely away may come back, so only a refusal stops the start.
        let is_new = match store.probe_all().await {
            Err(StoreError::Refused(reason)) => bail!(reason),
            Err(_) => None,
            Ok(()) => detector.summary().await.ok().map(|summary| {
                // The detector logs a pause itself.
                if let Some(refusal @ Refusal::FirstSentRequired(_)) = summary.refusal_of_plain_keys
                {
                    warn!("{}", about_plain_keys(refusal));
                }
                summary.is_new
            }),
        };
        let api_keys = if settings.auth.clients.is_empty() {
            "off"
        } else {
            "on"
        };
        info!(address = %server.address(), store = %store, store_is_new = is_new, api_keys, "listening");

        let app = App::new(settings, clients, detector, metrics.clone());
        background::start(app.ledger.tasks());
        server.run(Arc::new(app)).await;
        Ok(())
    });
    if outcome.is_ok() {
        info!("stopped");
    }
    telemetry::finish_logging(log);
    outcome
}

fn about_plain_keys(refusal: Refusal) -> String {
    let problem = Problem::from(refusal);
    format!(
        "a new key without first_sent_at gets {} {}. {}",
        problem.status(),
        problem.code(),
        problem.detail()
    )
}

fn about_forgotten_keys(doubts: Doubts) -> String {
    let moment = doubts.moment();
    let of_the_operator = match doubts.can_be_undone() && !doubts.is_undone() {
        true => ", or you run `idemtoken resume --nothing-was-lost`",
        false => "",
    };
    format!(
        "an unused key with a first_sent_at before {} gets 410, unless its caller sends recover_after_seconds{of_the_operator}. \
         The cause: {}.",
        Time(moment.since),
        moment.cause.describe()
    )
}

pub fn schema() -> anyhow::Result<()> {
    Ok(std::io::stdout().write_all(store::schema_sql().as_bytes())?)
}

pub fn migrate(
    mut source: Settings,
    url: &str,
    target_file: Option<&Path>,
    upgrades_source: bool,
) -> anyhow::Result<()> {
    let target = settings::load_target(url, target_file, &source.store.key_prefix)?;
    run(1, async {
        let as_it_is = source.clone();
        source.store.is_read_only = true;
        let opened = match open_side(source.clone()).await {
            Err(error)
                if upgrades_source
                    && matches!(error.downcast_ref(), Some(StoreError::EarlierFormat)) =>
            {
                let upgraded = open_side(as_it_is).await.context("the source")?;
                println!("upgraded: {}", upgraded.store());
                drop(upgraded);
                open_side(source.clone()).await
            }
            opened => opened,
        };
        println!("source: {}", opened.context("the source")?.store());
        let target = open_side(target).await.context("the target")?;
        println!("target: {}", target.store());
        // A SQLite file that was at rest when it was opened would not show that it is the target too.
        let source = open_side(source).await.context("the source")?;
        migration::check_that_it_has_stopped(&source).await?;
        migration::migrate(&source, &target, |line| println!("{line}")).await
    })
}

async fn open_side(mut settings: Settings) -> anyhow::Result<LossDetector> {
    settings.store.timeout = MIGRATION_TIMEOUT;
    let store = open(&settings, &Arc::default()).await?;
    if settings.store.is_read_only {
        let peek = Op::new(Address::default(), Action::Peek);
        store.apply(peek).await?;
    } else {
        store.probe_all().await?;
    }
    Ok(LossDetector::new(store, &settings, Arc::default()))
}

/// Opens the store, and starts the tasks that keep it up.
async fn open(settings: &Settings, metrics: &Arc<Metrics>) -> anyhow::Result<Arc<Store>> {
    let (store, tasks) = Store::open(settings, metrics.clone()).await?;
    background::start(tasks);
    Ok(Arc::new(store))
}

/// Runs `work`, then drops every task, which closes the store.
fn run(threads: usize, work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let threads = match threads {
        // The other half is for the kernel's network work and for a store on the same machine.
        0 => (thread::available_parallelism().map_or(1, usize::from) / 2).clamp(1, 8),
        chosen => chosen,
    };
    let mut builder = match threads {
        1 => runtime::Builder::new_current_thread(),
        _ => runtime::Builder::new_multi_thread(),
    };
    let runtime = builder.worker_threads(threads).enable_all().build();
    let runtime = runtime.with_context(|| format!("cannot start {threads} threads"))?;
    let outcome = runtime.block_on(work);
    runtime.shutdown_timeout(Duration::from_secs(2));
    outcome
}
