//! One instance of the service: the real ledger, behind a network that delays, repeats and loses its trips.

use std::{
    fmt,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use async_trait::async_trait;
use idemtoken::{
    ledger::{Ledger, LossDetector},
    settings::{self, Settings},
    store::*,
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::{task::yield_now, time::sleep};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{dice::Dice, store::InMemory};

/// The scope that may have a retention of its own.
pub const SPECIAL_SCOPE: &str = "payout";

static DEFAULTS: LazyLock<Settings> =
    LazyLock::new(|| settings::load_target("simulated", None, "").unwrap());

/// The settings in which instances differ.
#[derive(Clone, Copy, Debug)]
pub struct Choices {
    pub retention: Millis,
    pub special_retention: Option<Millis>,
    pub assume_durable: bool,
    pub allow_key_loss: bool,
}

impl Choices {
    /// The guarantees bind only an instance that has not been told to give them up.
    pub fn is_careful(self) -> bool {
        !self.assume_durable && !self.allow_key_loss
    }

    fn settings(self) -> Settings {
        let mut records = json!({"retention": format!("{}ms", self.retention), "track_open": true});
        if let Some(retention) = self.special_retention {
            records["scopes"] = json!({SPECIAL_SCOPE: {"retention": format!("{retention}ms")}});
        }
        let mut settings = DEFAULTS.clone();
        settings.records = serde_json::from_value(records).unwrap();
        settings.store.assume_durable = self.assume_durable;
        settings.store.allow_key_loss = self.allow_key_loss;
        settings
    }
}

/// What all the instances' connections share.
pub struct Network {
    pub dice: Dice,
    /// Of each trip, in percent.
    pub chance_of_trouble: AtomicU64,
    pub trips: AtomicU64,
}

pub struct Instance {
    pub choices: Choices,
    pub ledger: Ledger,
    is_stopped: Arc<AtomicBool>,
    _upkeep: AbortOnDropHandle<()>,
}

impl Instance {
    pub async fn start(choices: Choices, store: InMemory, network: Arc<Network>) -> Self {
        let is_stopped = Arc::new(AtomicBool::new(false));
        let connection = Connection {
            store,
            network,
            is_stopped: is_stopped.clone(),
            history: Mutex::default(),
        };
        let settings = choices.settings();
        let detector = Arc::new(open(connection, &settings));
        detector.refresh().await.ok();
        Self {
            choices,
            _upkeep: AbortOnDropHandle::new(tokio::spawn(detector.clone().keep_fresh())),
            ledger: Ledger::new(
                detector,
                &settings,
                Arc::default(),
                CancellationToken::new(),
            ),
            is_stopped,
        }
    }

    /// As kill -9: nothing more reaches the store or a caller.
    pub fn stop(&self) {
        self.is_stopped.store(true, Relaxed);
    }
}

pub async fn migrate(source: InMemory, target: InMemory) -> anyhow::Result<()> {
    let mut read_only = DEFAULTS.clone();
    read_only.store.is_read_only = true;
    let (source, target) = (open(source, &read_only), open(target, &DEFAULTS));
    idemtoken::migration::migrate(&source, &target, drop).await
}

fn open(backend: impl Backend + 'static, settings: &Settings) -> LossDetector {
    let store = Arc::new(Store::on(
        Box::new(backend),
        settings.store.timeout,
        Arc::default(),
    ));
    LossDetector::new(store, settings, Arc::default())
}

struct Connection {
    store: InMemory,
    network: Arc<Network>,
    is_stopped: Arc<AtomicBool>,
    /// As the last reply showed it.
    history: Mutex<Option<History>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Trouble {
    Slow,
    RequestLost,
    ReplyLost,
    /// The reply is lost with its connection, and the op goes again on a new one.
    SentTwice,
    /// The caller has given up by the time that the store runs the op.
    RunLate,
}

impl Connection {
    /// Most trips take no time, so that calls meet in one millisecond and land on the edges of expiries.
    async fn travel(&self, trouble: Option<Trouble>) -> Result<(), StoreError> {
        let dice = &self.network.dice;
        let millis = match trouble {
            Some(Trouble::Slow | Trouble::SentTwice) => dice.within(0..=1200),
            _ => dice.pick(&[0, 0, 0, 0, 0, 0, 1, 3]),
        };
        if millis > 0 {
            sleep(Duration::from_millis(millis)).await;
        }
        for _ in 0..dice.within(0..=2) {
            yield_now().await;
        }
        if self.is_stopped.load(Relaxed) {
            return Err(lost());
        }
        Ok(())
    }

    fn run_late(&self, op: Arc<Op>) {
        let (store, is_stopped) = (self.store.clone(), self.is_stopped.clone());
        let delay = Duration::from_millis(self.network.dice.within(0..=3000));
        tokio::spawn(async move {
            sleep(delay).await;
            if !is_stopped.load(Relaxed) {
                store.0.lock().apply(&op);
            }
        });
    }
}

fn lost() -> StoreError {
    StoreError::Unavailable("the connection broke".into())
}

#[async_trait]
impl Backend for Connection {
    async fn apply(&self, op: &Arc<Op>) -> Result<OpResult, StoreError> {
        use Trouble::*;
        let Network {
            dice,
            chance_of_trouble,
            trips,
        } = &*self.network;
        trips.fetch_add(1, Relaxed);
        let trouble = dice
            .percent(chance_of_trouble.load(Relaxed))
            .then(|| dice.pick(&[Slow, RequestLost, ReplyLost, SentTwice, RunLate]));

        self.travel(trouble).await?;
        if trouble == Some(RunLate) {
            self.run_late(op.clone());
        }
        if matches!(trouble, Some(RequestLost | RunLate)) {
            return Err(lost());
        }
        let mut reply = self.store.apply(op).await?;
        if trouble == Some(SentTwice) && op.may_be_sent_again() {
            self.travel(trouble).await?;
            reply = self.store.apply(op).await?;
        }
        let history = self.store.shard_of(&op.address).history;
        self.travel(trouble).await?;
        if trouble == Some(ReplyLost) {
            return Err(lost());
        }
        *self.history.lock() = history;
        Ok(reply)
    }

    fn shard_of(&self, _: &Address) -> Shard {
        Shard {
            id: 0,
            history: *self.history.lock(),
        }
    }

    async fn check(&self) -> Vec<Warning> {
        self.store.check().await
    }

    async fn list_open(
        &self,
        after: Option<&IndexEntry>,
        limit: usize,
    ) -> Result<Vec<IndexEntry>, StoreError> {
        self.store.list_open(after, limit).await
    }

    async fn count_open(&self) -> Result<u64, StoreError> {
        self.store.count_open().await
    }

    async fn export(&self, export: &mut Export) -> Result<Vec<Content>, StoreError> {
        self.store.export(export).await
    }
}

impl fmt::Display for Connection {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.store.fmt(out)
    }
}
