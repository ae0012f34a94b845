//! Exact percentiles and medians, which keep all their values.

use std::sync::Arc;

use arrow::array::{ArrayRef, ArrowNativeTypeOp, ArrowPrimitiveType, AsArray, PrimitiveArray};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, i256};
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::Accumulator;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::physical_expr::expressions::Literal;
use tamis_model::{ScalarType, convert};

use crate::error::external;

/// Values that are put in order when they are read.
#[derive(Debug, Default)]
struct HeldValues<N> {
    sorted: Vec<N>,
    unsorted: Vec<N>,
}

impl<N: ArrowNativeTypeOp> HeldValues<N> {
    /// A frame gains a few rows at a time, which are cheaper to insert than to sort with the rest.
    const FEW: usize = 16;

    fn add<T: ArrowPrimitiveType<Native = N>>(&mut self, values: &ArrayRef) {
        self.unsorted.extend(values.as_primitive::<T>().iter().flatten());
    }

    fn remove<T: ArrowPrimitiveType<Native = N>>(&mut self, values: &ArrayRef) {
        self.in_order();
        for value in values.as_primitive::<T>().iter().flatten() {
            if let Ok(position) = self.sorted.binary_search_by(|other| other.compare(value)) {
                self.sorted.remove(position);
            }
        }
    }

    fn in_order(&mut self) -> &[N] {
        if self.unsorted.len() > Self::FEW {
            self.unsorted.append(&mut self.sorted);
            self.sorted = std::mem::take(&mut self.unsorted);
            self.sorted.sort_unstable_by(|a, b| a.compare(*b));
        }
        for value in self.unsorted.drain(..) {
            self.sorted.insert(self.sorted.partition_point(|other| other.is_le(value)), value);
        }
        &self.sorted
    }

    fn to_state<T: ArrowPrimitiveType<Native = N>>(&self, item: DataType) -> Vec<ScalarValue> {
        let values = self.sorted.iter().chain(&self.unsorted).copied();
        let values = PrimitiveArray::<T>::from_iter_values(values).with_data_type(item);
        vec![SingleRowListArrayBuilder::new(Arc::new(values)).build_list_scalar()]
    }

    fn merge<T: ArrowPrimitiveType<Native = N>>(&mut self, state: &[ArrayRef]) {
        state[0].as_list::<i32>().iter().flatten().for_each(|values| self.add::<T>(&values));
    }

    fn bytes(&self) -> usize {
        (self.sorted.capacity() + self.unsorted.capacity()) * size_of::<N>()
    }
}

/// The DOUBLE that lies a share of the way through the values. NaN is the largest.
#[derive(Debug)]
pub(super) struct Percentile {
    share: f64,
    values: HeldValues<f64>,
}

impl Percentile {
    pub fn new(share: f64) -> Self {
        Self { share, values: HeldValues::default() }
    }

    /// The call's second argument.
    pub fn share(call: &AccumulatorArgs) -> Result<f64> {
        let literal = call.exprs.get(1).and_then(|share| share.downcast_ref::<Literal>());
        match literal.map(Literal::value) {
            Some(&ScalarValue::Float64(Some(share @ 0.0..=1.0))) => Ok(share),
            _ => internal_err!("a percentile's share is not a constant from 0 to 1"),
        }
    }
}

fn doubles(values: &ArrayRef) -> Result<ArrayRef> {
    convert::cast(values, ScalarType::Double).map_err(external)
}

impl Accumulator for Percentile {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.values.add::<Float64Type>(&doubles(&arguments[0])?);
        Ok(())
    }

    fn retract_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.values.remove::<Float64Type>(&doubles(&arguments[0])?);
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn merge_batch(&mut self, state: &[ArrayRef]) -> Result<()> {
        self.values.merge::<Float64Type>(state);
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(self.values.to_state::<Float64Type>(DataType::Float64))
    }

    /// The formula is Hive's and Spark's, so that it rounds as theirs does.
    fn evaluate(&mut self) -> Result<ScalarValue> {
        let values = self.values.in_order();
        if values.is_empty() {
            return Ok(ScalarValue::Float64(None));
        }
        let position = (values.len() - 1) as f64 * self.share;
        let lower = values[position.floor() as usize];
        let upper = values[position.ceil() as usize];
        let result = if lower == upper {
            lower
        } else {
            (position.ceil() - position) * lower + (position - position.floor()) * upper
        };
        Ok(if result.is_nan() { f64::NAN } else { result }.into())
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.values.bytes()
    }
}

/// The middle decimal, or the mean of the middle two with a half rounded away from zero.
#[derive(Debug)]
pub(super) struct DecimalMedian {
    returns: DataType,
    values: HeldValues<i128>,
}

impl DecimalMedian {
    pub fn new(returns: DataType) -> Self {
        Self { returns, values: HeldValues::default() }
    }
}

impl Accumulator for DecimalMedian {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.values.add::<Decimal128Type>(&arguments[0]);
        Ok(())
    }

    fn retract_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.values.remove::<Decimal128Type>(&arguments[0]);
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn merge_batch(&mut self, state: &[ArrayRef]) -> Result<()> {
        self.values.merge::<Decimal128Type>(state);
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(self.values.to_state::<Decimal128Type>(self.returns.clone()))
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let values = self.values.in_order();
        let median = values.get(values.len() / 2).map(|&upper| {
            let twice = i256::from_i128(values[(values.len() - 1) / 2]) + i256::from_i128(upper);
            ((twice + twice.signum()) / i256::from_i128(2)).as_i128()
        });
        ScalarValue::new_primitive::<Decimal128Type>(median, &self.returns)
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.values.bytes()
    }
}
