use std::{
    fs,
    ops::{Deref, Index},
    path::PathBuf,
    process::Command,
    sync::Arc,
};

use tempfile::TempDir;

use super::{Api, DURABLE, Postgres, Redis, free_port, process::Process, wait_until};

pub enum Store {
    Sqlite(TempDir),
    Redis(Redis),
    Postgres(Postgres),
}

impl Store {
    pub fn sqlite() -> Self {
        Self::Sqlite(TempDir::new().unwrap())
    }

    pub fn redis() -> Self {
        Self::Redis(Redis::start(""))
    }

    /// Gives Redis the settings that keys without `first_sent_at` need. The other stores have them.
    pub fn durable(self) -> Self {
        match self {
            Self::Redis(_) => Self::Redis(Redis::start(DURABLE)),
            other => other,
        }
    }

    pub fn postgres() -> Self {
        Self::Postgres(Postgres::start(""))
    }

    pub fn file(&self) -> PathBuf {
        let Self::Sqlite(dir) = self else {
            panic!("a server has no SQLite file")
        };
        dir.path().join("test.db")
    }

    /// How many entries the index of open grants holds.
    pub fn index_size(&self) -> i64 {
        match self {
            Self::Sqlite(_) => {
                let db = rusqlite::Connection::open(self.file()).unwrap();
                db.query_row("SELECT count(*) FROM open_grants", [], |row| row.get(0))
                    .unwrap()
            }
            Self::Redis(redis) => redis.query("ZCARD idem:open"),
            Self::Postgres(server) => server
                .query("SELECT count(label) FROM idemtoken.ledger")
                .parse()
                .unwrap(),
        }
    }

    /// A Redis command, or SQL.
    pub fn run(&self, statement: &str) {
        match self {
            Self::Sqlite(_) => {
                let db = rusqlite::Connection::open(self.file()).unwrap();
                db.execute_batch(statement).unwrap();
            }
            Self::Redis(redis) => redis.run(statement),
            Self::Postgres(server) => drop(server.query(statement)),
        }
    }

    /// Deletes all that it holds, under any running service.
    pub fn empty(&self) {
        self.run(match self {
            Self::Sqlite(_) => {
                "BEGIN IMMEDIATE; DELETE FROM ledger; UPDATE history SET memory = x''; COMMIT"
            }
            Self::Redis(_) => "FLUSHALL",
            Self::Postgres(_) => "TRUNCATE idemtoken.ledger",
        });
    }

    /// Begins a new history, and loses nothing. For SQLite, this is what a reboot does to the count of its commits.
    pub fn restart_cleanly(&mut self) {
        match self {
            Self::Sqlite(_) => self.run("UPDATE history SET mark = randomblob(5)"),
            Self::Redis(redis) => redis.restart(),
            Self::Postgres(server) => server.restart_cleanly(),
        }
    }

    pub fn url(&self) -> String {
        match self {
            Self::Sqlite(_) => format!("sqlite:{}", self.file().display()),
            Self::Redis(redis) => redis.url(),
            Self::Postgres(server) => server.url(),
        }
    }

    pub fn setup(&self) -> Setup {
        Setup::on(&self.url())
    }

    pub fn serve(&self) -> Service {
        self.setup().start()
    }
}

/// How to run the binary: in an empty folder of its own, with only the environment given here.
#[derive(Clone)]
pub struct Setup {
    pub port: u16,
    dir: Arc<TempDir>,
    env: Vec<(String, String)>,
    args: Vec<String>,
    shell_prelude: String,
}

impl Setup {
    /// With settings that keep tests short: attempts like `a`, keys with no time, and no admin's key.
    pub fn new() -> Self {
        Self::with_defaults()
            .set("fields.attempt.min", 1)
            .set("store.allow_key_loss", true)
            .set("auth.anonymous_admin", true)
    }

    pub fn with_defaults() -> Self {
        let (port, dir) = (free_port(), Arc::new(TempDir::new().unwrap()));
        let setup = Self {
            port,
            dir,
            env: Vec::new(),
            args: Vec::new(),
            shell_prelude: String::new(),
        };
        setup.set("server.listen", format!("127.0.0.1:{port}"))
    }

