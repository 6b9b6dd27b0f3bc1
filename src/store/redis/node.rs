//! One primary: the queue to its worker, and what was last seen on it.

use std::sync::Arc;

use deadpool_redis::{
    Pool,
    redis::{self, Cmd, Value},
};

use super::{
    conditions::Conditions,
    context::Context,
    failure::{Failure, Routing},
    link::Answer,
    replicas::Replicas,
    url::Endpoint,
    worker::Worker,
};
use crate::store::{Op, queue::Queue, worker::work};

/// It has one worker, since a second only halves the batches. The worker ends when this is dropped.
pub struct Node {
    pub endpoint: Endpoint,
    pub conditions: Arc<Conditions>,
    pub replicas: Arc<Replicas>,
    queue: Queue<Routing, Answer>,
    /// A second connection, for reads of many keys. They run beside the worker and hold up no batch.
    reader: Pool,
}

impl Node {
    pub fn start(endpoint: Endpoint, context: Arc<Context>) -> Self {
        let (queue, inbox) = Queue::new(context.queue_capacity);
        let conditions = Arc::new(Conditions::new(endpoint.clone(), context.clone()));
        let replicas = Replicas::watched(context.clone(), conditions.clone());
        let reader = context.dialer.pool(&endpoint);
        let patience = context.settings.timeout;
        tokio::spawn(work(Worker::new(&endpoint, context, conditions.clone()), inbox, patience));
        Self { endpoint, conditions, replicas, queue, reader }
    }

    /// Returns a reply for each command, which may be an error.
    pub async fn read(&self, commands: &[Cmd], routing: Routing) -> Result<Vec<Value>, Failure> {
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
        let mut replies = self.reader.get().await?.send_packed_commands(&pipeline, 0, pipeline.len()).await?;
        Ok(replies.split_off(pipeline.len() - commands.len()))
    }

    pub async fn run(&self, op: &Arc<Op>, routing: Routing) -> Answer {
        self.queue.submit(op, routing).await?
    }
}
