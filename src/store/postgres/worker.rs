//! Connects to PostgreSQL, looks at it every second, and commits batches.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use super::{
    Database,
    batch::{self, Answer},
    failure,
    link::Link,
    risks::{self, Standbys},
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
    loses_writes: Option<&'static str>,
    standbys: Standbys,
}

impl Worker {
    pub fn new(database: Arc<Database>) -> Self {
        Self {
            schema: Schema::default(),
            refusal: None,
            loses_writes: None,
            standbys: Standbys::new(database.dialer.has_several_hosts()),
            database,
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
        let risks = risks::of(&link, settings.assume_durable, &mut self.standbys).await?;
        self.loses_writes = risks.iter().find_map(|risk| risk.loses_writes);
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
        self.schema.prepare(&link, &self.database).await?;
        serving.store(link.id, Relaxed);
        Ok(link)
    }

    async fn send(
        &self,
        link: &mut Link,
        jobs: &[Job<(), Answer>],
    ) -> Result<Vec<Answer>, StoreError> {
        match &self.refusal {
            Some(refusal) => Ok(all_failed(jobs, refusal)),
            None => batch::run(link, &self.database, self.loses_writes, ops(jobs)).await,
        }
    }

    fn timed_out() -> StoreError {
        failure::timed_out()
    }
}