    /// As a user who has read nothing would run it.
    pub fn with_only(store_url: &str) -> Self {
        Self::with_defaults().set("store.url", store_url)
    }

    pub fn on(store_url: &str) -> Self {
        // Tests share their cores, and a slow moment must not pass for an outage.
        Self::new()
            .set("store.url", store_url)
            .set("store.timeout", "20s")
    }

    pub fn set(self, setting: &str, value: impl ToString) -> Self {
        self.env(
            &format!("IDEMTOKEN__{}", setting.to_uppercase().replace('.', "__")),
            value,
        )
    }

    pub fn env(mut self, name: &str, value: impl ToString) -> Self {
        self.env.push((name.into(), value.to_string()));
        self
    }

    pub fn arg(mut self, arg: &str) -> Self {
        self.args.push(arg.into());
        self
    }

    pub fn file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        fs::write(self.path(name), content).unwrap();
        self
    }

    pub fn config(self, content: &str) -> Self {
        self.file("settings.toml", content)
            .arg("--config")
            .arg("settings.toml")
    }

    pub fn after_shell(self, prelude: &str) -> Self {
        Self {
            shell_prelude: prelude.into(),
            ..self
        }
    }

    /// As in a container: it alone sees this folder, which is empty and has this size. That needs user namespaces.
    pub fn with_own_tmpfs(self, folder: &str, size: &str) -> Self {
        let mount = format!("mount -t tmpfs -o size={size} none {folder}");
        self.after_shell(&format!(
            r#"exec unshare --map-root-user --mount sh -ec '{mount}; exec "$0" "$@"' "$0" "$@""#
        ))
    }

    /// In the container of that service.
    pub fn beside(self, service: &Service) -> Self {
        let target = service.process.id();
        self.after_shell(&format!(
            r#"exec nsenter --target {target} --user --mount --preserve-credentials "$0" "$@""#
        ))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn spawn(&self, log: &str) -> Process {
        let mut command = Command::new("/bin/sh");
        command.args([
            "-ec",
            &format!("{}\nexec \"$0\" \"$@\"", self.shell_prelude),
            env!("CARGO_BIN_EXE_idemtoken"),
        ]);
        command
            .args(&self.args)
            .current_dir(self.dir.path())
            .env_clear()
            .envs(self.env.clone());
        Process::start(command, &self.path(log))
    }

    pub fn start(self) -> Service {
        self.start_until("listening")
    }

    pub fn start_until(self, logged: &str) -> Service {
        let mut process = self.spawn("log");
        wait_until(&format!("the service logs {logged:?}"), || {
            assert!(!process.has_ended(), "{}", process.log());
            process.log().contains(logged)
        });
        Service {
            api: Api::new(self.port),
            process,
            setup: self,
        }
    }

    /// Runs to its end, and returns whether it succeeded, with its output.
    pub fn finish(&self) -> (bool, String) {
        let mut process = self.spawn("output");
        (process.wait().success(), process.log())
    }

    /// The one sentence with which it refuses to start.
    #[track_caller]
    pub fn refusal(&self) -> String {
        let (succeeded, output) = self.finish();
        let sentence = output.lines().last().unwrap_or_default();
        assert!(
            !succeeded && sentence.starts_with("idemtoken: "),
            "{output}"
        );
        output
    }
}

pub struct Service {
    pub api: Api,
    pub process: Process,
    pub setup: Setup,
}

impl Service {
    /// kill -9, if it still runs, and a start on the same port.
    pub fn restart(&mut self) {
        self.process.kill();
        *self = self.setup.clone().start();
    }
}

impl Deref for Service {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

/// Two instances of the service. SQLite takes only one, which then stands for both.
pub struct Instances(pub Vec<Service>);

impl Instances {
    pub fn start(setup: impl Fn() -> Setup) -> Self {
        let first = setup().start();
        let is_sqlite = first.process.log().contains("store=sqlite:");
        let second = (!is_sqlite).then(|| setup().start());
        Self([first].into_iter().chain(second).collect())
    }
}

impl Index<usize> for Instances {
    type Output = Service;

    fn index(&self, number: usize) -> &Service {
        &self.0[number % self.0.len()]
    }
}

impl Deref for Instances {
    type Target = [Service];

    fn deref(&self) -> &[Service] {
        &self.0
    }
}
