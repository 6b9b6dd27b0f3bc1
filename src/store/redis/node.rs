//! One primary: its queue, its worker, and the risks last seen on it.

use std::sync::{Arc, Mutex, MutexGuard};

use deadpool_redis::Pool;
use tracing::warn;

use super::{Context, failure::Failure, risks::Risk, url::Endpoint, worker};
use crate::{
    store::{Op, Reply, queue::Queue},
    telemetry::Counted,
};

pub type Answer = Result<Reply, Failure>;

/// Whether the op follows a Cluster's ASK redirect.
pub struct Asking(pub bool);

/// One worker, since a second only halves the batches. It ends when this is dropped.
pub struct Node {
    queue: Queue<Asking, Answer>,
    pub primary: Arc<Primary>,
}

pub struct Primary {
    pub endpoint: Endpoint,
    pub pool: Pool,
    pub context: Arc<Context>,
    risks: Mutex<Vec<(Risk, Counted)>>,
}

impl Node {
    pub fn start(endpoint: Endpoint, context: Arc<Context>) -> Self {
        let (queue, inbox) = Queue::new(context.queued);
        let pool = context.dialer.pool(&endpoint);
        let primary = Arc::new(Primary { endpoint, pool, context, risks: Mutex::default() });
        tokio::spawn(worker::work(primary.clone(), inbox));
        Self { queue, primary }
    }

    pub async fn run(&self, op: &Arc<Op>, asking: Asking) -> Answer {
        self.queue.submit(op, asking).await?
    }
}

impl Primary {
    /// Warns once of each new risk, and counts it for as long as it lasts.
    pub fn report(&self, seen: &[Risk]) {
        let mut known = self.risks();
        known.retain(|(risk, _)| seen.contains(risk));
        for &risk in seen {
            if known.iter().all(|(old, _)| *old != risk) {
                warn!(risk = risk.label(), "{}", self.warning(risk));
                known.push((risk, Counted::new(&self.context.metrics.store_risk(risk.label()))));
            }
        }
    }

    pub fn warning(&self, risk: Risk) -> String {
        format!("Redis at {} {}", self.endpoint, risk.advice())
    }

    pub fn warnings(&self) -> Vec<String> {
        self.risks().iter().map(|(risk, _)| self.warning(*risk)).collect()
    }

    fn risks(&self) -> MutexGuard<'_, Vec<(Risk, Counted)>> {
        self.risks.lock().expect("nothing panics under this lock")
    }
}
