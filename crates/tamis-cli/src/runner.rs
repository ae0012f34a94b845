//! Runs one statement for the user: its rows, its warnings and its log.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};

use tamis::{ErrorKind, Session, Statement};

use crate::flags::Flags;
use crate::output::{self, Format, say};
use crate::progress::Bar;
use crate::signals::Signals;
use crate::stop::Stop;
use crate::{place, summary};

pub struct Runner {
    session: Session,
    format: Format,
    job_log: Option<File>,
    pub signals: Signals,
}

impl Runner {
    pub fn new(flags: &Flags) -> Result<Self, Stop> {
        let wrong = |error: tamis::Error| Stop::WrongFlag(error.to_string());
        let mut session = Session::open(&flags.warehouse, flags.options()).map_err(wrong)?;
        for (key, value) in &flags.set {
            if let Some(notice) = session.set(key, value).map_err(wrong)? {
                say(&format!("warning: {notice}"));
            }
        }
        flags.hivevar.iter().for_each(|(name, value)| session.define(name, value));
        let job_log = flags.job_log.as_ref().map(|path| {
            let file = File::options().append(true).create(true).open(path);
            file.map_err(|cause| Stop::Failed(format!("cannot open {}: {cause}", path.display())))
        });
        let by_default = if io::stdout().is_terminal() { Format::Table } else { Format::Tsv };
        Ok(Self {
            session,
            format: flags.format.unwrap_or(by_default),
            job_log: job_log.transpose()?,
            signals: Signals::default(),
        })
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
        if let Some(line) =
            summary::of(job).filter(|_| outcome.is_ok() && io::stderr().is_terminal())
        {
            say(&line);
        }
        if let Some(file) = &mut self.job_log {
            // One write, so that the lines of processes that share a log do not mix.
            let line = serde_json::to_string(job).map_err(io::Error::from);
            if let Err(cause) = line.and_then(|line| file.write_all((line + "\n").as_bytes())) {
                // The statement may have committed, so it must not look as if it failed.
                say(&format!("warning: cannot write the job log: {cause}"));
            }
        }
        outcome
    }

    fn print_rows(&mut self, statement: &Statement, bar: &Bar) -> Result<(), Stop> {
        let rows = self.session.execute(statement)?;
        let Some(schema) = rows.schema() else {
            return Ok(());
        };
        let mut out = BufWriter::with_capacity(1 << 16, bar.clearing(io::stdout().lock()));
        let is_lines =
            ["explain", "show"].iter().zip(["plan", "createtab_stmt"]).any(|(verb, column)| {
                statement
                    .text()
                    .get(..verb.len())
                    .is_some_and(|word| word.eq_ignore_ascii_case(verb))
                    && schema.index_of(column).is_ok()
            });
        let format =
            if is_lines && self.format == Format::Table { Format::Lines } else { self.format };
        output::print(format, &schema, rows, &mut out)?;
        Ok(out.flush()?)
    }
}
