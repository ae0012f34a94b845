//! One task of a stage, as the library carries it and as a worker runs it.
//!
//! To the library a task is a single opaque operator. Its metrics come back as a label on that
//! operator's metrics, and its errors as text from which the coordinator can make them again.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use datafusion::common::{DataFusionError, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tamis_model::wire::Batch;
use tamis_model::{ErrorKind, wire};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::sync::DropGuard;

use super::feed;
use super::proto::Exec;
use super::report::TaskReport;
use crate::error::{DataFusionResult, EngineError, Result};
use crate::exec::leaf::{self, childless};
use crate::roots::Roots;

const REPORT: &str = "tamis_report";
const ERROR_PREFIX: &str = "tamis-error:";
/// The longest error message that a worker sends, since it travels in an HTTP header.
const LONGEST_MESSAGE: usize = 1500;

/// An error that a worker met in the work itself, and that another try would meet again.
pub(super) fn decode_error(error: &DataFusionError) -> Option<EngineError> {
    let text = error.to_string();
    let (encoded, _) = text.split_once(ERROR_PREFIX)?.1.split_once(';')?;
    let (kind, message): (ErrorKind, String) =
        wire::from_bytes(&BASE64_STANDARD.decode(encoded).ok()?).ok()?;
    Some(EngineError::new(kind, message))
}

/// Errors that are not our own, such as those of the network, are left as they are.
fn encode_error(error: DataFusionError, worker: &str) -> DataFusionError {
    // One that another worker has sent to this one goes on as it came.
    if let Some(relayed) = decode_error(&error) {
        let relayed = relayed.public();
        return encoded(relayed.kind(), relayed.to_string());
    }
    let is_about_memory = matches!(error.find_root(), DataFusionError::ResourcesExhausted(_));
    if !is_about_memory && tamis_model::Error::find_in(&error).is_none() {
        return error;
    }
    let error = EngineError::from(error).public();
    let message: String = error.to_string().chars().take(LONGEST_MESSAGE).collect();
    let message = match error.kind() {
        ErrorKind::NotFound => format!(
            "worker {worker}: {message}; every worker must see the same files at the same paths"
        ),
        ErrorKind::Unavailable | ErrorKind::Forbidden | ErrorKind::Internal => {
            format!("worker {worker}: {message}")
        }
        _ => message,
    };
    encoded(error.kind(), message)
}

fn encoded(kind: ErrorKind, message: String) -> DataFusionError {
    let bytes = wire::to_bytes(&(kind, message)).unwrap_or_default();
    DataFusionError::Execution(format!("{ERROR_PREFIX}{};", BASE64_STANDARD.encode(bytes)))
}

pub(super) fn report_in(metrics: &[MetricsSet]) -> Option<TaskReport> {
    let mut labels = metrics.iter().flat_map(MetricsSet::iter).flat_map(|metric| metric.labels());
    serde_json::from_str(labels.find(|label| label.name() == REPORT)?.value()).ok()
}

/// One task, as a single opaque operator. The coordinator only sends it, and a worker runs it.
#[derive(Debug)]
pub(super) struct TaskExec {
    state: TaskState,
    properties: Arc<PlanProperties>,
}

/// A task as the coordinator sends it, with the address of its worker, or as that runs it.
#[derive(Debug)]
enum TaskState {
    ToSend(String),
    Received(Arc<Running>),
}

/// A task that a worker has received.
#[derive(Debug)]
struct Running {
    /// The worker's address, as the coordinator knows it.
    worker: String,
    compute: Handle,
    cancel: CancellationToken,
    _cancel_when_forgotten: DropGuard,
    /// It has a value once the plan has come, or has failed to.
    arrival: watch::Receiver<Option<Result<(), Arc<DataFusionError>>>>,
    progress: Arc<Mutex<TaskProgress>>,
}

impl Running {
    async fn plan(&self) -> DataFusionResult<Exec> {
        let arrival =
            self.arrival.clone().wait_for(Option::is_some).await.map(|arrival| arrival.clone());
        arrival.ok().flatten().map_or_else(
            || internal_err!("worker {} is stopping", self.worker),
            |arrival| arrival.map_err(DataFusionError::Shared),
        )?;
        self.progress
            .lock()
            .plan
            .clone()
            .map_or_else(|| internal_err!("a task was run after its end"), Ok)
    }
}

/// How far a received task has got.
#[derive(Debug)]
struct TaskProgress {
    /// Until its last partition ends, and then there is its report. datafusion-distributed keeps a task for longer than its
    /// plan is needed.
    plan: Option<Exec>,
    report: Option<TaskReport>,
    rows: usize,
    partitions_left: usize,
}

impl TaskExec {
    /// A task for the coordinator to send. It says only what its rows are like, and its plan follows in a [`feed`].
    pub fn to_send(body: &Exec, worker: &str) -> Self {
        Self { state: TaskState::ToSend(worker.into()), properties: Arc::clone(body.properties()) }
    }
}

