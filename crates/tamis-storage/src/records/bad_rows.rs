//! Rows that cannot be read: the error for the first, or a list of them all.

use std::io::{BufRead, BufReader, Read, Write};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};
use tamis_model::{Error, Result};

use super::encode::as_text_cell;
use crate::FileMeta;
use crate::file::{OpenFile, Stream};

/// The most bad rows to list. More suggest a wrong option, and their list would be as large as the
/// file.
const MAX_BAD_ROWS: usize = 100_000;

/// Its offsets, and what is wrong with it.
type BadRow = (Range<u64>, String);

/// What is done with the rows of one file that cannot be read.
#[derive(Debug, Serialize, Deserialize)]
pub struct BadRows {
    meta: FileMeta,
    /// `None` if a bad row is an error.
    #[serde(skip)]
    listed: Option<Mutex<Vec<BadRow>>>,
}

/// Goes forward through a file, counting lines.
struct LineCounter {
    file: BufReader<Stream>,
    offset: u64,
    line: u64,
}

impl LineCounter {
    /// The line on which a row starts, and its text.
    fn row(&mut self, row: &Range<u64>) -> std::io::Result<(u64, String)> {
        let count = |bytes: &[u8]| memchr::memchr_iter(b'\n', bytes).count() as u64;
        let mut before = (&mut self.file).take(row.start.saturating_sub(self.offset));
        while let passed @ [_, ..] = before.fill_buf()? {
            let length = passed.len();
            self.line += count(passed);
            before.consume(length);
        }
        let mut bytes = Vec::new();
        (&mut self.file).take(row.end - row.start).read_to_end(&mut bytes)?;
        // A row's offsets take in the blank lines above it.
        let text = String::from_utf8_lossy(&bytes);
        let text = text.trim_start_matches(['\r', '\n']);
        self.line += count(&bytes);
        self.offset = row.end;
        Ok((self.line - count(text.as_bytes()), text.trim_end_matches(['\r', '\n']).into()))
    }
}

impl BadRows {
    pub(super) fn new(meta: &FileMeta, are_listed: bool) -> Self {
        Self { meta: meta.clone(), listed: are_listed.then(Mutex::default) }
    }

    fn lines(&self) -> std::io::Result<LineCounter> {
        let file = OpenFile::open(&self.meta, &Arc::default()).map_err(std::io::Error::other)?;
        Ok(LineCounter {
            file: BufReader::new(Arc::new(file).stream(0..self.meta.bytes)),
            offset: 0,
            line: 1,
        })
    }

    fn listed(&self) -> Option<MutexGuard<'_, Vec<BadRow>>> {
        Some(self.listed.as_ref()?.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub(super) fn are_listed(&self) -> bool {
        self.listed.is_some()
    }

    pub(super) fn line_of(&self, row: &Range<u64>) -> u64 {
        self.lines().and_then(|mut lines| lines.row(row)).map_or(0, |(line, _)| line)
    }

    pub(super) fn error(&self, row: &Range<u64>, why: &str) -> Error {
        Error::invalid(format!("line {}: {why}", self.line_of(row)))
    }

    /// Lists a row, or fails if that is not allowed.
    pub(super) fn add(&self, row: Range<u64>, why: String) -> Result<()> {
        let mut listed = self.listed().ok_or_else(|| self.error(&row, &why))?;
        if listed.len() == MAX_BAD_ROWS {
            return Err(self.error(
                &row,
                &format!("{why}; over {MAX_BAD_ROWS} rows are bad, so nothing is loaded"),
            ));
        }
        listed.push((row, why));
        Ok(())
    }
}

/// Writes the bad rows of these files as CSV, in order. Gives their count.
pub fn write_bad_rows<'a>(
    files: impl IntoIterator<Item = &'a BadRows>,
    to: impl Write,
) -> std::io::Result<usize> {
    let mut out = csv::Writer::from_writer(to);
    let mut count = 0;
    out.write_record(["file", "line", "reason", "row"])?;
    for file in files {
        let mut rows = file.listed().map(|row| row.clone()).unwrap_or_default();
        let mut lines = file.lines()?;
        rows.sort_by_key(|(row, _)| row.start);
        count += rows.len();
        for (row, why) in rows {
            let (line, text) = lines.row(&row)?;
            let cells = [file.meta.shown.to_string(), line.to_string(), why, text];
            out.write_record(cells.iter().map(|cell| as_text_cell(cell).into_owned()))?;
        }
    }
    out.flush().map(|()| count)
}
