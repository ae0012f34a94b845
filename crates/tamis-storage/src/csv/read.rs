//! The second pass: turns stretches of a surveyed file into batches.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, StringViewBuilder};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use csv::StringRecord;
use tamis_model::{ColumnType, Error, Result, convert};

use super::{CsvFile, is_blank, reader};
use crate::file::CountedFile;
use crate::{Batches, Part, ReadCounts, ReadRequest};

pub fn read(
    csv: Arc<CsvFile>,
    part: Part,
    request: ReadRequest,
    counts: &Arc<ReadCounts>,
) -> Result<Batches> {
    let file = CountedFile::open(&csv.location, counts)?;
    Ok(Box::new(part.stretches(csv.stretches.len() - 1).map(move |index| {
        let range = csv.stretches[index]..csv.stretches[index + 1];
        read_stretch(&csv, &file, range, &request)
            .map_err(|e| e.within(csv.location.shown.display()))
    })))
}

fn read_stretch(
    csv: &CsvFile,
    file: &CountedFile,
    range: Range<u64>,
    request: &ReadRequest,
) -> Result<RecordBatch> {
    let changed = |cause: &dyn std::fmt::Display| {
        Error::invalid(format!("it changed while being read: {cause}"))
    };
    let tests: Vec<_> = request.tests.iter().filter(|test| test.is_wanted()).collect();
    let mut texts = BTreeMap::new();
    for &position in request.columns.iter().chain(tests.iter().flat_map(|test| test.columns())) {
        let name = request.schema.field(position).name();
        let field = csv.names.iter().position(|own| own == name).ok_or_else(|| changed(name))?;
        texts.insert(position, (field, StringViewBuilder::new()));
    }

    let bytes = file.read(range).map_err(|cause| changed(&cause))?;
    let mut rows = reader(csv.separator, &*bytes);
    let (mut row, mut count) = (StringRecord::new(), 0);
    while rows.read_record(&mut row).map_err(|cause| changed(&cause))? {
        if !is_blank(row.as_byte_record()) {
            count += 1;
            for (field, column) in texts.values_mut() {
                column.append_option(row.get(*field).and_then(|text| csv.value(text)));
            }
        }
    }
    file.counts.rows_settled.fetch_add(count as u64, Relaxed);

    let mut columns = BTreeMap::new();
    for (position, (_, mut texts)) in texts {
        let field = request.schema.field(position);
        let to = ColumnType::holding(field.data_type()).unwrap_or(ColumnType::String);
        let texts: ArrayRef = Arc::new(texts.finish());
        columns.insert(position, convert::fit(&texts, to, &format!("column {}", field.name()))?);
    }
    let pick = |positions: &[usize]| {
        positions.iter().map(|at| Arc::clone(&columns[at])).collect::<Vec<_>>()
    };
    let mut kept = BooleanBuffer::new_set(count);
    for test in tests {
        kept = &kept & &test.keep(&pick(test.columns()))?;
    }
    let batch = request.batch(pick(&request.columns), count)?;
    Ok(filter_record_batch(&batch, &BooleanArray::new(kept, None))?)
}
