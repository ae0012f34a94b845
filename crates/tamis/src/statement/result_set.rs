//! A statement's result.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::SchemaRef;
use futures::StreamExt;
use futures::stream::BoxStream;

use crate::error::Result;

/// For EXPLAIN: each plan of a statement, under a heading that may be empty.
pub(crate) type Plans = Vec<(String, Arc<dyn datafusion::physical_plan::ExecutionPlan>)>;

/// The columns of a result, and a stream of its rows.
pub(crate) struct ResultSet {
    pub schema: SchemaRef,
    pub batches: BoxStream<'static, Result<RecordBatch>>,
}

impl ResultSet {
    pub fn of_text<const N: usize>(
        names: [&str; N],
        rows: Vec<[String; N]>,
    ) -> Result<Option<Self>> {
        let column = |position: usize| {
            Arc::new(StringArray::from_iter_values(rows.iter().map(|row| &row[position])))
                as ArrayRef
        };
        Self::of_columns(names.into_iter().zip((0..N).map(column)))
    }

    pub fn of_columns<'a>(
        columns: impl IntoIterator<Item = (&'a str, ArrayRef)>,
    ) -> Result<Option<Self>> {
        let batch = RecordBatch::try_from_iter_with_nullable(
            columns.into_iter().map(|(name, column)| (name, column, true)),
        )?;
        Ok(Some(Self::of_batch(batch)))
    }

    pub fn of_batch(batch: RecordBatch) -> Self {
        Self { schema: batch.schema(), batches: futures::stream::iter([Ok(batch)]).boxed() }
    }
}
