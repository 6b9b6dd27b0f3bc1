use std::{env, fs, net::TcpStream, path::PathBuf, process::Command, time::Duration};

use deadpool_redis::redis::{self, Client, FromRedisValue, RedisResult, ToRedisArgs};
use tempfile::TempDir;

use super::process::{Backup, Process, free_port, wait_until};

pub const DURABLE: &str = "appendonly yes\nappendfsync always";

/// The credentials, for a URL, of the one user who still reaches a node that is isolated.
pub const INSIDER: &str = "://insider:secret@";

/// `REDIS_SERVER` names another server to test on, such as Valkey.
pub struct Redis {
    pub port: u16,
    pub process: Process,
    is_sentinel: bool,
    dir: TempDir,
}

impl Redis {
    pub fn start(config: &str) -> Self {
        Self::start_on(free_port(), config)
    }

    pub fn start_on(port: u16, config: &str) -> Self {
        let dir = TempDir::new().unwrap();
        let is_sentinel = config.contains("sentinel monitor");
        let data = if is_sentinel {
            ""
        } else {
            "save \"\"\nrepl-diskless-sync-delay 0\nenable-debug-command yes\nuser insider on >secret ~* +@all"
        };
        let place = format!("bind 127.0.0.1\nport {port}\ndir {:?}", dir.path());
        fs::write(
            dir.path().join("redis.conf"),
            format!("{place}\n{data}\n{config}\n"),
        )
        .unwrap();
        Self {
            port,
            process: Self::spawn(&dir, port, is_sentinel),
            is_sentinel,
            dir,
        }
    }

    fn spawn(dir: &TempDir, port: u16, is_sentinel: bool) -> Process {
        let mut command = Command::new(env::var("REDIS_SERVER").unwrap_or("redis-server".into()));
        command
            .arg(dir.path().join("redis.conf"))
            .args(is_sentinel.then_some("--sentinel"));
        let mut process = Process::start(command, &dir.path().join("log"));
        wait_until("Redis listens", || {
            assert!(!process.has_ended(), "{}", process.log());
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        process
    }

    /// kill -9, if it still runs, and a start on the same files.
    pub fn restart(&mut self) {
        self.process.kill();
        self.process = Self::spawn(&self.dir, self.port, self.is_sentinel);
    }

    /// It goes on running, so its last write may be cut short, as in a crash.
    pub fn back_up(&self) -> Backup {
        self.process.signal("STOP");
        let backup = Backup::of(self.dir.path());
        self.process.signal("CONT");
        backup
    }

    pub fn restore(&mut self, backup: &Backup) {
        self.process.kill();
        backup.restore();
        self.restart();
    }

    pub fn restart_from(&mut self, snapshot: &str) {
        self.process.kill();
        fs::copy(snapshot, self.dir.path().join("dump.rdb")).unwrap();
        self.restart();
    }

    /// Its replicas, its Sentinels and the tests lose it. The insider does not.
    pub fn isolate(&self) {
        self.as_insider("ACL SETUSER default off");
        self.as_insider("CLIENT KILL USER default");
    }

    pub fn rejoin(&self) {
        self.as_insider("ACL SETUSER default on");
    }

    fn as_insider(&self, line: &str) {
        let mut client = Client::open(self.url().replace("://", INSIDER)).unwrap();
        redis::Cmd::new()
            .arg(Vec::from_iter(line.split(' ')))
            .exec(&mut client)
            .unwrap();
    }

    /// Makes it evict every key that has an expiry, as every record has.
    pub fn evict_all(&self) {
        self.run("CONFIG SET maxmemory 1");
        wait_until("it has evicted", || {
            !self.info("db0").contains("expires=") || self.info("db0").contains("expires=0,")
        });
        self.run("CONFIG SET maxmemory 0");
    }

    pub fn replica(&self, config: &str) -> Self {
        let replica = Self::start(&format!("{config}\nreplicaof 127.0.0.1 {}", self.port));
        wait_until("the replica is in step", || {
            replica.info("master_link_status") == "up"
        });
        // The primary notices a little later that its snapshot has ended. Until then it refuses SAVE.
        wait_until("the snapshot has ended", || {
            self.info("rdb_bgsave_in_progress") != "1"
        });
        replica
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn try_query<T: FromRedisValue>(&self, words: impl ToRedisArgs) -> RedisResult<T> {
        ask(self.port, words)
    }

    /// The keys of records, live tokens and their index, without those that are about the whole store.
    pub fn record_keys(&self) -> Vec<String> {
        let mut keys: Vec<String> = self.query("KEYS *");
        keys.retain(|key| key.starts_with("idem:{") || key.starts_with("idem:open"));
        keys.sort();
        keys
    }

    /// How many commands it has run, those inside scripts included.
    pub fn commands_run(&self) -> u64 {
        self.info("total_commands_processed").parse().unwrap()
    }

    #[track_caller]
    pub fn query<T: FromRedisValue>(&self, line: &str) -> T {
        self.try_query(line.split(' ').collect::<Vec<_>>())
            .unwrap_or_else(|why| panic!("{line}: {why}"))
    }

    #[track_caller]
    pub fn run(&self, line: &str) {
        self.query::<()>(line);
    }

    /// Empty where the server does not answer or has no such line.
    pub fn info(&self, name: &str) -> String {
        let info: String = self.try_query(&["INFO", "everything"]).unwrap_or_default();
        info.lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
            .unwrap_or_default()
            .into()
    }

    /// Whether it is a primary with this many replicas online, or a replica in step; and no
    /// rewrite of its log is under way, during which a crash would bring back an older one.
    pub fn is_settled(&self, replicas: usize) -> bool {
        let info: String = self.try_query("INFO").unwrap_or_default();
        let linked = info.contains("master_link_status:up")
            || info.contains("role:master") && info.matches("state=online").count() == replicas;
        linked
            && info.contains("aof_rewrite_in_progress:0")
            && info.contains("aof_rewrite_scheduled:0")
    }

    /// Freezes the replicas, and cuts their links so that nothing waits in a socket for them.
    pub fn stall<'a>(&self, replicas: impl IntoIterator<Item = &'a Redis>) {
        replicas
            .into_iter()
            .for_each(|replica| replica.process.signal("STOP"));
        self.run("CLIENT KILL TYPE replica");
    }
}

pub fn ask<T: FromRedisValue>(port: u16, words: impl ToRedisArgs) -> RedisResult<T> {
    let client = Client::open(format!("redis://127.0.0.1:{port}"))?;
    let mut connection = client.get_connection_with_timeout(Duration::from_secs(10))?;
    connection.set_read_timeout(Some(Duration::from_secs(30)))?;
    redis::Cmd::new().arg(words).query(&mut connection)
}

/// Closes the connections whose last command was one of these. A reply that they wait for is lost.
pub fn cut_connections(port: u16, commands: &[&str]) -> usize {
    let clients: String = ask(port, &["CLIENT", "LIST"]).unwrap_or_default();
    let chosen = clients.lines().filter(|line| {
        commands
            .iter()
            .any(|name| line.contains(&format!(" cmd={name} ")))
    });
    let ids = chosen.filter_map(|line| line.split(' ').next()?.strip_prefix("id="));
    ids.filter(|id| ask(port, &["CLIENT", "KILL", "ID", id]) == Ok(1))
        .count()
}
