//! The parts of a phase that workers run, and what happens when one is lost.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::{replace_children_if_necessary, reset_plan_states};
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, execute_stream,
};
use datafusion_distributed::NetworkBoundaryExt;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;

use tamis_storage::BufferedBatch;

use super::proto::Exec;
use super::report::{TaskReport, body, is_shuffle};
use super::sendable;
use super::staging::StagedAttempt;
use super::task::decode_error;
use super::worker_set::WorkerSet;

use crate::error::{DataFusionResult, EngineError, ErrorKind, Result};
use crate::exec::leaf::{self, childless};
use crate::exec::{
    BarrierExec, ConsolidateExec, EachBucketExec, MaterializedExec, MetricTotals, OperatorMetrics,
    ScanExec,
};
use crate::library_text::{ConnectionFault, with_causes};
use crate::metrics::{CoordinatorLog, StageLog, WorkerLog};

/// Workers that keep restarting do not hold a statement for ever.
const MAX_TRIES: usize = 8;

/// The operator that runs a plan on the workers, and starts it again if one is lost.
#[derive(Clone, Debug)]
pub(crate) struct RemoteExec {
    pub(super) source: Exec,
    pub(super) workers: Arc<WorkerSet>,
    staged_plan: Arc<Mutex<StagedPlan>>,
    properties: Arc<PlanProperties>,
}

/// The stages, as planned or as they last ran.
#[derive(Clone, Debug)]
pub(crate) struct StagedPlan {
    pub plan: Exec,
    pub totals: MetricTotals,
    stages: BTreeMap<usize, StageLog>,
}

impl StagedPlan {
    fn of(plan: &Exec) -> Self {
        Self { plan: Arc::clone(plan), totals: MetricTotals::default(), stages: BTreeMap::new() }
    }

    /// A line for the place where a stage's rows come in, and its metrics.
    pub fn boundary(&self, operator: &dyn ExecutionPlan) -> Option<(String, String)> {
        let stage = operator.as_network_boundary()?.input_stage();
        let kind = operator.name().trim_end_matches("Exec");
        let tasks = stage.task_count();
        let figures = self.stages.get(&stage.num()).map(|logged| {
            format!("task bytes={}, network bytes={}", logged.task_bytes, logged.network_bytes)
        });
        Some((format!("{kind}: stage {}, tasks={tasks}", stage.num()), figures.unwrap_or_default()))
    }
}

fn reads_files(plan: &Exec) -> bool {
    let is_scan =
        |operator: &Exec| Ok(operator.is::<ScanExec>() || operator.is::<EachBucketExec>());
    plan.exists(is_scan).unwrap_or(false)
}

/// Whether it scans a CSV or JSON file.
fn reads_records(plan: &Exec) -> bool {
    let is_such = |scan: &ScanExec| scan.files().iter().any(|file| file.reader.is_records());
    plan.exists(|operator| Ok(operator.downcast_ref().is_some_and(is_such))).unwrap_or(false)
}

fn log_on_coordinator(workers: &WorkerSet, operator: &Exec, reason: String) {
    let operator = operator.name().trim_end_matches("Exec").into();
    workers.recorder.log().on_coordinator.push(CoordinatorLog { operator, reason });
}

impl RemoteExec {
    pub(super) fn new(source: Exec, workers: &Arc<WorkerSet>) -> Self {
        Self {
            properties: leaf::properties(source.schema(), 1, None),
            staged_plan: Arc::new(Mutex::new(StagedPlan::of(&source))),
            source,
            workers: Arc::clone(workers),
        }
    }

    /// The stages of `operator`, if it is one of these.
    pub fn staged_plan(operator: &dyn ExecutionPlan) -> Option<StagedPlan> {
        Some(operator.downcast_ref::<Self>()?.staged_plan.lock().clone())
    }

    /// Gives the workers all of `plan` that they can run. The rest stays on the coordinator.
    pub async fn distribute(
        plan: Exec,
        workers: &Arc<WorkerSet>,
        task: &TaskContext,
    ) -> Result<Exec> {
        let mut can_go = HashMap::new();
        plan.clone().transform_up(|operator| {
            let inputs_can =
                operator.children().iter().all(|input| can_go[&Arc::as_ptr(input).addr()]);
            let refusal = inputs_can.then(|| sendable::check(&operator).err()).flatten();
            can_go.insert(Arc::as_ptr(&operator).addr(), inputs_can && refusal.is_none());
            if let Some(reason) = refusal {
                log_on_coordinator(workers, &operator, reason);
            }
            Ok(Transformed::no(operator))
        })?;
        Self::distribute_below(plan, true, &can_go, workers, task).await
    }

