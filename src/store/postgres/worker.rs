//! Connects to PostgreSQL, looks at it every second, and commits batches.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use super::{
    batch::{self, Output},
    connection::PgConnection,
    database::Database,
    failure, risks,
    schema::{MAY_WRITE, Schema, check_writable},
};
use crate::store::{
    Action, Durability, OpResult, StoreError,
    queue::{Job, all_failed, ops},
    worker,
};

pub struct PgWorker {
    database: Arc<Database>,
    schema: Schema,
    /// What the last inspection found to stand against using the server.
    refusal: Option<StoreError>,
    durability: Durability,
}

impl PgWorker {
    pub fn new(database: Arc<Database>) -> Self {
        Self {
            schema: Schema::default(),
            refusal: None,
            durability: Durability::default(),
            database,
        }
    }
}

impl worker::Worker for PgWorker {
    type Connection = PgConnection;
    type Note = ();
    type Done = Option<OpResult>;
    type Error = StoreError;

    const SENDS_BEFORE_ANSWERING: bool = true;

    async fn inspect(
        &mut self,
        connection: Option<PgConnection>,
    ) -> Result<PgConnection, StoreError> {
        let Database {
            dialer,
            settings,
            warnings,
            serving,
            ..
        } = &*self.database;
        let connection = match connection {
            Some(connection) => connection,
            None => {
                serving.store(0, Relaxed);
                dialer.connect(settings.timeout).await?
            }
        };
        if !settings.is_read_only {
            connection.end_stuck_commits().await?;
        }
        let (risks, durability) = risks::of(
            &connection,
            settings.assume_durable,
            dialer.has_several_hosts(),
        )
        .await?;
        self.durability = durability;
        warnings.replace(risks.iter().map(|risk| risk.warning()).collect());
        let refused = risks
            .iter()
            .find(|risk| settings.require_durable && risk.fails_require_durable);
        self.refusal = refused.map(|risk| {
            StoreError::Refused(format!(
                "store.require_durable is set, and {}",
                risk.warning().text
            ))
        });
        self.schema.prepare(&connection, &self.database).await?;
        serving.store(connection.id, Relaxed);
        Ok(connection)
    }

    async fn send(
        &self,
        connection: &mut PgConnection,
        jobs: &[Job<(), Output>],
    ) -> Result<Vec<Output>, StoreError> {
        let asks_to_write = ops(jobs).any(|op| matches!(op.action, Action::Probe));
        if self.database.settings.is_read_only && asks_to_write {
            check_writable(connection, MAY_WRITE).await?;
        }
        match &self.refusal {
            Some(refusal) => Ok(all_failed(jobs, refusal)),
            None => batch::run(connection, &self.database, self.durability, ops(jobs)).await,
        }
    }

    fn timed_out() -> StoreError {
        failure::timed_out()
    }
}
