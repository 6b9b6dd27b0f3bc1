//! Commits batches over one connection, and replaces that connection when it breaks.

use std::sync::Arc;

use super::{
    batch::{self, Answer},
    link::{Dialer, Link},
    risks, schema,
};
use crate::{
    settings,
    store::{
        StoreError,
        queue::{Job, all_failed},
        warnings::Warnings,
        worker,
    },
};

pub struct Worker {
    dialer: Dialer,
    settings: settings::Store,
    warnings: Arc<Warnings>,
    link: Option<Link>,
    /// What the last inspection found to stand against using the server.
    refusal: Option<StoreError>,
}

impl Worker {
    pub fn new(dialer: Dialer, settings: settings::Store, warnings: Arc<Warnings>) -> Self {
        Self { dialer, settings, warnings, link: None, refusal: None }
    }

    async fn look(&mut self) -> Result<(), StoreError> {
        match &self.link {
            Some(link) => schema::check_version(link).await?,
            None => schema::prepare(self.link.insert(self.dialer.connect().await?)).await?,
        }
        let link = self.link.as_ref().expect("it was just connected");
        let risks = risks::of(link, self.settings.assume_durable).await?;
        self.warnings.replace(risks.iter().map(|risk| risk.warning()).collect());
        let refused = risks.iter().find(|risk| self.settings.require_durable && risk.is_loss_of_durability());
        self.refusal = refused
            .map(|risk| StoreError::Refused(format!("store.require_durable is set, and {}", risk.warning().text)));
        Ok(())
    }

    async fn try_send(&mut self, jobs: &[Job<(), Answer>]) -> Result<Vec<Answer>, StoreError> {
        if self.link.is_none() {
            self.look().await?;
        }
        match (&self.refusal, &self.link) {
            (None, Some(link)) => batch::run(link, jobs.iter().map(|job| &*job.op)).await,
            (refusal, _) => Ok(all_failed(jobs, refusal.as_ref().expect("a look leaves a link"))),
        }
    }
}

impl worker::Worker for Worker {
    type Note = ();
    type Answer = Answer;

    async fn inspect(&mut self) {
        if self.look().await.is_err() {
            self.link = None;
        }
    }

    /// Every op is safe to run twice, so a connection that went stale need cost no call.
    async fn send(&mut self, jobs: &[Job<(), Answer>]) -> Vec<Answer> {
        loop {
            let may_be_stale = self.link.is_some();
            match self.try_send(jobs).await {
                Ok(answers) => return answers,
                Err(error) => {
                    self.link = None;
                    if !may_be_stale {
                        return all_failed(jobs, &error);
                    }
                }
            }
        }
    }

    fn hang_up(&mut self) {
        if let Some(link) = self.link.take() {
            link.abandon();
        }
    }

    fn timed_out() -> Answer {
        Err(StoreError::Unavailable("PostgreSQL gave no answer in time".into()))
    }
}