/// Dropped when a partition has ended, or is no longer wanted.
struct PartitionGuard {
    running: Arc<Running>,
    _pump: JoinSet<()>,
    /// `None` marks the end, so that a pump that has died is not taken for one that has finished.
    batches: mpsc::Receiver<Option<DataFusionResult<arrow::array::RecordBatch>>>,
}

impl Drop for PartitionGuard {
    fn drop(&mut self) {
        let mut progress = self.running.progress.lock();
        progress.partitions_left = progress.partitions_left.saturating_sub(1);
        if progress.partitions_left == 0 {
            self.running.cancel.cancel();
            if let Some(plan) = progress.plan.take() {
                progress.report = Some(TaskReport::of(&plan, progress.rows, true));
            }
        }
    }
}

impl ExecutionPlan for TaskExec {
    childless!();

    fn name(&self) -> &str {
        "Task"
    }

    /// The work is done on other threads than the network's, which must always be able to answer.
    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> DataFusionResult<SendableRecordBatchStream> {
        let TaskState::Received(running) = &self.state else {
            return internal_err!("a task was run before it was sent");
        };
        let received = Arc::clone(running);
        let (sender, batches) = mpsc::channel(2);
        let mut pump = JoinSet::new();
        let work = async move {
            let run = async {
                let mut batches = received.plan().await?.execute(partition, task)?;
                while let Some(batch) = batches.next().await
                    && sender.send(Some(Ok(batch?))).await.is_ok()
                {}
                Ok(())
            };
            let panicked = |_| Err(EngineError::internal("a task panicked").into());
            let ended = AssertUnwindSafe(run).catch_unwind().await.unwrap_or_else(panicked);
            let _ = sender.send(ended.err().map(Err)).await;
        };
        pump.spawn_on(work, &running.compute);
        let output = PartitionGuard { running: Arc::clone(running), _pump: pump, batches };
        let batches = futures::stream::try_unfold(output, async |mut output| {
            match output.batches.recv().await {
                Some(Some(Ok(batch))) => {
                    output.running.progress.lock().rows += batch.num_rows();
                    Ok(Some((batch, output)))
                }
                Some(Some(Err(error))) => Err(encode_error(error, &output.running.worker)),
                Some(None) => Ok(None),
                None => internal_err!("worker {} is stopping", output.running.worker),
            }
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        let TaskState::Received(running) = &self.state else {
            return None;
        };
        let progress = running.progress.lock();
        let report = match &progress.plan {
            Some(plan) => serde_json::to_string(&TaskReport::of(plan, progress.rows, true)),
            None => serde_json::to_string(progress.report.as_ref()?),
        };
        let metrics = ExecutionPlanMetricsSet::new();
        MetricBuilder::new(&metrics).with_new_label(REPORT, report.ok()?).global_counter(REPORT);
        Some(metrics.clone_inner())
    }
}

impl DisplayAs for TaskExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Encodes and decodes a [`TaskExec`]. On a worker it also has the allowed roots, and the threads
/// that run tasks.
#[derive(Clone, Debug)]
pub(super) struct TaskCodec(pub Option<(Arc<Roots>, Handle)>);

impl PhysicalExtensionCodec for TaskCodec {
    fn try_encode(
        &self,
        operator: Exec,
        bytes: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> DataFusionResult<()> {
        let Some(TaskExec { state: TaskState::ToSend(worker), properties }) =
            operator.downcast_ref()
        else {
            return internal_err!("{} is no task", operator.name());
        };
        let header = (
            worker,
            Batch::of_schema(&operator.schema()),
            properties.partitioning.partition_count(),
        );
        *bytes = wire::to_bytes(&header).map_err(EngineError::from)?;
        Ok(())
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        _: &[Exec],
        task: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> DataFusionResult<Exec> {
        let (roots, compute) =
            self.0.as_ref().ok_or_else(|| EngineError::internal("this is no worker"))?;
        let (worker, schema, partitions): (String, Batch, usize) =
            wire::from_bytes(bytes).map_err(EngineError::from)?;
        let properties = leaf::properties(schema.0.schema(), partitions, None);
        let cancel = CancellationToken::new();
        let progress = Arc::new(Mutex::new(TaskProgress {
            plan: None,
            report: None,
            rows: 0,
            partitions_left: partitions,
        }));
        let (announce, arrival) = watch::channel(None);
        let received = feed::receive(task, Arc::clone(roots), cancel.clone())?;
        let shared = Arc::clone(&progress);
        compute.spawn(cancel.clone().run_until_cancelled_owned(async move {
            let kept = received.await.and_then(|plan| {
                if plan.properties().partitioning.partition_count() != partitions {
                    return internal_err!("a task has other partitions than it was said to");
                }
                shared.lock().plan = Some(plan);
                Ok(())
            });
            announce.send_replace(Some(kept.map_err(Arc::new)));
        }));
        let running = Running {
            worker,
            compute: compute.clone(),
            _cancel_when_forgotten: cancel.clone().drop_guard(),
            cancel,
            arrival,
            progress,
        };
        Ok(Arc::new(TaskExec { state: TaskState::Received(Arc::new(running)), properties }))
    }
}
