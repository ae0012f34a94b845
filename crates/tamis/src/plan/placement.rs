//! Finds the parts of a plan that can run a bucket at a time, with no shuffle.
//!
//! ```sql
//! SELECT a.id, sum(b.v) FROM a JOIN b ON a.id = b.id GROUP BY a.id  -- 4 and 8 buckets on id
//! ```
//!
//! Equal ids have equal hashes, so bucket 1 of `a` can match only buckets 1 and 5 of `b`. The join
//! is four small joins, and each gives whole groups, so the GROUP BY is four small ones too.
//!
//! A [`Placement`] says which columns decide the bucket of an operator's rows. It starts at a scan
//! whose files all agree, and rises through each operator that never needs two rows from
//! different buckets. The highest that it reaches is the top of a [`Region`].

use std::collections::BTreeMap;

use datafusion::common::JoinType;
use datafusion::logical_expr::{Expr, Join, LogicalPlan};
use tamis_model::BucketSpec;

use super::node::{Path, Placement, Role};
use super::source::is_pure;

/// One thread gets through a bucket this small quickly, however idle the others are.
const SMALL_BUCKET_BYTES: u64 = 64 << 20;

/// A node that is run a bucket at a time, with all that is below it.
pub(super) struct Region {
    pub path: Path,
    pub placement: Placement,
    /// The bytes of input in each bucket that has any.
    pub loads: BTreeMap<u32, u64>,
}

struct Placed {
    placement: Placement,
    /// The bucket and bytes of each piece of input, in its own count of buckets.
    pieces: Vec<(u32, u64)>,
    /// Whether it holds an operator that would otherwise shuffle.
    saves_shuffle: bool,
}

/// With `is_kept`, the plan's rows are for a later phase, which can use their buckets. So the whole
/// plan is a region if it can be one, even if it only scans.
pub(super) fn regions(plan: &LogicalPlan, threads: usize, is_kept: bool) -> Vec<Region> {
    let mut search = Search { threads, regions: Vec::new() };
    if let Some(whole) = search.visit(plan, &mut Path::new()) {
        let is_of_use = is_kept && !whole.placement.keys.is_empty() && search.is_even(&whole);
        if whole.saves_shuffle || is_of_use {
            search.regions.push(whole.into_region(Path::new()));
        }
    }
    search.regions
}

struct Search {
    threads: usize,
    regions: Vec<Region>,
}

impl Search {
    fn visit(&mut self, plan: &LogicalPlan, path: &mut Path) -> Option<Placed> {
        let mut inputs = Vec::new();
        for (step, input) in plan.inputs().into_iter().enumerate() {
            path.push(step);
            inputs.push(self.visit(input, path));
            path.pop();
        }
        let own = match inputs.iter().map(Option::as_ref).collect::<Option<Vec<_>>>().as_deref() {
            Some([]) => return leaf(plan),
            Some(all) => above(plan, all).filter(|own| !own.saves_shuffle || self.is_even(own)),
            None => None,
        };
        for (step, input) in inputs.into_iter().enumerate() {
            if let Some(input) = input.filter(|input| own.is_none() && input.saves_shuffle) {
                self.regions.push(input.into_region([&path[..], &[step]].concat()));
            }
        }
        own
    }

    /// A bucket is one thread's work. If it is twice a fair share, a shuffle ends sooner.
    fn is_even(&self, placed: &Placed) -> bool {
        let loads = placed.loads();
        let heaviest = loads.values().copied().max().unwrap_or(0);
        heaviest <= SMALL_BUCKET_BYTES
            || heaviest * (self.threads as u64) < 2 * loads.values().sum::<u64>()
    }
}

impl Placed {
    fn loads(&self) -> BTreeMap<u32, u64> {
        let mut loads = BTreeMap::new();
        for (bucket, bytes) in &self.pieces {
            *loads.entry(bucket % self.placement.spec.count).or_default() += bytes;
        }
        loads
    }

    fn into_region(self, path: Path) -> Region {
        Region { path, loads: self.loads(), placement: self.placement }
    }
}

