//! One attempt to run a plan on workers: datafusion-distributed cuts it into stages, whose tasks are
//! sent from here.

use datafusion_distributed::NetworkBoundary;
use std::fmt;
use std::sync::Arc;
use tamis_model::markers;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DataFusionError, internal_err};
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SendableRecordBatchStream, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PhysicalExpr, PlanProperties,
};
use datafusion_distributed::{
    ChannelResolver, CoordinatorToWorkerMsg, DesiredTaskCountEvent, DesiredTaskCountEventResponse,
    DistributedExec, DistributedExt, ExecuteTaskRequest, GetWorkerInfoRequest,
    GetWorkerInfoResponse, MaybeEncoded, NetworkCoalesceExec, SessionStateBuilderExt,
    SetPlanRequest, Stage, WorkerChannel, WorkerResolver, WorkerToCoordinatorMsg,
};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::sync::watch;
use tonic::codegen::http::HeaderMap;
use url::Url;

use super::assignment;
use super::codec::TaskEncoder;
use super::feed;
use super::index::IndexExec;
use super::network::Network;
use super::proto::Exec;
use super::report::{TaskReport, body};
use super::task::{TaskCodec, TaskExec, report_in};
use super::worker_set::LiveWorker;
use crate::error::{DataFusionResult, EngineError, Result};
use crate::exec::{EachBucketExec, MaterializedExec, ScanExec};

/// A plan in stages, ready to run once.
pub(super) struct StagedAttempt {
    /// The coordinator's stage, with the others below it.
    pub plan: Exec,
    task: Arc<TaskContext>,
    pub dispatcher: Arc<TaskDispatcher>,
}

/// Sends one attempt's tasks to the workers, and collects their reports.
pub(super) struct TaskDispatcher {
    network: Network,
    members: Vec<LiveWorker>,
    sender: Mutex<TaskEncoder>,
    pub tasks: Mutex<Vec<DispatchedTask>>,
    /// The coordinator's stage as it really ran. datafusion-distributed rebuilds it before running
    /// it.
    pub head: Mutex<Option<Exec>>,
    /// Reports at once a task that could not be sent. datafusion-distributed would report it only
    /// after other tasks had waited for it.
    failure: watch::Sender<Option<Arc<DataFusionError>>>,
}

impl TaskDispatcher {
    fn fail(&self, error: DataFusionError) -> DataFusionError {
        let error = Arc::new(error);
        self.failure.send_replace(Some(Arc::clone(&error)));
        DataFusionError::Shared(error)
    }

    /// Waits until a task cannot be sent, and returns the error. Otherwise it never completes.
    pub async fn failed(&self) -> DataFusionError {
        let error =
            self.failure.subscribe().wait_for(Option::is_some).await.map(|failure| failure.clone());
        error.ok().flatten().map_or_else(
            || EngineError::internal("a try outlived itself").into(),
            DataFusionError::Shared,
        )
    }
}

/// A task that has been sent to a worker, and its report once that has come.
pub(super) struct DispatchedTask {
    pub stage: usize,
    pub worker: String,
    pub bytes: usize,
    pub report: Option<TaskReport>,
}

impl StagedAttempt {
    pub async fn new(
        source: &Exec,
        network: &Network,
        members: Vec<LiveWorker>,
        base: &TaskContext,
    ) -> Result<Self> {
        let source = shuffle_by_columns(reset_plan_states(Arc::clone(source))?)?;
        let urls = members.iter().map(|member| member.url.clone()).collect();
        let network = network.clone();
        let dispatcher = Arc::new(TaskDispatcher {
            network,
            members,
            sender: Mutex::default(),
            tasks: Mutex::default(),
            head: Mutex::default(),
            failure: watch::Sender::new(None),
        });
        let state = SessionStateBuilder::new()
            .with_config(base.session_config().clone())
            .with_runtime_env(base.runtime_env())
            .with_query_planner(Arc::new(FixedPlanner(Arc::clone(&source))))
            .with_distributed_worker_resolver(Urls(urls))
            .with_distributed_channel_resolver(Resolver(Arc::clone(&dispatcher)))
            .with_distributed_user_codec(TaskCodec(None))
            .with_distributed_desired_task_count_handler(tasks_for)
            // Then every task of a stage has the same operators, and their metrics can be added.
            .with_distributed_children_isolator_unions(false)?
            .with_distributed_planner()
            .build();
        let planned =
            state.query_planner().create_physical_plan(&LogicalPlan::default(), &state).await?;
        let plan = if planned.is::<DistributedExec>() {
            Arc::clone(planned.children()[0])
        } else {
            as_one_task(source)?
        };
        Ok(Self { plan, task: state.task_ctx(), dispatcher })
    }

