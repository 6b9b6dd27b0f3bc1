//! What the binary can be asked to do. An error is one sentence for the operator.

use std::{
    io::{BufRead, BufReader, Write},
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream},
    path::Path,
    sync::Arc,
    thread,
    time::Duration,
};

use tokio::runtime;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::{
    api::{Api, Clients, first_sent_at_required},
    ledger::Memories,
    migration::{self, Side},
    server::Server,
    settings::{self, Settings},
    store::{self, Action, Address, Op, Recall, Store, StoreError},
    telemetry::{self, Metrics},
};

/// No caller waits for a migration, so a slow moment need not stop it.
const MIGRATION_TIMEOUT: Duration = Duration::from_secs(60);

pub fn serve(settings: Settings) -> Result<(), String> {
    let clients = Clients::new(&settings)?;
    let metrics = Arc::new(Metrics::new());
    let log = telemetry::start_logging(&settings.log, &metrics);
    let outcome = run(settings.server.threads, async {
        let server = Server::bind(&settings)?;
        let store = Arc::new(Store::open(&settings, metrics.clone()).await?);
        let memories = Memories::new(store.clone(), &settings, metrics.clone());
        // A store that is merely away may come back, so only a refusal stops the start.
        let is_new = match store.probe_all().await {
            Err(StoreError::Refused(reason)) => return Err(reason),
            Err(_) => None,
            Ok(()) => {
                if let Some(refusal) = refusal_of_keys(&store, &settings).await {
                    warn!("{refusal}");
                }
                let shards = memories.refresh().await.ok();
                shards.map(|shards| shards.iter().all(|shard| shard.is_first))
            }
        };
        let api_keys = if settings.auth.clients.is_empty() {
            "off"
        } else {
            "on"
        };
        info!(address = %server.address(), store = %store, store_is_new = is_new, api_keys, "listening");

        let draining = CancellationToken::new();
        let api = Api::new(
            settings,
            clients,
            store,
            memories,
            metrics.clone(),
            draining.clone(),
        );
        server.run(api, metrics, draining).await;
        Ok(())
    });
    if outcome.is_ok() {
        info!("stopped");
    }
    log.finish();
    outcome
}

pub fn check(settings: &Settings) -> Result<(), String> {
    Clients::new(settings)?;
    run(1, async {
        let metrics = Arc::new(Metrics::new());
        let store = Arc::new(Store::open(settings, metrics.clone()).await?);
        println!("store: {store}");
        let probed = store.probe_all().await;
        let warnings = store.inspect().await;
        for warning in &warnings {
            println!("warning: {}", warning.text);
        }
        probed.map_err(|error| error.to_string())?;
        if let Some(refusal) = refusal_of_keys(&store, settings).await {
            println!("keys: {refusal}");
        }
        for address in store.address_on_each_shard() {
            let recall = Op::new(address, Action::Peek).with(Recall::Look);
            let refused = |why| format!("a key with first_sent_at would get 503: {why}");
            store.run_aside(recall).await.map_err(refused)?;
        }
        if settings.store.binds_tokens() {
            println!(
                "tokens: bound, so the unused ones are void once the store may have gone back in time"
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

async fn refusal_of_keys(store: &Store, settings: &Settings) -> Option<String> {
    let seen = store
        .loses_writes()
        .await
        .filter(|_| !settings.store.allow_key_loss)?;
    Some(format!(
        "a new key without first_sent_at gets 400 first_sent_at_required. {}",
        first_sent_at_required(seen)
    ))
}

pub fn schema() -> Result<(), String> {
    std::io::stdout()
        .write_all(store::schema_sql().as_bytes())
        .map_err(|error| error.to_string())
}

pub fn migrate(mut source: Settings, url: &str, target_file: Option<&Path>) -> Result<(), String> {
    let target = settings::load_target(url, target_file, &source.store.key_prefix)?;
    source.store.is_read_only = true;
    let open = async |role: &str, mut settings: Settings| {
        settings.store.timeout = MIGRATION_TIMEOUT;
        let metrics = Arc::new(Metrics::new());
        let store = Store::open(&settings, metrics.clone())
            .await
            .map_err(|why| format!("the {role}: {why}"))?;
        let reached = match settings.store.is_read_only {
            true => store
                .run(Op::new(Address::default(), Action::Peek))
                .await
                .map(drop),
            false => store.probe_all().await,
        };
        reached.map_err(|why| format!("the {role}: {why}"))?;
        println!("{role}: {store}");
        let store = Arc::new(store);
        let memories = Memories::new(store.clone(), &settings, metrics);
        Ok::<_, String>(Side { store, memories })
    };
    run(1, async {
        migration::migrate(
            &open("source", source).await?,
            &open("target", target).await?,
        )
        .await
    })
}

/// For images without curl.
pub fn healthcheck(settings: &Settings) -> Result<(), String> {
    let mut address = settings.server.listen;
    match address {
        _ if !address.ip().is_unspecified() => {}
        SocketAddr::V4(_) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        SocketAddr::V6(_) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
    }
    let patience = settings.store.timeout * 2;
    let ask = || -> std::io::Result<String> {
        let mut stream = TcpStream::connect_timeout(&address, patience)?;
        stream.set_read_timeout(Some(patience))?;
        stream.write_all(b"GET /readyz HTTP/1.0\r\n\r\n")?;
        let mut status_line = String::new();
        BufReader::new(stream).read_line(&mut status_line)?;
        Ok(status_line)
    };
    match ask() {
        Ok(line) if line.split(' ').nth(1) == Some("200") => Ok(()),
        Ok(line) => Err(format!("{address} is not ready: {}", line.trim())),
        Err(error) => Err(format!("{address} does not answer: {error}")),
    }
}

/// Runs `work`, then drops every task, which closes the store.
fn run(threads: usize, work: impl Future<Output = Result<(), String>>) -> Result<(), String> {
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
    let runtime = runtime.map_err(|error| format!("cannot start {threads} threads: {error}"))?;
    let outcome = runtime.block_on(work);
    runtime.shutdown_timeout(Duration::from_secs(2));
    outcome
}
