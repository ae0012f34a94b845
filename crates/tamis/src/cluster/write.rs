//! The part of a write that workers do: they sort and write buckets, and the coordinator commits.
//!
//! Rows are shuffled so that each file's rows meet in one task. Files are made under the
//! statement's lease, in a remote store with their final names, and come back as rows that describe them. The
//! coordinator takes just those that the try which succeeded names, so no row is written twice.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{AsArray, BinaryArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_expr::expressions::{Column, lit};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::stream::{EmptyRecordBatchStream, RecordBatchStreamAdapter};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PhysicalExpr, PlanProperties,
};
use serde::{Deserialize, Serialize};
use tamis_catalog::{NewFile, Summaries};
use tamis_functions::InBucket;
use tamis_model::ColumnId;
use tamis_model::partition::PartitionValues;
use tamis_model::{Bounds, DataFile, wire};
use tamis_storage::SpillBuffer;
use tokio_util::sync::CancellationToken;

use crate::error::{DataFusionResult, EngineError, Result};
use crate::exec::{FilePlace, TableWriter, WriteDestination, leaf};
use crate::resources::Resources;

/// What a worker needs in order to write files of a table.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct WriteRequest {
    pub to: WriteDestination,
    /// It is absolute.
    pub place: FilePlace,
}

/// What one task wrote.
#[derive(Serialize, Deserialize)]
struct WriteReceipt {
    files: Vec<(PartitionValues, DataFile, BTreeMap<ColumnId, Bounds>, Summaries)>,
    spilled_bytes: u64,
}

/// The first partition writes all of its task's rows, and gives one [`WriteReceipt`].
#[derive(Debug)]
pub(super) struct WriteExec {
    input: Arc<dyn ExecutionPlan>,
    pub request: WriteRequest,
    properties: Arc<PlanProperties>,
}

impl WriteExec {
    pub fn new(input: Arc<dyn ExecutionPlan>, request: WriteRequest) -> Self {
        let schema = Arc::new(Schema::new(vec![Field::new("files", DataType::Binary, false)]));
        let partitions = input.properties().partitioning.partition_count();
        Self { properties: leaf::properties(schema, partitions, None), input, request }
    }

    /// As [`Self::new`], with the shuffle that `rows` need. With no buckets they need none: each task writes its own files, unless it
    /// `gathers` each partition.
    pub fn plan(
        rows: Arc<dyn ExecutionPlan>,
        request: WriteRequest,
        partitions: usize,
        gathers: bool,
    ) -> DataFusionResult<Self> {
        let schema = rows.schema();
        let table = &request.to.table;
        let column =
            |position: usize| Arc::new(Column::new(schema.field(position).name(), position)) as _;
        let call = |function, arguments| -> DataFusionResult<Arc<dyn PhysicalExpr>> {
            let function = Arc::new(function);
            Ok(Arc::new(ScalarFunctionExpr::try_new(function, arguments, &schema, Arc::default())?))
        };
        if table.layout.clustering().is_none() && !gathers {
            return Ok(Self::new(rows, request));
        }
        let mut key = Vec::new();
        for partition_column in table.columns.len()..schema.fields().len() {
            key.push(call(tamis_functions::partition_text(), vec![column(partition_column)])?);
        }
        if let Some(spec) = &table.layout.buckets {
            let arguments = spec.columns.iter().map(|&position| column(position)).collect();
            key.push(call(InBucket::new(spec.clone(), None).into(), arguments)?);
        } else {
            // A partition's ranges are cut from a sample of all its rows. This is also a key for a table with no partitions.
            key.push(lit(0));
        }

        let shuffled = RepartitionExec::try_new(rows, Partitioning::Hash(key, partitions))?;
        Ok(Self::new(Arc::new(shuffled), request))
    }
}

async fn write(
    rows: Arc<dyn ExecutionPlan>,
    request: WriteRequest,
    task: Arc<TaskContext>,
) -> Result<WriteReceipt> {
    let resources = task.session_config().get_extension::<Resources>();
    let resources = *resources.ok_or_else(|| EngineError::internal("a task has no resources"))?;
    let unique = uuid::Uuid::new_v4().simple();
    let begun = AtomicUsize::new(0);
    let (place, table) = (request.place, Arc::clone(&request.to.table));
    let new_file = move |group: &_, extension: &str| {
        Ok(place.name(
            &table,
            group,
            &format!("{unique}-{}{extension}", begun.fetch_add(1, Relaxed)),
        )?)
    };
    let writer = Arc::new(TableWriter {
        layout: Arc::new(request.to.table.layout.clone()),
        to: request.to,
        pad_except: None,
        new_file: Box::new(new_file),
        uploads: Default::default(),
        spill_buffer: SpillBuffer::new(resources.buffer_memory(), std::env::temp_dir()),
        task,
        resources,
        recorder: Arc::default(),
        cancel: CancellationToken::new(),
    });
    let files = writer.write_rows(rows).await?.into_iter();
    Ok(WriteReceipt {
        files: files.map(|(values, new)| (values, new.file, new.bounds, new.summaries)).collect(),
        spilled_bytes: writer.spill_buffer.spilled_bytes(),
    })
}

/// The files that `receipts` name.
pub(super) fn files_in(
    receipts: &RecordBatch,
    writer: &TableWriter,
) -> Result<Vec<(PartitionValues, NewFile)>> {
    let mut files = Vec::new();
    for receipt in receipts.column(0).as_binary::<i32>().iter().flatten() {
        let receipt: WriteReceipt = wire::from_bytes(receipt)?;
        writer.recorder.spilled_on_workers.fetch_add(receipt.spilled_bytes, Relaxed);
        files.extend(receipt.files.into_iter().map(|(values, file, bounds, summaries)| {
            (values, NewFile { file, bounds, summaries })
        }));
    }
    Ok(files)
}

impl ExecutionPlan for WriteExec {
    fn name(&self) -> &str {
        "Write"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn with_new_children(
        self: Arc<Self>,
        mut inputs: Vec<Arc<dyn ExecutionPlan>>,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        let request = self.request.clone();
        Ok(inputs.pop().map_or(self, |input| Arc::new(Self::new(input, request))))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> DataFusionResult<TreeNodeRecursion>,
    ) -> DataFusionResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> DataFusionResult<SendableRecordBatchStream> {
        let schema = self.schema();
        let rows = Arc::clone(&self.input);
        let request = self.request.clone();
        if partition > 0 {
            return Ok(Box::pin(EmptyRecordBatchStream::new(schema)));
        }
        let receipt = futures::stream::once(async move {
            let receipt =
                wire::to_bytes(&write(rows, request, task).await?).map_err(EngineError::from)?;
            Ok(RecordBatch::try_new(
                schema,
                vec![Arc::new(BinaryArray::from_iter_values([receipt]))],
            )?)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), receipt)))
    }
}

impl DisplayAs for WriteExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Write: {}", self.request.to.table.name)
    }
}
