//! Sends batches to one primary, looks at that primary, and replaces a broken connection.

use std::sync::Arc;

use deadpool_redis::Pool;

use super::{
    conditions::Conditions,
    context::Context,
    evictions::Evictions,
    failure::{Failure, Routing},
    info::Info,
    link::{Answer, Job, Link},
    risks,
    url::Endpoint,
};
use crate::store::{queue::all_failed, worker};

pub struct Worker {
    pool: Pool,
    context: Arc<Context>,
    conditions: Arc<Conditions>,
    evictions: Evictions,
    /// Present only between exchanges that went well. One that fails or times out drops its link.
    link: Option<Link>,
}

impl Worker {
    pub fn new(endpoint: &Endpoint, context: Arc<Context>, conditions: Arc<Conditions>) -> Self {
        Self { pool: context.dialer.pool(endpoint), context, conditions, evictions: Evictions::default(), link: None }
    }

    async fn send_once(&mut self, jobs: &[Job]) -> Vec<Answer> {
        let link = match self.link.take() {
            Some(link) => Ok(link),
            None => self.inspected_link().await.map_err(|failure| self.context.dialer.explain(failure)),
        };
        let mut link = match link {
            Ok(link) => link,
            Err(failure) => return all_failed(jobs, &failure),
        };
        let answers = link.send(jobs).await.unwrap_or_else(|failure| all_failed(jobs, &failure));
        if !needs_new_link(&answers) {
            self.link = Some(link);
        }
        answers
    }

    /// Takes the present link, or opens one, and looks at the server behind it.
    async fn inspected_link(&mut self) -> Result<Link, Failure> {
        let is_new = self.link.is_none();
        let mut link = match self.link.take() {
            Some(link) => link,
            None => Link::new(self.pool.get().await?, self.context.clone(), self.conditions.clone()),
        };
        let info = Info::of(link.connection(), self.context.is_cluster).await?;
        risks::check_kind(&info, self.context.is_cluster)?;
        let shows_info = info.get("master_replid").is_some();
        if is_new || shows_info != link.showed_info {
            link.greet().await?;
            link.showed_info = shows_info;
        }
        self.conditions.saw_primary(&info);
        self.evictions.observe(&info, &self.context.metrics);
        Ok(link)
    }
}

impl worker::Worker for Worker {
    type Note = Routing;
    type Answer = Answer;

    async fn inspect(&mut self) {
        self.link = self.inspected_link().await.ok();
    }

    /// Every op is safe to run twice, so a connection that went stale need cost no call.
    async fn send(&mut self, jobs: &[Job]) -> Vec<Answer> {
        let answers = self.send_once(jobs).await;
        if needs_new_link(&answers) { self.send_once(jobs).await } else { answers }
    }

    fn hang_up(&mut self) {
        self.link = None;
    }

    fn timed_out() -> Answer {
        Err(Failure::timed_out())
    }
}

fn needs_new_link(answers: &[Answer]) -> bool {
    answers.iter().any(|answer| answer.as_ref().is_err_and(Failure::needs_new_link))
}
