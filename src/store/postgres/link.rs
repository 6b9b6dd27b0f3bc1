//! One connection. It keeps no state between transactions, so PgBouncer's transaction mode works.

use std::{
    future::poll_fn,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use tokio::time::timeout;
use tokio_postgres::{
    AsyncMessage, Client, Config, Row,
    error::Severity,
    types::{ToSql, Type},
};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use crate::store::{Source, StoreError};

/// The database's own defaults may be anything, so each transaction sets what it relies on.
pub const BEGIN: &str =
    "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL synchronous_commit = on; SET LOCAL client_min_messages = warning";
const CANCEL_PATIENCE: Duration = Duration::from_secs(2);

pub type Parameters<'a> = [(&'a (dyn ToSql + Sync), Type)];

#[derive(Clone)]
pub struct Dialer {
    pub config: Config,
    pub tls: MakeRustlsConnect,
}

pub struct Link {
    pub client: Client,
    pub source: Source,
    was_warned: Arc<AtomicBool>,
    tls: MakeRustlsConnect,
    _driver: AbortOnDropHandle<()>,
}

impl Dialer {
    pub async fn connect(&self) -> Result<Link, StoreError> {
        let (client, mut connection) = self.config.connect(self.tls.clone()).await?;
        let was_warned = Arc::new(AtomicBool::new(false));
        let warnings = was_warned.clone();
        let driver = tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|context| connection.poll_message(context)).await {
                if matches!(message, AsyncMessage::Notice(notice) if notice.parsed_severity() == Some(Severity::Warning))
                {
                    warnings.store(true, SeqCst);
                }
            }
        });
        Ok(Link {
            client,
            source: rand::random(),
            was_warned,
            tls: self.tls.clone(),
            _driver: AbortOnDropHandle::new(driver),
        })
    }
}

impl Link {
    /// Runs one statement as a transaction, in one round trip.
    pub async fn commit(&self, sql: &str, parameters: &Parameters<'_>) -> Result<Vec<Row>, StoreError> {
        self.was_warned.store(false, SeqCst);
        // The client sends each of these when it is first polled, and they are polled in order.
        let (begun, rows, committed) = tokio::join!(
            biased;
            self.client.batch_execute(BEGIN),
            self.client.query_typed(sql, parameters),
            self.client.batch_execute("COMMIT"),
        );
        let rows = begun.and(rows)?;
        committed?;
        // If someone cancels a commit that waits for its standby, the commit succeeds with only a warning.
        if self.was_warned.load(SeqCst) {
            return Err(StoreError::Unavailable(
                "PostgreSQL gave a warning, so its standby may lack the commit".into(),
            ));
        }
        Ok(rows)
    }

    /// A commit waits for a missing standby for ever, even after its client has gone. Without the cancel,
    /// every retry would leave one more connection behind, until the database had none for anyone.
    pub fn abandon(self) {
        tokio::spawn(async move {
            timeout(CANCEL_PATIENCE, self.client.cancel_token().cancel_query(self.tls.clone())).await.ok();
            drop(self);
        });
    }
}
