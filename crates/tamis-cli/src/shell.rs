//! Reads statements from a terminal.

use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;

use crate::output::say;
use crate::runner::Runner;
use crate::signals::INTERRUPTED;
use crate::stop::Stop;

pub fn run(runner: &mut Runner) -> Result<(), Stop> {
    let broken = |cause: ReadlineError| Stop::Failed(format!("cannot read the terminal: {cause}"));
    let mut editor = DefaultEditor::new().map_err(broken)?;
    say(concat!(
        "Tamis ",
        env!("CARGO_PKG_VERSION"),
        ". End a statement with a semicolon. Ctrl-D leaves."
    ));
    let mut script = String::new();
    loop {
        match editor.readline(if script.is_empty() { "tamis> " } else { "     > " }) {
            Ok(line)
                if script.is_empty()
                    && ["exit", "quit"].contains(&line.trim_end_matches([';', ' '])) =>
            {
                return Ok(());
            }
            Ok(line) => script += &(line + "\n"),
            Err(ReadlineError::Interrupted) => script.clear(),
            Err(ReadlineError::Eof) => return Ok(()),
            Err(cause) => return Err(broken(cause)),
        }
        if tamis::is_complete(&script) {
            editor.add_history_entry(script.trim()).map_err(broken)?;
            match tamis::split(&std::mem::take(&mut script))
                .iter()
                .try_for_each(|one| runner.run(one, None))
            {
                Err(Stop::Failed(message)) => say(&format!("error: {message}")),
                Err(Stop::Signal(INTERRUPTED)) => say("cancelled"),
                outcome => outcome?,
            }
            runner.signals.forget_interrupt();
        }
    }
}
