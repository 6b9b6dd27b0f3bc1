//! Connects to one primary, and looks at it every second.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use deadpool_redis::{
    Connection, Pool,
    redis::{AsyncCommands, aio::MultiplexedConnection},
};

use super::{
    evictions::Evictions,
    failure::{Failure, Routing},
    greeting::greet,
    info::Info,
    keys,
    link::{Answer, Job, Link},
    primary::Primary,
    risks,
};
use crate::store::{Reply, worker};

pub struct Worker {
    primary: Arc<Primary>,
    pool: Pool,
    evictions: Evictions,
    /// Whether INFO could be read when the server was last greeted.
    showed_info: bool,
}

impl Worker {
    pub fn new(primary: Arc<Primary>) -> Self {
        let pool = primary.context.dialer.pool(&primary.endpoint);
        Self {
            primary,
            pool,
            evictions: Evictions::default(),
            showed_info: false,
        }
    }

    async fn inspected(&mut self, link: Option<Link>) -> Result<Link, Failure> {
        let primary = self.primary.clone();
        let mut connection = match &link {
            Some(link) => link.connection.clone(),
            None => Connection::take(self.pool.get().await?),
        };
        let info = Info::of(&mut connection, primary.context.is_cluster).await?;
        risks::check_kind(&info, primary.context.is_cluster)?;
        let shows_info = info.get("master_replid").is_some();
        let link = match link.filter(|_| shows_info == self.showed_info) {
            Some(link) => link,
            None => Link::new(
                connection.clone(),
                greet(&mut connection, &primary).await?,
                primary.clone(),
            ),
        };
        self.showed_info = shows_info;
        let is_first_look = !primary.conditions.was_seen();
        primary
            .conditions
            .saw_primary(&info, self.has_had_replicas(&mut connection, &info).await?);
        // Until now, this instance may have written to the former primary.
        let has_just_followed =
            is_first_look && primary.is_successor && primary.conditions.may_go_back();
        if self.evictions.observe(&info, &primary.context.metrics) || has_just_followed {
            primary
                .context
                .forgotten_before
                .fetch_max(info.time() + 1, Relaxed);
        }
        Ok(link)
    }

    /// A primary that has just restarted shows no sign of its replicas, so a key remembers them.
    async fn has_had_replicas(
        &self,
        connection: &mut MultiplexedConnection,
        info: &Info,
    ) -> Result<bool, Failure> {
        let context = &self.primary.context;
        if context.is_cluster {
            return Ok(info.shows_replication() || info.cluster_may_have_replicas());
        }
        let key = keys::replicated_key(&context.settings.key_prefix);
        let is_noted: bool = connection.exists(&key).await?;
        if info.shows_replication() && !is_noted && !context.settings.is_read_only {
            // A full Redis refuses this, and the next inspection tries again.
            connection.set::<_, _, ()>(&key, 1).await.ok();
        }
        Ok(is_noted || info.shows_replication())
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
