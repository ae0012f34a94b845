//! Reorders rows that are in memory, moving each wide row only once.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::{SortColumn, SortOptions, concat, interleave, lexsort_to_indices};
use arrow::datatypes::DataType;
use tamis_model::{Result, SortKey};

use crate::BATCH_ROWS;

/// Copies the given (batch, row) pairs into a batch that shares no buffer with `batches`.
pub fn gather(batches: &[RecordBatch], rows: &[(usize, usize)]) -> Result<RecordBatch> {
    let schema = batches[0].schema();
    let column = |at: usize| -> Result<ArrayRef> {
        let parts: Vec<_> = batches.iter().map(|batch| batch.column(at).as_ref()).collect();
        let picked = interleave(&parts, rows)?;
        Ok(match picked.data_type() {
            DataType::Utf8View => Arc::new(picked.as_string_view().gc()),
            DataType::BinaryView => Arc::new(picked.as_binary_view().gc()),
            _ => picked,
        })
    };
    let columns = (0..schema.fields().len()).map(column).collect::<Result<_>>()?;
    Ok(RecordBatch::try_new(schema, columns)?)
}

/// The rows of `batches` in order. There must be at least one batch, and under 2^32 rows.
pub fn sorted(
    batches: Vec<RecordBatch>,
    keys: &[SortKey],
) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
    let whole_column = |&SortKey { column, descending }| {
        let parts: Vec<_> = batches.iter().map(|batch| batch.column(column).as_ref()).collect();
        Ok(SortColumn {
            values: concat(&parts)?,
            options: Some(SortOptions::new(descending, !descending)),
        })
    };
    let columns = keys.iter().map(whole_column).collect::<Result<Vec<_>>>()?;
    let order = lexsort_to_indices(&columns, None)?;
    let places: Vec<(u32, u32)> = (0..)
        .zip(&batches)
        .flat_map(|(at, batch)| (0..batch.num_rows() as u32).map(move |row| (at, row)))
        .collect();
    Ok((0..order.len()).step_by(BATCH_ROWS).map(move |start| {
        let next = &order.values()[start..order.len().min(start + BATCH_ROWS)];
        let place = |&row: &u32| {
            let (batch, row) = places[row as usize];
            (batch as usize, row as usize)
        };
        gather(&batches, &next.iter().map(place).collect::<Vec<_>>())
    }))
}
