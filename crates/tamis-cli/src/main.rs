//! The `tamis` command. Rows go to stdout, and everything else to stderr.

mod demo;
mod flags;
mod log_file;
mod output;
mod place;
mod progress;
mod report;
mod runner;
mod serve;
mod shell;
mod signals;
mod stop;
mod summary;
mod tls;
mod worker;

use std::io::{IsTerminal, Write};
use std::process::ExitCode;

use clap::CommandFactory;
use flags::{Command, Flags, Script};
use log_file::LogFile;
use runner::Runner;
use stop::Stop;

// A scan allocates a buffer for every page, and the system's allocator returns each to the kernel.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// What a shell reports for a command that a closed pipe ended.
const CLOSED_PIPE: u8 = 141;

fn main() -> ExitCode {
    // A panic on a worker thread comes back as an error that says what was being done.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if std::thread::current().name() == Some("main")
            || std::env::var_os("RUST_BACKTRACE").is_some()
        {
            report(panic);
        }
    }));

    let _fail_points = fail::has_failpoints().then(fail::FailScenario::setup);
    let (flags, scripts) = Flags::read();
    match run(&flags, scripts) {
        Ok(()) => ExitCode::SUCCESS,
        Err(Stop::ClosedPipe) => ExitCode::from(CLOSED_PIPE),
        Err(Stop::Signal(status)) => {
            output::say("error: stopped by a signal; the statement that was running was cancelled");
            ExitCode::from(status)
        }
        Err(Stop::Failed(message)) => {
            output::say(&format!("error: {message}"));
            ExitCode::FAILURE
        }
        Err(Stop::Statement(error)) => {
            output::say(&format!("error: {error}"));
            ExitCode::FAILURE
        }
        Err(Stop::WrongFlag(message)) => {
            output::say(&format!("error: {message}"));
            ExitCode::from(2)
        }
    }
}

fn run(flags: &Flags, scripts: Vec<Script>) -> Result<(), Stop> {
    match &flags.command {
        Some(Command::Demo { rows }) => return demo::run(*rows, flags.options()),
        Some(Command::Worker(worker_flags)) => return worker::run(worker_flags, flags.options()),
        Some(Command::Serve(serve_flags)) => {
            let job_log = flags.job_log.as_deref().map(LogFile::open).transpose()?;
            return serve::run(serve_flags, runner::open(flags)?, job_log);
        }
        Some(Command::Report { log, output }) => return report::run(log, output),
        Some(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Flags::command(), "tamis", &mut script);
            return Ok(std::io::stdout().write_all(&script)?);
        }
        None => {}
    }
    let mut runner = Runner::new(flags)?;
    let outcome = run_scripts(&mut runner, scripts);
    // The statements may have committed, so they must not look as if they failed.
    if let Err(Stop::Failed(message) | Stop::WrongFlag(message)) = runner.write_report() {
        output::say(&format!("warning: {message}"));
    }
    outcome
}

fn run_scripts(runner: &mut Runner, mut scripts: Vec<Script>) -> Result<(), Stop> {
    if scripts.is_empty() && std::io::stdin().is_terminal() {
        runner.watch_signals()?;
        return shell::run(runner);
    }
    if scripts.is_empty() {
        scripts.push(Script::Stdin);
    }
    // Every script is read first, so that a wrong path does not leave a job half done.
    let texts =
        scripts.iter().map(Script::read).collect::<Result<Vec<_>, _>>().map_err(Stop::Failed)?;
    runner.watch_signals()?;
    let statements = scripts.iter().zip(&texts).flat_map(|(script, text)| {
        tamis::split(text).into_iter().map(move |statement| (script.name(text), statement))
    });
    let mut statements = statements.peekable();
    while let Some((script, statement)) = statements.next() {
        match runner.run(&statement, script.as_deref()) {
            // The reader has what it wanted, and nothing is left undone.
            Err(Stop::ClosedPipe) if statements.peek().is_none() => {}
            outcome => outcome?,
        }
    }
    Ok(())
}
