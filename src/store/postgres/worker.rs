//! Connects to PostgreSQL, looks at it every second, and commits batches.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use super::{
    batch::{self, Output},
    connection::PgConnection,
    database::Database,
    failure,
    pool::Pool,
    risks,
    schema::{MAY_WRITE, Schema, check_writable},
};
use crate::store::{
    Action, OpResult, StoreError,
    queue::{Job, all_failed, ops},
    risks::Assessment,
    worker,
};

pub struct PgWorker {
    database: Arc<Database>,
    schema: Schema,
    /// Of the last inspection.
    assessment: Assessment,
}

impl PgWorker {
    pub fn new(database: Arc<Database>) -> Self {
        Self {
            schema: Schema::default(),
            assessment: Assessment::default(),
            database,
        }
    }

    async fn commit(
        &self,
        connection: &PgConnection,
        jobs: &[Job<(), Output>],
    ) -> Result<Vec<Output>, StoreError> {
        let asks_to_write = ops(jobs).any(|op| matches!(op.action, Action::Probe));
        if self.database.settings.is_read_only && asks_to_write {
            check_writable(connection, MAY_WRITE).await?;
            if connection.is_disk_full().await {
                self.database.note_full_disk();
            }
        }
        let Assessment {
            refusal,
            durability,
            ..
        } = &self.assessment;
        if let Some(refusal) = refusal {
            return Ok(all_failed(jobs, refusal));
        }
        let answers = batch::run(connection, &self.database, *durability, ops(jobs)).await;
        if matches!(answers, Err(StoreError::Full)) {
            self.database.note_full_disk();
        }
        answers
    }
}

impl worker::Worker for PgWorker {
    type Connection = Pool;
    type Note = ();
    type Done = Option<OpResult>;
    type Error = StoreError;

    async fn inspect(&mut self, pool: Option<Pool>) -> Result<Pool, StoreError> {
        let Database {
            dialer,
            settings,
            warnings,
            serving,
            ..
        } = &*self.database;
        let pool = match pool {
            Some(pool) => pool,
            None => {
                serving.store(0, Relaxed);
                Pool::open(self.database.clone()).await?
            }
        };
        let connection = pool.take();
        if !settings.is_read_only {
            connection.end_stuck_commits().await?;
        }
        self.assessment = risks::assess(&connection, dialer.has_several_hosts(), settings).await?;
        if self.database.is_disk_full() && connection.is_disk_full().await {
            self.database.note_full_disk();
        }
        warnings.replace(&self.assessment.warnings);
        self.schema.prepare(&connection, &self.database).await?;
        pool.put_back_after_inspection(connection);
        serving.store(pool.id, Relaxed);
        Ok(pool)
    }

    fn most_batches_in_flight(&self, pool: &Pool) -> usize {
        pool.size()
    }

    fn jobs_in_a_trip(jobs: &[Job<(), Output>]) -> usize {
        batch::size(ops(jobs))
    }

    async fn send(&self, pool: &Pool, jobs: &[Job<(), Output>]) -> Result<Vec<Output>, StoreError> {
        let connection = pool.take();
        let answers = self.commit(&connection, jobs).await?;
        pool.put_back_after_batch(connection);
        Ok(answers)
    }

    fn timed_out() -> StoreError {
        failure::timed_out()
    }
}
