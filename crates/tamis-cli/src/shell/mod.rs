//! Reads statements and commands from a terminal.

mod editor;

use std::path::PathBuf;

use clap::ValueEnum;
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{CompletionType, Config, Editor};

use self::editor::Helper;
use crate::flags::Script;
use crate::output::{Format, say};
use crate::runner::Runner;
use crate::signals::INTERRUPTED;
use crate::stop::Stop;

const HISTORY_LINES: usize = 5000;
const HELP: &str = "\
End a statement with a semicolon. It may take several lines.

  help             this
  source FILE      run a script
  format NAME      print rows as table, vertical, tsv, csv, json or jsonl
  timing on|off    the line after each statement, with its time and what it read
  exit             leave, as does Ctrl-D

  Tab completes, Up and Ctrl-R bring back history, and Ctrl-C cancels.
  To look around: SHOW TABLES; DESCRIBE t; SHOW FUNCTIONS; DESCRIBE FUNCTION f; SET;";

/// A command's word and what follows it, if the line is one. No statement begins so.
fn command(line: &str) -> Option<(String, &str)> {
    let line = line.trim().trim_end_matches(';');
    let (word, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    let word = word.to_lowercase();
    editor::COMMANDS.contains(&word.as_str()).then_some((word, rest.trim()))
}

/// An empty `TAMIS_HISTORY` keeps none.
fn history_file() -> Option<PathBuf> {
    let chosen = std::env::var_os("TAMIS_HISTORY").map(PathBuf::from);
    let path = chosen.or_else(|| Some(std::env::home_dir()?.join(".tamis_history")));
    path.filter(|path| !path.as_os_str().is_empty())
}

pub fn run(runner: &mut Runner) -> Result<(), Stop> {
    let broken = |cause: ReadlineError| Stop::Failed(format!("cannot read the terminal: {cause}"));
    let config = Config::builder().completion_type(CompletionType::List);
    let config = config.max_history_size(HISTORY_LINES).map_err(broken)?.build();
    let mut editor = Editor::<Helper, FileHistory>::with_config(config).map_err(broken)?;
    let mut history = history_file();
    // There is none at first.
    history.iter().for_each(|path| _ = editor.load_history(path));
    say(concat!("Tamis ", env!("CARGO_PKG_VERSION"), ". Type help for help, and Ctrl-D to leave."));
    loop {
        editor.set_helper(Some(Helper::new(runner.session.fork(), |line| command(line).is_some())));
        let entry = match editor.readline(if runner.session.in_transaction() {
            "tamis*> "
        } else {
            "tamis> "
        }) {
            Ok(entry) => entry,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            Err(cause) => return Err(broken(cause)),
        };
        editor.add_history_entry(entry.trim()).map_err(broken)?;
        if let Some(Err(cause)) = history.as_ref().map(|path| editor.append_history(path)) {
            say(&format!("warning: cannot keep the history: {cause}"));
            history = None;
        }
        let outcome = match command(&entry) {
            Some((word, _)) if word == "exit" || word == "quit" => return Ok(()),
            Some((word, rest)) => obey(runner, &word, rest),
            None => tamis::split(&entry).iter().try_for_each(|one| runner.run(one, None)),
        };
        match outcome {
            Err(Stop::Failed(message)) => say(&format!("error: {message}")),
            Err(Stop::Signal(INTERRUPTED)) => say("cancelled"),
            outcome => outcome?,
        }
        runner.signals.forget_interrupt();
    }
}

fn obey(runner: &mut Runner, word: &str, rest: &str) -> Result<(), Stop> {
    match (word, rest.to_lowercase().as_str(), Format::from_str(rest, true)) {
        ("help", ..) => say(HELP),
        ("timing", switch @ ("on" | "off"), _) => runner.shows_timing = switch == "on",
        ("format", _, Ok(format)) => runner.format = format,
        ("source", name, _) if !name.is_empty() => {
            let path = rest.trim_matches(['\'', '"']);
            let text = Script::File(path.into()).read().map_err(Stop::Failed)?;
            tamis::split(&text).iter().try_for_each(|one| runner.run(one, Some(path)))?;
        }
        _ => {
            let usage = HELP.lines().map(str::trim).find(|line| line.starts_with(word));
            return Err(Stop::Failed(format!("write it as: {}", usage.unwrap_or(word))));
        }
    }
    Ok(())
}