    pub fn execute(&self) -> DataFusionResult<SendableRecordBatchStream> {
        let head =
            HeadExec { input: Arc::clone(&self.plan), dispatcher: Arc::clone(&self.dispatcher) };
        let whole = DistributedExec::new(Arc::new(head)).with_metrics_collection(false);
        whole.execute(0, Arc::clone(&self.task))
    }
}

/// How many tasks a leaf needs. Pruned partitions and buckets get none.
fn tasks_for(
    event: DesiredTaskCountEvent,
) -> Option<DataFusionResult<DesiredTaskCountEventResponse>> {
    let pieces = match (event.plan.downcast_ref(), event.plan.downcast_ref::<EachBucketExec>()) {
        (Some::<&ScanExec>(scan), _) => assignment::pieces(scan),
        (_, Some(each)) => each.loads.len(),
        _ if event.plan.is::<MaterializedExec>() => 1,
        _ => event.plan.downcast_ref::<IndexExec>()?.jobs.len(),
    };
    // A leaf with one partition has promised the operators above it all of its rows.
    Some(Ok(match event.plan.properties().partitioning.partition_count() {
        1 => DesiredTaskCountEventResponse::maximum(1),
        _ => DesiredTaskCountEventResponse::desired(pieces.max(1)),
    }))
}

/// Forces a plan onto one worker. datafusion-distributed would leave a one-task plan on the
/// coordinator, which may be a small machine.
fn as_one_task(mut plan: Exec) -> Result<Exec> {
    if plan.properties().partitioning.partition_count() > 1 {
        plan = Arc::new(CoalescePartitionsExec::new(plan));
    }
    let boundary = NetworkCoalesceExec::try_new(plan, 1, 1)?;
    let Stage::Local(stage) = boundary.input_stage() else {
        return Err(EngineError::internal("a new stage is remote"));
    };
    let mut stage = stage.clone();
    stage.query_id = uuid::Uuid::new_v4();
    stage.num = 1;
    Ok(boundary.with_input_stage(Stage::Local(stage))?)
}

/// Computes a shuffle's keys as columns first. A write shuffles by our own functions, which
/// datafusion-distributed cannot encode as keys.
fn shuffle_by_columns(plan: Exec) -> DataFusionResult<Exec> {
    let rewritten = plan.transform_up(|operator| {
        let (Some(shuffle), Partitioning::Hash(keys, count)) =
            (operator.downcast_ref::<RepartitionExec>(), &operator.properties().partitioning)
        else {
            return Ok(Transformed::no(operator));
        };
        if keys.iter().all(|key| key.is::<Column>()) {
            return Ok(Transformed::no(operator));
        }
        let column = |position: usize, name: &str| -> (Arc<dyn PhysicalExpr>, String) {
            (Arc::new(Column::new(name, position)), name.into())
        };
        let schema = operator.schema();
        let columns: Vec<_> = schema
            .fields()
            .iter()
            .enumerate()
            .map(|(position, field)| column(position, field.name()))
            .collect();
        let names = (0..keys.len()).map(markers::shuffle_key);
        let by = names
            .clone()
            .enumerate()
            .map(|(position, name)| column(columns.len() + position, &name).0)
            .collect();
        let wider = columns.iter().cloned().chain(keys.iter().cloned().zip(names));
        let wider = ProjectionExec::try_new(wider, Arc::clone(shuffle.input()))?;
        let shuffled = RepartitionExec::try_new(Arc::new(wider), Partitioning::Hash(by, *count))?;
        Ok(Transformed::yes(Arc::new(ProjectionExec::try_new(columns, Arc::new(shuffled))?)))
    });
    rewritten.data()
}

/// A planner that returns a ready plan, since datafusion-distributed stages only what comes from a
/// planner.
#[derive(Debug)]
struct FixedPlanner(Exec);

#[async_trait]
impl QueryPlanner for FixedPlanner {
    async fn create_physical_plan(
        &self,
        _: &LogicalPlan,
        _: &dyn Session,
    ) -> DataFusionResult<Exec> {
        Ok(Arc::clone(&self.0))
    }
}

/// The workers that an attempt may use, for the distribution library.
struct Urls(Vec<Url>);

impl WorkerResolver for Urls {
    fn get_urls(&self) -> DataFusionResult<Vec<Url>> {
        Ok(self.0.clone())
    }
}

/// Gives the distribution library a channel to a worker, by way of the dispatcher.
struct Resolver(Arc<TaskDispatcher>);

