//! The accumulators of a [`Statistic`], made from its [`Summary`].

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Float64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};
use tamis_model::{ScalarType, convert};

use super::passes;
use super::statistic::{MinAndMax, Moments, Statistic, Summary, Total};
use crate::error::external;

/// Evaluates `$body` with `$summary` as the type of the statistic's summary.
macro_rules! with_summary {
    ($statistic:expr, $summary:ident => $body:expr) => {
        match $statistic {
            Statistic::Sum | Statistic::Average => {
                type $summary = Total;
                $body
            }
            Statistic::Min | Statistic::Max => {
                type $summary = MinAndMax;
                $body
            }
            _ => {
                type $summary = Moments;
                $body
            }
        }
    };
}

pub(super) fn state_width(statistic: Statistic) -> usize {
    with_summary!(statistic, S => S::default().numbers().count())
}

pub(super) fn accumulator(
    statistic: Statistic,
    returns: DataType,
    slides: bool,
) -> Box<dyn Accumulator> {
    let output = Output { statistic, returns };
    with_summary!(statistic, S => if slides {
        Box::new(Sliding { output, frame: Frame::<S>::default() })
    } else {
        Box::new(Plain { output, summary: S::default() })
    })
}

pub(super) fn groups_accumulator(
    statistic: Statistic,
    returns: DataType,
) -> Box<dyn GroupsAccumulator> {
    let output = Output { statistic, returns };
    with_summary!(statistic, S => Box::new(Groups { output, summaries: Vec::<S>::new() }))
}

/// What is made of a summary in the end.
#[derive(Debug)]
struct Output {
    statistic: Statistic,
    /// DOUBLE or, for the minimum or maximum of one, FLOAT.
    returns: DataType,
}

impl Output {
    fn number(&self, summary: impl Summary) -> Option<f64> {
        let result = (summary.count() > 0.0).then(|| summary.result(self.statistic))??;
        // The processor may give a NaN a sign, which would sort it first.
        Some(if result.is_nan() { f64::NAN } else { result })
    }

    fn value(&self, summary: impl Summary) -> Result<ScalarValue> {
        let value = ScalarValue::Float64(self.number(summary));
        if self.returns == DataType::Float64 { Ok(value) } else { value.cast_to(&self.returns) }
    }
}

/// Visits each row in which no argument is NULL, with its position and its summary.
fn for_each_row<S: Summary>(arguments: &[ArrayRef], mut visit: impl FnMut(usize, S)) -> Result<()> {
    let doubles = arguments.iter().map(|argument| convert::cast(argument, ScalarType::Double));
    let doubles = doubles.collect::<Result<Vec<_>, _>>().map_err(external)?;
    let xs = doubles[0].as_primitive::<Float64Type>();
    let ys = doubles[doubles.len() - 1].as_primitive::<Float64Type>();
    for row in (0..xs.len()).filter(|&row| xs.is_valid(row) && ys.is_valid(row)) {
        visit(row, S::of(xs.value(row), ys.value(row)));
    }
    Ok(())
}

fn to_state<S: Summary>(summaries: Vec<S>) -> Vec<ArrayRef> {
    let mut columns = vec![Vec::new(); S::default().numbers().count()];
    for mut summary in summaries {
        columns.iter_mut().zip(summary.numbers()).for_each(|(column, number)| column.push(*number));
    }
    columns.into_iter().map(|column| Arc::new(Float64Array::from(column)) as _).collect()
}

fn from_state<S: Summary>(state: &[ArrayRef]) -> impl Iterator<Item = S> {
    let columns: Vec<&Float64Array> = state.iter().map(AsArray::as_primitive).collect();
    (0..state[0].len()).map(move |row| {
        let mut summary = S::default();
        summary.numbers().zip(&columns).for_each(|(number, column)| *number = column.value(row));
        summary
    })
}

/// One summary, to which rows are only added.
#[derive(Debug)]
struct Plain<S> {
    output: Output,
    summary: S,
}

