//! Rows that one phase gives and later ones read.

use std::sync::{Arc, OnceLock};

use datafusion::common::Column;
use datafusion::physical_plan::ExecutionPlan;
use parking_lot::Mutex;
use tamis_model::BucketSpec;

use super::{Attribute, Operator, Plan};
use crate::exec::MaterializedRows;

/// A part of the plan that has run as a phase of its own. Under plain EXPLAIN it has no rows.
#[derive(Debug)]
pub(crate) struct Materialized {
    pub rows: Arc<MaterializedRows>,
    pub source: Arc<dyn ExecutionPlan>,
    /// What was known of it before it ran.
    pub label: Label,
    pub estimated_rows: f64,
    pub has_run: bool,
    pub has_join: bool,
    /// Set if its rows were kept by bucket.
    pub distribution: Option<Distribution>,
    /// The numbers of the filters that it feeds.
    pub filters: Mutex<Vec<usize>>,
}

/// What decides the bucket that each row of a node comes out in.
#[derive(Clone, Debug)]
pub(crate) struct Distribution {
    /// The hash, the key's types and the count.
    pub spec: BucketSpec,
    /// Each of these keys decides it: a join makes two equal.
    pub keys: Vec<Vec<Column>>,
}

/// Rows that are computed once, and read in several places of one statement.
#[derive(Debug)]
pub(crate) struct SharedRows {
    pub(crate) source: Plan,
    pub(crate) held: OnceLock<SharedResult>,
}

/// The rows of a [`SharedRows`], once its source has run.
#[derive(Debug)]
pub(crate) struct SharedResult {
    pub rows: Arc<MaterializedRows>,
    pub source: Arc<dyn ExecutionPlan>,
    /// The place of each of their columns among the source's. Those that nobody reads are left out.
    pub positions: Vec<usize>,
    /// False under plain EXPLAIN.
    pub has_run: bool,
}

impl SharedRows {
    pub fn new(source: Plan) -> Arc<Self> {
        Arc::new(Self { source, held: OnceLock::new() })
    }

    /// A plan that reads the rows, with a new column for each of the source's.
    pub fn reader(self: &Arc<Self>) -> Plan {
        let operator = Operator::SharedRows { rows: Arc::clone(self), predicates: Vec::new() };
        Plan::new(operator, Vec::new(), Attribute::renew(&self.source.columns))
    }

    /// The rows, once they have been held.
    pub fn rows(&self) -> Option<&MaterializedRows> {
        self.held.get().map(|held| &*held.rows)
    }
}

/// What a join's input is called.
#[derive(Clone, Debug, Default)]
pub(crate) struct Label {
    pub name: String,
    /// Those of the hinted relations that it consists of.
    pub markers: Vec<String>,
}

impl Label {
    /// Looks down through single inputs, as far as a join, a union or a leaf.
    pub fn of(plan: &Plan) -> Self {
        let mut label = match (&plan.operator, &plan.inputs[..]) {
            (Operator::Materialized(materialized), _) => materialized.label.clone(),
            (Operator::Scan(scan), _) => Self::named(&scan.lock().relation.name),
            (Operator::EachBucket { logical, .. }, _) => Self::of(logical),
            (_, [only]) => Self::of(only),
            _ => Self::named("subquery"),
        };
        match &plan.operator {
            Operator::Alias(marker) if tamis_sql::is_marker(marker) => {
                label.markers.push(marker.clone());
            }
            Operator::Alias(alias) => label.name.clone_from(alias),
            _ => {}
        }
        label
    }

    pub fn named(name: &str) -> Self {
        Self { name: name.into(), markers: Vec::new() }
    }
}
