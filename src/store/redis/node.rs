//! One primary, as its callers reach it: ops go through its worker's queue, and other commands go beside them.

use std::sync::Arc;

use deadpool_redis::redis::{self, Cmd, Value};

use super::{
    failure::{Failure, Routing},
    link::Answer,
    primary::Primary,
    worker::Worker,
};
use crate::{
    background,
    store::{Action, Address, Op, queue::Queue, worker::work},
};

/// It has one worker, since a second only halves the batches. The worker ends when this is dropped.
pub struct Node {
    pub primary: Arc<Primary>,
    queue: Queue<Routing, Answer>,
}

impl Node {
    pub fn start(primary: Primary) -> Self {
        let primary = Arc::new(primary);
        let (queue, inbox) = Queue::new(primary.context.queue_capacity);
        let (shared, patience) = (primary.clone(), primary.context.settings.timeout);
        background::spawn("a Redis worker", move || {
            work(Worker::new(shared.clone()), inbox.clone(), patience)
        });
        Self { primary, queue }
    }

    pub async fn run(&self, op: &Arc<Op>, routing: Routing) -> Answer {
        self.queue.submit(op, routing).await?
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
                    .run(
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
