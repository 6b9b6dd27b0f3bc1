use std::{
    env, fs,
    os::unix::{
        fs::{MetadataExt, PermissionsExt, chown},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::Command,
};

use tempfile::TempDir;

use super::process::{Backup, Process, free_port, wait_until};

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;
const HBA: &str =
    "host all,replication postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n";

/// A server with the database `shop`, owned by the user `shop`, who is no superuser.
/// `POSTGRES_BIN` names the folder with its programs.
pub struct Postgres {
    pub port: u16,
    pub process: Process,
    dir: TempDir,
}

impl Postgres {
    pub fn start(config: &str) -> Self {
        let dir = folder();
        succeeds(program("initdb", dir.path()).args([
            "--no-sync",
            "--username=postgres",
            "--encoding=UTF8",
            "--locale=C",
            "data",
        ]));
        fs::write(dir.path().join("data/pg_hba.conf"), HBA).unwrap();
        let server = Self::start_in(dir, config);
        server
            .psql(
                "postgres",
                &[
                    "CREATE USER shop PASSWORD 'p@ss/w?rd'",
                    "CREATE DATABASE shop OWNER shop",
                ],
            )
            .unwrap();
        server
    }

    pub fn standby(&self) -> Self {
        let dir = folder();
        let options = [
            "--no-sync",
            "--checkpoint=fast",
            "--write-recovery-conf",
            "--pgdata=data",
            "--username=postgres",
        ];
        succeeds(
            program("pg_basebackup", dir.path())
                .args(options)
                .args(["--host=127.0.0.1", &format!("--port={}", self.port)]),
        );
        let standby = Self::start_in(dir, "");
        wait_until("it streams", || {
            standby.query("SELECT status FROM pg_stat_wal_receiver") == "streaming"
        });
        standby
    }

    fn start_in(dir: TempDir, config: &str) -> Self {
        let (port, file) = (free_port(), dir.path().join("data/postgresql.conf"));
        let place =
            format!("listen_addresses = '127.0.0.1'\nport = {port}\nunix_socket_directories = ''");
        let small =
            "shared_buffers = 16MB\ndynamic_shared_memory_type = mmap\nwal_keep_size = 256MB";
        fs::write(
            &file,
            format!(
                "{}\n{place}\n{small}\n{config}\n",
                fs::read_to_string(&file).unwrap()
            ),
        )
        .unwrap();
        Self {
            port,
            process: Self::spawn(dir.path(), port),
            dir,
        }
    }

    /// After a kill -9, a start fails until the old server's children have noticed.
    fn spawn(dir: &Path, port: u16) -> Process {
        let start = || {
            let mut command = program("postgres", dir);
            command.args(["-D", "data"]);
            Process::start(command, &dir.join("log"))
        };
        let mut process = start();
        wait_until("PostgreSQL is ready", || {
            if process.has_ended() {
                assert!(process.log().contains("still in use"), "{}", process.log());
                process = start();
            }
            program("pg_isready", dir)
                .args([
                    "-q",
                    "-h",
                    "127.0.0.1",
                    "-p",
                    &port.to_string(),
                    "-U",
                    "postgres",
                ])
                .status()
                .unwrap()
                .success()
        });
        process
    }

    pub fn url(&self) -> String {
        format!(
            "postgres://shop:p%40ss%2Fw%3Frd@127.0.0.1:{}/shop",
            self.port
        )
    }

    /// As a user of the database, with one of PostgreSQL's programs.
    pub fn tool(&self, name: &str, user: &str, arguments: &[&str]) -> Command {
        let mut command = program(name, self.dir.path());
        command
            .env("PGHOST", "127.0.0.1")
            .env("PGPORT", self.port.to_string())
            .env("PGUSER", user);
        command
            .env("PGPASSWORD", "p@ss/w?rd")
            .env("PGDATABASE", "shop")
            .args(arguments);
        command
    }

    pub fn url_via(&self, port: u16) -> String {
        self.url()
            .replace(&format!(":{}/", self.port), &format!(":{port}/"))
    }

    pub fn backends(&self) -> u32 {
        self.query("SELECT count(*) FROM pg_stat_activity WHERE usename = 'shop'")
            .parse()
            .unwrap()
    }

    pub fn stop(&mut self) {
        self.process.signal("INT");
        self.process.wait();
    }

    /// A copy of its folder after a clean stop, which keeps even the unlogged tables.
    pub fn back_up(&mut self) -> Backup {
        self.stop();
        let backup = Backup::of(&self.path("data"));
        self.restart();
        backup
    }

    pub fn restore(&mut self, backup: &Backup) {
        self.stop();
        backup.restore();
        self.restart();
    }

    /// Restores a plain dump, as the user `shop`.
    pub fn load(&self, dump: &str) {
        fs::copy(dump, self.path("dump.sql")).unwrap();
        succeeds(&mut self.tool(
            "psql",
            "shop",
            &["-X", "-v", "ON_ERROR_STOP=1", "-f", "dump.sql"],
        ));
    }

    /// In place of any database of that name. Nobody may be connected to the template.
    pub fn copy_database(&self, template: &str, copy: &str) {
        let drop = format!("DROP DATABASE IF EXISTS {copy} WITH (FORCE)");
        let create = format!("CREATE DATABASE {copy} TEMPLATE {template} OWNER shop");
        self.psql("postgres", &[&drop, &create]).unwrap();
    }

    pub fn restart_cleanly(&mut self) {
        self.stop();
        self.restart();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Copies a file to where the server may read it.
    pub fn adopt(&self, file: &str, name: &str) {
        let copy = self.path("data").join(name);
        fs::copy(file, &copy).unwrap();
        fs::set_permissions(&copy, fs::Permissions::from_mode(0o600)).unwrap();
        chown(&copy, Some(self.dir.path().metadata().unwrap().uid()), None).unwrap();
    }

    /// As the superuser, in the database `shop`.
    #[track_caller]
    pub fn query(&self, sql: &str) -> String {
        self.psql("shop", &[sql])
            .unwrap_or_else(|why| panic!("{sql}: {why}"))
    }

    pub fn psql(&self, database: &str, statements: &[&str]) -> Result<String, String> {
        let mut psql = program("psql", self.dir.path());
        psql.args([
            "-XAtq",
            "-v",
            "ON_ERROR_STOP=1",
            "-h",
            "127.0.0.1",
            "-p",
            &self.port.to_string(),
            "-U",
            "postgres",
            database,
        ]);
        let run = psql
            .args(statements.iter().flat_map(|sql| ["-c", sql]))
            .output()
            .unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
        if run.status.success() {
            Ok(text(&run.stdout))
        } else {
            Err(text(&run.stderr))
        }
    }

    pub fn set(&self, setting: &str, value: &str) {
        self.psql(
            "shop",
            &[
                &format!("ALTER SYSTEM SET {setting} = '{value}'"),
                "SELECT pg_reload_conf()",
            ],
        )
        .unwrap();
        wait_until("it is reloaded", || {
            self.query(&format!("SHOW {setting}")) == value
        });
    }

    /// Signals the server and each of its children.
    pub fn signal(&self, name: &str) {
        let id = self.process.id();
        let children = Command::new("pgrep")
            .args(["-P", &id.to_string()])
            .output()
            .unwrap()
            .stdout;
        let line = format!(
            "kill -{name} {id} {}",
            String::from_utf8_lossy(&children).replace('\n', " ")
        );
        Command::new("sh").args(["-c", &line]).output().unwrap();
    }

    pub fn kill(&mut self) {
        if !self.process.has_ended() {
            // A child that it started meanwhile would outlive it, and keep the next start from its shared memory.
            self.process.signal("STOP");
            self.signal("KILL");
            self.process.wait();
        }
    }

    /// kill -9, if it still runs, and a start on the same files.
    pub fn restart(&mut self) {
        self.kill();
        self.process = Self::spawn(self.dir.path(), self.port);
    }
}

impl Drop for Postgres {
    /// Unlike kill -9, this lets it free its shared memory.
    fn drop(&mut self) {
        if !self.process.has_ended() {
            self.signal("CONT");
            self.process.signal("QUIT");
            self.process.wait();
        }
    }
}

/// A temporary folder of the user that the server runs as.
pub fn folder() -> TempDir {
    let dir = TempDir::new().unwrap();
    if dir.path().metadata().unwrap().uid() == 0 {
        chown(dir.path(), Some(NOBODY), Some(NOBODY)).unwrap();
    }
    dir
}

/// A PgBouncer in transaction mode.
pub struct Pooler {
    pub port: u16,
    pub process: Process,
    _dir: TempDir,
}

impl Pooler {
    pub fn start(server_port: u16, pool_size: u32) -> Self {
        let (dir, port) = (folder(), free_port());
        fs::write(dir.path().join("users"), "\"shop\" \"p@ss/w?rd\"\n").unwrap();
        let settings = format!(
            "[databases]\nshop = host=127.0.0.1 port={server_port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
         listen_port = {port}\nunix_socket_dir =\nauth_type = scram-sha-256\nauth_file = users\n\
         pool_mode = transaction\ndefault_pool_size = {pool_size}\nserver_round_robin = 1\n\
         server_reset_query_always = 1\nserver_login_retry = 1\n"
        );
        fs::write(dir.path().join("pgbouncer.ini"), settings).unwrap();
        let mut command = as_owner_of(dir.path(), "/usr/sbin/pgbouncer");
        command.arg("pgbouncer.ini");
        let process = Process::start(command, &dir.path().join("pgbouncer.log"));
        process.logs("process up");
        Self {
            port,
            process,
            _dir: dir,
        }
    }
}

fn as_owner_of(dir: &Path, program: impl AsRef<Path>) -> Command {
    let (mut command, owner) = (Command::new(program.as_ref()), dir.metadata().unwrap());
    command.current_dir(dir).uid(owner.uid()).gid(owner.gid());
    command
}

fn program(name: &str, dir: &Path) -> Command {
    as_owner_of(
        dir,
        Path::new(&env::var("POSTGRES_BIN").expect("scripts/test --all sets POSTGRES_BIN"))
            .join(name),
    )
}

#[track_caller]
pub fn succeeds(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

/// Ends the service's connections, if the server answers. A reply that they wait for is lost.
pub fn end_backends(port: u16) {
    let end = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'idemtoken'";
    let place = format!("host=127.0.0.1 port={port} user=postgres connect_timeout=5");
    program("psql", Path::new("/"))
        .args(["-X", &place, "-c", end])
        .output()
        .unwrap();
}
