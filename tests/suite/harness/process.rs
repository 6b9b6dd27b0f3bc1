use std::{
    fs::{self, File},
    net::{TcpListener, TcpStream},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::Mutex,
    time::{Duration, Instant},
};

/// Far longer than anything takes: it only keeps a broken test from hanging.
pub const TIMEOUT: Duration = Duration::from_secs(90);

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < TIMEOUT, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(15));
    }
}

/// A child with its output in a file. Dropping it is kill -9.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    pub fn start(mut command: Command, log: &Path) -> Self {
        let output = File::create(log).unwrap();
        let child = command
            .stdin(Stdio::null())
            .stdout(output.try_clone().unwrap())
            .stderr(output)
            .spawn();
        let child = child.unwrap_or_else(|why| {
            panic!("cannot run {command:?}: {why}; `scripts/test --all` installs it")
        });
        Self {
            child,
            log: log.into(),
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into()
    }

    /// Waits for the text, since a line is written a moment after its cause. Returns the whole log.
    #[track_caller]
    pub fn logs(&self, part: &str) -> String {
        wait_until(&format!("the log has {part:?}"), || {
            self.log().contains(part)
        });
        self.log()
    }

    pub fn signal(&self, name: &str) {
        assert!(
            Command::new("sh")
                .args(["-c", &format!("kill -{name} {}", self.id())])
                .status()
                .unwrap()
                .success()
        );
    }

    /// A thread can run on for a moment after SIGSTOP. This waits for all of them, where the system shows them.
    pub fn freeze(&self) {
        self.signal("STOP");
        wait_until("every thread has stopped", || {
            let threads = fs::read_dir(format!("/proc/{}/task", self.id()));
            let threads = threads.into_iter().flatten().flatten();
            let mut states =
                threads.flat_map(|thread| fs::read_to_string(thread.path().join("stat")));
            states.all(|state| state.contains(") T "))
        });
    }

    pub fn kill(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn wait(&mut self) -> ExitStatus {
        wait_until("the process ends", || self.has_ended());
        self.child.wait().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A port that stays ours while its server is down: it is below the range that the system hands
/// out, and other test runs use another block.
pub fn free_port() -> u16 {
    const BLOCK: u16 = 100;
    static PORTS: Mutex<(std::ops::Range<u16>, Vec<TcpListener>)> = Mutex::new((0..0, Vec::new()));
    let (ports, claims) = &mut *PORTS.lock().unwrap();
    loop {
        // Not by binding it: a child that another test is starting would hold that socket for a moment.
        if let Some(port) = ports.find(|port| TcpStream::connect(("127.0.0.1", *port)).is_err()) {
            return port;
        }
        let mut blocks = (21_000..32_000).step_by(BLOCK.into());
        let claim = blocks
            .find_map(|first| TcpListener::bind(("127.0.0.1", first)).ok())
            .expect("a free block");
        let first = claim.local_addr().unwrap().port();
        *ports = first + 1..first + BLOCK;
        claims.push(claim);
    }
}

/// A plain copy of a folder, with its owners and its times.
pub struct Backup {
    copy: tempfile::TempDir,
    folder: PathBuf,
}

impl Backup {
    pub fn of(folder: &Path) -> Self {
        let backup = Self {
            copy: tempfile::TempDir::new().unwrap(),
            folder: folder.into(),
        };
        copy_into(folder, backup.copy.path());
        backup
    }

    pub fn restore(&self) {
        fs::remove_dir_all(&self.folder).unwrap();
        self.copy_over();
    }

    /// The files that are there keep their inodes.
    pub fn copy_over(&self) {
        copy_into(self.copy.path(), &self.folder);
    }
}

fn copy_into(from: &Path, to: &Path) {
    let copied = Command::new("cp")
        .arg("-a")
        .arg(from.join("."))
        .arg(to)
        .status();
    assert!(copied.unwrap().success());
}
