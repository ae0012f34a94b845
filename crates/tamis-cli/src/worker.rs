//! `tamis worker`.

use std::path::PathBuf;

use tamis::{ErrorKind, Options, Worker, WorkerOptions};

use crate::output::say;
use crate::signals::Waiter;
use crate::stop::Stop;
use crate::tls::TlsFlags;

/// Run tasks for coordinators that have the token in $TAMIS_CLUSTER_TOKEN
#[derive(Debug, clap::Args)]
pub struct Flags {
    /// The address to serve on, such as 0.0.0.0:7070
    #[arg(long, value_name = "ADDR", required_unless_present = "check")]
    listen: Option<String>,

    /// A directory or s3:// prefix that it may read and write. May be repeated. Needed beyond loopback
    #[arg(long, value_name = "DIR")]
    root: Vec<PathBuf>,

    #[command(flatten)]
    tls: TlsFlags,

    /// Do not serve, but exit with 0 if the worker at this address is healthy
    #[arg(long, value_name = "HOST:PORT")]
    #[arg(conflicts_with_all = ["listen", "root", "tls_cert", "allow_plaintext"])]
    check: Option<String>,
}

pub fn run(flags: &Flags, machine: Options) -> Result<(), Stop> {
    let Some(listen) = &flags.listen else {
        return Ok(Worker::check(flags.check.as_deref().unwrap_or_default(), &machine.access)?);
    };
    let mut options = WorkerOptions::default();
    options.threads = machine.threads;
    options.memory_limit = machine.memory_limit;
    options.access = machine.access;
    options.tls = flags.tls.certificate_and_key();
    options.allow_plaintext = flags.tls.allow_plaintext;
    options.roots.clone_from(&flags.root);
    let mut signals = Waiter::new()?;
    let worker = Worker::start(listen, options).map_err(|error| match error.kind() {
        ErrorKind::Invalid => Stop::WrongFlag(error.to_string()),
        _ => error.into(),
    })?;
    say(&format!("worker listening on {}", worker.address()));
    signals.wait();
    Ok(())
}
