//! Sends a primary's queue to it in batches, inspects it every second, and replaces a broken connection.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use deadpool_redis::Pool;
use futures_util::FutureExt;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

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
use crate::store::queue::{self, Inbox};

pub const INSPECTION_INTERVAL: Duration = Duration::from_secs(1);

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

    /// A panic drops the batch in hand, which tells its callers, and the work starts again.
    pub async fn work(mut self, inbox: Inbox<Routing, Answer>) {
        while AssertUnwindSafe(self.serve(&inbox)).catch_unwind().await.is_err() {
            sleep(queue::PAUSE_AFTER_PANIC).await;
        }
    }

    async fn serve(&mut self, inbox: &Inbox<Routing, Answer>) {
        let patience = self.context.settings.timeout;
        let mut inspections = interval(INSPECTION_INTERVAL);
        inspections.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                biased;
                _ = inspections.tick() => {
                    self.link = timeout(patience, self.inspected_link()).await.ok().and_then(Result::ok);
                    inspections.reset();
                }
                first = inbox.recv_async() => match first {
                    Ok(first) => self.answer(queue::batch(first, inbox)).await,
                    Err(_node_dropped) => return,
                },
            }
        }
    }

    async fn answer(&mut self, mut jobs: Vec<Job>) {
        while !jobs.is_empty() {
            let answers = timeout(self.context.settings.timeout, self.send_or_resend(&jobs)).await;
            let answers = answers.unwrap_or_else(|_| all_failed(&jobs, &Failure::timed_out()));
            queue::answer(&mut jobs, answers);
        }
    }

    /// Every op is safe to run twice, so a connection that went stale need cost no call.
    async fn send_or_resend(&mut self, jobs: &[Job]) -> Vec<Answer> {
        let answers = self.send(jobs).await;
        if needs_new_link(&answers) { self.send(jobs).await } else { answers }
    }

    async fn send(&mut self, jobs: &[Job]) -> Vec<Answer> {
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
        let info_came_or_went = info.get("master_replid").is_some() != link.showed_info;
        if is_new || info_came_or_went {
            link.greet().await?;
            link.showed_info = info.get("master_replid").is_some();
        }
        self.conditions.saw_primary(&info);
        self.evictions.observe(&info, &self.context.metrics);
        Ok(link)
    }
}

fn needs_new_link(answers: &[Answer]) -> bool {
    answers.iter().any(|answer| answer.as_ref().is_err_and(Failure::needs_new_link))
}

fn all_failed(jobs: &[Job], failure: &Failure) -> Vec<Answer> {
    jobs.iter().map(|_| Err(failure.clone())).collect()
}
