use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Pass,
    /// The store runs each batch, and the connection breaks in place of its reply.
    DropReplies,
    /// The same, for the first batch that has this text. The mode then becomes `HoldConnections`.
    DropReplyTo(&'static str),
    /// A new connection waits until the mode changes.
    HoldConnections,
    /// PostgreSQL gets a batch and never its COMMIT, as from an instance that froze between them.
    HoldCommits,
    /// The batch that has this text waits until the mode changes.
    HoldBatchWith(&'static str),
    /// Replies wait until the mode changes. If it changes to `HoldConnections`, they are lost with their connection.
    HoldReplies,
    /// Nothing gets through.
    Cut,
    /// The same, for what the Cluster node with this id sends over the bus.
    CutSender([u8; 40]),
    /// The version in INFO reads as 6.
    FeignRedis6,
    /// The flag is misspelt on its way, so Redis refuses a script that has it.
    RefuseCrossSlotFlag,
    /// As ElastiCache Serverless: a script call that names no key gets an ERR.
    RefuseKeylessScripts,
    /// As a proxy in front of shards: a script call that names many keys gets an ERR.
    RefuseKeysOfManySlots,
    /// As Redis Cloud and Redis Enterprise: INFO works, but not inside a script.
    RefuseInfoInScripts,
}

struct State {
    mode: Mode,
    server_port: u16,
    delay: Duration,
    is_holding: bool,
    /// What was sent to Redis with a script call in it, a round trip each.
    script_trips: Vec<Vec<u8>>,
}

/// Stands between the service and one Redis or PostgreSQL.
pub struct Proxy {
    pub port: u16,
    state: Arc<Mutex<State>>,
}

impl Proxy {
    pub fn start(server_port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let state = Arc::new(Mutex::new(State {
            mode: Mode::Pass,
            server_port,
            delay: Duration::ZERO,
            is_holding: false,
            script_trips: Vec::new(),
        }));
        let alive = Arc::downgrade(&state);
        thread::spawn(move || {
            for service in listener.incoming().flatten() {
                let Some(state) = alive.upgrade() else { return };
                while state.lock().unwrap().mode == Mode::HoldConnections
                    && Arc::strong_count(&state) > 1
                {
                    thread::sleep(Duration::from_millis(20));
                }
                let server_port = state.lock().unwrap().server_port;
                if let Ok(server) = TcpStream::connect(("127.0.0.1", server_port)) {
                    relay(service, server, state);
                }
            }
        });
        Self { port, state }
    }

    /// It holds each piece that is sent to the server for this long.
    pub fn far_from(server_port: u16, millis: u64) -> Self {
        let proxy = Self::start(server_port);
        proxy.state.lock().unwrap().delay = Duration::from_millis(millis);
        proxy
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn set(&self, mode: Mode) {
        self.state.lock().unwrap().mode = mode;
    }

    pub fn is_holding(&self) -> bool {
        self.state.lock().unwrap().is_holding
    }

    pub fn point_at(&self, server_port: u16) {
        self.state.lock().unwrap().server_port = server_port;
    }

    pub fn take_script_trips(&self) -> Vec<Vec<u8>> {
        std::mem::take(&mut self.state.lock().unwrap().script_trips)
    }
}

fn relay(service: TcpStream, server: TcpStream, state: Arc<Mutex<State>>) {
    let doomed = Arc::new(Mutex::new(false));
    let (sent_state, sent_doom) = (state.clone(), doomed.clone());
    let (mut has_batch, mut to_server) = (false, server.try_clone().unwrap());
    pump(
        service.try_clone().unwrap(),
        server.try_clone().unwrap(),
        move |sent| {
            /// Where a message on a Cluster's bus has its sender.
            const SENDER: std::ops::Range<usize> = 40..80;
            match sent_state.lock().unwrap().mode {
                Mode::Cut => return false,
                Mode::CutSender(id) if sent.get(SENDER) == Some(&id[..]) => return false,
                _ => {}
            }
            let delay = sent_state.lock().unwrap().delay;
            thread::sleep(delay);
            let is_held = |state: &State| state.mode == Mode::HoldCommits;
            has_batch |=
                is_held(&sent_state.lock().unwrap()) && position(sent, b"idemtoken.run(").is_some();
            if let (true, Some(at)) = (has_batch, position(sent, b"COMMIT /*")) {
                // The message's type and length come before its text.
                to_server.write_all(&sent[..at - 5]).ok();
                while is_held(&sent_state.lock().unwrap()) {
                    thread::sleep(Duration::from_millis(20));
                }
                return false;
            }
            let holds_it = |state: &mut State| {
                state.is_holding =
                    matches!(state.mode, Mode::HoldBatchWith(text) if has_text(sent, text));
                state.is_holding
            };
            while holds_it(&mut sent_state.lock().unwrap()) && Arc::strong_count(&sent_state) > 2 {
                thread::sleep(Duration::from_millis(20));
            }
            let mut state = sent_state.lock().unwrap();
            if let (Mode::RefuseCrossSlotFlag, Some(at)) =
                (state.mode, position(sent, b"allow-cross-slot-keys"))
            {
                sent[at] = b'?';
            }
            if let (Mode::RefuseInfoInScripts, mut rest) = (state.mode, &mut sent[..]) {
                while let Some(at) = position(rest, b"'INFO'") {
                    rest[at + 1] = b'?';
                    rest = &mut rest[at..];
                }
            }
            // The hash stands between the command's name and its count of keys.
            let refused_count: Option<&[u8]> = match state.mode {
                Mode::RefuseKeylessScripts => Some(b"$1\r\n0\r\n"),
                Mode::RefuseKeysOfManySlots => Some(b"$2\r\n"),
                _ => None,
            };
            if let (Some(count), Some(at)) = (refused_count, position(sent, b"EVALSHA\r\n$40\r\n"))
                && sent[at + 56..].starts_with(count)
            {
                sent[at] = b'?';
            }
            if position(sent, b"EVALSHA")
                .or(position(sent, b"idemtoken.run("))
                .is_some()
            {
                *sent_doom.lock().unwrap() |= state.mode == Mode::DropReplies;
                if matches!(state.mode, Mode::DropReplyTo(text) if has_text(sent, text)) {
                    (*sent_doom.lock().unwrap(), state.mode) = (true, Mode::HoldConnections);
                }
                if state.script_trips.len() < 1000 {
                    state.script_trips.push(sent.to_vec());
                }
            }
            true
        },
    );
    pump(server, service, move |reply| {
        while state.lock().unwrap().mode == Mode::HoldReplies && Arc::strong_count(&state) > 2 {
            thread::sleep(Duration::from_millis(20));
            if state.lock().unwrap().mode == Mode::HoldConnections {
                return false;
            }
        }
        let label = b"redis_version:";
        if let Some(at) =
            position(reply, label).filter(|_| state.lock().unwrap().mode == Mode::FeignRedis6)
        {
            reply[at + label.len()] = b'6';
        }
        !*doomed.lock().unwrap()
    });
}

fn pump(
    mut from: TcpStream,
    mut to: TcpStream,
    mut passes: impl FnMut(&mut [u8]) -> bool + Send + 'static,
) {
    to.set_nodelay(true).ok();
    thread::spawn(move || {
        let mut buffer = vec![0; 64 * 1024];
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            if !passes(&mut buffer[..count]) || to.write_all(&buffer[..count]).is_err() {
                break;
            }
        }
        to.shutdown(Shutdown::Both).ok();
    });
}

fn position(bytes: &[u8], part: &[u8]) -> Option<usize> {
    bytes.windows(part.len()).position(|window| window == part)
}

/// PostgreSQL is sent its ops in hex.
fn has_text(sent: &[u8], text: &str) -> bool {
    position(sent, text.as_bytes()).is_some()
        || position(sent, hex::encode(text).as_bytes()).is_some()
}
