//! The first pass over a file.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use csv::{ByteRecord, StringRecord};
use tamis_model::{Error, Result};

use super::{CsvOptions, ValueKind, header, is_blank, reader};
use crate::file::CountedFile;
use crate::{BATCH_ROWS, Location, ReadCounts};

/// How much of the file's start may hold the title and the header.
const HEAD_BYTES: u64 = 1 << 20;
const STRETCH_BYTES: u64 = 4 << 20;

#[derive(Debug)]
pub struct CsvFile {
    pub(super) location: Location,
    pub(super) options: CsvOptions,
    pub(super) separator: u8,
    /// The offset of each stretch of rows, and then the end of the last.
    pub(super) stretches: Vec<u64>,
    /// In lower case. A column with no name is called `_c0`, `_c1` and so on, by position.
    pub names: Vec<String>,
    pub kinds: Vec<ValueKind>,
    pub rows: u64,
    /// Lines above the header that were taken for a title.
    pub title_lines: usize,
}

impl CsvFile {
    pub fn survey(
        location: Location,
        options: &CsvOptions,
        counts: &Arc<ReadCounts>,
    ) -> Result<Self> {
        let unreadable = Error::io("read", &location.shown);
        let head = CountedFile::open(&location, counts)?.read(0..location.bytes.min(HEAD_BYTES));
        let head = head.map_err(&unreadable)?;
        let named = |error: Error| error.within(location.shown.display());
        if head.starts_with(b"\xff\xfe") || head.starts_with(b"\xfe\xff") {
            return Err(named(Error::invalid("it is UTF-16; save it as UTF-8")));
        }
        let opening = header::find(&head, options).map_err(named)?;
        let mut file = File::open(&location.path).map_err(&unreadable)?;
        file.seek(SeekFrom::Start(opening.start)).map_err(&unreadable)?;
        counts.bytes.fetch_add(location.bytes - opening.start, Relaxed);

        let mut survey = Self {
            location: location.clone(),
            options: options.clone(),
            separator: opening.separator,
            stretches: Vec::new(),
            names: Vec::new(),
            kinds: Vec::new(),
            rows: 0,
            title_lines: opening.title_lines,
        };
        let lines_above = memchr::memchr_iter(b'\n', &head[..opening.start as usize]).count();
        survey.check_rows(file, opening.start, lines_above as u64).map_err(named)?;
        Ok(survey)
    }

    fn check_rows(&mut self, file: File, start: u64, lines_above: u64) -> Result<()> {
        // The parser ends an unclosed quote silently at the end of the file, having swallowed
        // every row after it. A row of our own at the end shows whether that happened.
        const LAST_ROW: &[u8] = b"\n\0end";
        let mut rows =
            reader(self.separator, file.take(self.location.bytes - start).chain(LAST_ROW));
        let (mut row, mut rows_in_stretch) = (ByteRecord::new(), 0);
        while rows.read_byte_record(&mut row).map_err(|cause| Error::invalid(cause.to_string()))? {
            let (offset, line) = row.position().map_or((0, 0), |at| (at.byte(), at.line()));
            let refuse = |why: &str| Error::invalid(format!("line {}: {why}", lines_above + line));
            if rows.position().byte() > self.location.bytes - start + 1 {
                if row.as_slice() != &LAST_ROW[1..] {
                    return Err(refuse("a quote opens here and is never closed"));
                }
                break;
            }
            if is_blank(&row) {
                continue;
            }
            let fields = StringRecord::from_byte_record(row)
                .map_err(|_| refuse("this is not UTF-8 text; save the file as UTF-8"))?;
            let is_first = self.names.is_empty();
            if is_first {
                self.name_columns(&fields);
            }
            if !is_first || self.options.no_header {
                self.observe(&fields).map_err(|why| refuse(&why))?;
                let is_full = |first: &u64| start + offset - first > STRETCH_BYTES;
                if self.stretches.last().is_none_or(is_full) || rows_in_stretch == BATCH_ROWS {
                    self.stretches.push(start + offset);
                    rows_in_stretch = 0;
                }
                rows_in_stretch += 1;
            }
            row = fields.into_byte_record();
        }
        self.stretches.push(self.location.bytes);
        Ok(())
    }

    fn name_columns(&mut self, first_row: &StringRecord) {
        let name = |(at, field): (usize, &str)| match field.trim() {
            name if name.is_empty() || self.options.no_header => format!("_c{at}"),
            name => name.to_lowercase(),
        };
        self.names = first_row.iter().enumerate().map(name).collect();
        self.kinds = vec![ValueKind::Unknown; self.names.len()];
    }

    fn observe(&mut self, row: &StringRecord) -> Result<(), String> {
        let (found, expected) = (row.len(), self.names.len());
        if found < expected || row.iter().skip(expected).any(|extra| !extra.is_empty()) {
            return Err(format!(
                "{found} fields where the first row has {expected}, with {:?} as the separator; \
                 correct the row, or give (separator => '...') or (skip_lines => n)",
                char::from(self.separator)
            ));
        }
        for (kind, field) in self.kinds.iter_mut().zip(row) {
            if let Some(text) = self.options.value(field) {
                kind.observe(text);
            }
        }
        self.rows += 1;
        Ok(())
    }
}
