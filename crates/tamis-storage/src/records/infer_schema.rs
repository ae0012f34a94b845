//! The first pass over a file.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io::{BufReader, Read};
use std::ops::Range;
use std::sync::Arc;

use csv::{ByteRecord, StringRecord};
use encoding_rs::UTF_8;
use tamis_model::{Column, Error, Result};
use tempfile::TempPath;

use super::bad_rows::BadRows;
use super::infer_type::ColumnProfile;
use super::normalize::DateOrder;
use super::{
    BYTE_ORDER_MARK, FileFormat, FileOptions, Purpose, ValueKind, header, is_blank, json, reader,
};
use crate::file::OpenFile;
use crate::{BATCH_ROWS, FileMeta, ReadMetrics, store};

/// How much of the file's start may hold the title and the header.
const HEAD_BYTES: u64 = 1 << 20;
const CHUNK_BYTES: u64 = 4 << 20;
const MAX_JSON_NAMES: usize = 4096;
/// How a spreadsheet's row of totals begins.
const TOTALS: [&str; 5] = ["total", "totals", "grand total", "合计", "总计"];

/// How a file's bytes are divided into records.
#[derive(Clone, Copy, Debug)]
pub(super) enum Framing {
    /// `is_spaced` says that a space follows every separator, as in `a, b`.
    Csv {
        separator: u8,
        is_spaced: bool,
    },
    Json {
        is_lines: bool,
    },
}

/// A CSV or JSON file after the first pass, when its columns and row boundaries are known.
#[derive(Debug)]
pub struct RecordFile {
    pub(crate) meta: FileMeta,
    /// A file on S3, or in another encoding, is read from a copy.
    _copy: Option<TempPath>,
    pub(super) options: FileOptions,
    purpose: Purpose,
    pub(super) framing: Framing,
    /// The offset of each chunk of rows, and then the end of the last.
    pub(super) chunk_offsets: Vec<u64>,
    /// Where each row that the first pass found bad ends.
    pub(super) skipped: Vec<u64>,
    pub bad_rows: Arc<BadRows>,
    /// In lower case. A column with no name is called `_c0`, `_c1` and so on, by position.
    pub names: Vec<String>,
    pub kinds: Vec<ValueKind>,
    pub(super) date_orders: Vec<DateOrder>,
    /// If it is being loaded: each of the table's columns, and its position in the file.
    pub loading: Vec<(Column, Option<usize>)>,
    pub rows: u64,
    /// Where the file may not have been read as its writer meant.
    pub warnings: Vec<String>,
}

