//! The second pass: turns chunks of a file into batches.

use std::collections::{BTreeMap, HashMap};
use std::io::Read;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, RecordBatch, StringViewArray, StringViewBuilder,
};
use arrow::compute::{filter, nullif};
use csv::ByteRecord;
use tamis_model::{
    BoxedError, Column, ColumnType, Error, ErrorKind, Result, ScalarType, convert, json,
};

use super::record_file::{Framing, folded};
use super::{RecordFile, is_blank, normalize, reader};
use crate::file::OpenFile;
use crate::{BatchIterator, ReadRequest, Split};

pub(crate) fn read(
    records: Arc<RecordFile>,
    file: Arc<OpenFile>,
    split: Split,
    request: ReadRequest,
) -> BatchIterator {
    Box::new(split.chunks(records.chunk_offsets.len() - 1).map(move |index| {
        let range = records.chunk_offsets[index]..records.chunk_offsets[index + 1];
        read_chunk(&records, &file, range, &request).map_err(|e| e.within(&records.meta.shown))
    }))
}

/// One wanted column, while its text is gathered and converted to its type.
struct ProjectedColumn {
    column: Column,
    /// Its position in the file. JSON may lack it altogether.
    field: Option<usize>,
    texts: StringViewBuilder,
}

fn changed(cause: impl Into<BoxedError>) -> Error {
    Error::wrap(ErrorKind::Invalid, "it changed while being read", cause)
}

fn read_chunk(
    records: &RecordFile,
    file: &OpenFile,
    range: Range<u64>,
    request: &ReadRequest,
) -> Result<RecordBatch> {
    let wanted = |position: usize| {
        let (column, field) = records.loading.get(position).cloned().unwrap_or_else(|| {
            let field = request.schema.field(position);
            let to = ColumnType::holding(field.data_type()).unwrap_or(ScalarType::String.into());
            (
                Column::new(field.name().clone(), to),
                records.names.iter().position(|name| name == field.name()),
            )
        });
        (position, ProjectedColumn { column, field, texts: StringViewBuilder::new() })
    };
    let mut wanted: BTreeMap<_, _> = request.columns_read().into_iter().map(wanted).collect();
    let rows =
        split(records, &file.read(range.clone()).map_err(changed)?, range.start, &mut wanted)?;
    file.metrics.rows_settled.fetch_add(rows.len() as u64, Relaxed);

    // The reason for each bad row, by its position in the chunk.
    let mut bad = BTreeMap::new();
    let mut columns = BTreeMap::new();
    for (position, mut column) in wanted {
        let texts = column.texts.finish();
        let mut refuse = |row: usize, why: String| {
            bad.entry(row).or_insert_with(|| format!("column {}: {why}", column.column.name));
        };
        columns.insert(position, convert_column(records, &column, texts, &mut refuse)?);
    }
    let good: BooleanArray = (0..rows.len()).map(|row| Some(!bad.contains_key(&row))).collect();
    let count = rows.len() - bad.len();
    bad.into_iter().try_for_each(|(row, why)| records.bad_rows.add(rows[row].clone(), why))?;
    request.narrow(count, |position, kept| {
        let all = filter(&columns[&position], &good)?;
        Ok(kept.map_or(Ok(Arc::clone(&all)), |kept| {
            filter(&all, &BooleanArray::new(kept.clone(), None))
        })?)
    })
}

