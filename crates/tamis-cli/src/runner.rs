//! Runs one statement for the user: its rows, its warnings and its log.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::PathBuf;

use tamis::{ErrorKind, Session, Statement, StatementKind};

use crate::flags::Flags;
use crate::log_file::LogFile;
use crate::output::{self, Format, say};
use crate::progress::Bar;
use crate::signals::Signals;
use crate::stop::Stop;
use crate::{place, report, summary};

/// A session, and where its rows, logs and report go.
pub struct Runner {
    pub session: Session,
    pub format: Format,
    pub shows_timing: bool,
    job_log: Option<LogFile>,
    /// Where the report goes, and the jobs so far.
    report: Option<(PathBuf, Vec<serde_json::Value>)>,
    pub signals: Signals,
}

/// A session as the flags describe it.
pub fn open(flags: &Flags) -> Result<Session, Stop> {
    let wrong = |error: tamis::Error| Stop::WrongFlag(error.to_string());
    let mut session =
        Session::open(&flags.warehouse, flags.options()).map_err(|error| match error.kind() {
            tamis::ErrorKind::Unavailable => Stop::Failed(error.to_string()),
            _ => wrong(error),
        })?;
    for (key, value) in &flags.set {
        if let Some(notice) = session.set(key, value).map_err(wrong)? {
            say(&format!("warning: {notice}"));
        }
    }
    flags.hivevar.iter().for_each(|(name, value)| session.define(name, value));
    Ok(session)
}

impl Runner {
    pub fn new(flags: &Flags) -> Result<Self, Stop> {
        let by_default = if io::stdout().is_terminal() { Format::Table } else { Format::Tsv };
        let runner = Self {
            session: open(flags)?,
            format: flags.format.unwrap_or(by_default),
            shows_timing: io::stderr().is_terminal(),
            job_log: flags.job_log.as_deref().map(LogFile::open).transpose()?,
            report: flags.report.clone().map(|path| (path, Vec::new())),
            signals: Signals::default(),
        };
        // A wrong path is found before any statement runs.
        runner.write_report().map(|()| runner)
    }

    pub fn write_report(&self) -> Result<(), Stop> {
        self.report.as_ref().map_or(Ok(()), |(path, jobs)| report::write(jobs, path))
    }

    /// Until this is called, a signal just ends the process.
    pub fn watch_signals(&mut self) -> Result<(), Stop> {
        self.signals = Signals::watch(self.session.watcher())?;
        Ok(())
    }

    /// `script` is what an error calls the script that the statement is in.
    pub fn run(&mut self, statement: &Statement, script: Option<&str>) -> Result<(), Stop> {
        self.signals.received().map_or(Ok(()), |status| Err(Stop::Signal(status)))?;
        let bar = Bar::start(self.session.watcher());
        let outcome = self.print_rows(statement, &bar).map_err(|stop| {
            match (stop, self.signals.received()) {
                (Stop::Statement(error), Some(status)) if error.kind() == ErrorKind::Cancelled => {
                    Stop::Signal(status)
                }
                (Stop::Statement(error), _) => {
                    Stop::Failed(place::explain(&error, statement, script))
                }
                (other, _) => other,
            }
        });
        drop(bar);
        let Some(job) = self.session.last_job() else {
            return outcome;
        };
        job.warnings.iter().for_each(|warning| say(&format!("warning: {warning}")));
        if let Some(line) = summary::of(&job).filter(|_| outcome.is_ok() && self.shows_timing) {
            say(&line);
        }
        self.job_log.iter().for_each(|file| file.append(&job));
        self.report.iter_mut().for_each(|(_, jobs)| jobs.extend(serde_json::to_value(&*job)));
        outcome
    }

    fn print_rows(&mut self, statement: &Statement, bar: &Bar) -> Result<(), Stop> {
        let rows = self.session.execute(statement)?;
        let Some(schema) = rows.schema() else {
            return Ok(());
        };
        let mut out = BufWriter::with_capacity(1 << 16, bar.clearing(io::stdout().lock()));
        let is_lines =
            matches!(rows.kind(), StatementKind::Explain | StatementKind::ShowCreateTable);
        let format = if is_lines && matches!(self.format, Format::Table | Format::Vertical) {
            Format::Lines
        } else {
            self.format
        };
        output::print(format, &schema, rows, &mut out)?;
        Ok(out.flush()?)
    }
}