    async fn distribute_below(
        plan: Exec,
        is_top: bool,
        can_go: &HashMap<usize, bool>,
        workers: &Arc<WorkerSet>,
        task: &TaskContext,
    ) -> Result<Exec> {
        // A recursive query runs its input again and again.
        if !reads_files(&plan) || plan.is::<RecursiveQueryExec>() {
            return Ok(plan);
        }
        let partitioning = plan.properties().partitioning.clone();
        let is_whole = is_top || partitioning.partition_count() == 1;
        let order = plan.properties().output_ordering().cloned();
        // A scan alone would only pass its rows through a worker on their way here.
        let is_worthwhile = is_top || plan.exists(|operator| Ok(does_work(operator)))?;
        // Only a barrier declares all the order and partitioning that the operators above rely on.
        let can_be_spread = plan.is::<BarrierExec>() && order.is_none();
        if can_go[&Arc::as_ptr(&plan).addr()] && is_worthwhile && (is_whole || can_be_spread) {
            let network = &workers.cluster.network;
            if let Ok(staged) = StagedAttempt::new(&plan, network, workers.members(), task).await {
                workers.recorder.add_plan(&plan, false);
                let order = order.filter(|_| partitioning.partition_count() == 1);
                let remote = Arc::new(Self {
                    properties: leaf::properties(plan.schema(), 1, order),
                    staged_plan: Arc::new(Mutex::new(StagedPlan::of(&staged.plan))),
                    ..Self::new(plan, workers)
                });
                let spread = match partitioning {
                    _ if is_whole => return Ok(remote),
                    Partitioning::Hash(..) => partitioning,
                    other => Partitioning::RoundRobinBatch(other.partition_count()),
                };
                return Ok(Arc::new(RepartitionExec::try_new(remote, spread)?));
            }
            log_on_coordinator(workers, &plan, "it cannot be cut into stages".into());
        }
        let mut inputs = Vec::new();
        for input in plan.children().into_iter().cloned().collect::<Vec<_>>() {
            inputs
                .push(Box::pin(Self::distribute_below(input, false, can_go, workers, task)).await?);
        }
        Ok(replace_children_if_necessary(plan, inputs)?)
    }

    /// Runs a plan that stands on its own, and takes its place in what EXPLAIN shows.
    pub(super) async fn run_instead(
        &self,
        source: Exec,
        task: &Arc<TaskContext>,
    ) -> Result<Vec<BufferedBatch>> {
        Self { source, ..self.clone() }.run(task).await
    }

    pub(super) async fn run(&self, task: &Arc<TaskContext>) -> Result<Vec<BufferedBatch>> {
        let workers = &self.workers;
        let mut warning = None;
        for _ in 0..MAX_TRIES {
            let members = workers.members();
            if members.is_empty() {
                break;
            }
            let staged =
                StagedAttempt::new(&self.source, &workers.cluster.network, members.clone(), task)
                    .await?;
            let outcome = tokio::select! {
                kept = self.keep(staged.execute()?) => kept,
                error = staged.dispatcher.failed() => Err(error),
            };
            let error = match outcome {
                Ok(rows) => {
                    self.add_up(&staged);
                    return Ok(rows);
                }
                Err(error) => error,
            };
            drop(staged);
            if let Some(failure) = decode_error(&error) {
                if !reads_records(&self.source) {
                    return Err(failure);
                }
                // People keep such files on their own machines. Any other fault is met again here.
                let reason = format!("a worker failed on a CSV or JSON file: {}", failure.public());
                warning = Some(format!("a phase ran without the workers, since {reason}"));
                log_on_coordinator(workers, &self.source, reason);
                workers.recorder.log().retries += 1;
                break;
            } else if tamis_model::Error::find_in(&error).is_some()
                || !workers.has_lost_any(&members).await?
            {
                return Err(unexplained(error));
            }
            workers.recorder.log().retries += 1;
            workers.recorder.warn("a worker was lost, so its phase was run again".into());
        }
        let alone = reset_plan_states(Arc::clone(&self.source))?;
        let rows = self.keep(execute_stream(Arc::clone(&alone), Arc::clone(task))?).await?;
        if let Some(warning) = warning {
            workers.recorder.warn(warning);
        }
        let staged_plan = StagedPlan::of(&alone);
        let shuffled = TaskReport::of(&alone, 0, false).add_to(&alone, &staged_plan.totals);
        workers.recorder.log().shuffled_rows += shuffled;
        *self.staged_plan.lock() = staged_plan;
        Ok(rows)
    }

