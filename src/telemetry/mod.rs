//! Logs and metrics. Neither ever holds a secret, a token, a key, a subject or a result.

mod log_queue;
mod metrics;
mod throttle;

use std::{panic, sync::Arc};

use tracing_subscriber::{
    Layer, filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt,
};

pub use log_queue::LogQueue;
pub use metrics::{Counted, Metrics};
pub use throttle::Throttle;

use crate::settings::{Log, LogFormat};

pub fn start_logging(log: &Log, metrics: &Metrics) -> LogQueue {
    let queue = LogQueue::start(metrics.log_lines_dropped.clone());
    let lines = fmt::layer()
        .with_writer(Arc::new(queue.clone()))
        .with_target(false)
        .log_internal_errors(false);
    let lines = match log.format {
        LogFormat::Text => lines.with_ansi(false).boxed(),
        LogFormat::Json => lines
            .json()
            .flatten_event(true)
            .with_span_list(false)
            .boxed(),
    };
    // Libraries are left out, as their verbose levels print what is sent and received.
    let own = Targets::new().with_target(env!("CARGO_CRATE_NAME"), log.level);
    tracing_subscriber::registry().with(lines).with(own).init();

    // A panic's message may quote the text that caused it, so only its place is logged.
    panic::set_hook(Box::new(|panic| {
        tracing::error!(place = panic.location().map(ToString::to_string), "panic");
    }));
    queue
}
