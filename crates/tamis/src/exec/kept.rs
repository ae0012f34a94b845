//! The rows of a phase that has run, served again to the next.

use std::fmt;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr, PlanProperties,
    execute_stream_partitioned,
};
use futures::TryStreamExt;
use tamis_storage::{BATCH_ROWS, Stash, Stashed};

use super::in_parallel;
use super::leaf::{self, childless};
use crate::error::{Failure, Outcome};

#[derive(Debug)]
pub(crate) struct KeptRows {
    schema: SchemaRef,
    batches: Vec<Stashed>,
}

impl KeptRows {
    pub fn new(schema: SchemaRef, batches: Vec<Stashed>) -> Self {
        Self { schema, batches }
    }

    /// Runs `plan` to its end.
    pub async fn collect(
        plan: Arc<dyn ExecutionPlan>,
        schema: SchemaRef,
        task: Arc<TaskContext>,
        stash: &Arc<Stash>,
    ) -> Outcome<Self> {
        let keep = |mut rows: SendableRecordBatchStream| {
            let (stash, schema) = (Arc::clone(stash), Arc::clone(&schema));
            async move {
                let mut kept = Vec::new();
                while let Some(batch) = rows.try_next().await? {
                    let columns = batch.columns().iter().map(tamis_model::consolidate).collect();
                    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
                    kept.push(stash.put(RecordBatch::try_new_with_options(
                        Arc::clone(&schema),
                        columns,
                        &options,
                    )?)?);
                }
                Ok(kept)
            }
        };
        let kept =
            in_parallel(execute_stream_partitioned(plan, task)?.into_iter().map(keep)).await?;
        Ok(Self::new(schema, kept.into_iter().flatten().collect()))
    }

    pub fn rows(&self) -> usize {
        self.batches.iter().map(|batch| batch.rows).sum()
    }

    pub fn bytes(&self) -> usize {
        self.batches.iter().map(|batch| batch.bytes).sum()
    }

    pub fn batches(&self) -> impl Iterator<Item = Outcome<RecordBatch>> {
        self.batches.iter().map(|batch| Ok(batch.get()?))
    }
}

#[derive(Debug)]
pub(crate) struct KeptExec {
    rows: Arc<KeptRows>,
    description: String,
    /// The plan that gave the rows. It is not a child, since it must not run again.
    pub(super) source: Option<Arc<dyn ExecutionPlan>>,
    properties: Arc<PlanProperties>,
}

impl KeptExec {
    pub fn new(
        rows: Arc<KeptRows>,
        threads: usize,
        description: String,
        source: Option<Arc<dyn ExecutionPlan>>,
    ) -> Self {
        let partitions = (rows.rows() / (4 * BATCH_ROWS)).clamp(1, threads);
        Self {
            properties: leaf::properties(Arc::clone(&rows.schema), partitions),
            rows,
            description,
            source,
        }
    }

    pub(super) fn rows(&self) -> usize {
        self.rows.rows()
    }
}

impl ExecutionPlan for KeptExec {
    childless!();

    fn name(&self) -> &str {
        "Kept"
    }

    fn execute(&self, partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let rows = Arc::clone(&self.rows);
        let own =
            (partition..rows.batches.len()).step_by(self.properties.partitioning.partition_count());
        let batches = own.map(move |at| Ok(rows.batches[at].get().map_err(Failure::from)?));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), futures::stream::iter(batches))))
    }
}

impl DisplayAs for KeptExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.description)
    }
}
