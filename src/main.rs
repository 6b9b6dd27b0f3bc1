//! The command line.

use std::{env, fs, path::PathBuf, process::ExitCode};

use clap::{Parser, Subcommand};
use idemtoken::{commands, settings};

/// Takes about a tenth off a call's CPU time, against glibc's.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Lets any backend run an operation once. With no command, it serves.
#[derive(Parser)]
#[command(version, after_help = SETTINGS_HELP)]
struct Cli {
    /// A TOML file with the settings that differ from the defaults
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Look at the settings and the store, and change nothing; fails where calls would be refused
    Check,
    /// Succeed if the service on server.listen is ready
    Healthcheck,
    /// End a pause of keys without first_sent_at, and accept that a lost one is granted again; also replaces damaged metadata
    Resume {
        /// Say that the store's last restart, switchover or first install lost no record, so that older keys are new again; if it did, they can be granted twice
        #[arg(long)]
        nothing_was_lost: bool,
    },
    /// Print the SQL that makes or upgrades the schema in PostgreSQL
    Schema,
    /// Copy every record, live token and open grant from store.url to another store
    Migrate {
        /// The store to copy to, in any form that store.url takes
        #[arg(long, value_name = "URL")]
        to: String,
        /// A TOML file with the target's own settings, such as store.password_file or store.ca_file
        #[arg(long, value_name = "FILE")]
        to_config: Option<PathBuf>,
        /// Upgrade a source that is in the format of an earlier release, which can then no longer use it
        #[arg(long)]
        upgrade_source: bool,
    },
}

const SETTINGS_HELP: &str = "\
Settings come from the defaults, then --config, then IDEMTOKEN__SECTION__KEY:
  IDEMTOKEN__SERVER__LISTEN=127.0.0.1:8080

The store is one of these:
  IDEMTOKEN__STORE__URL=sqlite:idemtoken.db
  IDEMTOKEN__STORE__URL=redis://HOST:6379    or redis+sentinel://HOSTS/MASTER, or redis+cluster://HOSTS
  IDEMTOKEN__STORE__URL=postgres://USER@HOST/DATABASE

Beyond loopback it needs API keys. Callers send one as `Authorization: Bearer KEY`:
  IDEMTOKEN__AUTH__CLIENTS__SHOP__KEY=...    at least 16 characters
  IDEMTOKEN__AUTH__CLIENTS__SHOP__ROLE=full    or issuer, or admin for /console

config/default.toml lists every setting. A running service documents its API at /docs.";

/// An image's HEALTHCHECK and `docker exec` do not get the container's arguments, so this reads them from the first process.
fn config_of_the_container() -> Option<PathBuf> {
    env::var_os("IDEMTOKEN_CONTAINER")?;
    let command_line = fs::read_to_string("/proc/1/cmdline").ok()?;
    // An init may come first.
    let words = command_line
        .split_terminator('\0')
        .skip_while(|word| !word.ends_with("idemtoken"));
    Cli::try_parse_from(words).ok()?.config
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let settings = || settings::load(cli.config.as_deref());
    let of_the_service = || {
        settings::load(
            cli.config
                .clone()
                .or_else(config_of_the_container)
                .as_deref(),
        )
    };
    let outcome = match &cli.command {
        None => settings().and_then(commands::serve),
        Some(Command::Check) => settings().and_then(commands::check),
        Some(Command::Healthcheck) => {
            of_the_service().and_then(|settings| commands::healthcheck(&settings))
        }
        Some(Command::Resume { nothing_was_lost }) => {
            of_the_service().and_then(|settings| commands::resume(settings, *nothing_was_lost))
        }
        Some(Command::Schema) => commands::schema(),
        Some(Command::Migrate {
            to,
            to_config,
            upgrade_source,
        }) => settings().and_then(|settings| {
            commands::migrate(settings, to, to_config.as_deref(), *upgrade_source)
        }),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("idemtoken: {error:#}");
            ExitCode::FAILURE
        }
    }
}
