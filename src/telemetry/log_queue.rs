//! Log lines go to standard error through a queue and a thread of their own. If nobody reads the pipe,
//! lines are dropped and counted, and calls go on.

use std::{
    io::{self, Write},
    thread,
    time::Duration,
};

use prometheus_client::metrics::counter::Counter;

const MAX_QUEUED_LINES: usize = 8192;
const FLUSH_PATIENCE: Duration = Duration::from_millis(500);

enum Message {
    Line(Vec<u8>),
    /// Asks to be told when all earlier lines are written.
    Flush(flume::Sender<()>),
}

#[derive(Clone)]
pub struct LogQueue {
    messages: flume::Sender<Message>,
    dropped: Counter,
}

impl LogQueue {
    pub fn start(dropped: Counter) -> Self {
        let (messages, queued) = flume::bounded(MAX_QUEUED_LINES);
        let queue = Self {
            messages,
            dropped: dropped.clone(),
        };
        thread::spawn(move || {
            for message in queued {
                match message {
                    Message::Line(line) => {
                        if io::stderr().write_all(&line).is_err() {
                            dropped.inc();
                        }
                    }
                    Message::Flush(done) => drop(done),
                }
            }
        });
        queue
    }

    /// Gives the last lines a moment before the process ends.
    pub fn finish(&self) {
        let (done, is_done) = flume::bounded(0);
        if self
            .messages
            .send_timeout(Message::Flush(done), FLUSH_PATIENCE)
            .is_ok()
        {
            is_done.recv_timeout(FLUSH_PATIENCE).ok();
        }
    }
}

/// The subscriber writes each line in one call.
impl Write for &LogQueue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if self.messages.try_send(Message::Line(line.into())).is_err() {
            self.dropped.inc();
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
