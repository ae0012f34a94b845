//! TABLESAMPLE, as a filter or a limit above the table.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::functions::math::expr_fn::random;
use datafusion::logical_expr::{Expr, lit};
use sqlparser::ast::{self, TableSampleBucket, TableSampleKind, TableSampleUnit};
use tamis_functions::{InBucket, TypedExpr};
use tamis_model::{BucketHash, BucketSpec, Error, Table, type_name};

use super::Binder;
use super::scope::{Enclosing, Relation, Scope};
use crate::error::{EngineError, Result};
use crate::logical::{Operator, Plan, exprs};

impl Binder<'_> {
    pub(super) fn sample(&self, rows: Relation, sample: &TableSampleKind) -> Result<Relation> {
        let (TableSampleKind::BeforeTableAlias(sample) | TableSampleKind::AfterTableAlias(sample)) =
            sample;
        let is_plain = sample.name.is_none() && sample.seed.is_none() && sample.offset.is_none();
        let amount =
            sample.quantity.as_ref().and_then(|quantity| Some((quantity.unit?, &quantity.value)));
        let operator = match (&sample.bucket, amount) {
            (Some(bucket), None) if is_plain => {
                Operator::Filter(vec![self.in_bucket(&rows, bucket)?])
            }
            (None, Some((unit, amount))) if is_plain => {
                let amount = exprs::constant(&self.constant(amount)?.expr)?;
                match (unit, amount.cast_to(&DataType::Float64)) {
                    (TableSampleUnit::Rows, Ok(ScalarValue::Float64(Some(count @ 0.0..))))
                        if count.fract() == 0.0 =>
                    {
                        Operator::Limit { skip: 0, fetch: Some((count as i64) as usize) }
                    }
                    (
                        TableSampleUnit::Percent,
                        Ok(ScalarValue::Float64(Some(share @ 0.0..=100.0))),
                    ) => Operator::Filter(vec![random().lt(lit(share / 100.0))]),
                    _ => {
                        return Err(EngineError::invalid(
                            "a sample takes a whole number of ROWS, or 0 to 100 PERCENT",
                        ));
                    }
                }
            }
            _ => {
                return Err(Error::unsupported(
                    "this form of TABLESAMPLE is not supported; write (BUCKET x OUT OF y [ON columns]), \
                     (n PERCENT) or (n ROWS)",
                ).into());
            }
        };
        Ok(Relation { plan: rows.plan.below(operator), ..rows })
    }

    fn in_bucket(&self, rows: &Relation, sample: &TableSampleBucket) -> Result<Expr> {
        let x = self.bare_value(&sample.bucket)?.to_string();
        let y = self.bare_value(&sample.total)?.to_string();
        let (bucket, count) = match (x.parse::<u32>(), y.parse::<u32>()) {
            (Ok(bucket @ 1..), Ok(count)) if bucket <= count => (bucket - 1, count),
            _ => {
                return Err(EngineError::invalid(format!(
                    "there is no BUCKET {x} OUT OF {y}: buckets count from 1 to the total"
                )));
            }
        };
        // The hash of a bucket key tells something of it, and `table_of` needs every column.
        rows.columns
            .iter()
            .filter(|column| !column.is_lost)
            .try_for_each(|column| column.check_implied())?;
        let table = table_of(&rows.plan);
        let cluster_key = table.and_then(|table| table.layout.buckets.as_ref()).map(|spec| {
            spec.columns
                .iter()
                .map(|&position| rows.plan.columns[position].typed())
                .collect::<Vec<_>>()
        });
        let listed = match &sample.on {
            Some(ast::Expr::Tuple(keys)) => &keys[..],
            other => other.as_slice(),
        };
        let scope = Scope::new(&rows.columns, Enclosing::default());
        let listed = listed.iter().map(|key| self.row_expr(key, &scope, &rows.plan, "a sample"));
        let listed = listed.collect::<Result<Vec<_>>>()?;
        let is_listed = |key: &TypedExpr| listed.iter().any(|other| other.expr == key.expr);
        let key = match cluster_key {
            Some(key) if listed.is_empty() => key,
            // As in Hive, the bucket columns are hashed in the table's order, however they are listed.
            Some(key) if key.len() == listed.len() && key.iter().all(is_listed) => key,
            None if listed.is_empty() => {
                return Err(EngineError::invalid(
                    "what is sampled has no buckets; add ON and a column, or ON rand()",
                ));
            }
            _ => listed,
        };
        let key_type = |key: &TypedExpr| {
            let hashed =
                key.declared.clone().or_else(|| tamis_functions::computed_column(&key.data_type));
            hashed.ok_or_else(|| {
                EngineError::invalid(format!(
                    "a sample cannot hash {}; CAST it",
                    type_name(&key.data_type)
                ))
            })
        };
        let spec = BucketSpec {
            columns: (0..key.len()).collect(),
            types: key.iter().map(key_type).collect::<Result<_>>()?,
            hash: table.map_or(Ok(BucketHash::Hive2), Table::hash)?,
            count,
        };
        Ok(InBucket::call(spec, bucket, key.into_iter().map(|key| key.expr).collect()))
    }
}

/// The table that a plan reads, if it does nothing else.
fn table_of(plan: &Plan) -> Option<&Table> {
    match &plan.operator {
        Operator::Table { source, .. } if plan.columns == plan.defines => {
            source.entry().map(|entry| &*entry.table)
        }
        Operator::Alias(_) => table_of(&plan.inputs[0]),
        _ => None,
    }
}
