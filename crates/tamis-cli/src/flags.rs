//! The command line.

use std::io::Read;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::output::Format;

const EXAMPLES: &str = "\
Examples:
  tamis demo
  tamis -e \"SELECT count(*) FROM 'trades.csv'\"
  tamis -w /data/warehouse -f daily.sql --hivevar bizdate=20240818 --report job.html
  tamis check ddl/*.sql daily.sql --hivevar bizdate=20240818
  TAMIS_PASSWORD=secret tamis -w /data/warehouse serve --read-only
  tamis completions bash > ~/.local/share/bash-completion/completions/tamis

With no -e or -f, tamis runs the script on stdin, or opens a shell on a terminal.";

/// A SQL warehouse engine in which a join costs what its keys cost.
#[derive(Debug, Parser)]
#[command(name = "tamis", version, after_help = EXAMPLES)]
pub struct Flags {
    #[command(subcommand)]
    pub command: Option<Command>,

    /// The warehouse: a directory, which is made on first write, or a postgresql:// URL
    #[arg(
        short,
        long,
        value_name = "DIR|URL",
        env = "TAMIS_WAREHOUSE",
        hide_env_values = true,
        default_value = "warehouse",
        global = true
    )]
    pub warehouse: PathBuf,

    /// Run these statements. May be repeated, and mixed with -f
    #[arg(short, long, value_name = "SQL", allow_hyphen_values = true)]
    execute: Vec<String>,

    /// Run the statements in this file
    #[arg(short, long, value_name = "FILE")]
    file: Vec<PathBuf>,

    /// Run all the statements as one transaction, so that they commit together or not at all
    #[arg(long)]
    pub single_transaction: bool,

    /// How to print rows [default: table on a terminal, tsv in a pipe]
    #[arg(long)]
    pub format: Option<Format>,

    /// Change a setting, as SET does
    #[arg(long, visible_alias = "hiveconf", value_name = "KEY=VALUE", value_parser = pair, global = true)]
    pub set: Vec<(String, String)>,

    /// Give ${NAME} a value
    #[arg(short = 'd', long, alias = "define", value_name = "NAME=VALUE", value_parser = pair, global = true)]
    pub hivevar: Vec<(String, String)>,

    /// Append a line of JSON to this file for each statement
    #[arg(long, value_name = "FILE")]
    pub job_log: Option<PathBuf>,

    /// Write a report of this run, as one page of HTML
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,

    /// How many threads to use [default: one for each core]
    #[arg(long, value_name = "N", global = true)]
    threads: Option<NonZeroUsize>,

    /// How much memory to use, such as 512MiB or 4G [default: half of the machine's]
    #[arg(long, value_name = "SIZE", value_parser = size, global = true)]
    memory_limit: Option<u64>,

    /// Share the work with these workers. $TAMIS_CLUSTER_TOKEN must hold their token
    #[arg(long, value_name = "HOST:PORT,...", env = "TAMIS_WORKERS", value_delimiter = ',')]
    workers: Vec<String>,

    /// Call workers over TLS, and trust the certificates in this PEM file
    #[arg(long, value_name = "FILE", env = "TAMIS_TLS_CA", global = true)]
    tls_ca: Option<PathBuf>,
}

/// A subcommand.
#[derive(Debug, Subcommand)]
pub enum Command {
    /// Make a billing history, and look up a day's trades in it with and without a filter
    Demo {
        /// Rows of history
        #[arg(long, value_name = "N", default_value_t = 5_000_000)]
        #[arg(value_parser = clap::value_parser!(u64).range(1_000..=1_000_000_000))]
        rows: u64,
    },
    /// List the statements of scripts that Tamis would refuse, and run none
    Check {
        /// Each is checked against the warehouse, and what the earlier ones define
        #[arg(value_name = "FILE", required = true)]
        files: Vec<PathBuf>,
    },
    /// Make an empty warehouse whose catalog is in PostgreSQL, for many machines to share
    Init(NewWarehouse),
    /// Move a warehouse, with its history and grants, to PostgreSQL or back to a directory
    Move {
        /// The warehouse's directory or URL. It refuses every statement afterwards
        #[arg(value_name = "FROM")]
        from: PathBuf,
        /// A postgresql://user@host:port/database URL, or a directory
        #[arg(value_name = "TO", required_unless_present = "undo")]
        to: Option<PathBuf>,
        /// With a URL, where its files go: s3://bucket/prefix, or a directory that all machines mount
        #[arg(long, value_name = "LOCATION")]
        data: Option<String>,
        /// Open FROM again, as it was when it was moved
        #[arg(long, conflicts_with_all = ["to", "data"])]
        undo: bool,
    },
    /// Make a warehouse from a backup
    Restore {
        /// The prefix or the directory that BACKUP TO wrote
        #[arg(value_name = "BACKUP")]
        backup: String,
        #[command(flatten)]
        to: NewWarehouse,
    },
    /// Run tasks for coordinators that have the token in $TAMIS_CLUSTER_TOKEN
    Worker(crate::worker::Flags),
    /// Serve PostgreSQL clients that have the password in $TAMIS_PASSWORD
    Serve(crate::serve::Flags),
    /// Make a job log into one page of HTML
    Report {
        /// A file that --job-log wrote
        #[arg(value_name = "JOBLOG")]
        log: PathBuf,
        /// The page to write
        #[arg(short, long, value_name = "FILE")]
        output: PathBuf,
    },
    /// Print the script that lets a shell complete these flags
    Completions { shell: clap_complete::Shell },
}

/// Where a warehouse is to be made.
#[derive(Debug, clap::Args)]
pub struct NewWarehouse {
    /// A postgresql://user@host:port/database URL, or a directory. $PGPASSWORD holds the password
    #[arg(value_name = "WAREHOUSE")]
    pub place: PathBuf,
    /// With a URL, where its files go: s3://bucket/prefix, or a directory that all machines mount
    #[arg(long, value_name = "LOCATION")]
    pub data: Option<String>,
}

/// Where some statements come from: `-e`, `-f` or stdin.
pub enum Script {
    Inline(String),
    File(PathBuf),
    Stdin,
}

impl Flags {
    /// The flags, and the scripts in the order given. Exits with status 2 if they are wrong.
    pub fn read(arguments: Vec<std::ffi::OsString>) -> (Self, Vec<Script>) {
        let matches = Self::command().get_matches_from(arguments);
        let flags = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        let places = |name| matches.indices_of(name).into_iter().flatten();
        let inline = places("execute").zip(flags.execute.iter().cloned().map(Script::Inline));
        let files = places("file").zip(flags.file.iter().cloned().map(Script::File));
        let mut scripts: Vec<_> = inline.chain(files).collect();
        scripts.sort_by_key(|(place, _)| *place);

        let given = |name: &&str| {
            matches.value_source(name) == Some(clap::parser::ValueSource::CommandLine)
        };
        let for_scripts = ["execute", "file", "format", "report", "single_transaction"];
        let for_sessions = ["warehouse", "set", "hivevar"];
        let for_jobs = ["job_log", "workers"];
        let is_server = matches!(flags.command, Some(Command::Serve(_)));
        let has_session = is_server || matches!(flags.command, Some(Command::Check { .. }));
        let mut unfit = for_scripts
            .into_iter()
            .chain(for_sessions.into_iter().filter(|_| !has_session))
            .chain(for_jobs.into_iter().filter(|_| !is_server));
        if let Some((name, command)) = unfit.find(given).zip(matches.subcommand_name()) {
            let message = format!("--{} does not apply to {command}", name.replace('_', "-"));
            Self::command().error(clap::error::ErrorKind::ArgumentConflict, message).exit();
        }
        (flags, scripts.into_iter().map(|(_, script)| script).collect())
    }

    pub fn options(&self) -> tamis::Options {
        let mut options = tamis::Options::default();
        options.threads = self.threads;
        options.memory_limit = self.memory_limit;
        options.dry_run = matches!(self.command, Some(Command::Check { .. }));
        options.log_plans = self.job_log.is_some() || self.report.is_some();
        if let Some(Command::Serve(server)) = &self.command {
            options.read_only = server.read_only;
            options.roots = Some(server.root.clone());
            options.cache_footers = true;
        }
        if matches!(self.command, None | Some(Command::Serve(_))) {
            options.workers =
                self.workers.iter().filter(|worker| !worker.trim().is_empty()).cloned().collect();
        }
        options.access.token = std::env::var("TAMIS_CLUSTER_TOKEN").unwrap_or_default();
        options.access.tls_ca.clone_from(&self.tls_ca);
        options
    }
}

impl Script {
    pub fn read(&self) -> Result<String, String> {
        let (name, bytes) = match self {
            Self::Inline(text) => return Ok(text.clone()),
            Self::File(path) => (path.display().to_string(), std::fs::read(path)),
            Self::Stdin => ("stdin".into(), std::io::stdin().lock().bytes().collect()),
        };
        // This follows a byte-order mark, such as Notepad and PowerShell write.
        match encoding_rs::UTF_8
            .decode(&bytes.map_err(|cause| format!("cannot read {name}: {cause}"))?)
        {
            (text, _, false) => Ok(text.into_owned()),
            (text, ..) => {
                let line = text.lines().position(|line| line.contains(char::REPLACEMENT_CHARACTER));
                Err(format!(
                    "{name}:{}: this is not UTF-8 text; save the script as UTF-8",
                    line.unwrap_or(0) + 1
                ))
            }
        }
    }

    /// What an error calls it. `None` for one line, which needs no pointing out.
    pub fn name(&self, text: &str) -> Option<String> {
        match self {
            Self::File(path) => Some(path.display().to_string()),
            _ if !text.trim().contains('\n') => None,
            Self::Stdin => Some("stdin".into()),
            Self::Inline(_) => Some("-e".into()),
        }
    }
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) =
        text.split_once('=').ok_or("it needs an = between the name and the value")?;
    Ok((key.trim().into(), value.into()))
}

/// Units are powers of 1024, however they are spelt, as they are for Java and Spark.
fn size(text: &str) -> Result<u64, &'static str> {
    let wrong = "it must be a number and a unit, such as 512MiB or 4G";
    let number = text.trim_end_matches(char::is_alphabetic);
    let power = match text[number.len()..].to_lowercase().as_str() {
        "" | "b" => 0,
        "k" | "kb" | "kib" => 1,
        "m" | "mb" | "mib" => 2,
        "g" | "gb" | "gib" => 3,
        "t" | "tb" | "tib" => 4,
        _ => return Err(wrong),
    };
    Ok((number.trim().parse::<f64>().map_err(|_| wrong)? * 1024f64.powi(power)) as u64)
}
