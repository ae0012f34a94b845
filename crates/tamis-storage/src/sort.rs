//! Reorders rows that are in memory, moving each wide row only once.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::{SortColumn, SortOptions, concat, take};
use arrow::datatypes::DataType;
use tamis_model::{Result, SortKey, sort_order};

use crate::BATCH_ROWS;

/// One batch of them all, from which rows are much quicker to take than from many. Strings stay
/// where they are. There must be at least one batch.
pub fn joined(batches: Vec<RecordBatch>) -> Result<RecordBatch> {
    let schema = batches[0].schema();
    let mut columns = vec![Vec::new(); schema.fields().len()];
    for batch in batches {
        columns.iter_mut().zip(batch.into_parts().1).for_each(|(parts, column)| parts.push(column));
    }
    // A column's parts are freed before the next is copied.
    let whole = |parts: Vec<ArrayRef>| concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>());
    Ok(RecordBatch::try_new(schema, columns.into_iter().map(whole).collect::<Result<_, _>>()?)?)
}

/// Copies the given rows into a batch that shares no buffer with `batch`.
pub fn gather(batch: &RecordBatch, rows: &UInt32Array) -> Result<RecordBatch> {
    let column = |whole: &ArrayRef| -> Result<ArrayRef> {
        let picked = take(whole, rows, None)?;
        Ok(match picked.data_type() {
            DataType::Utf8View => Arc::new(picked.as_string_view().gc()),
            DataType::BinaryView => Arc::new(picked.as_binary_view().gc()),
            _ => picked,
        })
    };
    let columns = batch.columns().iter().map(column).collect::<Result<_>>()?;
    Ok(RecordBatch::try_new(batch.schema(), columns)?)
}

/// The rows of `batches` in order. There must be at least one batch, and under 2^32 rows.
pub fn sorted(
    batches: Vec<RecordBatch>,
    keys: &[SortKey],
) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
    let all = joined(batches)?;
    let key = |&SortKey { column, descending }| SortColumn {
        values: Arc::clone(all.column(column)),
        options: Some(SortOptions::new(descending, !descending)),
    };
    let order = sort_order(&keys.iter().map(key).collect::<Vec<_>>())?;
    let starts = (0..order.len()).step_by(BATCH_ROWS);
    Ok(starts
        .map(move |start| gather(&all, &order.slice(start, BATCH_ROWS.min(order.len() - start)))))
}
