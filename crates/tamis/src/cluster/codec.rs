//! A task's plan as bytes, and back.
//!
//! A plan is sent as a flat list of operators, inputs first. Its leaves hold only the task's share.
//! A producer's rows go before it, a batch at a time, so that neither end need hold them in memory.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use datafusion::execution::TaskContext;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_distributed::{BroadcastExec, NetworkBoundaryExt};
use serde::{Deserialize, Serialize};
use tamis_model::key_filter::KeyFilterMessage;
use tamis_model::wire::{Batch, Blob};
use tamis_storage::BufferedBatch;
use tokio_util::sync::CancellationToken;

use super::assignment::{self, BucketKeys, FilesMessage, TaskAssignment};
use super::index::{IndexExec, IndexMessage};
use super::proto::{
    BoundaryMessage, Exec, decode_expr, decode_operator, encode_expr, encode_operator,
};
use super::write::{WriteExec, WriteRequest};
use crate::error::{EngineError, Result};
use crate::exec::{
    Barrier, BarrierExec, ConsolidateExec, EachBucketExec, KeyExprs, MaterializedExec,
    MaterializedRows, RuntimeFilter, ScanConfig, ScanExec, ScanWork, leaf,
};
use crate::roots::Roots;

/// A task's plan, as a flat list of its operators.
#[derive(Serialize, Deserialize)]
pub(super) struct PlanMessage(Vec<OperatorMessage>);

/// One operator, without its inputs, as it is sent to a worker.
#[derive(Serialize, Deserialize)]
enum OperatorMessage {
    DataFusion {
        bytes: Blob,
        inputs: usize,
    },
    Boundary(BoundaryMessage),
    Consolidate,
    /// A barrier and its output schema.
    Barrier(Barrier, Batch),
    /// datafusion-distributed leaves a broadcast inside a stage that has a single task.
    Broadcast,
    Write(Box<WriteRequest>),
    /// Its input is its template.
    EachBucket {
        count: u32,
        loads: BTreeMap<u32, u64>,
        partitions: usize,
        numbers_buckets: bool,
    },
    /// In a template it has no count of partitions.
    Materialized {
        schema: Batch,
        /// The bucket of each of its batches.
        buckets: Vec<u32>,
        partitions: Option<usize>,
    },
    Scan(Box<ScanMessage>),
    Index(Box<IndexMessage>),
}

/// A scan, with its files and filters, as it is sent to a worker.
#[derive(Serialize, Deserialize)]
struct ScanMessage {
    stored: Batch,
    partitions: Batch,
    projection: Vec<usize>,
    output: Batch,
    runtime_filters: Vec<FilterMessage>,
    files: FilesMessage,
    is_template: bool,
    /// Each key, and whether it descends.
    order: Vec<(Blob, bool)>,
}

/// A runtime filter as it is sent to a worker.
#[derive(Serialize, Deserialize)]
struct FilterMessage {
    columns: Vec<usize>,
    stored: Vec<Option<usize>>,
    schema: Batch,
    keys: Vec<Blob>,
    filter: KeyFilterMessage,
}

/// A batch of a producer's rows, by its position among them.
pub(super) type HeldBatch = (Arc<MaterializedRows>, usize);

/// Encodes the tasks of one attempt. Each leaf is divided among them only once.
#[derive(Default)]
pub(super) struct TaskEncoder {
    /// Cached for all tasks, by the memory address of each scan and of each filter.
    shares: HashMap<usize, Vec<TaskAssignment>>,
    keys: HashMap<usize, BucketKeys>,
    /// Those of the task in hand, in the order in which its operators take them.
    batches: Vec<HeldBatch>,
}

/// Selects the part of each leaf's input that one task reads.
#[derive(Clone, Copy)]
enum TaskSelection<'a> {
    Task { number: usize, of: usize },
    Buckets(&'a BTreeMap<u32, u64>),
}

impl TaskEncoder {
    pub fn send(
        &mut self,
        body: &Exec,
        number: usize,
        of: usize,
    ) -> Result<(PlanMessage, Vec<HeldBatch>)> {
        self.batches.clear();
        let mut nodes = Vec::new();
        self.add(body, TaskSelection::Task { number, of }, &mut nodes)?;
        Ok((PlanMessage(nodes), std::mem::take(&mut self.batches)))
    }

