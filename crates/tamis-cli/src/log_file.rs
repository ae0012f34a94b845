//! The file of `--job-log`.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use tamis::JobLog;

use crate::output::say;
use crate::stop::Stop;

/// An open job log, which takes a line of JSON for each statement.
pub struct LogFile(File);

impl LogFile {
    pub fn open(path: &Path) -> Result<Self, Stop> {
        let file = File::options().append(true).create(true).open(path);
        file.map(Self)
            .map_err(|cause| Stop::Failed(format!("cannot open {}: {cause}", path.display())))
    }

    pub fn append(&self, job: &JobLog) {
        // One write, so that the lines of processes that share a log do not mix.
        let line = serde_json::to_string(job).map_err(io::Error::from);
        if let Err(cause) = line.and_then(|line| (&self.0).write_all((line + "\n").as_bytes())) {
            // The statement may have committed, so it must not look as if it failed.
            say(&format!("warning: cannot write the job log: {cause}"));
        }
    }
}
