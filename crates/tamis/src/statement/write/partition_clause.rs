//! What a PARTITION clause says: the values of one partition, or a choice among those there are.

use arrow::array::{Array, AsArray};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Operator, ident, lit};
use sqlparser::ast::{self, BinaryOperator};
use tamis_catalog::{Partition, TableEntry};
use tamis_functions::{TypedExpr, compare};
use tamis_model::convert::canonical;
use tamis_model::partition::{DEFAULT_PARTITION, PartitionValues};
use tamis_model::text::to_text;
use tamis_model::{Column, Table};
use tamis_sql::{PartitionClause, PartitionCondition};

use crate::bind::Binder;
use crate::context::QueryContext;
use crate::error::{EngineError, Result};
use crate::exec::KeyExprs;
use crate::logical::exprs;
use crate::source::BaseRelation;

/// The partition columns that a clause gives a value, in the table's order, each with it.
pub(crate) type StaticPartition = Vec<(String, ScalarValue)>;

pub(crate) fn fitted(
    context: &QueryContext,
    value: TypedExpr,
    column: &Column,
) -> Result<TypedExpr> {
    Ok(value.fit(
        column.column_type.clone(),
        format!("column {}", column.name),
        context.clock.zone,
    )?)
}

/// Hive's name for NULL's partition is NULL, whatever the column's type.
fn constant(context: &QueryContext, written: &ast::Expr) -> Result<TypedExpr> {
    let value = exprs::constant(&Binder::new(context.for_binder()).constant(written)?.expr)?;
    let is_null = value.try_as_str() == Some(Some(DEFAULT_PARTITION));
    Ok(TypedExpr::literal(if is_null { ScalarValue::Null } else { value }))
}

fn value(
    context: &QueryContext,
    written: &ast::Expr,
    partition_column: &Column,
) -> Result<ScalarValue> {
    let value =
        exprs::constant(&fitted(context, constant(context, written)?, partition_column)?.expr)?;
    Ok(ScalarValue::try_from_array(&canonical(&value.to_array()?), 0)?)
}

fn mismatch<'a>(table: &Table, named: impl Iterator<Item = &'a str>) -> EngineError {
    let partition_columns: Vec<_> = table
        .partition_columns
        .iter()
        .map(|partition_column| partition_column.name.as_str())
        .collect();
    EngineError::invalid(if partition_columns.is_empty() {
        format!("table {} is not partitioned; leave out PARTITION", table.name)
    } else {
        format!(
            "PARTITION ({}) does not match table {}, which is partitioned by ({})",
            named.collect::<Vec<_>>().join(", "),
            table.name,
            partition_columns.join(", ")
        )
    })
}

pub(crate) fn static_partition(
    context: &QueryContext,
    table: &Table,
    clause: &PartitionClause,
) -> Result<StaticPartition> {
    let partition_columns = &table.partition_columns;
    let position = |(name, _): &(String, _)| {
        partition_columns.iter().position(|partition_column| partition_column.name == *name)
    };
    // Dynamic values are taken by position, so their order must be the table's.
    let in_order = clause.iter().filter(|(_, value)| value.is_none()).map(position).is_sorted();
    let mut named: Vec<_> = clause.iter().map(position).collect();
    named.sort_unstable();
    if !(clause.is_empty()
        || (in_order && named.into_iter().eq((0..partition_columns.len()).map(Some))))
    {
        return Err(mismatch(table, clause.iter().map(|(name, _)| name.as_str())));
    }
    let mut static_partition = Vec::new();
    for partition_column in partition_columns {
        if let Some((name, Some(written))) =
            clause.iter().find(|(name, _)| *name == partition_column.name)
        {
            let value = value(context, written, partition_column)?;
            // Most often a scheduler's variable that was left blank.
            if value.try_as_str() == Some(Some("")) {
                return Err(EngineError::invalid(format!(
                    "partition column {name} is given an empty value"
                )));
            }
            static_partition.push((name.clone(), value));
        }
    }
    Ok(static_partition)
}

/// `None` if some partition column has no value.
pub(crate) fn values(
    table: &Table,
    static_partition: &StaticPartition,
) -> Result<Option<PartitionValues>> {
    let text = |(_, value): &(String, ScalarValue)| Ok(to_text(&value.to_array()?)?);
    let texts = static_partition.iter().map(text).collect::<Result<Vec<_>>>()?;
    let values =
        PartitionValues::new(texts.iter().map(|text| text.is_valid(0).then(|| text.value(0))));
    Ok((static_partition.len() == table.partition_columns.len()).then_some(values))
}