    fn add(
        &mut self,
        operator: &Exec,
        selection: TaskSelection,
        nodes: &mut Vec<OperatorMessage>,
    ) -> Result<()> {
        let inputs = operator.children();
        inputs.iter().try_for_each(|input| self.add(input, selection, nodes))?;
        let partitions = operator.properties().partitioning.partition_count();
        let node = if let Some(scan) = operator.downcast_ref::<ScanExec>() {
            OperatorMessage::Scan(Box::new(self.scan(scan, selection)?))
        } else if let Some(materialized) = operator.downcast_ref::<MaterializedExec>() {
            let mut placed = Vec::new();
            for (position, (bucket, batch)) in materialized.placed().into_iter().enumerate() {
                if match selection {
                    TaskSelection::Task { number, of } => position % of == number,
                    TaskSelection::Buckets(buckets) => buckets.contains_key(&bucket),
                } {
                    placed.push(bucket);
                    self.batches.push((Arc::clone(&materialized.rows), batch));
                }
            }
            let partitions = matches!(selection, TaskSelection::Task { .. }).then_some(partitions);
            OperatorMessage::Materialized {
                schema: Batch::of_schema(&materialized.schema()),
                buckets: placed,
                partitions,
            }
        } else if let (Some(each), TaskSelection::Task { number, of }) =
            (operator.downcast_ref::<EachBucketExec>(), selection)
        {
            let all = each.loads.iter().map(|(bucket, bytes)| (*bytes, (*bucket, *bytes)));
            let loads = leaf::balance(all, of).swap_remove(number).into_iter().collect();
            self.add(&each.template, TaskSelection::Buckets(&loads), nodes)?;
            let count = each.count;
            let numbers_buckets = each.numbers_buckets();
            OperatorMessage::EachBucket { count, loads, partitions, numbers_buckets }
        } else if let (Some(index), TaskSelection::Task { number, of }) =
            (operator.downcast_ref::<IndexExec>(), selection)
        {
            OperatorMessage::Index(Box::new(index.to_message(number, of)?))
        } else if let Some(write) = operator.downcast_ref::<WriteExec>() {
            OperatorMessage::Write(Box::new(write.request.clone()))
        } else if operator.is::<ConsolidateExec>() {
            OperatorMessage::Consolidate
        } else if let Some(exec) = operator.downcast_ref::<BarrierExec>() {
            OperatorMessage::Barrier(exec.barrier.clone(), Batch::of_schema(&exec.schema()))
        } else if operator.is::<BroadcastExec>() {
            OperatorMessage::Broadcast
        } else if operator.is_network_boundary() {
            OperatorMessage::Boundary(BoundaryMessage::of(operator)?)
        } else {
            OperatorMessage::DataFusion { bytes: encode_operator(operator)?, inputs: inputs.len() }
        };
        nodes.push(node);
        Ok(())
    }

    fn scan(&mut self, scan: &ScanExec, selection: TaskSelection) -> Result<ScanMessage> {
        let (files, read) = match selection {
            TaskSelection::Buckets(buckets) => {
                FilesMessage::of(&assignment::of_buckets(scan, buckets))?
            }
            TaskSelection::Task { number, of } => {
                let all = self.shares.entry(std::ptr::from_ref(scan).addr());
                FilesMessage::of(&all.or_insert_with(|| assignment::assign(scan, of))[number])?
            }
        };
        let config = &scan.config;
        let mut runtime_filters = Vec::new();
        for runtime_filter in config.runtime_filters.iter().filter(|_| !read.is_empty()) {
            let keys = self.keys.entry(Arc::as_ptr(runtime_filter).addr()).or_default();
            runtime_filters.push(FilterMessage {
                columns: runtime_filter.columns.clone(),
                stored: runtime_filter.stored.clone(),
                schema: Batch::of_schema(&runtime_filter.keys.schema),
                keys: runtime_filter.keys.exprs.iter().map(encode_expr).collect::<Result<_>>()?,
                filter: keys.for_files(runtime_filter, &read)?,
            });
        }
        let order = scan.properties().output_ordering().into_iter().flatten();
        let order = order.map(|key| Ok((encode_expr(&key.expr)?, key.options.descending)));
        Ok(ScanMessage {
            stored: Batch::of_schema(&config.stored),
            partitions: Batch(config.partitions.clone()),
            projection: config.projection.clone(),
            output: Batch::of_schema(&config.output),
            runtime_filters,
            files,
            is_template: matches!(selection, TaskSelection::Buckets(_)),
            order: order.collect::<Result<_>>()?,
        })
    }
}

