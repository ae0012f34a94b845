//! TABLESAMPLE, as a filter or a limit above the table.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result, ScalarValue, plan_datafusion_err, plan_err};
use datafusion::functions::math::expr_fn::random;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, lit};
use sqlparser::ast::{
    self, TableFactor, TableSample, TableSampleBucket, TableSampleKind, TableSampleUnit,
};
use tamis_functions::{InBucket, external};
use tamis_model::{BucketHash, BucketSpec, Table, type_name};

use super::context::literal;
use super::origin::column_type;
use super::source::{Place, Source};

#[derive(Debug)]
pub(super) struct Samples;

impl RelationPlanner for Samples {
    fn plan_relation(
        &self,
        mut relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let sample = match &mut relation {
            TableFactor::Table { sample, .. } => sample.take(),
            _ => None,
        };
        let Some(
            TableSampleKind::BeforeTableAlias(sample) | TableSampleKind::AfterTableAlias(sample),
        ) = sample
        else {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        };
        let plan = sampled(context.plan(relation)?, *sample, context)?;
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, None))))
    }
}

fn sampled(
    rows: LogicalPlan,
    sample: TableSample,
    context: &mut dyn RelationPlannerContext,
) -> Result<LogicalPlan> {
    let is_plain = sample.name.is_none() && sample.seed.is_none() && sample.offset.is_none();
    let amount = sample.quantity.and_then(|quantity| Some((quantity.unit?, quantity.value)));
    let test = match (sample.bucket, amount) {
        (Some(bucket), None) if is_plain => in_bucket(&rows, bucket, context)?,
        (None, Some((unit, amount))) if is_plain => {
            let amount = literal(&context.sql_to_expr(amount, &DFSchema::empty())?)?;
            match (unit, amount.cast_to(&DataType::Float64)) {
                (TableSampleUnit::Rows, Ok(ScalarValue::Float64(Some(count @ 0.0..))))
                    if count.fract() == 0.0 =>
                {
                    return LogicalPlanBuilder::from(rows)
                        .limit(0, Some((count as i64) as usize))?
                        .build();
                }
                (TableSampleUnit::Percent, Ok(ScalarValue::Float64(Some(share @ 0.0..=100.0)))) => {
                    random().lt(lit(share / 100.0))
                }
                _ => {
                    return plan_err!("a sample takes a whole number of ROWS, or 0 to 100 PERCENT");
                }
            }
        }
        _ => {
            return Err(external(tamis_model::Error::unsupported(
                "this form of TABLESAMPLE is not supported; write (BUCKET x OUT OF y [ON columns]), \
                 (n PERCENT) or (n ROWS)",
            )));
        }
    };
    LogicalPlanBuilder::from(rows).filter(test)?.build()
}

fn in_bucket(
    rows: &LogicalPlan,
    sample: TableSampleBucket,
    context: &mut dyn RelationPlannerContext,
) -> Result<Expr> {
    let (x, y) = (sample.bucket.to_string(), sample.total.to_string());
    let (bucket, count) = match (x.parse::<u32>(), y.parse::<u32>()) {
        (Ok(bucket @ 1..), Ok(count)) if bucket <= count => (bucket - 1, count),
        _ => {
            return plan_err!(
                "there is no BUCKET {x} OUT OF {y}: buckets count from 1 to the total"
            );
        }
    };
    let source = source_of(rows);
    let table = source.as_ref().and_then(|source| match &source.place {
        Place::Table(entry) => Some(&entry.table),
        Place::Files(..) => None,
    });
    let columns = rows.schema().columns();
    let cluster_key = table.and_then(|table| table.layout.buckets.as_ref()).map(|spec| {
        spec.columns.iter().map(|&at| Expr::Column(columns[at].clone())).collect::<Vec<_>>()
    });
    let listed = match sample.on {
        Some(ast::Expr::Tuple(all)) => all,
        Some(ast::Expr::Nested(one)) => vec![*one],
        other => other.into_iter().collect(),
    };
    let listed = listed.into_iter().map(|key| context.sql_to_expr(key, rows.schema()));
    let listed = listed.collect::<Result<Vec<_>>>()?;
    let key = match cluster_key {
        Some(own) if listed.is_empty() => own,
        // As in Hive, the bucket columns are hashed in the table's order, however they are listed.
        Some(own) if own.len() == listed.len() && own.iter().all(|key| listed.contains(key)) => own,
        None if listed.is_empty() => {
            return plan_err!("what is sampled has no buckets; add ON and a column, or ON rand()");
        }
        _ => listed,
    };
    let key_type = |key: &Expr| {
        let position = key.try_as_col().and_then(|own| rows.schema().maybe_index_of_column(own));
        let own = key.get_type(rows.schema())?;
        let declared =
            position.and_then(|at| column_type(rows, at)).or(tamis_functions::cast_type(key));
        declared.or_else(|| tamis_functions::computed_column(&own)).ok_or_else(|| {
            plan_datafusion_err!("a sample cannot hash {}; CAST it", type_name(&own))
        })
    };
    let spec = BucketSpec {
        columns: (0..key.len()).collect(),
        types: key.iter().map(key_type).collect::<Result<_>>()?,
        hash: table.map_or(Ok(BucketHash::Hive2), Table::hash).map_err(external)?,
        count,
    };
    Ok(InBucket::call(spec, bucket, key))
}

/// What a relation reads, if it is a table or files with no change to their columns.
fn source_of(rows: &LogicalPlan) -> Option<Arc<Source>> {
    match rows {
        LogicalPlan::TableScan(scan) => Source::of(scan),
        LogicalPlan::SubqueryAlias(node) => source_of(&node.input),
        _ => None,
    }
}
