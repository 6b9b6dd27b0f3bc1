//! One primary: the queue to its worker, and what was last seen on it.

use std::sync::Arc;

use super::{
    conditions::Conditions,
    context::Context,
    link::{Answer, Routing},
    replicas::Replicas,
    url::Endpoint,
    worker::Worker,
};
use crate::store::{Op, queue::Queue};

/// It has one worker, since a second only halves the batches. The worker ends when this is dropped.
pub struct Node {
    pub endpoint: Endpoint,
    pub conditions: Arc<Conditions>,
    pub replicas: Arc<Replicas>,
    queue: Queue<Routing, Answer>,
}

impl Node {
    pub fn start(endpoint: Endpoint, context: Arc<Context>) -> Self {
        let (queue, inbox) = Queue::new(context.queue_capacity);
        let conditions = Arc::new(Conditions::new(endpoint.clone(), context.clone()));
        let replicas = Replicas::watched(context.clone(), conditions.clone());
        tokio::spawn(Worker::new(&endpoint, context, conditions.clone()).work(inbox));
        Self { endpoint, conditions, replicas, queue }
    }

    pub async fn run(&self, op: &Arc<Op>, routing: Routing) -> Answer {
        self.queue.submit(op, routing).await?
    }
}