#[async_trait]
impl ChannelResolver for Resolver {
    async fn get_worker_client_for_url(
        &self,
        url: &Url,
    ) -> DataFusionResult<Box<dyn WorkerChannel>> {
        let member = self.0.members.iter().find(|member| member.url == *url);
        Ok(Box::new(WorkerChannelProxy {
            inner: self.0.network.client(url)?,
            worker: member.map(|worker| worker.address.clone()).unwrap_or_default(),
            dispatcher: Arc::clone(&self.0),
        }))
    }
}

/// Wraps a worker's channel. It narrows each outgoing stage to its task's input, and collects the
/// task's report.
struct WorkerChannelProxy {
    inner: Box<dyn WorkerChannel>,
    worker: String,
    dispatcher: Arc<TaskDispatcher>,
}

#[async_trait]
impl WorkerChannel for WorkerChannelProxy {
    async fn coordinator_channel(
        &mut self,
        headers: HeaderMap,
        mut request: SetPlanRequest,
        messages: BoxStream<'static, CoordinatorToWorkerMsg>,
        metrics: ExecutionPlanMetricsSet,
        task: &Arc<TaskContext>,
    ) -> DataFusionResult<BoxStream<'static, DataFusionResult<WorkerToCoordinatorMsg>>> {
        let MaybeEncoded::Decoded(stage) = &request.plan else {
            return internal_err!("a stage has been encoded already");
        };
        let key = request.task_key;
        let dispatcher = Arc::clone(&self.dispatcher);
        let body = body(stage);
        let encoded = dispatcher.sender.lock().send(body, key.task_number, request.task_count);
        let (plan, batches) = encoded.map_err(|failure| dispatcher.fail(failure.into()))?;
        request.plan = MaybeEncoded::Decoded(Arc::new(TaskExec::to_send(body, &self.worker)));
        request.work_unit_feed_declarations = vec![feed::declaration()];
        let position = {
            let mut tasks = dispatcher.tasks.lock();
            let worker = self.worker.clone();
            tasks.push(DispatchedTask { stage: key.stage_id, worker, bytes: 0, report: None });
            tasks.len() - 1
        };
        let counter = Arc::clone(&dispatcher);
        let parts = feed::parts(plan, batches).map_while(move |part| {
            let part = part.map_err(|failure| counter.fail(failure.into())).ok()?;
            counter.tasks.lock()[position].bytes += part.len();
            Some(part)
        });
        let messages = feed::send(parts, messages);
        let answers = self.inner.coordinator_channel(headers, request, messages, metrics, task);
        let answers =
            answers.await.map_err(|error| dispatcher.fail(error))?.inspect_ok(move |answer| {
                if let WorkerToCoordinatorMsg::TaskMetrics(metrics) = answer {
                    dispatcher.tasks.lock()[position].report =
                        report_in(&metrics.pre_order_plan_metrics);
                }
            });
        Ok(answers.boxed())
    }

    async fn execute_task(
        &mut self,
        headers: HeaderMap,
        request: ExecuteTaskRequest,
        metrics: ExecutionPlanMetricsSet,
        task: &Arc<TaskContext>,
    ) -> DataFusionResult<Vec<BoxStream<'static, DataFusionResult<RecordBatch>>>> {
        self.inner.execute_task(headers, request, metrics, task).await
    }

    async fn get_worker_info(
        &mut self,
        request: GetWorkerInfoRequest,
    ) -> DataFusionResult<GetWorkerInfoResponse> {
        self.inner.get_worker_info(request).await
    }
}

/// Notes the operators that really run on the coordinator, for the sake of their metrics.
struct HeadExec {
    input: Exec,
    dispatcher: Arc<TaskDispatcher>,
}

impl ExecutionPlan for HeadExec {
    fn name(&self) -> &str {
        "Head"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Exec> {
        vec![&self.input]
    }

    fn with_new_children(self: Arc<Self>, mut inputs: Vec<Exec>) -> DataFusionResult<Exec> {
        let dispatcher = Arc::clone(&self.dispatcher);
        Ok(inputs.pop().map_or(self, |input| Arc::new(Self { input, dispatcher })))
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
        *self.dispatcher.head.lock() = Some(Arc::clone(&self.input));
        self.input.execute(partition, task)
    }
}

impl Drop for StagedAttempt {
    /// Breaks a reference cycle: the head's operators hold the task's context, which holds the
    /// dispatcher.
    fn drop(&mut self) {
        self.dispatcher.head.lock().take();
    }
}

impl fmt::Debug for HeadExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl DisplayAs for HeadExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}
