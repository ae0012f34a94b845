//! The operators that are ours: chiefly the scan, a producer's kept rows, and the write.

mod barrier;
mod batches;
mod bounded;
mod budget;
mod consolidate;
mod each_bucket;
mod environment;
mod file_keys;
mod index;
pub(crate) mod leaf;
mod materialized;
mod operator_metrics;
mod pool;
mod runtime_filter;
mod scan;
mod spill;
mod write;

use std::future::Future;
use std::sync::Arc;

use datafusion::common::JoinType;
use parking_lot::Mutex;
use tokio::task::JoinSet;

use crate::error::EngineError;

pub(crate) use self::barrier::{Barrier, BarrierExec, counts_shuffled_rows};
pub(crate) use self::budget::{Grant, MemoryBudget, MemoryNeed};
pub(crate) use self::consolidate::{ConsolidateExec, ConsolidateStrings};
pub(crate) use self::each_bucket::EachBucketExec;
pub(crate) use self::environment::ExecEnvironment;
pub(crate) use self::file_keys::FileKeys;
pub(crate) use self::index::{IndexJob, MergedRun, WrittenRun, damaged_index, run_of, sample};
pub(crate) use self::materialized::{BucketedBatches, MaterializedExec, MaterializedRows};
pub(crate) use self::operator_metrics::{MetricTotals, OperatorMetrics};
pub(crate) use self::pool::{OperatorPool, configure};
pub(crate) use self::runtime_filter::{FilterConsumer, KeyExprs, RuntimeFilter};
pub(crate) use self::scan::{FileGroups, ScanConfig, ScanExec, ScanFile, ScanWork, Splits};

pub(crate) use self::spill::SpillSpace;
pub(crate) use self::write::{FilePlace, TableWriter, WriteDestination};
use crate::error::Result;

/// Whether each result of a join comes from one row of its probe side, whatever that side's other rows are. Then any
/// part of that side can be joined by itself to all of the build side.
pub(crate) fn follows_probe_rows(kind: JoinType) -> bool {
    use JoinType::{Inner, Right, RightAnti, RightMark, RightSemi};
    matches!(kind, Inner | Right | RightSemi | RightAnti | RightMark)
}

/// Runs the tasks side by side, and gives their results in order. After a failure it waits for
/// the others to stop, so that none is still writing when its statement cleans up.
async fn in_parallel<T, F>(tasks: impl IntoIterator<Item = F>) -> Result<Vec<T>>
where
    T: Send + 'static,
    F: Future<Output = Result<T>> + Send + 'static,
{
    let numbered = tasks.into_iter().enumerate();
    let mut running: JoinSet<_> =
        numbered.map(|(position, task)| async move { (position, task.await) }).collect();
    let mut results = Vec::new();
    while let Some(joined) = running.join_next().await {
        match joined.map_err(Into::into).and_then(|(position, result)| Ok((position, result?))) {
            Ok(result) => results.push(result),
            Err(failure) => {
                running.shutdown().await;
                return Err(failure);
            }
        }
    }
    results.sort_by_key(|(position, _)| *position);
    Ok(results.into_iter().map(|(_, result)| result).collect())
}

/// Does `work` on each item, `threads` at a time and from the last to the first. The results are
/// in no order.
pub(crate) async fn each_in_parallel<I, T, F>(
    items: Vec<I>,
    threads: usize,
    work: impl Fn(I) -> F + Clone + Send + 'static,
) -> Result<Vec<T>>
where
    I: Send + 'static,
    T: Send + 'static,
    F: Future<Output = Result<T>> + Send,
{
    let items = Arc::new(Mutex::new(items));
    let thread = |_| {
        let items = Arc::clone(&items);
        let work = work.clone();
        async move {
            let mut results = Vec::new();
            while let Some(item) = { items.lock().pop() } {
                results.push(work(item).await?);
                tokio::task::consume_budget().await;
            }
            Ok(results)
        }
    };
    Ok(in_parallel((0..threads).map(thread)).await?.into_iter().flatten().collect())
}

/// Does `work` on each item at once, for a caller that cannot await: the first here, and each other on a
/// thread of its own. The results are in order.
pub(crate) fn on_threads<I: Send, T: Send>(
    mut items: impl Iterator<Item = I>,
    work: impl Fn(I) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let first = items.next();
    std::thread::scope(|scope| {
        let start = |item| std::thread::Builder::new().spawn_scoped(scope, || work(item));
        let others =
            items.map(start).collect::<Result<Vec<_>, _>>().map_err(EngineError::no_threads)?;
        let finish = |other: std::thread::ScopedJoinHandle<_>| {
            other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        first.map(&work).into_iter().chain(others.into_iter().map(finish)).collect()
    })
}

/// As [`on_threads`], where up to so many threads each take the next item when they are free.
pub(crate) fn shared_among_threads<I: Sync, T: Send>(
    items: &[I],
    threads: usize,
    work: impl Fn(&I) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let queue = Mutex::new(items.iter().enumerate());
    let take_turns = |_| {
        let each = std::iter::from_fn(|| queue.lock().next())
            .map(|(position, item)| Ok((position, work(item)?)));
        // The others need not go on after a failure.
        each.collect::<Result<Vec<_>>>().inspect_err(|_| queue.lock().by_ref().for_each(drop))
    };
    let mut done: Vec<_> =
        on_threads(0..threads.max(1).min(items.len()), take_turns)?.into_iter().flatten().collect();
    done.sort_by_key(|(position, _)| *position);
    Ok(done.into_iter().map(|(_, result)| result).collect())
}