impl PlanMessage {
    /// `batches` are those that came before it.
    pub fn receive(
        self,
        batches: Vec<BufferedBatch>,
        task: &TaskContext,
        roots: &Roots,
        cancel: &CancellationToken,
    ) -> Result<Exec> {
        let mut stack: Vec<Exec> = Vec::new();
        let mut batches = batches.into_iter();
        let short = || EngineError::internal("a task's plan is incomplete");
        for node in self.0 {
            let operator: Exec = match node {
                OperatorMessage::DataFusion { bytes, inputs } => {
                    let first = stack.len().checked_sub(inputs).ok_or_else(short)?;
                    decode_operator(&bytes, stack.split_off(first), task)?
                }
                OperatorMessage::Boundary(boundary) => boundary.receive()?,
                OperatorMessage::Consolidate => {
                    Arc::new(ConsolidateExec(stack.pop().ok_or_else(short)?))
                }
                OperatorMessage::Barrier(barrier, schema) => Arc::new(BarrierExec::try_new(
                    stack.pop().ok_or_else(short)?,
                    schema.0.schema(),
                    barrier,
                )?),
                OperatorMessage::Broadcast => {
                    Arc::new(BroadcastExec::new(stack.pop().ok_or_else(short)?, 1))
                }
                OperatorMessage::Write(request) => {
                    roots.admit(request.place.root())?;
                    Arc::new(WriteExec::new(stack.pop().ok_or_else(short)?, *request))
                }
                OperatorMessage::EachBucket { count, loads, partitions, numbers_buckets } => {
                    let template = stack.pop().ok_or_else(short)?;
                    let each = EachBucketExec::new(template, count, loads, partitions);
                    Arc::new(each.with_partitions(partitions, numbers_buckets))
                }
                OperatorMessage::Materialized { schema, buckets, partitions } => {
                    let held = buckets
                        .into_iter()
                        .map(|bucket| Ok((bucket, batches.next().ok_or_else(short)?)));
                    let rows = MaterializedRows::of_buckets(
                        schema.0.schema(),
                        held.collect::<Result<_>>()?,
                    );
                    let materialized =
                        MaterializedExec::new(Arc::new(rows), 1, String::new(), None);
                    Arc::new(match partitions {
                        Some(partitions) => materialized.with_partitions(partitions),
                        None => materialized.by_bucket(u32::MAX),
                    })
                }
                OperatorMessage::Index(index) => Arc::new(index.receive(roots, cancel)?),
                OperatorMessage::Scan(scan) => Arc::new(scan.receive(task, roots, cancel)?),
            };
            stack.push(operator);
        }
        stack.pop().ok_or_else(short)
    }
}

impl ScanMessage {
    fn receive(
        self,
        task: &TaskContext,
        roots: &Roots,
        cancel: &CancellationToken,
    ) -> Result<ScanExec> {
        let runtime_filter = |sent: FilterMessage| {
            let schema = sent.schema.0.schema();
            let exprs = sent.keys.iter().map(|key| decode_expr(key, &schema, task));
            let keys = KeyExprs { exprs: exprs.collect::<Result<_>>()?, schema };
            Ok(Arc::new(RuntimeFilter::new(
                sent.columns,
                sent.stored,
                keys,
                sent.filter.receive()?.into(),
            )))
        };
        let runtime_filters =
            self.runtime_filters.into_iter().map(runtime_filter).collect::<Result<Vec<_>>>()?;
        let shares = self.files.receive(&runtime_filters, roots)?;
        let output = self.output.0.schema();
        let key = |(key, descends): &(Blob, bool)| {
            let options = arrow::compute::SortOptions::new(*descends, !descends);
            Ok(PhysicalSortExpr::new(decode_expr(key, &output, task)?, options))
        };
        let order = LexOrdering::new(self.order.iter().map(key).collect::<Result<Vec<_>>>()?);
        let work = if self.is_template {
            let whole = |(bucket, splits): (_, Vec<(_, _)>)| {
                (bucket, splits.into_iter().map(|(file, _)| file).collect())
            };
            ScanWork::ByBucket(Arc::new(shares.into_iter().map(whole).collect()))
        } else {
            ScanWork::Shared(shares.into_values().collect())
        };
        let config = ScanConfig {
            stored: self.stored.0.schema(),
            partitions: self.partitions.0,
            projection: self.projection,
            output,
            runtime_filters,
            metrics: Arc::default(),
            cancel: cancel.clone(),
        };
        Ok(ScanExec::of_work(config, work, order))
    }
}
