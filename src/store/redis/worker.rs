//! Connects to one primary, and looks at it every second.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use super::{
    failure::{Failure, Routing},
    greeting::greet,
    info::Info,
    link::{Answer, Job, Link},
    primary::Primary,
    risks,
};
use crate::store::{Reply, worker};

pub struct Worker {
    primary: Arc<Primary>,
}

impl Worker {
    pub fn new(primary: Arc<Primary>) -> Self {
        Self { primary }
    }

    async fn inspected(&self, link: Option<Link>) -> Result<Link, Failure> {
        let primary = &self.primary;
        let mut connection = match &link {
            Some(link) => link.connection.clone(),
            None => primary.context.dialer.connect(&primary.endpoint).await?,
        };
        let mut info = Info::of(&mut connection, primary.context.is_cluster).await?;
        info.sentinels_replicas = primary.context.sentinels_replicas.load(Relaxed);
        risks::check_kind(&info, primary.context.is_cluster)?;
        let shows_history = || primary.history.lock().is_some();
        // While the history is hidden, only a new greeting shows that it no longer is.
        let link = match link.filter(|_| shows_history()) {
            Some(link) => link,
            None => {
                let hashes = greet(&mut connection, primary).await?;
                Link::new(connection, hashes, primary.clone())
            }
        };
        primary.seen.saw_primary(&info, shows_history());
        Ok(link)
    }
}

impl worker::Worker for Worker {
    type Link = Link;
    type Note = Routing;
    type Reply = Reply;
    type Error = Failure;

    const SENDS_BEFORE_ANSWERING: bool = false;

    async fn inspect(&mut self, link: Option<Link>) -> Result<Link, Failure> {
        self.inspected(link)
            .await
            .map_err(|failure| self.primary.context.dialer.explain(failure))
    }

    async fn send(&self, link: &mut Link, jobs: &[Job]) -> Result<Vec<Answer>, Failure> {
        link.send(jobs).await
    }

    fn timed_out() -> Failure {
        Failure::timed_out()
    }
}
