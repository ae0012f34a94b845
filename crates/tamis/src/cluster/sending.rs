//! A task's plan as bytes, and back.
//!
//! A plan is sent as a flat list of operators, inputs first. Its leaves hold only the task's share.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use datafusion::execution::TaskContext;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_distributed::{BroadcastExec, NetworkBoundaryExt};
use serde::{Deserialize, Serialize};
use tamis_model::key_filter::SentFilter;
use tamis_model::wire::{Batch, Blob};
use tamis_storage::Stash;

use super::shares::{self, BucketKeys, SentFiles, TaskShare};
use super::stock::{Plan, SentBoundary, receive_expr, receive_stock, send_expr, send_stock};
use super::write::{Order, WriteExec};
use crate::cancel::Cancel;
use crate::error::{Failure, Outcome};
use crate::exec::{
    Barrier, BarrierExec, ConsolidateExec, EachBucketExec, KeptExec, KeptRows, KeyTest, Keys,
    Reading, ScanExec, Work, leaf,
};
use crate::job_log::ScanCounts;
use crate::roots::Roots;

#[derive(Serialize, Deserialize)]
pub(super) struct SentPlan(Vec<Node>);

#[derive(Serialize, Deserialize)]
enum Node {
    Stock {
        bytes: Blob,
        inputs: usize,
    },
    Boundary(SentBoundary),
    Consolidate,
    /// With its schema.
    Barrier(Barrier, Batch),
    /// The library leaves one inside a stage that has a single task.
    Broadcast,
    Write(Box<Order>),
    /// Its input is its template.
    EachBucket {
        count: u32,
        loads: BTreeMap<u32, u64>,
        partitions: usize,
        numbers_buckets: bool,
    },
    /// In a template it has no count of partitions.
    Kept {
        schema: Batch,
        batches: Vec<(u32, Batch)>,
        partitions: Option<usize>,
    },
    Scan(Box<SentScan>),
}

#[derive(Serialize, Deserialize)]
struct SentScan {
    stored: Batch,
    partitions: Batch,
    projection: Vec<usize>,
    output: Batch,
    tests: Vec<SentTest>,
    files: SentFiles,
    is_template: bool,
    /// Each key, and whether it descends.
    order: Vec<(Blob, bool)>,
}

#[derive(Serialize, Deserialize)]
struct SentTest {
    columns: Vec<usize>,
    stored: Vec<Option<usize>>,
    schema: Batch,
    keys: Vec<Blob>,
    filter: SentFilter,
}

/// Encodes the tasks of one try. It deals each leaf once, for all of them.
#[derive(Default)]
pub(super) struct Sender {
    /// By the address of each scan, and of each filter.
    shares: HashMap<usize, Vec<TaskShare>>,
    keys: HashMap<usize, BucketKeys>,
}

/// Which rows of the leaves are one task's.
#[derive(Clone, Copy)]
enum Own<'a> {
    Task { number: usize, of: usize },
    Buckets(&'a BTreeMap<u32, u64>),
}

impl Sender {
    pub fn send(&mut self, body: &Plan, number: usize, of: usize) -> Outcome<SentPlan> {
        let mut nodes = Vec::new();
        self.add(body, Own::Task { number, of }, &mut nodes)?;
        Ok(SentPlan(nodes))
    }

    fn add(&mut self, operator: &Plan, own: Own, nodes: &mut Vec<Node>) -> Outcome<()> {
        let inputs = operator.children();
        inputs.iter().try_for_each(|input| self.add(input, own, nodes))?;
        let partitions = operator.properties().partitioning.partition_count();
        let node = if let Some(scan) = operator.downcast_ref::<ScanExec>() {
            Node::Scan(Box::new(self.scan(scan, own)?))
        } else if let Some(kept) = operator.downcast_ref::<KeptExec>() {
            let mut batches = Vec::new();
            for (at, (bucket, batch)) in kept.placed().into_iter().enumerate() {
                if match own {
                    Own::Task { number, of } => at % of == number,
                    Own::Buckets(own) => own.contains_key(&bucket),
                } {
                    batches.push((bucket, Batch(batch.get()?)));
                }
            }
            let partitions = matches!(own, Own::Task { .. }).then_some(partitions);
            Node::Kept { schema: Batch::of_schema(&kept.schema()), batches, partitions }
        } else if let (Some(each), Own::Task { number, of }) =
            (operator.downcast_ref::<EachBucketExec>(), own)
        {
            let all = each.loads.iter().map(|(bucket, bytes)| (*bytes, (*bucket, *bytes)));
            let loads = leaf::balance(all, of).swap_remove(number).into_iter().collect();
            self.add(&each.template, Own::Buckets(&loads), nodes)?;
            let (count, numbers_buckets) = (each.count, each.numbers_buckets());
            Node::EachBucket { count, loads, partitions, numbers_buckets }
        } else if let Some(write) = operator.downcast_ref::<WriteExec>() {
            Node::Write(Box::new(write.order.clone()))
        } else if operator.is::<ConsolidateExec>() {
            Node::Consolidate
        } else if let Some(exec) = operator.downcast_ref::<BarrierExec>() {
            Node::Barrier(exec.barrier.clone(), Batch::of_schema(&exec.schema()))
        } else if operator.is::<BroadcastExec>() {
            Node::Broadcast
        } else if operator.is_network_boundary() {
            Node::Boundary(SentBoundary::of(operator)?)
        } else {
            Node::Stock { bytes: send_stock(operator)?, inputs: inputs.len() }
        };
        nodes.push(node);
        Ok(())
    }