/// For a clause that must name one partition.
pub(crate) fn single_partition(
    context: &QueryContext,
    table: &Table,
    clause: &PartitionClause,
) -> Result<PartitionValues> {
    values(table, &static_partition(context, table, clause)?)?.ok_or_else(|| {
        EngineError::invalid("PARTITION must give a value for each partition column here")
    })
}

/// The partitions that pass all the tests. `= NULL` chooses NULL's partition.
pub(crate) fn choose(
    context: &QueryContext,
    entry: &TableEntry,
    conditions: &[PartitionCondition],
) -> Result<Vec<Partition>> {
    passing(context, entry, context.transaction.partitions(entry)?, conditions)
}

/// As [`choose`], among `all`.
pub(crate) fn passing(
    context: &QueryContext,
    entry: &TableEntry,
    all: Vec<Partition>,
    conditions: &[PartitionCondition],
) -> Result<Vec<Partition>> {
    let table = &entry.table;
    let partition_columns = BaseRelation::table(entry.clone())
        .partition_batch(all.iter().map(|partition| &partition.values))?;
    let mut all_conditions = lit(true);
    for condition in conditions {
        let partition_column = table
            .partition_columns
            .iter()
            .find(|partition_column| partition_column.name == condition.column);
        let partition_column = partition_column.ok_or_else(|| {
            mismatch(table, conditions.iter().map(|condition| &*condition.column))
        })?;
        all_conditions = all_conditions.and(predicate(context, condition, partition_column)?);
    }
    let verdicts = KeyExprs::compile_plain(&[all_conditions], partition_columns.schema_ref())?
        .of(&partition_columns)?;
    let judged = all.into_iter().zip(verdicts[0].as_boolean());
    Ok(judged.filter_map(|(partition, passes)| passes?.then_some(partition)).collect())
}

/// The test as WHERE would make it: text beside a number is compared as a number.
fn predicate(
    context: &QueryContext,
    condition: &PartitionCondition,
    partition_column: &Column,
) -> Result<Expr> {
    let column = TypedExpr {
        declared: Some(partition_column.column_type.clone()),
        ..TypedExpr::new(ident(&partition_column.name), partition_column.column_type.arrow())
    };
    let given = constant(context, &condition.value)?;
    let is_null = given.expr.as_literal().is_some_and(ScalarValue::is_null);
    let op = match condition.op {
        BinaryOperator::Eq if is_null => return Ok(column.expr.is_null()),
        BinaryOperator::NotEq if is_null => return Ok(column.expr.is_not_null()),
        BinaryOperator::Eq => Operator::Eq,
        BinaryOperator::NotEq => Operator::NotEq,
        BinaryOperator::Lt => Operator::Lt,
        BinaryOperator::LtEq => Operator::LtEq,
        BinaryOperator::Gt => Operator::Gt,
        _ => Operator::GtEq,
    };
    // Text that is no value of the column's type would choose nothing, in silence.
    if given.data_type.is_string() && !partition_column.column_type.is_text() {
        let compared = compare(column.clone(), op, given.clone(), context.clock.zone)?.expr;
        if matches!(&compared, Expr::BinaryExpr(sides) if sides.right.as_literal().is_some_and(ScalarValue::is_null))
        {
            fitted(context, given.clone(), partition_column)?;
        }
    }
    Ok(compare(column, op, given, context.clock.zone)?.expr)
}

/// As [`choose`], where tests that pass none are a mistake.
pub(crate) fn choose_some(
    context: &QueryContext,
    entry: &TableEntry,
    conditions: &[PartitionCondition],
) -> Result<Vec<Partition>> {
    match choose(context, entry, conditions)? {
        none if none.is_empty() && !conditions.is_empty() => Err(none_chosen(&entry.table)),
        some => Ok(some),
    }
}

/// For a statement that is about the partitions that it chooses, and so needs one.
pub(crate) fn none_chosen(table: &Table) -> EngineError {
    let message =
        format!("table {} has no such partition; SHOW PARTITIONS lists those it has", table.name);
    EngineError::new(tamis_model::ErrorKind::NotFound, message)
}
