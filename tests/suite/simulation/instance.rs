//! One instance of the service: the real ledger, on a connection of the simulated network.

use std::sync::{Arc, LazyLock};

use idemtoken::{
    ledger::{Ledger, LossDetector},
    settings::{self, Settings},
    store::{Backend, Millis, Store},
};
use serde_json::json;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    journal::Life,
    network::{Connection, Network},
    store::InMemory,
};

/// The scope that may have a retention of its own.
pub const SPECIAL_SCOPE: &str = "payout";

pub static DEFAULTS: LazyLock<Settings> =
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

    pub fn retention_of(self, scope: &str) -> Millis {
        let special = self.special_retention.filter(|_| scope == SPECIAL_SCOPE);
        special.unwrap_or(self.retention)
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

pub struct Instance {
    /// Its place in the journal.
    pub number: usize,
    pub choices: Choices,
    pub ledger: Ledger,
    connection: Connection,
    _upkeep: AbortOnDropHandle<()>,
}

impl Instance {
    pub async fn start(choices: Choices, store: InMemory, network: Arc<Network>) -> Self {
        let number = {
            let mut journal = network.journal.lock();
            let started = journal.time(store.true_time());
            journal.instances.push(Life {
                choices,
                started,
                stopped: None,
            });
            journal.instances.len() - 1
        };
        let connection = Connection::new(store, network, Some(number));
        let settings = choices.settings();
        let detector = Arc::new(open(connection.clone(), &settings));
        detector.refresh().await.ok();
        Self {
            number,
            choices,
            _upkeep: AbortOnDropHandle::new(tokio::spawn(detector.clone().keep_fresh())),
            ledger: Ledger::new(
                detector,
                &settings,
                Arc::default(),
                CancellationToken::new(),
            ),
            connection,
        }
    }

    /// As kill -9.
    pub fn stop(&self) {
        self.connection.cut();
    }
}

pub fn open(backend: impl Backend + 'static, settings: &Settings) -> LossDetector {
    let store = Arc::new(Store::on(
        Box::new(backend),
        settings.store.timeout,
        Arc::default(),
    ));
    LossDetector::new(store, settings, Arc::default())
}
