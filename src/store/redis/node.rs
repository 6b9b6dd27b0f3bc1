//! One primary, as its callers reach it: ops go through its worker's queue, and other commands go beside them.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use deadpool_redis::redis::{self, Cmd, Value};
use tokio::time::timeout;

use super::{
    connection::{Job, Output, RedisConnection},
    failure::{Failure, Routing},
    info::Info,
    keys,
    loading::load_script,
    primary::Primary,
    risks,
};
use crate::{
    background,
    store::{
        Action, Address, Op, OpResult,
        queue::Queue,
        worker::{Worker, work},
    },
};

/// It has one worker, since a second only halves the batches. The worker ends when this is dropped.
pub struct Node {
    pub primary: Arc<Primary>,
    queue: Queue<Routing, Output>,
}

impl Node {
    pub fn start(primary: Primary) -> Self {
        let primary = Arc::new(primary);
        let (queue, inbox) = Queue::new(primary.context.queue_capacity);
        let (shared, patience) = (primary.clone(), primary.context.settings.timeout);
        background::spawn("a Redis worker", move || {
            work(RedisWorker(shared.clone()), inbox.clone(), patience)
        });
        Self { primary, queue }
    }

    pub async fn submit(&self, op: &Arc<Op>, routing: Routing) -> Output {
        let submitted = self.queue.submit(op, routing);
        if self.primary.seen.has_answered() {
            return submitted.await?;
        }
        // Just before the caller's deadline, so that the error can say why a new server may be silent.
        let context = &self.primary.context;
        let silent = |_| context.dialer.explain(Failure::silent());
        timeout(context.settings.timeout * 9 / 10, submitted)
            .await
            .map_err(silent)??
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
        let mut connection = match self.primary.connection() {
            Some(connection) => connection,
            None => {
                // Any op makes the worker connect, or say why it cannot.
                let peeked = self
                    .submit(
                        &Arc::new(Op::new(Address::default(), Action::Peek)),
                        Routing::Direct,
                    )
                    .await;
                self.primary
                    .connection()
                    .ok_or_else(|| peeked.err().unwrap_or_else(Failure::timed_out))?
            }
        };
        let mut replies = connection
            .send_packed_commands(&pipeline, 0, pipeline.len())
            .await?;
        Ok(replies.split_off(pipeline.len() - commands.len()))
    }
}

struct RedisWorker(Arc<Primary>);

impl Worker for RedisWorker {
    type Connection = RedisConnection;
    type Note = Routing;
    type Done = OpResult;
    type Error = Failure;

    const SENDS_BEFORE_ANSWERING: bool = false;

    async fn inspect(&mut self, kept: Option<RedisConnection>) -> Result<RedisConnection, Failure> {
        let inspected = inspect(&self.0, kept).await;
        match inspected {
            Err(failure) => Err(self
                .0
                .context
                .dialer
                .diagnose(&self.0.endpoint, failure)
                .await),
            connection => connection,
        }
    }

    async fn send(
        &self,
        connection: &mut RedisConnection,
        jobs: &[Job],
    ) -> Result<Vec<Output>, Failure> {
        connection.send(jobs).await
    }

    fn timed_out() -> Failure {
        Failure::timed_out()
    }
}

async fn inspect(
    primary: &Arc<Primary>,
    kept: Option<RedisConnection>,
) -> Result<RedisConnection, Failure> {
    let context = &primary.context;
    let mut client = match &kept {
        Some(kept) => kept.client.clone(),
        None => context.dialer.connect(&primary.endpoint).await?,
    };
    let mut info = Info::of(&mut client, context.is_cluster).await?;
    info.sentinels_replicas = context.sentinels_replicas.load(Relaxed);
    risks::check_kind(&info, context.is_cluster)?;
    let shows_history = || primary.history.lock().is_some();
    let mut connection = match kept {
        Some(kept) if shows_history() => kept,
        // No op asks for a history that is hidden, so only this shows that it no longer is.
        Some(kept) => {
            load_script(&mut client, primary).await?;
            kept
        }
        None => {
            let hashes = load_script(&mut client, primary).await?;
            RedisConnection::new(client, hashes, primary.clone())
        }
    };
    // A Cluster has no such key, and would answer with a redirect.
    let own_log = Cmd::get(keys::own_log_key(&context.settings.key_prefix));
    let has_started_from_own_log =
        !context.has_failovers && own_log.query_async(&mut connection.client).await == Ok(true);
    primary
        .seen
        .saw_primary(&info, shows_history(), has_started_from_own_log);
    Ok(connection)
}
