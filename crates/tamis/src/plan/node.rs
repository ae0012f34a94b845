//! Our nodes in an optimized logical plan.
//!
//! They go in after DataFusion's optimizer has run, so they need not say how it may rewrite them.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchemaRef, Result};
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};
use datafusion::physical_plan::ExecutionPlan;
use parking_lot::Mutex;
use tamis_model::BucketSpec;

use super::scan::Scan;
use crate::exec::KeptRows;

#[derive(Clone, Debug)]
pub(super) struct Node {
    pub role: Arc<Role>,
    schema: DFSchemaRef,
    input: Option<LogicalPlan>,
}

#[derive(Debug)]
pub(super) enum Role {
    /// Filters are bound to it in place, as their producers finish.
    Scan(Mutex<Scan>),
    Kept(Kept),
    /// Stands above a join.
    Join(JoinChoice),
    /// Stands for a part of the plan that runs a bucket at a time, and has been planned.
    EachBucket {
        logical: LogicalPlan,
        physical: Arc<dyn ExecutionPlan>,
    },
}

/// What decides the bucket that each row of a node comes out in.
#[derive(Clone, Debug)]
pub(super) struct Placement {
    /// The hash, the key's types and the count.
    pub spec: BucketSpec,
    /// Positions in the node's output. Each of these keys decides it: a join makes two equal.
    pub keys: Vec<Vec<usize>>,
}

/// A part of the plan that has run as a phase of its own. Under plain EXPLAIN it has no rows.
#[derive(Debug)]
pub(super) struct Kept {
    pub rows: Arc<KeptRows>,
    pub source: Arc<dyn ExecutionPlan>,
    /// What was known of it before it ran.
    pub label: Label,
    pub estimated_rows: f64,
    pub has_run: bool,
    pub has_join: bool,
    /// Set if its rows were kept by bucket.
    pub placement: Option<Placement>,
    /// The numbers of the filters that it feeds.
    pub filters: Mutex<Vec<usize>>,
}

/// What a join's input is called.
#[derive(Clone, Debug, Default)]
pub(super) struct Label {
    pub name: String,
    /// Those of the hinted relations that it consists of.
    pub markers: Vec<String>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct JoinChoice {
    pub strategy: Strategy,
    /// Whether the right input is the one to hold in memory.
    pub hold_right: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Strategy {
    Map,
    Hash,
    Merge,
}

impl Role {
    pub fn into_plan(self, schema: &DFSchemaRef, input: Option<LogicalPlan>) -> LogicalPlan {
        let node = Arc::new(Node { role: Arc::new(self), schema: Arc::clone(schema), input });
        LogicalPlan::Extension(Extension { node })
    }

    pub fn of(plan: &LogicalPlan) -> Option<&Self> {
        match plan {
            LogicalPlan::Extension(extension) => {
                Some(&extension.node.as_any().downcast_ref::<Node>()?.role)
            }
            _ => None,
        }
    }
}

pub(super) fn scan_of(plan: &LogicalPlan) -> Option<&Mutex<Scan>> {
    match Role::of(plan)? {
        Role::Scan(scan) => Some(scan),
        _ => None,
    }
}

pub(super) fn kept_of(plan: &LogicalPlan) -> Option<&Kept> {
    match Role::of(plan)? {
        Role::Kept(kept) => Some(kept),
        _ => None,
    }
}

pub(super) fn has_join(plan: &LogicalPlan) -> bool {
    let joins = |node: &LogicalPlan| {
        Ok(match Role::of(node) {
            Some(Role::Kept(kept)) => kept.has_join,
            Some(Role::EachBucket { logical, .. }) => has_join(logical),
            _ => matches!(node, LogicalPlan::Join(_)),
        })
    };
    plan.exists(joins).unwrap_or(true)
}

/// The way from a plan's root to a node: which input to take at each step.
pub(super) type Path = Vec<usize>;

pub(super) fn at<'a>(plan: &'a LogicalPlan, path: &[usize]) -> &'a LogicalPlan {
    path.iter().fold(plan, |node, &step| node.inputs()[step])
}

/// `new` must have the schema of the node that it replaces.
pub(super) fn replace(plan: LogicalPlan, path: &[usize], new: &LogicalPlan) -> Result<LogicalPlan> {
    let Some((&step, rest)) = path.split_first() else {
        return Ok(new.clone());
    };
    let mut steps = 0..;
    let replaced = plan.map_children(|input| match steps.next() == Some(step) {
        true => replace(input, rest, new).map(Transformed::yes),
        false => Ok(Transformed::no(input)),
    });
    Ok(replaced?.data)
}

impl Label {
    /// Looks down through single inputs, as far as a join, a union or a leaf.
    pub fn of(plan: &LogicalPlan) -> Self {
        let mut label = match (Role::of(plan), plan.inputs().as_slice()) {
            (Some(Role::Kept(kept)), _) => kept.label.clone(),
            (Some(Role::Scan(scan)), _) => Self::named(&scan.lock().source.name),
            (Some(Role::EachBucket { logical, .. }), _) => Self::of(logical),
            (_, [only]) => Self::of(only),
            _ => Self::named("subquery"),
        };
        if let LogicalPlan::SubqueryAlias(node) = plan {
            match node.alias.table() {
                marker if tamis_sql::is_marker(marker) => label.markers.push(marker.into()),
                // DataFusion's own names for subqueries that it turned into joins.
                invented if invented.starts_with("__") => {}
                alias => label.name = alias.into(),
            }
        }
        label
    }

    fn named(name: &str) -> Self {
        Self { name: name.into(), markers: Vec::new() }
    }
}

impl UserDefinedLogicalNodeCore for Node {
    fn name(&self) -> &str {
        "Tamis"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        self.input.iter().collect()
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Tamis")
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        Ok(Self {
            role: Arc::clone(&self.role),
            schema: Arc::clone(&self.schema),
            input: inputs.pop(),
        })
    }
}

// A node equals only itself: two scans of one table may have different filters.
impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.role, &other.role)
    }
}

impl Eq for Node {}

impl PartialOrd for Node {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl Hash for Node {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.role).hash(state);
    }
}
