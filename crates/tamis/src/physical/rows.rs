//! An operator's rows, and what the planner knows of them.

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::Schema;
use datafusion::common::{DFSchema, internal_datafusion_err};
use datafusion::logical_expr::{Expr, SortExpr};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::{ExecutionPlan, Partitioning};
use tamis_functions::compile;

use crate::error::DataFusionResult;
use crate::exec::{Barrier, BarrierExec};
use crate::logical::{Attribute, schema_of};

/// A physical operator with its inputs.
pub(super) type Exec = Arc<dyn ExecutionPlan>;

/// An operator, the columns that are wanted of it, and how its rows are arranged.
#[derive(Clone)]
pub(super) struct PlannedRows {
    exec: Exec,
    pub columns: Vec<Attribute>,
    /// The position of each among the operator's.
    positions: Vec<usize>,
    pub arrangement: Arrangement,
}

/// The known ordering and hash partitioning of some rows. Every key is a column.
#[derive(Clone, Default)]
pub(super) struct Arrangement {
    /// The order within each partition.
    pub order: Vec<SortExpr>,
    /// The hash of any one of these lists gives a row's partition.
    pub hashed_by: Vec<Vec<Expr>>,
}

impl Arrangement {
    pub fn unordered(&self) -> Self {
        Self { order: Vec::new(), hashed_by: self.hashed_by.clone() }
    }
}

impl PlannedRows {
    /// `columns` are all of the operator's.
    pub fn new(exec: Exec, columns: Vec<Attribute>, arrangement: Arrangement) -> Self {
        Self { exec, positions: (0..columns.len()).collect(), columns, arrangement }
    }

    pub fn is_single(&self) -> bool {
        self.partitions() == 1
    }

    pub fn partitions(&self) -> usize {
        self.exec.properties().partitioning.partition_count()
    }

    pub fn operator(&self) -> &dyn ExecutionPlan {
        self.exec.as_ref()
    }

    pub fn schema(&self) -> DataFusionResult<DFSchema> {
        schema_of(&self.columns)
    }

    pub fn position(&self, column: &Expr) -> DataFusionResult<usize> {
        position(&self.columns, column)
    }

    pub fn column(&self, column: &Expr) -> DataFusionResult<Arc<dyn PhysicalExpr>> {
        let position = self.position(column)?;
        Ok(Arc::new(Column::new(self.columns[position].name(), position)))
    }

    pub fn sort_keys(&self, order: &[SortExpr]) -> DataFusionResult<Vec<PhysicalSortExpr>> {
        order
            .iter()
            .map(|key| Ok(PhysicalSortExpr::new(self.column(&key.expr)?, options(key))))
            .collect()
    }

    /// Just these columns. What was known of the others is forgotten.
    pub fn select(mut self, columns: &[Attribute]) -> DataFusionResult<Self> {
        let positions =
            columns.iter().map(|column| Ok(self.positions[self.position(&column.expr())?]));
        self.positions = positions.collect::<DataFusionResult<_>>()?;
        self.columns = columns.to_vec();
        self.forget_missing();
        Ok(self)
    }

    fn forget_missing(&mut self) {
        let is_there = |key: &Expr| position(&self.columns, key).is_ok();
        let Arrangement { order, hashed_by } = &mut self.arrangement;
        order.truncate(order.iter().take_while(|key| is_there(&key.expr)).count());
        hashed_by.retain(|keys| keys.iter().all(is_there));
    }

    /// The operator as another's input: behind a barrier, which states only what is known here.
    pub fn into_exec(mut self) -> DataFusionResult<Exec> {
        self.forget_missing();
        let Arrangement { order, hashed_by } = &self.arrangement;
        let order =
            order.iter().map(|key| Ok((self.position(&key.expr)?, !key.asc, key.nulls_first)));
        let hash_keys = hashed_by.first().into_iter().flatten().map(|key| self.position(key));
        let barrier = Barrier {
            order: order.collect::<DataFusionResult<_>>()?,
            hash_keys: hash_keys.collect::<DataFusionResult<_>>()?,
            positions: self.positions,
        };
        let schema = Schema::new(self.columns.iter().map(Attribute::field).collect::<Vec<_>>());
        Ok(Arc::new(BarrierExec::try_new(self.exec, Arc::new(schema), barrier)?))
    }

    /// Adds an operator on top, which must give the same columns.
    pub fn under(
        self,
        arrangement: Arrangement,
        operator: impl FnOnce(Exec) -> DataFusionResult<Exec>,
    ) -> DataFusionResult<Self> {
        let columns = self.columns.clone();
        Ok(Self::new(operator(self.into_exec()?)?, columns, arrangement))
    }

