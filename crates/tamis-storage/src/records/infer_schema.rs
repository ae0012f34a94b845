//! The first pass over a file.

use std::collections::HashMap;
use std::io::{BufReader, Read};

use std::sync::Arc;

use tamis_model::{Error, Result};

use super::bad_rows::BadRows;
use super::infer_type::ColumnProfile;
use super::normalize::Spelling;
use super::plain_copy::{self, PlainFile};
use super::record_file::{Framing, RecordFile, folded};
use super::{BYTE_ORDER_MARK, FileFormat, FileOptions, check_csv, guards, header, json};
use crate::file::OpenFile;
use crate::{FileMeta, ReadMetrics};

/// How much of the file's start may hold the title and the header.
const HEAD_BYTES: u64 = 1 << 20;

const MAX_JSON_NAMES: usize = 4096;

impl RecordFile {
    pub fn infer_schema(
        original: FileMeta,
        options: &FileOptions,
        metrics: &Arc<ReadMetrics>,
    ) -> Result<Self> {
        let shown = original.shown.clone();
        let unreadable = shown.io_error("read");
        let named = |error: Error| error.within(&shown);
        let PlainFile { meta, copy, original, options } = plain_copy::open(original, options)?;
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
            let found = header::find(&head, &options).map_err(named)?;
            (
                Framing::Csv { separator: found.separator, is_spaced: false },
                found.start,
                found.has_title,
            )
        };
        let rest = file.stream(head.len() as u64..meta.bytes);

        let mut records = Self {
            bad_rows: Arc::new(BadRows::new(&meta, options.bad_rows.is_some())),
            rows_end: meta.bytes,
            meta,
            _copy: copy,
            original,
            options,
            framing,
            chunk_offsets: Vec::new(),
            skipped: Vec::new(),
            names: Vec::new(),
            kinds: Vec::new(),
            spellings: Vec::new(),
            loading: Vec::new(),
            rows: 0,
            warnings: Vec::new(),
        };
        let body = head[start as usize..].chain(rest);
        let columns = match framing {
            Framing::Csv { separator, .. } => {
                check_csv::check(&mut records, body, start, separator)
            }
            Framing::Json { is_lines } => records.check_objects(body, start, is_lines),
        };
        records.chunk_offsets.push(records.rows_end);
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
                    folded(guards::unguarded(name, true).into()).into()
                };
            }
        }
        for (name, column) in self.names.iter().zip(&columns) {
            let anomalies =
                column.anomalies(self.options.purpose, |row| self.bad_rows.line_of(row));
            self.warnings
                .extend(anomalies.into_iter().map(|anomaly| format!("column {name} {anomaly}")));
        }
        self.kinds = columns.iter().map(ColumnProfile::kind).collect();
        let has_semicolons = matches!(self.framing, Framing::Csv { separator: b';', .. });
        self.spellings = columns
            .into_iter()
            .map(|column| Spelling { has_semicolons, ..column.spelling })
            .collect();
        if self.options.format == FileFormat::Workbook {
            self.spellings.iter_mut().for_each(|spelling| spelling.amounts.trust_points());
        }
    }
}
