//! A statement's result.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::SchemaRef;
use futures::StreamExt;
use futures::stream::BoxStream;

use crate::error::Outcome;

pub(crate) struct Answer {
    pub schema: SchemaRef,
    pub batches: BoxStream<'static, Outcome<RecordBatch>>,
}

impl Answer {
    pub fn of_text<const N: usize>(
        names: [&str; N],
        rows: Vec<[String; N]>,
    ) -> Outcome<Option<Self>> {
        let column = |at: usize| {
            Arc::new(StringArray::from_iter_values(rows.iter().map(|row| &row[at]))) as ArrayRef
        };
        let batch = RecordBatch::try_from_iter(names.into_iter().zip((0..N).map(column)))?;
        Ok(Some(Self {
            schema: batch.schema(),
            batches: futures::stream::iter([Ok(batch)]).boxed(),
        }))
    }
}