    fn scan(&mut self, scan: &ScanExec, own: Own) -> Outcome<SentScan> {
        let (files, read) = match own {
            Own::Buckets(buckets) => SentFiles::of(&shares::of_buckets(scan, buckets))?,
            Own::Task { number, of } => {
                let all = self.shares.entry(std::ptr::from_ref(scan).addr());
                SentFiles::of(&all.or_insert_with(|| shares::deal(scan, of))[number])?
            }
        };
        let (reading, mut tests) = (&scan.reading, Vec::new());
        for test in reading.tests.iter().filter(|_| !read.is_empty()) {
            let keys = self.keys.entry(Arc::as_ptr(test).addr()).or_default();
            tests.push(SentTest {
                columns: test.columns.clone(),
                stored: test.stored.clone(),
                schema: Batch::of_schema(&test.keys.schema),
                keys: test.keys.exprs.iter().map(send_expr).collect::<Outcome<_>>()?,
                filter: keys.for_files(test, &read)?,
            });
        }
        let order = scan.properties().output_ordering().into_iter().flatten();
        let order = order.map(|key| Ok((send_expr(&key.expr)?, key.options.descending)));
        Ok(SentScan {
            stored: Batch::of_schema(&reading.stored),
            partitions: Batch(reading.partitions.clone()),
            projection: reading.projection.clone(),
            output: Batch::of_schema(&reading.output),
            tests,
            files,
            is_template: matches!(own, Own::Buckets(_)),
            order: order.collect::<Outcome<_>>()?,
        })
    }
}

impl SentPlan {
    pub fn receive(self, task: &TaskContext, roots: &Roots, cancel: &Arc<Cancel>) -> Outcome<Plan> {
        let mut stack: Vec<Plan> = Vec::new();
        let short = || Failure::internal("a task's plan is incomplete");
        for node in self.0 {
            let operator: Plan = match node {
                Node::Stock { bytes, inputs } => {
                    let first = stack.len().checked_sub(inputs).ok_or_else(short)?;
                    receive_stock(&bytes, stack.split_off(first), task)?
                }
                Node::Boundary(boundary) => boundary.receive()?,
                Node::Consolidate => Arc::new(ConsolidateExec(stack.pop().ok_or_else(short)?)),
                Node::Barrier(barrier, schema) => Arc::new(BarrierExec::try_new(
                    stack.pop().ok_or_else(short)?,
                    schema.0.schema(),
                    barrier,
                )?),
                Node::Broadcast => Arc::new(BroadcastExec::new(stack.pop().ok_or_else(short)?, 1)),
                Node::Write(order) => {
                    roots.admit(&order.directory)?;
                    Arc::new(WriteExec::new(stack.pop().ok_or_else(short)?, *order))
                }
                Node::EachBucket { count, loads, partitions, numbers_buckets } => {
                    let template = stack.pop().ok_or_else(short)?;
                    let each = EachBucketExec::new(template, count, loads, partitions);
                    Arc::new(each.widened(partitions, numbers_buckets))
                }
                Node::Kept { schema, batches, partitions } => {
                    let stash = Stash::new(usize::MAX, std::env::temp_dir());
                    let held = batches.into_iter().map(|(at, own)| Ok((at, stash.put(own.0)?)));
                    let rows =
                        KeptRows::of_buckets(schema.0.schema(), held.collect::<Outcome<_>>()?);
                    let kept = KeptExec::new(Arc::new(rows), 1, String::new(), None);
                    Arc::new(match partitions {
                        Some(partitions) => kept.widened(partitions),
                        None => kept.by_bucket(u32::MAX),
                    })
                }
                Node::Scan(scan) => Arc::new(scan.receive(task, roots, cancel)?),
            };
            stack.push(operator);
        }
        stack.pop().ok_or_else(short)
    }
}

impl SentScan {
    fn receive(self, task: &TaskContext, roots: &Roots, cancel: &Arc<Cancel>) -> Outcome<ScanExec> {
        let test = |sent: SentTest| {
            let schema = sent.schema.0.schema();
            let exprs = sent.keys.iter().map(|key| receive_expr(key, &schema, task));
            let keys = Keys { exprs: exprs.collect::<Outcome<_>>()?, schema };
            Ok(Arc::new(KeyTest::new(
                sent.columns,
                sent.stored,
                keys,
                sent.filter.receive()?.into(),
            )))
        };
        let tests = self.tests.into_iter().map(test).collect::<Outcome<Vec<_>>>()?;
        let (shares, output) = (self.files.receive(&tests, roots)?, self.output.0.schema());
        let key = |(key, descends): &(Blob, bool)| {
            let options = arrow::compute::SortOptions::new(*descends, !descends);
            Ok(PhysicalSortExpr::new(receive_expr(key, &output, task)?, options))
        };
        let order = LexOrdering::new(self.order.iter().map(key).collect::<Outcome<Vec<_>>>()?);
        let work = match self.is_template {
            false => Work::Shared(shares.into_values().collect()),
            true => {
                let whole = |(bucket, own): (_, Vec<(_, _)>)| {
                    (bucket, own.into_iter().map(|(file, _)| file).collect())
                };
                Work::ByBucket(Arc::new(shares.into_iter().map(whole).collect()))
            }
        };
        let reading = Reading {
            stored: self.stored.0.schema(),
            partitions: self.partitions.0,
            projection: self.projection,
            output,
            tests,
            counts: Arc::new(ScanCounts::of_task(cancel)),
        };
        Ok(ScanExec::of_work(reading, work, order))
    }
}