/// A name as columns are matched by it.
pub(super) fn folded(name: Cow<'_, str>) -> Cow<'_, str> {
    if name.contains(char::is_uppercase) || name.trim().len() < name.len() {
        name.trim().to_lowercase().into()
    } else {
        name
    }
}

/// The file itself, or a copy of one that is on S3 or in another encoding.
fn local_copy_in_utf8(
    meta: FileMeta,
    options: &FileOptions,
) -> Result<(FileMeta, Option<TempPath>)> {
    if options.encoding == UTF_8 && !store::of(&meta.uri).is_remote() {
        return Ok((meta, None));
    }
    let bytes = Arc::new(OpenFile::open(&meta, &Arc::default())?).stream(0..meta.bytes);
    let mut decoder = encoding_rs_io::DecodeReaderBytesBuilder::new();
    let mut text: Box<dyn Read> = if options.encoding == UTF_8 {
        Box::new(bytes)
    } else {
        Box::new(decoder.encoding(Some(options.encoding)).bom_override(true).build(bytes))
    };
    let failed = meta.shown.io_error("copy");
    let mut copy = tempfile::NamedTempFile::new().map_err(&failed)?;
    let bytes = std::io::copy(&mut text, &mut copy).map_err(&failed)?;
    let here = FileMeta { shown: meta.shown.clone(), ..FileMeta::plain(copy.path().into(), bytes) };
    Ok((here, Some(copy.into_temp_path())))
}

impl RecordFile {
    pub fn infer_schema(
        original: FileMeta,
        options: &FileOptions,
        purpose: Purpose,
        metrics: &Arc<ReadMetrics>,
    ) -> Result<Self> {
        let shown = original.shown.clone();
        let unreadable = shown.io_error("read");
        let named = |error: Error| error.within(&shown);
        let (meta, copy) = local_copy_in_utf8(original, options)?;
        let file = Arc::new(OpenFile::open(&meta, metrics)?);
        let head = file.read(0..meta.bytes.min(HEAD_BYTES));
        let head = head.map_err(&unreadable)?;
        if head.starts_with(b"\xff\xfe") || head.starts_with(b"\xfe\xff") {
            return Err(named(Error::invalid(
                "it is UTF-16; give (encoding => 'UTF-16'), or save it as UTF-8",
            )));
        }
        let (framing, start, has_title) = if options.format == FileFormat::Json {
            let body = head.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&head);
            (
                Framing::Json { is_lines: json::is_lines(body) },
                (head.len() - body.len()) as u64,
                false,
            )
        } else {
            let found = header::find(&head, options).map_err(named)?;
            (
                Framing::Csv { separator: found.separator, is_spaced: false },
                found.start,
                found.has_title,
            )
        };
        let rest = file.stream(head.len() as u64..meta.bytes);

        let mut records = Self {
            bad_rows: Arc::new(BadRows::new(&meta, options.bad_rows.is_some())),
            meta,
            _copy: copy,
            options: options.clone(),
            purpose,
            framing,
            chunk_offsets: Vec::new(),
            skipped: Vec::new(),
            names: Vec::new(),
            kinds: Vec::new(),
            date_orders: Vec::new(),
            loading: Vec::new(),
            rows: 0,
            warnings: Vec::new(),
        };
        let body = head[start as usize..].chain(rest);
        let columns = match framing {
            Framing::Csv { separator, .. } => records.check_rows(body, start, separator),
            Framing::Json { is_lines } => records.check_objects(body, start, is_lines),
        };
        records.chunk_offsets.push(records.meta.bytes);
        records.settle_columns(columns.map_err(named)?);
        if has_title {
            records.warnings.push(format!(
                "the header was taken to be the row that starts with {}, and what is above \
                 it to be a title; give (skip_lines => n) to say otherwise",
                records.names[0]
            ));
        }
        Ok(records)
    }

    /// A field's value, or `None` for NULL.
    pub(super) fn value<'a>(&self, field: &'a str) -> Option<&'a str> {
        let is_spaced = matches!(self.framing, Framing::Csv { is_spaced: true, .. });
        let field = if is_spaced { field.strip_prefix(' ').unwrap_or(field) } else { field };
        (self.options.null_text.as_deref().unwrap_or_default() != field).then_some(field)
    }

    fn count_row(&mut self, offset: u64) {
        let is_full = |first: &u64| offset - first > CHUNK_BYTES;
        if self.rows.is_multiple_of(BATCH_ROWS as u64)
            || self.chunk_offsets.last().is_some_and(is_full)
        {
            self.chunk_offsets.push(offset);
        }
        self.rows += 1;
    }

    fn skip(&mut self, row: Range<u64>, why: String) -> Result<()> {
        self.skipped.push(row.end);
        self.bad_rows.add(row, why)
    }

    /// Refuses bytes that are not text in the file's encoding.
    fn check_text(&self, bytes: &[u8]) -> Result<(), String> {
        let name = self.options.encoding.name();
        match str::from_utf8(bytes) {
            Ok(text)
                if self.options.encoding == UTF_8
                    || !text.contains(char::REPLACEMENT_CHARACTER) =>
            {
                Ok(())
            }
            _ => Err(format!(
                "this is not {name} text; give its encoding, as in (encoding => 'GBK'), or save the file as UTF-8"
            )),
        }
    }

    /// `body` is the file from `start` on. Leaves the first row's fields in `names`.
    fn check_rows(
        &mut self,
        body: impl Read,
        start: u64,
        separator: u8,
    ) -> Result<Vec<ColumnProfile>> {
        // The parser ends an unclosed quote silently at the end of the file, having swallowed
        // every row after it. A row of our own at the end shows whether that happened.
        const LAST_ROW: &[u8] = b"\n\0end";
        let mut rows = reader(separator, body.chain(LAST_ROW));
        let mut row = ByteRecord::new();
        let mut columns = Vec::new();
        let mut totals = None;
        while rows
            .read_byte_record(&mut row)
            .map_err(|cause| Error::invalid(cause.to_string()).with_source(cause))?
        {
            let end = start + rows.position().byte();
            let range = start + row.position().map_or(0, |position| position.byte())
                ..end.min(self.meta.bytes);
            if end > self.meta.bytes + 1 {
                if row.as_slice() != &LAST_ROW[1..] {
                    return Err(self
                        .bad_rows
                        .error(&range, "a quote opens here and is never closed"));
                }
                break;
            }
            if is_blank(&row) {
                continue;
            }
            let is_text = self.check_text(row.as_slice());
            let is_first = columns.is_empty();
            let fields = StringRecord::from_byte_record_lossy(row);
            if is_first {
                is_text.clone().map_err(|why| self.bad_rows.error(&range, &why))?;
                self.names = fields.iter().map(String::from).collect();
                let is_spaced =
                    fields.len() > 1 && fields.iter().skip(1).all(|name| name.starts_with(' '));
                self.framing = Framing::Csv { separator, is_spaced };
                columns.resize_with(fields.len(), ColumnProfile::default);
            }
            if !is_first || self.options.no_header {
                match is_text.and_then(|()| self.check_row(&fields, separator)) {
                    Err(why) => self.skip(range, why)?,
                    Ok(()) => {
                        for (column, field) in columns.iter_mut().zip(&fields) {
                            self.value(field)
                                .into_iter()
                                .for_each(|text| column.add(text, &range, &self.options));
                        }
                        self.count_row(range.start);
                        totals = TOTALS
                            .iter()
                            .any(|word| fields[0].eq_ignore_ascii_case(word))
                            .then_some(range);
                    }
                }
            }
            row = fields.into_byte_record();
        }
        match totals {
            Some(row) if self.purpose == Purpose::Load => {
                self.skipped.insert(self.skipped.partition_point(|&end| end < row.end), row.end);
                self.bad_rows.add(row, "this looks like a row of totals; remove it, or give (bad_rows => 'file.csv')".into())?;
            }
            Some(row) => self.warnings.push(format!(
                "line {} looks like a row of totals, and is read as data; remove it, or leave it out with WHERE",
                self.bad_rows.line_of(&row)
            )),
            None => {}
        }
        Ok(columns)
    }

    fn check_row(&self, row: &StringRecord, separator: u8) -> Result<(), String> {
        let found = row.len();
        let expected = self.names.len();
        if found < expected || row.iter().skip(expected).any(|field| !field.is_empty()) {
            return Err(format!(
                "{found} fields where the first row has {expected}, with {:?} as the separator; \
                 correct the row, or give (separator => '...') or (skip_lines => n)",
                char::from(separator)
            ));
        }
        if expected > 1 && !self.options.no_header && row.iter().eq(&self.names) {
            Err("this repeats the header; remove it or, if there is no header, give (header => false)".into())
        } else {
            Ok(())
        }
    }

    fn check_objects(
        &mut self,
        body: impl Read,
        start: u64,
        is_lines: bool,
    ) -> Result<Vec<ColumnProfile>> {
        // With each column, the end of the last row that had it.
        let mut columns = Vec::<(ColumnProfile, u64)>::new();
        let mut positions = HashMap::new();
        let is_whole = json::objects(
            BufReader::with_capacity(1 << 16, body),
            start,
            is_lines,
            |row, object| {
                if let Err(why) = self.check_text(object) {
                    return self.skip(row, why);
                }
                let members = match tamis_model::json::strict_members(
                    str::from_utf8(object).unwrap_or_default(),
                ) {
                    Ok(members) => members,
                    Err(cause) => {
                        // Its place would be within the one object.
                        let place = format!(" at line {} column {}", cause.line(), cause.column());
                        let cause = cause.to_string().replace(&place, "");
                        return self.skip(row, format!("this is not a JSON object: {cause}"));
                    }
                };
                for (name, value) in members {
                    let name = folded(name);
                    if !positions.contains_key(&*name) {
                        positions.insert(name.to_string(), columns.len());
                        self.names.push(name.to_string());
                        columns.push(Default::default());
                    }
                    if columns.len() > MAX_JSON_NAMES {
                        return Err(self.bad_rows.error(
                            &row,
                            &format!("the objects have over {MAX_JSON_NAMES} different names"),
                        ));
                    }
                    let (column, last) = &mut columns[positions[&*name]];
                    if std::mem::replace(last, row.end) == row.end {
                        return self.skip(row, format!("the name {name} appears twice"));
                    }
                    column.add_json(value, &row, &self.options);
                }
                self.count_row(row.start);
                Ok(())
            },
        )?;
        if is_whole {
            Ok(columns.into_iter().map(|(column, _)| column).collect())
        } else {
            Err(Error::invalid("its array is never closed, so it may have been cut short"))
        }
    }

    fn settle_columns(&mut self, mut columns: Vec<ColumnProfile>) {
        if let Framing::Csv { .. } = self.framing {
            // A separator at the end of every line does not make a column.
            while self.names.last().is_some_and(|name| name.trim().is_empty())
                && columns.last().is_some_and(ColumnProfile::is_empty)
            {
                self.names.pop();
                columns.pop();
            }
            // A data frame's index is saved as a first column with no name.
            if !self.options.no_header
                && self.names.iter().skip(1).any(|name| name.trim().is_empty())
            {
                let warning =
                    "the header has empty names; if it has two rows, give (skip_lines => 1)";
                self.warnings.push(warning.into());
            }
            for (position, name) in self.names.iter_mut().enumerate() {
                let is_nameless = name.trim().is_empty() || self.options.no_header;
                *name = if is_nameless {
                    format!("_c{position}")
                } else {
                    folded(name.as_str().into()).into()
                };
            }
        }
        for (name, column) in self.names.iter().zip(&columns) {
            let anomalies = column.anomalies(self.purpose, |row| self.bad_rows.line_of(row));
            self.warnings
                .extend(anomalies.into_iter().map(|anomaly| format!("column {name} {anomaly}")));
        }
        self.kinds = columns.iter().map(ColumnProfile::kind).collect();
        self.date_orders = columns.iter().map(|column| column.date_order).collect();
    }
}