impl<S: Summary> Accumulator for Plain<S> {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        for_each_row(arguments, |_, row| self.summary = self.summary.merge(row))
    }

    fn merge_batch(&mut self, state: &[ArrayRef]) -> Result<()> {
        self.summary = from_state(state).fold(self.summary, S::merge);
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(self.summary.numbers().map(|number| ScalarValue::from(*number)).collect())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.output.value(self.summary)
    }

    fn size(&self) -> usize {
        size_of_val(self)
    }
}

/// A summary for each group.
struct Groups<S> {
    output: Output,
    summaries: Vec<S>,
}

impl<S: Summary> GroupsAccumulator for Groups<S> {
    fn update_batch(
        &mut self,
        arguments: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.summaries.resize(group_count, S::default());
        for_each_row(arguments, |row, summary| {
            if passes(filter, row) {
                let total = &mut self.summaries[groups[row]];
                *total = total.merge(summary);
            }
        })
    }

    fn merge_batch(
        &mut self,
        state: &[ArrayRef],
        groups: &[usize],
        group_count: usize,
    ) -> Result<()> {
        self.summaries.resize(group_count, S::default());
        for (summary, &group) in from_state(state).zip(groups) {
            self.summaries[group] = self.summaries[group].merge(summary);
        }
        Ok(())
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(to_state(emit.take_needed(&mut self.summaries)))
    }

    fn convert_to_state(
        &self,
        arguments: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let mut summaries = vec![S::default(); arguments[0].len()];
        for_each_row(arguments, |row, summary| {
            if passes(filter, row) {
                summaries[row] = summary;
            }
        })?;
        Ok(to_state(summaries))
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let summaries = emit.take_needed(&mut self.summaries).into_iter();
        let results: Float64Array = summaries.map(|summary| self.output.number(summary)).collect();
        Ok(cast(&results, &self.output.returns)?)
    }

    fn size(&self) -> usize {
        self.summaries.capacity() * size_of::<S>()
    }
}

/// A queue of rows whose summary takes constant time, amortised, and owes nothing to rows that left.
///
/// The rows are in two runs. The older has a summary of each of its tails, so its first row leaves
/// by dropping one. The newer has a single summary, which grows. When the older run is used up, the
/// newer takes its place.
#[derive(Debug, Default)]
struct Frame<S> {
    rows: VecDeque<S>,
    /// The last is that of the whole older run.
    older_tails: Vec<S>,
    newer: S,
}

impl<S: Summary> Frame<S> {
    /// A frame this short is added up from its first row, so that even its last digit is Spark's.
    const SHORT: usize = 32;

    fn push(&mut self, row: S) {
        self.rows.push_back(row);
        self.newer = self.newer.merge(row);
    }

    fn pop(&mut self) {
        if self.older_tails.is_empty() {
            let mut tail = S::default();
            for row in self.rows.iter().rev() {
                tail = row.merge(tail);
                self.older_tails.push(tail);
            }
            self.newer = S::default();
        }
        self.older_tails.pop();
        self.rows.pop_front();
    }

    fn summary(&self) -> S {
        if self.rows.len() <= Self::SHORT {
            self.rows.iter().copied().fold(S::default(), S::merge)
        } else {
            self.older_tails.last().copied().unwrap_or_default().merge(self.newer)
        }
    }
}

/// The accumulator of a sliding frame.
#[derive(Debug)]
struct Sliding<S> {
    output: Output,
    frame: Frame<S>,
}

impl<S: Summary> Accumulator for Sliding<S> {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        for_each_row(arguments, |_, row| self.frame.push(row))
    }

    fn retract_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        for_each_row(arguments, |_, _: S| self.frame.pop())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a window's frames are not merged")
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a window's frames are not merged")
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.output.value(self.frame.summary())
    }

    fn size(&self) -> usize {
        let summaries = self.frame.rows.capacity() + self.frame.older_tails.capacity();
        size_of_val(self) + summaries * size_of::<S>()
    }
}
