//! Aggregates that choose one row: `min`, `max`, `min_by`, `max_by` and `any_value`.
//!
//! Rows are compared by all their arguments, and the result is the last argument. So `max(x)` has
//! one, and `max_by` has the key and then the value. A row whose first argument is NULL is skipped.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, LargeBinaryArray, UInt64Array};
use arrow::compute::take;
use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};

use super::encoding::{Encoded, Encoding, valid_rows};
use super::passes;

/// Which row is wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Choice {
    Smallest,
    Largest,
    Earliest,
}

impl Choice {
    fn prefers(self, later: &[u8], earlier: &[u8]) -> bool {
        match self {
            Self::Smallest => later < earlier,
            Self::Largest => later > earlier,
            Self::Earliest => false,
        }
    }
}

/// The accumulator of one group or frame.
#[derive(Debug)]
pub(super) struct Extreme {
    choice: Choice,
    encoding: Encoding,
    returns: DataType,
    slides: bool,
    /// The chosen row, and then each that would be chosen once those before it have left the frame.
    /// Each has its number among the rows that were added.
    candidates: VecDeque<(u64, Encoded)>,
    added: u64,
    retracted: u64,
    /// The number and value of the row that was last evaluated.
    decoded: Option<(u64, ScalarValue)>,
}

impl Extreme {
    pub fn new(choice: Choice, call: &AccumulatorArgs, slides: bool) -> Result<Self> {
        Ok(Self {
            choice,
            encoding: Encoding::of_arguments(call)?,
            returns: call.return_type().clone(),
            slides,
            candidates: VecDeque::new(),
            added: 0,
            retracted: 0,
            decoded: None,
        })
    }

    fn add(&mut self, row: &[u8]) {
        while self.candidates.back().is_some_and(|(_, earlier)| self.choice.prefers(row, earlier)) {
            self.candidates.pop_back();
        }
        if self.slides || self.candidates.is_empty() {
            self.candidates.push_back((self.added, row.into()));
        }
        self.added += 1;
    }
}

impl Accumulator for Extreme {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        let rows = self.encoding.encode(arguments)?;
        valid_rows(&arguments[0]).for_each(|row| self.add(rows.row(row).data()));
        Ok(())
    }

    fn retract_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.retracted += valid_rows(&arguments[0]).count() as u64;
        while self.candidates.front().is_some_and(|(number, _)| *number < self.retracted) {
            self.candidates.pop_front();
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        self.slides
    }

    fn merge_batch(&mut self, state: &[ArrayRef]) -> Result<()> {
        state[0].as_binary::<i64>().iter().flatten().for_each(|row| self.add(row));
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![ScalarValue::LargeBinary(self.candidates.front().map(|(_, row)| row.to_vec()))])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let Some((number, row)) = self.candidates.front() else {
            return ScalarValue::try_from(&self.returns);
        };
        if let Some((_, value)) = self.decoded.as_ref().filter(|(known, _)| known == number) {
            return Ok(value.clone());
        }
        let column = self.encoding.decode_last_column(std::iter::once(&**row))?;
        let value = ScalarValue::try_from_array(&column, 0)?;
        self.decoded = Some((*number, value.clone()));
        Ok(value)
    }

    fn size(&self) -> usize {
        let bytes: usize = self.candidates.iter().map(|(_, row)| row.len()).sum();
        size_of_val(self) + self.candidates.capacity() * size_of::<(u64, Encoded)>() + bytes
    }
}

/// The chosen row of each group.
pub(super) struct ExtremeGroups {
    choice: Choice,
    encoding: Encoding,
    chosen: Vec<Option<Encoded>>,
    /// The length of all that is in `chosen`.
    bytes: usize,
}

impl ExtremeGroups {
    pub fn new(choice: Choice, call: &AccumulatorArgs) -> Result<Self> {
        Ok(Self { choice, encoding: Encoding::of_arguments(call)?, chosen: Vec::new(), bytes: 0 })
    }

    fn add(&mut self, group: usize, row: &[u8]) {
        let chosen = &mut self.chosen[group];
        if chosen.as_ref().is_none_or(|earlier| self.choice.prefers(row, earlier)) {
            self.bytes += row.len();
            self.bytes -= chosen.replace(row.into()).map_or(0, |earlier| earlier.len());
        }
    }

    fn emit(&mut self, emit: EmitTo) -> Vec<Option<Encoded>> {
        let emitted = emit.take_needed(&mut self.chosen);
        self.bytes -= emitted.iter().flatten().map(|row| row.len()).sum::<usize>();
        emitted
    }
}

impl GroupsAccumulator for ExtremeGroups {
    fn update_batch(
        &mut self,
        arguments: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.chosen.resize(group_count, None);
        let rows = self.encoding.encode(arguments)?;
        for row in valid_rows(&arguments[0]).filter(|&row| passes(filter, row)) {
            self.add(groups[row], rows.row(row).data());
        }
        Ok(())
    }

    fn merge_batch(
        &mut self,
        state: &[ArrayRef],
        groups: &[usize],
        group_count: usize,
    ) -> Result<()> {
        self.chosen.resize(group_count, None);
        for (row, &group) in state[0].as_binary::<i64>().iter().zip(groups) {
            if let Some(row) = row {
                self.add(group, row);
            }
        }
        Ok(())
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![Arc::new(LargeBinaryArray::from_iter(self.emit(emit)))])
    }

    fn convert_to_state(
        &self,
        arguments: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let rows = self.encoding.encode(arguments)?;
        let mut state = vec![None; rows.num_rows()];
        for row in valid_rows(&arguments[0]).filter(|&row| passes(filter, row)) {
            state[row] = Some(rows.row(row).data());
        }
        Ok(vec![Arc::new(LargeBinaryArray::from(state))])
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let chosen = self.emit(emit);
        let values = self.encoding.decode_last_column(chosen.iter().flatten().map(|row| &**row))?;
        // Each group's place among the values. One with no row has none, and so is NULL.
        let mut next_place = 0..;
        let places: UInt64Array =
            chosen.iter().map(|row| row.as_ref().and_then(|_| next_place.next())).collect();
        if values.is_empty() {
            return Ok(arrow::array::new_null_array(values.data_type(), chosen.len()));
        }
        Ok(take(&values, &places, None)?)
    }

    fn size(&self) -> usize {
        self.chosen.capacity() * size_of::<Option<Encoded>>() + self.bytes
    }
}
