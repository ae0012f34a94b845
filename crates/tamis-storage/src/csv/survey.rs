//! The first pass over a file.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use csv::{ByteRecord, StringRecord};
use tamis_model::{Error, Result};

use super::infer::Observed;
use super::{CsvOptions, ValueKind, header, is_blank, reader};
use crate::file::CountedFile;
use crate::{BATCH_ROWS, Location, ReadCounts};

/// How much of the file's start may hold the title and the header.
const HEAD_BYTES: u64 = 1 << 20;
const STRETCH_BYTES: u64 = 4 << 20;
/// How a spreadsheet's row of totals begins.
const TOTALS: [&str; 5] = ["total", "totals", "grand total", "合计", "总计"];

#[derive(Debug)]
pub struct CsvFile {
    pub(crate) location: Location,
    pub(super) options: CsvOptions,
    pub(super) separator: u8,
    /// Whether a space follows every separator, as in `a, b`.
    is_spaced: bool,
    /// The offset of each stretch of rows, and then the end of the last.
    pub(super) stretches: Vec<u64>,
    /// In lower case. A column with no name is called `_c0`, `_c1` and so on, by position.
    pub names: Vec<String>,
    pub kinds: Vec<ValueKind>,
    pub rows: u64,
    /// Where the file may not have been read as its writer meant.
    pub warnings: Vec<String>,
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
        file.seek(SeekFrom::Start(head.len() as u64)).map_err(&unreadable)?;
        let rest = location.bytes - head.len() as u64;
        counts.bytes.fetch_add(rest, Relaxed);

        let mut survey = Self {
            location: location.clone(),
            options: options.clone(),
            separator: opening.separator,
            is_spaced: false,
            stretches: Vec::new(),
            names: Vec::new(),
            kinds: Vec::new(),
            rows: 0,
            warnings: Vec::new(),
        };
        let (above, body) = head.split_at(opening.start as usize);
        let lines_above = memchr::memchr_iter(b'\n', above).count() as u64;
        let columns = survey.check_rows(body.chain(file.take(rest)), opening.start, lines_above);
        survey.settle_columns(columns.map_err(named)?);
        if opening.has_title {
            survey.warnings.push(format!(
                "the header was taken to be the row that starts with {}, and what is above \
                 it to be a title; give (skip_lines => n) to say otherwise",
                survey.names[0]
            ));
        }
        Ok(survey)
    }

    /// A field's value, or `None` for NULL.
    pub(super) fn value<'a>(&self, field: &'a str) -> Option<&'a str> {
        let field = if self.is_spaced { field.strip_prefix(' ').unwrap_or(field) } else { field };
        (!field.is_empty() && self.options.null_text.as_deref() != Some(field)).then_some(field)
    }

    /// `body` is the file from `start` on. Leaves the first row's fields in `names`.
    fn check_rows(
        &mut self,
        body: impl Read,
        start: u64,
        lines_above: u64,
    ) -> Result<Vec<Observed>> {
        // The parser ends an unclosed quote silently at the end of the file, having swallowed
        // every row after it. A row of our own at the end shows whether that happened.
        const LAST_ROW: &[u8] = b"\n\0end";
        let mut rows = reader(self.separator, body.chain(LAST_ROW));
        let (mut row, mut columns, mut totals) = (ByteRecord::new(), Vec::new(), None);
        while rows.read_byte_record(&mut row).map_err(|cause| Error::invalid(cause.to_string()))? {
            let (offset, line) = row.position().map_or((0, 0), |at| (at.byte(), at.line()));
            let (offset, line) = (start + offset, lines_above + line);
            let refuse = |why: &str| Error::invalid(format!("line {line}: {why}"));
            if start + rows.position().byte() > self.location.bytes + 1 {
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
            let is_first = columns.is_empty();
            if is_first {
                self.names = fields.iter().map(String::from).collect();
                self.is_spaced =
                    fields.len() > 1 && fields.iter().skip(1).all(|name| name.starts_with(' '));
                columns.resize_with(fields.len(), Observed::default);
            }
            if !is_first || self.options.no_header {
                self.check_width(&fields).map_err(|why| refuse(&why))?;
                for (column, field) in columns.iter_mut().zip(&fields) {
                    self.value(field).into_iter().for_each(|text| column.add(text, line));
                }
                totals =
                    TOTALS.iter().any(|word| fields[0].eq_ignore_ascii_case(word)).then_some(line);
                let is_full = |first: &u64| offset - first > STRETCH_BYTES;
                if self.rows.is_multiple_of(BATCH_ROWS as u64)
                    || self.stretches.last().is_some_and(is_full)
                {
                    self.stretches.push(offset);
                }
                self.rows += 1;
            }
            row = fields.into_byte_record();
        }
        self.stretches.push(self.location.bytes);
        self.warnings.extend(totals.map(|line| {
            format!(
                "line {line} looks like a row of totals, and is read as data; \
                 remove it, or leave it out with WHERE"
            )
        }));
        Ok(columns)
    }

    fn check_width(&self, row: &StringRecord) -> Result<(), String> {
        let (found, expected) = (row.len(), self.names.len());
        if found >= expected && row.iter().skip(expected).all(str::is_empty) {
            return Ok(());
        }
        Err(format!(
            "{found} fields where the first row has {expected}, with {:?} as the separator; \
             correct the row, or give (separator => '...') or (skip_lines => n)",
            char::from(self.separator)
        ))
    }

    fn settle_columns(&mut self, mut columns: Vec<Observed>) {
        // A separator at the end of every line does not make a column.
        while self.names.last().is_some_and(|name| name.trim().is_empty())
            && columns.last().is_some_and(Observed::is_empty)
        {
            self.names.pop();
            columns.pop();
        }
        // A data frame's index is saved as a first column with no name.
        if !self.options.no_header && self.names.iter().skip(1).any(|name| name.trim().is_empty()) {
            let warning = "the header has empty names; if it has two rows, give (skip_lines => 1)";
            self.warnings.push(warning.into());
        }
        for (at, (name, column)) in self.names.iter_mut().zip(&columns).enumerate() {
            *name = match name.trim() {
                own if own.is_empty() || self.options.no_header => format!("_c{at}"),
                own => own.to_lowercase(),
            };
            self.warnings.extend(column.spoiler().map(|(line, text)| {
                format!(
                    "column {name} is read as text, because of '{text}' on line {line}; \
                     if that means NULL, give (null_text => '{text}')"
                )
            }));
        }
        self.kinds = columns.iter().map(Observed::kind).collect();
    }
}
