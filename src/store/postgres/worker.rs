//! Commits batches over one connection, and replaces that connection when it breaks.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use super::{
    batch::{self, Answer},
    database::Database,
    link::Link,
    risks,
    schema::Schema,
};
use crate::store::{
    StoreError,
    queue::{Job, all_failed},
    worker,
};

pub struct Worker {
    database: Arc<Database>,
    schema: Schema,
    /// Present only between exchanges that went well.
    link: Option<Link>,
    /// What the last inspection found to stand against using the server.
    refusal: Option<StoreError>,
}

impl Worker {
    pub fn new(database: Arc<Database>) -> Self {
        Self { database, schema: Schema::default(), link: None, refusal: None }
    }

    /// Takes the present link, or opens one, and looks at the server behind it.
    async fn inspected_link(&mut self) -> Result<Link, StoreError> {
        let Database { dialer, settings, warnings, serving, .. } = &*self.database;
        let link = match self.link.take() {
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
        let refused = risks.iter().find(|risk| settings.require_durable && risk.is_loss_of_durability);
        self.refusal = refused
            .map(|risk| StoreError::Refused(format!("store.require_durable is set, and {}", risk.warning().text)));
        self.schema.prepare(&link, &self.database).await?;
        serving.store(link.source, Relaxed);
        Ok(link)
    }

    async fn send_once(&mut self, jobs: &[Job<(), Answer>]) -> Result<Vec<Answer>, StoreError> {
        let link = match self.link.take() {
            Some(link) => link,
            None => self.inspected_link().await?,
        };
        let answers = match &self.refusal {
            Some(refusal) => all_failed(jobs, refusal),
            None => batch::run(&link, &self.database, self.schema.has_guard, jobs.iter().map(|job| &*job.op)).await?,
        };
        self.link = Some(link);
        Ok(answers)
    }
}

impl worker::Worker for Worker {
    type Note = ();
    type Answer = Answer;

    async fn inspect(&mut self) {
        self.link = self.inspected_link().await.ok();
    }

    /// Every op is safe to run twice, so a connection that went stale need cost no call.
    async fn send(&mut self, jobs: &[Job<(), Answer>]) -> Vec<Answer> {
        let may_be_stale = self.link.is_some();
        let mut sent = self.send_once(jobs).await;
        if sent.is_err() && may_be_stale && jobs.iter().all(|job| job.op.may_be_sent_again()) {
            sent = self.send_once(jobs).await;
        }
        sent.unwrap_or_else(|error| all_failed(jobs, &error))
    }

    fn timed_out() -> Answer {
        Err(StoreError::Unavailable("PostgreSQL gave no answer in time".into()))
    }
}
