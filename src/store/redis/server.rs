//! One primary, as its callers reach it: ops go through its queue, and other commands go beside them.

use std::sync::Arc;

use deadpool_redis::redis::{self, Cmd, Value, aio::MultiplexedConnection};
use futures_util::future::join_all;
use tokio::time::timeout;

use super::{
    config::Config,
    connection::RedisWorker,
    failure::{Failure, Routing},
    info::Info,
    risks,
    script::Output,
    status::Status,
    url::Endpoint,
};
use crate::{
    background,
    store::{Action, Address, Op, Warning, queue::Queue, worker::work},
};

/// Its worker ends when this is dropped.
pub struct Server {
    pub endpoint: Endpoint,
    pub status: Arc<Status>,
    config: Arc<Config>,
    queue: Queue<Routing, Output>,
}

impl Server {
    pub fn start(endpoint: Endpoint, config: Arc<Config>) -> Arc<Self> {
        let (queue, inbox) = Queue::new(config.queue_capacity);
        let status = Arc::new(Status::new(endpoint.clone(), config.clone()));
        let worker = RedisWorker::new(endpoint.clone(), config.clone(), status.clone());
        let timeout = config.settings.timeout;
        background::spawn("a Redis worker", move || {
            work(worker.clone(), inbox.clone(), timeout)
        });
        Arc::new(Self {
            endpoint,
            status,
            config,
            queue,
        })
    }

    pub async fn submit(&self, op: &Arc<Op>, routing: Routing) -> Output {
        let submitted = self.queue.submit(op, routing);
        if self.status.has_been_inspected() {
            return submitted.await?;
        }
        // Just before the caller's deadline, so that the error can say why a new server may be silent.
        let silent = |_| self.config.dialer.explain(Failure::silent());
        let in_time = timeout(self.config.settings.timeout * 9 / 10, submitted);
        // Boxed, so that other calls do not carry its state.
        Box::pin(in_time).await.map_err(silent)??
    }

    /// Returns a reply for each command, which may be an error.
    pub async fn ask(&self, commands: &[Cmd], routing: Routing) -> Result<Vec<Value>, Failure> {
        if commands.is_empty() {
            return Ok(Vec::new());
        }
        let mut pipeline = redis::pipe();
        if routing == Routing::Asking {
            pipeline.cmd("ASKING");
        }
        for command in commands {
            pipeline.add_command(command.clone());
        }
        let mut client = self.client().await?;
        let mut replies = client
            .send_packed_commands(&pipeline, 0, pipeline.len())
            .await?;
        Ok(replies.split_off(pipeline.len() - commands.len()))
    }

    async fn client(&self) -> Result<MultiplexedConnection, Failure> {
        if let Some(client) = self.status.client() {
            return Ok(client);
        }
        // Any op makes the worker connect, or say why it cannot.
        let peek = Arc::new(Op::new(Address::default(), Action::Peek));
        let failure = self.submit(&peek, Routing::Direct).await.err();
        self.status
            .client()
            .ok_or_else(|| failure.unwrap_or_else(Failure::timed_out))
    }

    /// Its risks, and those of its replicas, since any of them may be the next primary.
    pub async fn check(&self) -> Vec<Warning> {
        let replicas = match self.config.settings.assume_durable {
            true => Vec::new(),
            false => self.status.replicas(),
        };
        let of_replicas =
            join_all(replicas.iter().map(|replica| self.check_replica(replica))).await;
        [self.status.warnings(), of_replicas.concat()].concat()
    }

    async fn check_replica(&self, replica: &Endpoint) -> Vec<Warning> {
        let look = async {
            let mut client = self.config.dialer.connect(replica).await.ok()?;
            Some(Info::of(&mut client, false).await)
        };
        // One that cannot be reached shows none of its settings.
        let looked = timeout(self.config.settings.timeout, look).await;
        match looked.ok().flatten().unwrap_or_else(|| Ok(Info::default())) {
            Ok(info) => risks::assess(replica, &info, &self.config).warnings,
            Err(failure) => vec![risks::not_inspected(replica, failure.into())],
        }
    }
}
