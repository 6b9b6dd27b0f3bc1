//! Connects to PostgreSQL, looks at it every second, and commits batches.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use super::{
    Database,
    batch::{self, Answer},
    failure,
    link::Link,
    risks,
    schema::Schema,
};
use crate::store::{
    Reply, StoreError,
    queue::{Job, all_failed, ops},
    worker,
};

pub struct Worker {
    database: Arc<Database>,
    schema: Schema,
    /// What the last inspection found to stand against using the server.
    refusal: Option<StoreError>,
}

impl Worker {
    pub fn new(database: Arc<Database>) -> Self {
        Self {
            database,
            schema: Schema::default(),
            refusal: None,
        }
    }
}

impl worker::Worker for Worker {
    type Link = Link;
    type Note = ();
    type Reply = Option<Reply>;
    type Error = StoreError;

    const SENDS_BEFORE_ANSWERING: bool = true;

    async fn inspect(&mut self, link: Option<Link>) -> Result<Link, StoreError> {
        let Database {
            dialer,
            settings,
            warnings,
            serving,
            ..
        } = &*self.database;
        let link = match link {
            Some(link) => link,
            None => {
                serving.store(0, Relaxed);
                dialer.connect(settings.timeout).await?
            }
        };
        if !settings.is_read_only {
            link.end_stuck_commits().await?;
        }
        let risks = risks::of(&link, settings.assume_durable).await?;
        warnings.replace(risks.iter().map(|risk| risk.warning()).collect());
        let refused = risks
            .iter()
            .find(|risk| settings.require_durable && risk.is_loss_of_durability);
        self.refusal = refused.map(|risk| {
            StoreError::Refused(format!(
                "store.require_durable is set, and {}",
                risk.warning().text
            ))
        });
        self.schema.prepare(&link, &self.database).await?;
        serving.store(link.source, Relaxed);
        Ok(link)
    }

    async fn send(
        &self,
        link: &mut Link,
        jobs: &[Job<(), Answer>],
    ) -> Result<Vec<Answer>, StoreError> {
        match &self.refusal {
            Some(refusal) => Ok(all_failed(jobs, refusal)),
            None => batch::run(link, &self.database, self.schema.has_guard, ops(jobs)).await,
        }
    }

    fn timed_out() -> StoreError {
        failure::timed_out()
    }
}
