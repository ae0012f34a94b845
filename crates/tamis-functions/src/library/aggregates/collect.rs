//! A list of the values that are not NULL, in the order of sort keys or else as they come.
//!
//! DataFusion may feed its own `array_agg` backwards to save a sort, and the list comes out so.

use std::collections::VecDeque;

use arrow::array::ArrayRef;
use arrow::row::SortField;
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::Accumulator;
use datafusion::logical_expr::function::AccumulatorArgs;

use super::encoding::{self, Encoded, Encoding, valid_rows};

/// The accumulator of one group or frame.
#[derive(Debug)]
pub(super) struct Collect {
    /// The sort keys, and then the value, which settles ties.
    encoding: Encoding,
    has_sort_keys: bool,
    rows: VecDeque<Encoded>,
    /// The length of all that is in `rows`.
    bytes: usize,
}

impl Collect {
    pub fn new(call: &AccumulatorArgs) -> Result<Self> {
        let mut fields = Vec::new();
        for key in call.order_bys {
            fields.push(SortField::new_with_options(key.expr.data_type(call.schema)?, key.options));
        }
        let has_sort_keys = !fields.is_empty();
        fields.push(SortField::new(call.expr_fields[0].data_type().clone()));
        Ok(Self {
            encoding: Encoding::new(fields)?,
            has_sort_keys,
            rows: VecDeque::new(),
            bytes: 0,
        })
    }

    fn add(&mut self, row: &[u8]) {
        self.bytes += row.len();
        self.rows.push_back(row.into());
    }
}

impl Accumulator for Collect {
    /// It is given the value, and then the sort keys.
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        let mut columns = arguments.to_vec();
        columns.rotate_left(1);
        let rows = self.encoding.encode(&columns)?;
        valid_rows(&arguments[0]).for_each(|row| self.add(rows.row(row).data()));
        Ok(())
    }

    fn retract_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        for _ in valid_rows(&arguments[0]) {
            self.bytes -= self.rows.pop_front().map_or(0, |row| row.len());
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        !self.has_sort_keys
    }

    fn merge_batch(&mut self, state: &[ArrayRef]) -> Result<()> {
        encoding::for_each_listed(&state[0], |row| self.add(row));
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![encoding::to_list(self.rows.iter().map(|row| &**row))])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        if self.has_sort_keys {
            self.rows.make_contiguous().sort_unstable();
        }
        let values = self.encoding.decode_last_column(self.rows.iter().map(|row| &**row))?;
        Ok(SingleRowListArrayBuilder::new(values).build_list_scalar())
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.rows.capacity() * size_of::<Encoded>() + self.bytes
    }
}
