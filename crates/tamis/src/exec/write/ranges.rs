//! Cuts a partition's rows into ranges of about equal size, at keys taken from a sample of them.

use std::sync::Arc;

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::{SortOptions, take_arrays};
use arrow::row::{OwnedRow, RowConverter, SortField};
use tamis_model::convert::canonical;
use tamis_model::{RangeBuckets, Table};
use tamis_storage::BufferedBatch;

use crate::error::Result;

const SAMPLES_FOR_A_RANGE: usize = 200;
const MAX_SAMPLES: usize = 1 << 20;
/// The size in memory of each range, if the table does not declare a number of buckets.
const RANGE_BYTES: usize = 256 << 20;

/// The keys at which a range-clustered partition's buckets begin.
pub(super) struct RangeBoundaries {
    columns: Vec<usize>,
    encoder: RowConverter,
    /// The least key of each range but the first. They differ, so equal keys stay together.
    starts: Vec<OwnedRow>,
    pub count: u32,
}

impl RangeBoundaries {
    /// `count` overrides that of `ranges`.
    pub fn new(
        table: &Table,
        ranges: &RangeBuckets,
        count: Option<u32>,
        batches: &[BufferedBatch],
    ) -> Result<Self> {
        let (rows, bytes) = batches
            .iter()
            .fold((0, 0), |(rows, bytes), batch| (rows + batch.rows, bytes + batch.bytes));
        let count =
            count.or(ranges.count).unwrap_or(bytes.div_ceil(RANGE_BYTES).clamp(1, 4096) as u32);
        let field = |&position: &usize| {
            let descends =
                table.layout.sorted_by.iter().any(|key| key.column == position && key.descending);
            SortField::new_with_options(
                table.columns[position].column_type.arrow(),
                SortOptions::new(descends, !descends),
            )
        };
        let encoder = RowConverter::new(ranges.columns.iter().map(field).collect())?;
        let mut boundaries =
            Self { columns: ranges.columns.clone(), encoder, starts: Vec::new(), count };
        if count == 1 {
            return Ok(boundaries);
        }

        // Sample one row from every `step`, at a varying offset, so that periodic data does not
        // bias the sample.
        let step = (rows / (SAMPLES_FOR_A_RANGE * count as usize).min(MAX_SAMPLES)).max(1);
        let mut places = (0..rows / step)
            .map(|position| position * step + position.wrapping_mul(2_654_435_761) % step)
            .peekable();
        let mut sample = boundaries.encoder.empty_rows(0, 0);
        let mut first = 0;
        for batch in batches {
            let picks = std::iter::from_fn(|| places.next_if(|place| *place < first + batch.rows));
            let picks = UInt32Array::from_iter_values(picks.map(|place| (place - first) as u32));
            first += batch.rows;
            if !picks.is_empty() {
                let key = take_arrays(&boundaries.key(batch.get()?.columns()), &picks, None)?;
                boundaries.encoder.append(&mut sample, &key)?;
            }
        }
        let mut keys: Vec<_> = sample.iter().collect();
        keys.sort_unstable();
        let starts =
            (1..count as usize).filter_map(|range| keys.get(range * keys.len() / count as usize));
        boundaries.starts =
            starts.filter(|start| **start != keys[0]).map(|start| start.owned()).collect();
        boundaries.starts.dedup();
        Ok(boundaries)
    }

    fn key(&self, columns: &[ArrayRef]) -> Vec<ArrayRef> {
        self.columns.iter().map(|&position| canonical(&Arc::clone(&columns[position]))).collect()
    }

    /// The range of each row.
    pub fn place(&self, columns: &[ArrayRef]) -> Result<Vec<u32>> {
        let keys = self.encoder.convert_columns(&self.key(columns))?;
        Ok(keys
            .iter()
            .map(|key| self.starts.partition_point(|start| start.row() <= key) as u32)
            .collect())
    }
}
