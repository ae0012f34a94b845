//! An aggregate's arguments as bytes, in Arrow's row format.
//!
//! The bytes of rows compare as the rows do, at any depth of nesting, and hold no reference to the
//! batch that they came from. NULL is lowest unless a sort key says otherwise.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, LargeBinaryArray};
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::common::{Result, ScalarValue, internal_datafusion_err};
use datafusion::logical_expr::function::AccumulatorArgs;

/// The bytes of one row.
pub(super) type Encoded = Box<[u8]>;

/// Converts columns of certain types to rows of bytes, and back.
#[derive(Debug)]
pub(super) struct Encoding(RowConverter);

impl Encoding {
    pub fn new(fields: Vec<SortField>) -> Result<Self> {
        Ok(Self(RowConverter::new(fields)?))
    }

    pub fn of_arguments(call: &AccumulatorArgs) -> Result<Self> {
        let fields = call.expr_fields.iter();
        Self::new(fields.map(|field| SortField::new(field.data_type().clone())).collect())
    }

    pub fn encode(&self, columns: &[ArrayRef]) -> Result<Rows> {
        Ok(self.0.convert_columns(columns)?)
    }

    pub fn decode<'a>(&self, rows: impl Iterator<Item = &'a [u8]>) -> Result<Vec<ArrayRef>> {
        let parser = self.0.parser();
        Ok(self.0.convert_rows(rows.map(|bytes| parser.parse(bytes)).collect::<Vec<_>>())?)
    }

    pub fn decode_last_column<'a>(&self, rows: impl Iterator<Item = &'a [u8]>) -> Result<ArrayRef> {
        self.decode(rows)?.pop().ok_or_else(|| internal_datafusion_err!("a row has no columns"))
    }
}

/// The rows in which a column is not NULL.
pub(super) fn valid_rows(column: &ArrayRef) -> impl Iterator<Item = usize> + use<> {
    let nulls = column.logical_nulls();
    (0..column.len()).filter(move |&row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)))
}

/// The type of a state that is a list of rows.
pub(super) fn list_type() -> DataType {
    DataType::new_list(DataType::LargeBinary, true)
}

pub(super) fn to_list<'a>(rows: impl Iterator<Item = &'a [u8]>) -> ScalarValue {
    let rows = Arc::new(LargeBinaryArray::from_iter_values(rows));
    SingleRowListArrayBuilder::new(rows).build_list_scalar()
}

/// Visits each row in a column of [`list_type`].
pub(super) fn for_each_listed(lists: &ArrayRef, mut visit: impl FnMut(&[u8])) {
    for rows in lists.as_list::<i32>().iter().flatten() {
        rows.as_binary::<i64>().iter().flatten().for_each(&mut visit);
    }
}
