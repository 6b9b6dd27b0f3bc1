//! Runs every background loop, so that none can stop unseen.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    thread::{self, JoinHandle},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::time::sleep;
use tracing::{error, warn};

use crate::telemetry::Throttle;

/// Keeps a loop that panics at once from spinning.
const PAUSE_AFTER_PANIC: Duration = Duration::from_millis(100);
/// One failure is a slow moment or a failover. This many in a row are worth a log line.
const FAILURES_TO_TELL: u32 = 3;

/// A loop that runs for as long as the service does. commands/mod.rs starts them all.
pub struct Task {
    name: &'static str,
    start: Box<dyn FnMut() -> BoxFuture<'static, ()> + Send>,
}

impl Task {
    pub fn new<Work>(name: &'static str, mut start: impl FnMut() -> Work + Send + 'static) -> Self
    where
        Work: Future<Output = ()> + Send + 'static,
    {
        let start = Box::new(move || start().boxed());
        Self { name, start }
    }
}

pub fn start(tasks: Vec<Task>) {
    for task in tasks {
        spawn(task.name, task.start);
    }
}

/// Runs what `start` gives until it returns. After a panic, it is started again.
/// A queue starts its own worker with this, since a Cluster's queues come and go.
pub fn spawn<Work>(name: &'static str, mut start: impl FnMut() -> Work + Send + 'static)
where
    Work: Future<Output = ()> + Send,
{
    tokio::spawn(async move {
        while AssertUnwindSafe(async { start().await })
            .catch_unwind()
            .await
            .is_err()
        {
            tell_of_panic(name);
            sleep(PAUSE_AFTER_PANIC).await;
        }
    });
}

/// The same, for work that blocks.
pub fn spawn_thread(name: &'static str, mut work: impl FnMut() + Send + 'static) -> JoinHandle<()> {
    thread::spawn(move || {
        while catch_unwind(AssertUnwindSafe(&mut work)).is_err() {
            tell_of_panic(name);
            thread::sleep(PAUSE_AFTER_PANIC);
        }
    })
}

fn tell_of_panic(name: &'static str) {
    error!(work = name, "background work panicked, and starts again");
}

/// Logs a round of upkeep that keeps failing.
#[derive(Default)]
pub struct Failures {
    in_a_row: u32,
    lines: Throttle,
}

impl Failures {
    pub fn note(&mut self, name: &'static str, error: Option<impl ToString>) {
        let Some(error) = error else {
            return self.in_a_row = 0;
        };
        self.in_a_row += 1;
        if self.in_a_row >= FAILURES_TO_TELL && self.lines.is_due() {
            warn!(reason = error.to_string(), "{name} keeps failing");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_task_or_a_thread_that_panics_is_started_again_until_it_returns() {
        let (runs, seen) = flume::unbounded();
        let mut count = 0;
        let mut work = move || {
            count += 1;
            runs.send(count).unwrap();
            assert!(count == 3);
        };
        spawn_thread("test", work.clone()).join().unwrap();
        spawn("test", move || {
            work();
            async {}
        });
        let mut counts = Vec::new();
        while let Ok(count) = seen.recv_async().await {
            counts.push(count);
        }
        assert_eq!(counts, [1, 2, 3, 1, 2, 3]);
    }
}