    async fn keep(
        &self,
        mut rows: SendableRecordBatchStream,
    ) -> DataFusionResult<Vec<BufferedBatch>> {
        let mut kept = Vec::new();
        while let Some(batch) = rows.try_next().await? {
            kept.push(self.workers.spill_buffer.put(batch).map_err(EngineError::from)?);
        }
        Ok(kept)
    }

    /// Adds the metrics of a try that succeeded to the statement's.
    fn add_up(&self, staged: &StagedAttempt) {
        let mut staged_plan = StagedPlan::of(&staged.plan);
        let mut plans = HashMap::new();
        let _ = staged.plan.apply(|operator| {
            let stage = operator.as_network_boundary().map(|boundary| boundary.input_stage());
            plans.extend(
                stage.and_then(|stage| Some((stage.num(), Arc::clone(stage.local_plan()?)))),
            );
            Ok(TreeNodeRecursion::Continue)
        });
        let head = staged.dispatcher.head.lock().take();
        let head = head.map(|operator| TaskReport::of(&operator, 0, false)).unwrap_or_default();
        let tasks = staged.dispatcher.tasks.lock();
        let mut log = self.workers.recorder.log();
        log.shuffled_rows += head.add_to(&staged.plan, &staged_plan.totals);
        for task in tasks.iter() {
            let stage = staged_plan.stages.entry(task.stage).or_default();
            stage.tasks += 1;
            stage.task_bytes += task.bytes as u64;
            let known = log.workers.iter().position(|worker| worker.address == task.worker);
            let position = known.unwrap_or_else(|| {
                log.workers.push(WorkerLog { address: task.worker.clone(), ..Default::default() });
                log.workers.len() - 1
            });
            log.workers[position].tasks += 1;
            let Some((report, plan)) = task.report.as_ref().zip(plans.get(&task.stage)) else {
                continue;
            };
            stage.rows += report.rows as u64;
            log.workers[position].bytes_read += report.bytes_read();
            log.shuffled_rows += report.add_to(body(plan), &staged_plan.totals);
            if is_shuffle(plan.as_ref()) {
                log.shuffled_rows += report.rows as u64;
                staged_plan.totals.add(plan.as_ref(), OperatorMetrics::of_rows(report.rows));
            }
        }
        let reports = tasks.iter().flat_map(|task| &task.report).chain([&head]);
        for (stage, bytes) in reports.flat_map(TaskReport::received) {
            staged_plan.stages.entry(stage).or_default().network_bytes += bytes;
        }
        log.workers.sort_by(|a, b| a.address.cmp(&b.address));
        log.stages.extend(staged_plan.stages.values().cloned());
        *self.staged_plan.lock() = staged_plan;
    }
}

/// Whether the operator does more than pass rows on.
fn does_work(operator: &Exec) -> bool {
    !(operator.is::<ScanExec>()
        || operator.is::<MaterializedExec>()
        || operator.is::<BarrierExec>()
        || operator.is::<ConsolidateExec>()
        || operator.is::<RepartitionExec>()
        || operator.is::<CoalescePartitionsExec>())
}

/// The error for an attempt that failed although no worker was lost.
fn unexplained(error: datafusion::common::DataFusionError) -> EngineError {
    let text = with_causes(&error);
    // Our own errors may quote a user's data, so their text says nothing of the network.
    if tamis_model::Error::find_in(&error).is_none() && ConnectionFault::of(&error).is_some() {
        EngineError::new(
            ErrorKind::Unavailable,
            format!(
                "a connection failed, though every worker answers; workers must reach each other \
                 at the addresses in --workers: {text}"
            ),
        )
        .with_source(error)
    } else {
        error.into()
    }
}

impl ExecutionPlan for RemoteExec {
    childless!();

    fn name(&self) -> &str {
        "OnWorkers"
    }

    fn execute(
        &self,
        _: usize,
        task: Arc<TaskContext>,
    ) -> DataFusionResult<SendableRecordBatchStream> {
        let remote = self.clone();
        let batches = futures::stream::once(async move {
            let rows = futures::stream::iter(remote.run(&task).await?);
            DataFusionResult::Ok(rows.map(|batch| Ok(batch.get().map_err(EngineError::from)?)))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.try_flatten())))
    }
}

impl DisplayAs for RemoteExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}
