//! The `tamis` command. Rows go to stdout, and everything else to stderr.
//!
//! It is a library so that the Python package can give the command too. This crate is internal; the `tamis` crate is the API.

mod allocator;
mod check;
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

use std::ffi::OsString;
use std::io::{IsTerminal, Write};

use clap::CommandFactory;
use tamis::Statement;

use flags::{Command, Flags, Script};
use log_file::LogFile;
use runner::Runner;
use stop::Stop;

/// What a shell reports for a command that a closed pipe ended.
const CLOSED_PIPE: u8 = 141;

/// Runs the command, whose own name comes first in `arguments`, and gives its exit status.
pub fn main(arguments: Vec<OsString>) -> u8 {
    // A panic on a worker thread comes back as an error that says what was being done.
    let (report, main_thread) = (std::panic::take_hook(), std::thread::current().id());
    std::panic::set_hook(Box::new(move |panic| {
        if std::thread::current().id() == main_thread
            || std::env::var_os("RUST_BACKTRACE").is_some()
        {
            report(panic);
        }
    }));

    let _fail_points = fail::has_failpoints().then(fail::FailScenario::setup);
    let (flags, scripts) = Flags::read(arguments);
    allocator::suit(flags.options().memory_limit);
    let outcome = run(&flags, scripts);
    // Python does not flush it on the way out.
    let _ = std::io::stdout().flush();
    match outcome {
        Ok(()) => 0,
        Err(Stop::ClosedPipe) => CLOSED_PIPE,
        Err(Stop::Signal(status)) => {
            output::say("error: stopped by a signal; the statement that was running was cancelled");
            status
        }
        Err(Stop::Failed(message)) => {
            output::say(&format!("error: {message}"));
            1
        }
        Err(Stop::Statement(error)) => {
            output::say(&format!("error: {error}"));
            1
        }
        Err(Stop::WrongFlag(message)) => {
            output::say(&format!("error: {message}"));
            2
        }
    }
}

fn run(flags: &Flags, scripts: Vec<Script>) -> Result<(), Stop> {
    match &flags.command {
        Some(Command::Demo { rows }) => return demo::run(*rows, flags.options()),
        Some(Command::Check { files }) => return check::run(runner::open(flags)?, files),
        Some(Command::Init(to)) => {
            return made(tamis::init(&to.place, to.data.as_deref()).map(|()| Vec::new()));
        }
        Some(Command::Move { from, to: Some(to), data, .. }) => {
            return made(tamis::move_warehouse(from, to, data.as_deref()));
        }
        Some(Command::Move { from, to: None, .. }) => {
            return made(tamis::undo_move(from).map(|()| Vec::new()));
        }
        Some(Command::Restore { backup, to }) => {
            return made(tamis::restore_backup(backup, &to.place, to.data.as_deref()));
        }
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
    let outcome = run_scripts(&mut runner, scripts, flags.single_transaction);
    // The statements may have committed, so they must not look as if they failed.
    if let Err(Stop::Failed(message) | Stop::WrongFlag(message)) = runner.write_report() {
        output::say(&format!("warning: {message}"));
    }
    outcome
}

/// Reports what came of making a warehouse.
fn made(outcome: tamis::Result<Vec<String>>) -> Result<(), Stop> {
    let warnings = outcome.map_err(|error| Stop::Failed(error.to_string()))?;
    warnings.iter().for_each(|warning| output::say(&format!("warning: {warning}")));
    Ok(())
}

fn run_scripts(
    runner: &mut Runner,
    mut scripts: Vec<Script>,
    as_one_transaction: bool,
) -> Result<(), Stop> {
    if scripts.is_empty() && std::io::stdin().is_terminal() {
        if as_one_transaction {
            return Err(Stop::WrongFlag(
                "--single-transaction needs a script; in the shell, write BEGIN".into(),
            ));
        }
        runner.watch_signals()?;
        let outcome = shell::run(runner);
        if runner.session.in_transaction() {
            output::say("warning: the transaction was rolled back, since it had no COMMIT");
        }
        return outcome;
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
    let statements: Vec<_> = statements.collect();
    let outcome = if as_one_transaction {
        run_as_one(runner, &statements)
    } else {
        run_each(runner, &statements)
    };
    match outcome {
        Ok(()) if runner.session.in_transaction() => Err(Stop::Failed(
            "the script ended with no COMMIT, so its transaction was rolled back".into(),
        )),
        Err(Stop::Failed(message)) if runner.session.in_transaction() => {
            Err(Stop::Failed(format!("{message}\nThe transaction was rolled back.")))
        }
        outcome => outcome,
    }
}

/// A statement, after what an error calls the script that it is in.
type ScriptStatement = (Option<String>, Statement);

fn run_each(runner: &mut Runner, statements: &[ScriptStatement]) -> Result<(), Stop> {
    for (position, (script, statement)) in statements.iter().enumerate() {
        match runner.run(statement, script.as_deref()) {
            // The reader has what it wanted, and nothing is left undone.
            Err(Stop::ClosedPipe) if position + 1 == statements.len() => {}
            outcome => outcome?,
        }
    }
    Ok(())
}

fn run_as_one(runner: &mut Runner, statements: &[ScriptStatement]) -> Result<(), Stop> {
    if let Some((script, own)) =
        statements.iter().find(|(_, statement)| statement.starts_or_ends_transaction())
    {
        let place =
            script.as_ref().map(|script| format!("{script}:{}: ", own.line())).unwrap_or_default();
        return Err(Stop::Failed(format!(
            "{place}with --single-transaction, a script cannot begin or end a transaction of its own; leave out one or the other"
        )));
    }
    let run_own = |runner: &mut Runner, sql| {
        tamis::split(sql).iter().try_for_each(|own| runner.run(own, None))
    };
    run_own(runner, "BEGIN")?;
    run_each(runner, statements)?;
    run_own(runner, "COMMIT")
}
