//! The reading half of a connection. It notices when a request begins, and when its caller has left.

use std::{
    future::poll_fn,
    io,
    mem::MaybeUninit,
    pin::Pin,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    task::{Context, Poll},
};

use futures_util::FutureExt;
use parking_lot::Mutex;
use socket2::SockRef;
use tokio::{
    io::{AsyncRead, Interest, ReadBuf},
    net::tcp::ReadHalf,
};
use tokio_util::sync::CancellationToken;

use super::timeouts::Timeouts;

pub struct Reader<'a> {
    half: Mutex<ReadHalf<'a>>,
    timeouts: &'a Timeouts,
    caller_left: &'a CancellationToken,
    /// A new connection is read at once, before the runtime has had any event of it.
    has_waited: AtomicBool,
}

impl<'a> Reader<'a> {
    pub fn new(
        half: ReadHalf<'a>,
        timeouts: &'a Timeouts,
        caller_left: &'a CancellationToken,
    ) -> Self {
        Self {
            half: Mutex::new(half),
            timeouts,
            caller_left,
            has_waited: false.into(),
        }
    }

    /// Never ends. hyper does not read while it answers, so this looks for the end of the stream meanwhile.
    pub async fn watch_for_the_end(&self) {
        poll_fn(|context| {
            let peeked = self
                .half
                .lock()
                .poll_peek(context, &mut ReadBuf::new(&mut [0]));
            if let Poll::Ready(Ok(0) | Err(_)) = peeked {
                self.caller_left.cancel();
            }
            Poll::Pending
        })
        .await
    }

    /// After a stall, the end of the stream waits right behind a request. It must be seen before that is answered.
    fn has_ended(&self, half: &ReadHalf<'_>) -> bool {
        if self.has_waited.load(Relaxed) {
            // The event that woke the reader has told the runtime, so this takes no system call.
            let ready = half.ready(Interest::READABLE).now_or_never();
            return matches!(ready, Some(Ok(ready)) if ready.is_read_closed());
        }
        let peeked = SockRef::from(half.as_ref()).peek(&mut [MaybeUninit::uninit()]);
        match peeked {
            Ok(count) => count == 0,
            Err(error) => error.kind() != io::ErrorKind::WouldBlock,
        }
    }
}

impl AsyncRead for &Reader<'_> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let (mut half, before) = (self.half.lock(), buffer.filled().len());
        let read = Pin::new(&mut *half).poll_read(context, buffer);
        if read.is_pending() {
            self.has_waited.store(true, Relaxed);
        } else if buffer.filled().len() > before {
            self.timeouts.note_bytes();
            if self.has_ended(&half) {
                self.caller_left.cancel();
            }
        }
        read
    }
}
