//! DISTINCT for any of our aggregates, in a group or in any frame.

use std::collections::BTreeMap;

use arrow::array::ArrayRef;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::Accumulator;
use datafusion::logical_expr::function::AccumulatorArgs;

use super::encoding::{self, Encoded, Encoding};

/// Counts each row's repeats, and shows another accumulator one of each.
///
/// That one lives on while rows only come. When the last copy of a row leaves, it is made anew, so
/// a sliding frame takes time in proportion to its distinct rows.
pub(super) struct Distinct {
    encoding: Encoding,
    repeats: BTreeMap<Encoded, usize>,
    /// The length of the keys of `repeats`.
    bytes: usize,
    start: Box<NewAccumulator>,
    /// If there is one, it has seen every distinct row but those in `unseen`.
    inner: Option<Box<dyn Accumulator>>,
    unseen: Vec<Encoded>,
}

impl Distinct {
    pub fn new(call: &AccumulatorArgs, start: Box<NewAccumulator>) -> Result<Self> {
        Ok(Self {
            encoding: Encoding::of_arguments(call)?,
            repeats: BTreeMap::new(),
            bytes: 0,
            start,
            inner: None,
            unseen: Vec::new(),
        })
    }

    fn add(&mut self, row: &[u8]) {
        if let Some(count) = self.repeats.get_mut(row) {
            *count += 1;
            return;
        }
        self.repeats.insert(row.into(), 1);
        self.bytes += row.len();
        if self.inner.is_some() {
            self.unseen.push(row.into());
        }
    }

    fn remove(&mut self, row: &[u8]) {
        let Some(count) = self.repeats.get_mut(row) else {
            return;
        };
        *count -= 1;
        if *count == 0 {
            self.repeats.remove(row);
            self.bytes -= row.len();
            self.inner = None;
        }
    }
}

impl Accumulator for Distinct {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.encoding.encode(arguments)?.iter().for_each(|row| self.add(row.data()));
        Ok(())
    }

    fn retract_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.encoding.encode(arguments)?.iter().for_each(|row| self.remove(row.data()));
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn merge_batch(&mut self, state: &[ArrayRef]) -> Result<()> {
        encoding::for_each_listed(&state[0], |row| self.add(row));
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![encoding::to_list(self.repeats.keys().map(|row| &**row))])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let arguments = if self.inner.is_some() {
            self.encoding.decode(self.unseen.iter().map(|row| &**row))?
        } else {
            self.encoding.decode(self.repeats.keys().map(|row| &**row))?
        };
        self.unseen.clear();
        let inner = self.inner.get_or_insert_with(&self.start);
        inner.update_batch(&arguments)?;
        inner.evaluate()
    }

    fn size(&self) -> usize {
        // The nodes of a B-tree may be half empty.
        let entries = 2 * self.repeats.len() * size_of::<(Encoded, usize)>();
        size_of_val(self)
            + entries
            + self.bytes
            + self.inner.as_ref().map_or(0, |inner| inner.size())
    }
}

impl std::fmt::Debug for Distinct {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "Distinct({} rows)", self.repeats.len())
    }
}

/// Makes an accumulator that has seen no rows.
pub(super) type NewAccumulator = dyn Fn() -> Box<dyn Accumulator> + Send + Sync;
