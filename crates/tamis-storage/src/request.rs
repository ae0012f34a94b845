//! What a scan asks of a file, whatever its format.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::SchemaRef;
use tamis_model::Result;
use tamis_model::key_filter::Candidates;

pub type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// Drops rows by the values of a few columns, before the rest are fetched.
pub trait RowTest: Send + Sync {
    /// Positions in the request's schema.
    fn columns(&self) -> &[usize];

    /// Asked before each stretch of rows. A test that is not paying may sit some out.
    fn is_wanted(&self) -> bool;

    /// The rows that may match, given one array for each of `columns`.
    fn keep(&self, columns: &[ArrayRef]) -> Result<BooleanBuffer>;
}

/// Bounds and tests only save work: the rows returned may include some that they reject.
#[derive(Clone)]
pub struct ReadRequest {
    /// All the columns that the file is taken to have.
    pub schema: SchemaRef,
    /// The positions to return.
    pub columns: Vec<usize>,
    /// A position, and the values that it may hold in a wanted row.
    pub candidates: Vec<(usize, Arc<Candidates>)>,
    pub tests: Vec<Arc<dyn RowTest>>,
}

impl ReadRequest {
    pub(crate) fn batch(&self, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
        let schema = Arc::new(self.schema.project(&self.columns)?);
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(schema, columns, &options)?)
    }
}

/// One of `of` shares of a file, so that several threads can read it.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    pub index: usize,
    pub of: usize,
}

impl Part {
    /// This part's stretches, out of `count`. They are dealt in turn, because the matches in a
    /// sorted file often lie together.
    pub(crate) fn stretches(self, count: usize) -> impl Iterator<Item = usize> {
        (self.index..count).step_by(self.of)
    }
}

/// Chains the batches of `stretches`, opening each only when it is reached.
pub(crate) fn chain(stretches: impl Iterator<Item = Result<Batches>> + Send + 'static) -> Batches {
    Box::new(stretches.flat_map(|opened| opened.unwrap_or_else(|e| Box::new([Err(e)].into_iter()))))
}
