//! The command line.

use std::{path::PathBuf, process::ExitCode};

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
    /// Validate the settings and the store; fails where the service would refuse to serve
    Check,
    /// Succeed if the service on server.listen is ready
    Healthcheck,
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

fn main() -> ExitCode {
    let cli = Cli::parse();
    let settings = || settings::load(cli.config.as_deref());
    let outcome = match &cli.command {
        None => settings().and_then(commands::serve),
        Some(Command::Check) => settings().and_then(|settings| commands::check(&settings)),
        Some(Command::Healthcheck) => {
            settings().and_then(|settings| commands::healthcheck(&settings))
        }
        Some(Command::Schema) => commands::schema(),
        Some(Command::Migrate { to, to_config }) => {
            settings().and_then(|settings| commands::migrate(settings, to, to_config.as_deref()))
        }
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("idemtoken: {error:#}");
            ExitCode::FAILURE
        }
    }
}
