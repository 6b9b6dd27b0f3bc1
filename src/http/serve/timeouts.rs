//! Tells slow headers from an idle connection. hyper has one timeout for both, but the first
//! should be short and the second must outlast a load balancer's.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, BufWriter, ReadBuf},
    net::tcp::{ReadHalf, WriteHalf},
    time::{Instant, sleep},
};

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    /// Between requests, or sending a reply that the caller is slow to take.
    Idle,
    Headers,
    /// The body, the wait and the store each have a deadline of their own.
    Answering,
}

pub struct Timeouts {
    header_timeout: Duration,
    idle_timeout: Duration,
    phase: Mutex<(Phase, Instant)>,
}

impl Timeouts {
    pub fn new(header_timeout: Duration, idle_timeout: Duration) -> Self {
        Self {
            header_timeout,
            idle_timeout,
            phase: Mutex::new((Phase::Idle, Instant::now())),
        }
    }

    pub fn enter(&self, phase: Phase) {
        *self.phase.lock() = (phase, Instant::now());
    }

    pub fn watch<'a, 'b>(
        &'a self,
        reader: &'a Mutex<ReadHalf<'b>>,
        writer: WriteHalf<'b>,
    ) -> impl AsyncRead + AsyncWrite + Unpin + use<'a, 'b> {
        // One plain send of a small reply costs the kernel less than a vectored write.
        tokio::io::join(
            Watched {
                reader,
                timeouts: self,
            },
            BufWriter::with_capacity(1024, writer),
        )
    }

    /// Ends when a phase has lasted too long. It never sleeps past the shorter timeout, so a phase
    /// that begins meanwhile is still caught on time, and no request has to reset a timer.
    pub async fn stalled(&self) -> Phase {
        let longest_sleep = self.header_timeout.min(self.idle_timeout);
        loop {
            let (phase, since) = *self.phase.lock();
            let left = match phase {
                Phase::Idle => self.idle_timeout.saturating_sub(since.elapsed()),
                Phase::Headers => self.header_timeout.saturating_sub(since.elapsed()),
                Phase::Answering => longest_sleep,
            };
            if left.is_zero() {
                return phase;
            }
            sleep(left.min(longest_sleep)).await;
        }
    }
}

struct Watched<'a, 'b> {
    reader: &'a Mutex<ReadHalf<'b>>,
    timeouts: &'a Timeouts,
}

impl AsyncRead for Watched<'_, '_> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        let read = Pin::new(&mut *self.reader.lock()).poll_read(context, buffer);
        if buffer.filled().len() > before && self.timeouts.phase.lock().0 == Phase::Idle {
            self.timeouts.enter(Phase::Headers);
        }
        read
    }
}