fn leaf(plan: &LogicalPlan) -> Option<Placed> {
    let (placement, pieces) = match Role::of(plan)? {
        Role::Scan(scan) => {
            let scan = scan.lock();
            let spec = scan.buckets()?;
            (Placement { keys: vec![spec.columns.clone()], spec }, scan.loads().collect())
        }
        Role::Kept(kept) => (kept.placement.clone()?, kept.rows.loads().collect()),
        _ => return None,
    };
    Some(Placed { placement, pieces, saves_shuffle: false })
}

fn above(plan: &LogicalPlan, inputs: &[&Placed]) -> Option<Placed> {
    let own = match (plan, inputs) {
        (LogicalPlan::Join(join), [left, right]) => {
            joined(join, &left.placement, &right.placement)?
        }
        (_, [input]) => Placement {
            keys: passed(plan, &input.placement.keys)?,
            spec: input.placement.spec.clone(),
        },
        _ => return None,
    };
    let shuffles =
        matches!(plan, LogicalPlan::Join(_) | LogicalPlan::Aggregate(_) | LogicalPlan::Window(_));
    plan.expressions().iter().all(is_pure).then(|| Placed {
        placement: own,
        pieces: inputs.iter().flat_map(|input| input.pieces.iter().copied()).collect(),
        saves_shuffle: shuffles || inputs.iter().any(|input| input.saves_shuffle),
    })
}

/// The position in `plan`'s output of the column that `expr` is, if it is only a column.
fn position(expr: &Expr, plan: &LogicalPlan) -> Option<usize> {
    match expr {
        Expr::Alias(alias) => position(&alias.expr, plan),
        _ => plan.schema().maybe_index_of_column(expr.try_as_col()?),
    }
}

/// The keys above an operator with one input. `None` if it needs rows of several buckets.
fn passed(plan: &LogicalPlan, keys: &[Vec<usize>]) -> Option<Vec<Vec<usize>>> {
    let input = *plan.inputs().first()?;
    // Each key that is wholly among `exprs`, as positions there.
    let among = |exprs: &[Expr]| -> Vec<Vec<usize>> {
        let sources: Vec<_> = exprs.iter().map(|expr| position(expr, input)).collect();
        let moved = |column: &usize| sources.iter().position(|source| *source == Some(*column));
        keys.iter().filter_map(|key| key.iter().map(moved).collect()).collect()
    };
    match plan {
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Filter(_) => Some(keys.to_vec()),
        LogicalPlan::Projection(node) => Some(among(&node.expr)),
        LogicalPlan::Aggregate(node) => {
            let has_sets = node.group_expr.iter().any(|expr| matches!(expr, Expr::GroupingSet(_)));
            Some(among(&node.group_expr)).filter(|keys| !keys.is_empty() && !has_sets)
        }
        LogicalPlan::Window(node) => {
            let is_by_key = |expr: &Expr| match expr.clone().unalias() {
                Expr::WindowFunction(call) => !among(&call.params.partition_by).is_empty(),
                _ => false,
            };
            node.window_expr.iter().all(is_by_key).then(|| keys.to_vec())
        }
        _ => None,
    }
}

fn joined(join: &Join, left: &Placement, right: &Placement) -> Option<Placement> {
    let equal: Vec<_> = join
        .on
        .iter()
        .filter_map(|(a, b)| position(a, &join.left).zip(position(b, &join.right)))
        .collect();
    let is_tied = |a: &Vec<usize>| {
        right.keys.iter().any(|b| a.iter().zip(b).all(|(a, b)| equal.contains(&(*a, *b))))
    };
    let counts = [left.spec.count, right.spec.count];
    let count = counts[0].min(counts[1]);
    // NOT IN depends on whether any bucket at all holds a NULL.
    if join.null_aware
        || !left.spec.hashes_like(&right.spec)
        || !counts.iter().all(|own| own.is_multiple_of(count))
        || !left.keys.iter().any(is_tied)
    {
        return None;
    }
    // A side that is padded loses its keys: its NULLs are in every bucket.
    let width = join.left.schema().fields().len();
    let shifted = right.keys.iter().map(|key| key.iter().map(|at| at + width).collect());
    let keys = match join.join_type {
        JoinType::Inner => left.keys.iter().cloned().chain(shifted).collect(),
        JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => {
            left.keys.clone()
        }
        JoinType::Right => shifted.collect(),
        JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => right.keys.clone(),
        JoinType::Full => Vec::new(),
    };
    Some(Placement { spec: BucketSpec { count, ..left.spec.clone() }, keys })
}
