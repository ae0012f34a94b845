//! Sends a task's plan, and the rows that it holds, as a stream.
//!
//! The library gives a task's own message ten seconds to reach its worker. So that is kept small, and the rest follows as what
//! the library calls a feed of work units, which may take any time.

use std::sync::Arc;

use datafusion::common::exec_err;
use datafusion::execution::TaskContext;
use datafusion_distributed::{
    CoordinatorToWorkerMsg, MaybeEncoded, WorkUnitBatch, WorkUnitFeed, WorkUnitFeedDeclaration,
    WorkUnitFeedProto, WorkUnitFeedProvider, WorkUnitMsg,
};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use tamis_model::wire::{self, Batch};

use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::codec::{HeldBatch, PlanMessage};
use super::proto::Exec;
use crate::error::{DataFusionResult, EngineError, Result};
use crate::exec::SpillSpace;
use crate::roots::Roots;

/// Each task has just one.
const FEED: Uuid = Uuid::nil();

/// One work unit. The plan comes last.
#[derive(Serialize, Deserialize)]
enum Part {
    Rows(Batch),
    Plan(PlanMessage),
}

/// Tells the library that a work unit is bytes. The coordinator sends them by itself.
#[derive(Debug)]
struct Parts;

impl WorkUnitFeedProvider for Parts {
    type WorkUnit = Vec<u8>;

    fn feed(
        &self,
        _: usize,
        _: Arc<TaskContext>,
    ) -> DataFusionResult<BoxStream<'static, DataFusionResult<Vec<u8>>>> {
        Err(EngineError::internal("a task's feed was read where it is sent").into())
    }
}

pub(super) fn declaration() -> WorkUnitFeedDeclaration {
    WorkUnitFeedDeclaration { id: FEED, partitions: 1 }
}

/// Each batch is read from its spill only when the connection has room for it.
pub(super) fn parts(
    plan: PlanMessage,
    batches: Vec<HeldBatch>,
) -> impl Iterator<Item = Result<Vec<u8>>> + Send {
    let rows = batches
        .into_iter()
        .map(|(rows, position)| rows.batch(position).map(|rows| Part::Rows(Batch(rows))));
    rows.chain([Ok(Part::Plan(plan))]).map(|part| Ok(wire::to_bytes(&part?)?))
}

/// What to send in place of the library's `messages`, whose end tells a worker that the query is over.
pub(super) fn send(
    parts: impl Iterator<Item = Vec<u8>> + Send + 'static,
    messages: BoxStream<'static, CoordinatorToWorkerMsg>,
) -> BoxStream<'static, CoordinatorToWorkerMsg> {
    let unit = |part: Vec<u8>| WorkUnitMsg {
        id: FEED,
        partition: 0,
        body: MaybeEncoded::Decoded(Box::new(part)),
        created_timestamp_unix_nanos: 0,
        sent_timestamp_unix_nanos: 0,
        received_timestamp_unix_nanos: 0,
        processed_timestamp_unix_nanos: 0,
    };
    let units = parts.map(move |part| {
        CoordinatorToWorkerMsg::WorkUnitBatch(WorkUnitBatch { batch: vec![unit(part)] })
    });
    stream::iter(units.chain([CoordinatorToWorkerMsg::WorkUnitEos]))
        .chain(stream::pending())
        .take_until(messages.count())
        .boxed()
}

/// On a worker: waits for all of a task's feed, and gives its plan. Rows that do not fit in memory are spilled.
pub(super) fn receive(
    task: &TaskContext,
    roots: Arc<Roots>,
    cancel: CancellationToken,
) -> DataFusionResult<impl Future<Output = DataFusionResult<Exec>> + use<>> {
    let space = task
        .session_config()
        .get_extension::<SpillSpace>()
        .ok_or_else(|| EngineError::internal("a task has nowhere to spill"))?;
    let task = Arc::new(TaskContext::new(
        task.task_id(),
        task.session_id(),
        task.session_config().clone(),
        task.scalar_functions().clone(),
        task.higher_order_functions().clone(),
        task.aggregate_functions().clone(),
        task.window_functions().clone(),
        task.runtime_env(),
    ));
    let mut parts =
        WorkUnitFeed::<Parts>::from_proto(WorkUnitFeedProto { id: FEED.as_bytes().into() })?
            .feed(0, Arc::clone(&task))?;
    Ok(async move {
        let buffer = space.buffer();
        let mut batches = Vec::new();
        while let Some(part) = parts.try_next().await? {
            match wire::from_bytes(&part).map_err(EngineError::from)? {
                Part::Rows(rows) => batches.push(buffer.put(rows.0).map_err(EngineError::from)?),
                Part::Plan(plan) => return Ok(plan.receive(batches, &task, &roots, &cancel)?),
            }
        }
        // It is no error of ours, so that another try may follow.
        exec_err!("the connection ended before all of a task had come")
    })
}
