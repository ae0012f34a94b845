//! The second pass: turns stretches of a surveyed file into batches.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, StringViewBuilder};
use arrow::compute::filter;
use csv::StringRecord;
use tamis_model::{Error, Result, ScalarType, convert};

use super::{CsvFile, is_blank, reader};
use crate::file::CountedFile;
use crate::{Batches, Part, ReadRequest};

pub(crate) fn read(
    csv: Arc<CsvFile>,
    file: Arc<CountedFile>,
    part: Part,
    request: ReadRequest,
) -> Batches {
    Box::new(part.stretches(csv.stretches.len() - 1).map(move |index| {
        let range = csv.stretches[index]..csv.stretches[index + 1];
        read_stretch(&csv, &file, range, &request)
            .map_err(|e| e.within(csv.location.shown.display()))
    }))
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
    let mut texts = BTreeMap::new();
    for position in request.columns_read() {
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

    let finish = |(position, (_, mut texts)): (usize, (_, StringViewBuilder))| {
        (position, Arc::new(texts.finish()) as ArrayRef)
    };
    let texts: BTreeMap<_, _> = texts.into_iter().map(finish).collect();
    request.narrow(count, |position, kept| {
        let (field, all) = (request.schema.field(position), &texts[&position]);
        let to = ScalarType::holding(field.data_type()).unwrap_or(ScalarType::String);
        let few =
            kept.map(|kept| filter(all, &BooleanArray::new(kept.clone(), None))).transpose()?;
        convert::fit_column(
            few.as_ref().unwrap_or(all),
            &to.into(),
            &format!("column {}", field.name()),
        )
    })
}
