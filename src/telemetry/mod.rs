//! Logs and metrics. Neither ever holds a secret, a token, a key, a subject or a result.

mod metrics;
mod throttle;
mod time;
mod trace;

use std::{io, panic, thread, time::Duration};

use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::{
    Layer, filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt,
};

pub use metrics::{Counted, Metrics};
pub use throttle::Throttle;
pub use time::Time;
pub use trace::Trace;
pub(crate) use trace::warn_of_call;

use crate::settings::{Log, LogFormat};

const MAX_QUEUED_LINES: usize = 8192;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// Lines go to standard error through a queue. If nobody reads the pipe, they are dropped and counted, and calls go on.
pub fn start_logging(log: &Log, metrics: &Metrics) -> WorkerGuard {
    let builder = NonBlockingBuilder::default()
        .lossy(true)
        .buffered_lines_limit(MAX_QUEUED_LINES);
    let (writer, queue) = builder.finish(io::stderr());
    metrics.count_dropped_lines_by(writer.error_counter());
    let lines = fmt::layer()
        .with_writer(writer)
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

/// Gives the last lines a moment. With a full queue the library prints a notice, which a full pipe would hold for ever.
pub fn finish_logging(queue: WorkerGuard) {
    let (done, is_done) = flume::bounded::<()>(0);
    thread::spawn(move || drop((queue, done)));
    is_done.recv_timeout(FLUSH_TIMEOUT).ok();
}