    /// Adds a column for each value.
    pub fn compute(self, defines: &[Attribute], values: &[Expr]) -> DataFusionResult<Self> {
        // A column that is only renamed needs no operator.
        let renamed = values
            .iter()
            .map(|value| self.position(value).ok().map(|position| self.positions[position]));
        if let Some(positions) = renamed.collect::<Option<Vec<_>>>() {
            let columns = [&self.columns[..], defines].concat();
            let positions = [self.positions, positions].concat();
            return Ok(Self { columns, positions, ..self });
        }
        let schema = self.schema()?;
        let mut outputs = Vec::new();
        for (position, column) in self.columns.iter().enumerate() {
            outputs.push((
                Arc::new(Column::new(column.name(), position)) as _,
                column.name().to_string(),
            ));
        }
        for (column, value) in defines.iter().zip(values) {
            outputs.push((compile(value, &schema)?, column.name().to_string()));
        }
        let columns = [&self.columns[..], defines].concat();
        let arrangement = self.arrangement.clone();
        let projection = ProjectionExec::try_new(outputs, self.without_order().into_exec()?)?;
        Ok(Self::new(Arc::new(projection), columns, arrangement))
    }

    /// So that an operator which does not need the order draws no conclusions from it. On several
    /// partitions it is still stated, since workers must then keep the partitions apart.
    pub fn without_order(mut self) -> Self {
        if self.is_single() {
            self.arrangement.order.clear();
        }
        self
    }

    /// All the rows in one partition, in no order if there were several.
    pub fn gathered(self) -> DataFusionResult<Self> {
        if self.is_single() {
            return Ok(self);
        }
        self.under(Arrangement::default(), |input| Ok(Arc::new(CoalescePartitionsExec::new(input))))
    }

    /// All the rows in one partition, in the order that each is in.
    pub fn merged(self, order: &[SortExpr], fetch: Option<usize>) -> DataFusionResult<Self> {
        let Some(keys) = LexOrdering::new(self.sort_keys(order)?).filter(|_| !self.is_single())
        else {
            return self.gathered();
        };
        let arrangement = Arrangement { order: order.to_vec(), hashed_by: Vec::new() };
        self.under(arrangement, |input| {
            Ok(Arc::new(SortPreservingMergeExec::new(keys, input).with_fetch(fetch)))
        })
    }

    pub fn shuffled(self, keys: &[Expr], partitions: usize) -> DataFusionResult<Self> {
        let hashed = keys.iter().map(|key| self.column(key)).collect::<DataFusionResult<_>>()?;
        let arrangement = Arrangement { order: Vec::new(), hashed_by: vec![keys.to_vec()] };
        self.under(arrangement, |input| {
            Ok(Arc::new(RepartitionExec::try_new(input, Partitioning::Hash(hashed, partitions))?))
        })
    }

    /// Sorts each partition, and keeps only its first `fetch` rows.
    pub fn sorted(mut self, order: &[SortExpr], fetch: Option<usize>) -> DataFusionResult<Self> {
        let Some(keys) = LexOrdering::new(self.sort_keys(order)?) else {
            return Ok(self);
        };
        self.arrangement.order.clear();
        let arrangement = Arrangement { order: order.to_vec(), ..self.arrangement.clone() };
        self.under(arrangement, |input| {
            Ok(Arc::new(
                SortExec::new(keys, input).with_preserve_partitioning(true).with_fetch(fetch),
            ))
        })
    }

    /// Whether rows that agree in `keys` are in one partition.
    pub fn is_grouped_by(&self, keys: &[Expr]) -> bool {
        self.arrangement.hashed_by.iter().any(|hashed| hashed.iter().all(|key| keys.contains(key)))
    }

    /// The start of the rows' order, if it is by just these keys, in any sequence and direction.
    pub fn order_by_all_of(&self, keys: &[Expr]) -> Option<&[SortExpr]> {
        let start = self.arrangement.order.get(..keys.len())?;
        keys.iter().all(|key| start.iter().any(|sorted| sorted.expr == *key)).then_some(start)
    }
}

pub(super) fn position(columns: &[Attribute], column: &Expr) -> DataFusionResult<usize> {
    let position = column
        .try_as_col()
        .and_then(|wanted| columns.iter().position(|known| known.column == *wanted));
    position.ok_or_else(|| internal_datafusion_err!("a column is missing from an operator's input"))
}

pub(super) fn options(key: &SortExpr) -> SortOptions {
    SortOptions::new(!key.asc, key.nulls_first)
}

/// Keeps the first key on each column. A later one can decide nothing.
pub(super) fn without_repeats(order: impl IntoIterator<Item = SortExpr>) -> Vec<SortExpr> {
    let mut keys: Vec<SortExpr> = Vec::new();
    for key in order {
        if keys.iter().all(|earlier| earlier.expr != key.expr) {
            keys.push(key);
        }
    }
    keys
}