/// Adds the fields of each row to their columns, and gives the rows' offsets.
fn split(
    records: &RecordFile,
    bytes: &[u8],
    start: u64,
    wanted: &mut BTreeMap<usize, ProjectedColumn>,
) -> Result<Vec<Range<u64>>> {
    let mut rows = Vec::new();
    let is_skipped = |row: &Range<u64>| records.skipped.binary_search(&row.end).is_ok();
    match records.framing {
        Framing::Csv { separator, .. } => {
            // The parser would take a U+FEFF that starts its first read for a byte order mark, and drop it.
            let (first, rest) = bytes.split_at(bytes.len().min(1));
            let mut reader = reader(separator, &records.options, first.chain(rest));
            let mut row = ByteRecord::new();
            while reader.read_byte_record(&mut row).map_err(changed)? {
                let range = start + row.position().map_or(0, |position| position.byte())
                    ..start + reader.position().byte();
                if !is_blank(&row) && !is_skipped(&range) {
                    rows.push(range);
                    for column in wanted.values_mut() {
                        let text =
                            column.field.and_then(|field| row.get(field)).map(str::from_utf8);
                        let is_text = column.column.column_type.is_text();
                        let found = text.transpose().map_err(changed)?.zip(column.field);
                        column.texts.append_option(found.and_then(|(text, field)| {
                            records.unguarded_value(text, field, is_text)
                        }));
                    }
                }
            }
        }
        Framing::Json { is_lines } => {
            super::json::objects(bytes, start, is_lines, |range, object| {
                if !is_skipped(&range) {
                    rows.push(range);
                    let members = json::strict_members(str::from_utf8(object).map_err(changed)?)
                        .map_err(changed)?;
                    let members: HashMap<_, _> =
                        members.into_iter().map(|(name, value)| (folded(name), value)).collect();
                    for column in wanted.values_mut() {
                        column.texts.append_option(
                            column.field.and_then(|field| {
                                json::plain(members.get(&*records.names[field])?)
                            }),
                        );
                    }
                }
                Ok(())
            })?;
        }
    }
    Ok(rows)
}

/// A value that does not fit is refused, and is NULL.
fn convert_column(
    records: &RecordFile,
    wanted: &ProjectedColumn,
    mut texts: StringViewArray,
    refuse: &mut dyn FnMut(usize, String),
) -> Result<ArrayRef> {
    let to = &wanted.column.column_type;
    if !to.is_text() && to.scalar() != Some(ScalarType::Binary) {
        let spelling =
            wanted.field.map(|field| records.spellings[field].clone()).unwrap_or_default();
        let plain = texts.iter().enumerate().map(|(row, text)| {
            let plain = normalize::plain(
                text?,
                to.scalar().unwrap_or(ScalarType::String),
                &spelling,
                &records.options,
            );
            plain.map_err(|why| refuse(row, why)).ok()?
        });
        texts = plain.collect();
    }
    let zone = records.options.zone;
    let fit = |texts: &StringViewArray| match to.scalar() {
        Some(to) => convert::fit_in(&(Arc::new(texts.clone()) as ArrayRef), to, zone),
        None => json::read_with(&texts.iter().collect::<Vec<_>>(), to, &|texts, to| {
            let check = |text| {
                normalize::check_decimals(text, to, &records.options).map_err(Error::invalid)
            };
            texts.as_string_view().iter().flatten().try_for_each(check)?;
            convert::fit_in(texts, to, zone)
        }),
    };
    let converted = fit(&texts).or_else(|_| {
        // A binary search finds the few values that do not fit, without converting each alone.
        let mut pending = Vec::from_iter(Some(0..texts.len()));
        let mut is_bad = vec![false; texts.len()];
        while let Some(rows) = pending.pop() {
            match fit(&texts.slice(rows.start, rows.len())) {
                Ok(_) => {}
                Err(_) if rows.len() > 1 => pending.extend([
                    rows.start + rows.len() / 2..rows.end,
                    rows.start..rows.start + rows.len() / 2,
                ]),
                Err(error) => {
                    let why = error.message;
                    let help = if to.is_text() {
                        ""
                    } else {
                        "; correct it or, if it means NULL, give (null_text => '...')"
                    };
                    refuse(rows.start, format!("{why}{help}"));
                    is_bad[rows.start] = true;
                    if !records.bad_rows.are_listed() {
                        is_bad[rows.start..].fill(true);
                        break;
                    }
                }
            }
        }
        fit(&tamis_model::text::to_text(&nullif(&texts, &is_bad.into())?)?)
    })?;
    if wanted.column.is_required {
        (0..texts.len())
            .filter(|&row| texts.is_null(row))
            .for_each(|row| refuse(row, "it is NOT NULL, and has no value".into()));
    }
    Ok(converted)
}
