//! Builds a run of an index on workers. Each makes a run of its share of the files, and then one merges those.

use std::fmt;
use std::sync::{Arc, OnceLock};

use arrow::array::{AsArray, BinaryArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use tamis_catalog::SpillDirectory;
use tamis_model::{Uri, wire};
use tamis_storage::{FileReader, FileSchema, ReaderMessage};
use tokio_util::sync::CancellationToken;

use crate::error::{DataFusionResult, EngineError, Result};
use crate::exec::leaf::{self, childless};
use crate::exec::{IndexJob, WrittenRun};
use crate::resources::Resources;
use crate::roots::Roots;

/// Runs jobs one after another, in its first partition, and gives a [`WrittenRun`] for each.
#[derive(Debug)]
pub(super) struct IndexExec {
    pub jobs: Vec<IndexJob>,
    /// It is absolute.
    directory: Uri,
    cancel: CancellationToken,
    properties: Arc<PlanProperties>,
}

/// One task's share of an [`IndexExec`], as it is sent to a worker.
#[derive(Serialize, Deserialize)]
pub(super) struct IndexMessage {
    jobs: Vec<IndexJob<(ReaderMessage, Option<Arc<FileSchema>>)>>,
    directory: Uri,
}

impl IndexExec {
    pub fn new(jobs: Vec<IndexJob>, directory: Uri, cancel: CancellationToken) -> Self {
        let schema = Arc::new(Schema::new(vec![Field::new("run", DataType::Binary, false)]));
        // A leaf with one partition would get one task.
        Self { jobs, directory, cancel, properties: leaf::properties(schema, 2, None) }
    }

    pub fn to_message(&self, task: usize, tasks: usize) -> Result<IndexMessage> {
        let send = |(number, file): &(u32, Arc<FileReader>)| {
            file.to_message().map(|(reader, schema)| (*number, (reader, schema.cloned())))
        };
        let jobs = self.jobs.iter().skip(task).step_by(tasks).map(|job| {
            Ok(job.with_files(
                job.files.iter().map(send).collect::<Result<_, _>>()?,
                job.merged.clone(),
            ))
        });
        Ok(IndexMessage { jobs: jobs.collect::<Result<_>>()?, directory: self.directory.clone() })
    }
}

impl IndexMessage {
    pub fn receive(self, roots: &Roots, cancel: &CancellationToken) -> Result<IndexExec> {
        roots.admit(&self.directory)?;
        let mut jobs = Vec::new();
        for mut job in self.jobs {
            let mut files = Vec::new();
            for (number, (reader, schema)) in job.files.drain(..) {
                let reader = FileReader::from_message(reader, schema.as_ref())?;
                roots.admit(&reader.meta().uri)?;
                files.push((number, Arc::new(reader)));
            }
            job.merged.iter().try_for_each(|run| roots.admit(&run.meta.uri))?;
            jobs.push(job.with_files(files, job.merged.clone()));
        }
        Ok(IndexExec::new(jobs, self.directory, cancel.clone()))
    }
}

pub(super) fn runs_in(receipts: &RecordBatch) -> Result<Vec<WrittenRun>> {
    Ok(receipts
        .column(0)
        .as_binary::<i32>()
        .iter()
        .flatten()
        .map(wire::from_bytes)
        .collect::<Result<_, _>>()?)
}

async fn run(
    job: IndexJob,
    directory: Uri,
    task: Arc<TaskContext>,
    cancel: CancellationToken,
) -> Result<Vec<u8>> {
    let resources = task
        .session_config()
        .get_extension::<Resources>()
        .ok_or_else(|| EngineError::internal("a task has no resources"))?;
    // Each try has a name of its own.
    let uri = directory.join(&format!("{}.index", uuid::Uuid::new_v4().simple()));
    let spills = OnceLock::new();
    let spill_directory = move || {
        Ok(spills.get_or_init(SpillDirectory::new).as_ref().map_err(Clone::clone)?.path().into())
    };
    Ok(wire::to_bytes(&job.run(uri, *resources, Box::new(spill_directory), cancel).await?)?)
}

impl ExecutionPlan for IndexExec {
    childless!();

    fn name(&self) -> &str {
        "BuildIndex"
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> DataFusionResult<SendableRecordBatchStream> {
        let (schema, directory, cancel) =
            (self.schema(), self.directory.clone(), self.cancel.clone());
        let jobs = if partition == 0 { self.jobs.clone() } else { Vec::new() };
        let receipts = futures::stream::iter(jobs)
            .then(move |job| run(job, directory.clone(), Arc::clone(&task), cancel.clone()));
        let batches = receipts.map(move |receipt| {
            Ok(RecordBatch::try_new(
                Arc::clone(&schema),
                vec![Arc::new(BinaryArray::from_iter_values([receipt?]))],
            )?)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}

impl DisplayAs for IndexExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}
