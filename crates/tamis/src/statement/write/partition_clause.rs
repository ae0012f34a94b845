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
use crate::source::BaseRelation;

/// The partition columns that a clause gives a value, in the table's order, each with it.
pub(crate) type StaticPartition = Vec<(String, ScalarValue)>;

pub(crate) fn fitted(
    context: &QueryContext,
    value: TypedExpr,
    column: &Column,
) -> Result<TypedExpr> {
    Ok(value.fit(column.column_type.clone(), format!("column {}", column.name), context.zone)?)
}

/// Hive's name for NULL's partition is NULL, whatever the column's type.
fn constant(context: &QueryContext, written: &ast::Expr) -> Result<TypedExpr> {
    let value = context.constant(&Binder::new(context).constant(written)?.expr)?;
    let is_null = value.try_as_str() == Some(Some(DEFAULT_PARTITION));
    Ok(TypedExpr::literal(if is_null { ScalarValue::Null } else { value }))
}

fn value(context: &QueryContext, written: &ast::Expr, level: &Column) -> Result<ScalarValue> {
    let value = context.constant(&fitted(context, constant(context, written)?, level)?.expr)?;
    Ok(ScalarValue::try_from_array(&canonical(&value.to_array()?), 0)?)
}

fn mismatch<'a>(table: &Table, named: impl Iterator<Item = &'a str>) -> EngineError {
    let levels: Vec<_> = table.partition_columns.iter().map(|level| level.name.as_str()).collect();
    EngineError::invalid(if levels.is_empty() {
        format!("table {} is not partitioned; leave out PARTITION", table.name)
    } else {
        format!(
            "PARTITION ({}) does not match table {}, which is partitioned by ({})",
            named.collect::<Vec<_>>().join(", "),
            table.name,
            levels.join(", ")
        )
    })
}

pub(crate) fn fixed(
    context: &QueryContext,
    table: &Table,
    clause: &PartitionClause,
) -> Result<StaticPartition> {
    let levels = &table.partition_columns;
    let position = |(name, _): &(String, _)| levels.iter().position(|level| level.name == *name);
    // Dynamic values are taken by position, so their order must be the table's.
    let in_order = clause.iter().filter(|(_, value)| value.is_none()).map(position).is_sorted();
    let mut named: Vec<_> = clause.iter().map(position).collect();
    named.sort_unstable();
    if !(clause.is_empty() || (in_order && named.into_iter().eq((0..levels.len()).map(Some)))) {
        return Err(mismatch(table, clause.iter().map(|(name, _)| name.as_str())));
    }
    let mut fixed = Vec::new();
    for level in levels {
        if let Some((name, Some(written))) = clause.iter().find(|(name, _)| *name == level.name) {
            let value = value(context, written, level)?;
            // Most often a scheduler's variable that was left blank.
            if value.try_as_str() == Some(Some("")) {
                return Err(EngineError::invalid(format!(
                    "partition column {name} is given an empty value"
                )));
            }
            fixed.push((name.clone(), value));
        }
    }
    Ok(fixed)
}

/// `None` if some partition column has no value.
pub(crate) fn values(table: &Table, fixed: &StaticPartition) -> Result<Option<PartitionValues>> {
    let text = |(_, value): &(String, ScalarValue)| Ok(to_text(&value.to_array()?)?);
    let texts = fixed.iter().map(text).collect::<Result<Vec<_>>>()?;
    let values =
        PartitionValues::new(texts.iter().map(|text| text.is_valid(0).then(|| text.value(0))));
    Ok((fixed.len() == table.partition_columns.len()).then_some(values))
}

/// For a clause that must name one partition.
pub(crate) fn one(
    context: &QueryContext,
    table: &Table,
    clause: &PartitionClause,
) -> Result<PartitionValues> {
    values(table, &fixed(context, table, clause)?)?.ok_or_else(|| {
        EngineError::invalid("PARTITION must give a value for each partition column here")
    })
}

/// The partitions that pass all the tests. `= NULL` chooses NULL's partition.
pub(crate) fn choose(
    context: &QueryContext,
    entry: &TableEntry,
    tests: &[PartitionCondition],
) -> Result<Vec<Partition>> {
    let table = &entry.table;
    let all = context.snapshot.partitions(entry)?;
    let levels = BaseRelation::table(entry.clone())
        .partition_batch(all.iter().map(|partition| &partition.values))?;
    let mut all_tests = lit(true);
    for test in tests {
        let level = table.partition_columns.iter().find(|level| level.name == test.column);
        let level = level.ok_or_else(|| mismatch(table, tests.iter().map(|test| &*test.column)))?;
        all_tests = all_tests.and(predicate(context, test, level)?);
    }
    let verdicts = context.compile_plain(&[all_tests], levels.schema_ref())?.of(&levels)?;
    let judged = all.into_iter().zip(verdicts[0].as_boolean());
    Ok(judged.filter_map(|(partition, passes)| passes?.then_some(partition)).collect())
}

/// The test as WHERE would make it: text beside a number is compared as a number.
fn predicate(context: &QueryContext, test: &PartitionCondition, level: &Column) -> Result<Expr> {
    let column = TypedExpr {
        declared: Some(level.column_type.clone()),
        ..TypedExpr::new(ident(&level.name), level.column_type.arrow())
    };
    let given = constant(context, &test.value)?;
    let is_null = given.expr.as_literal().is_some_and(ScalarValue::is_null);
    let op = match test.op {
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
    if given.data_type.is_string() && !level.column_type.is_text() {
        let compared = compare(column.clone(), op, given.clone(), context.zone)?.expr;
        if matches!(&compared, Expr::BinaryExpr(sides) if sides.right.as_literal().is_some_and(ScalarValue::is_null))
        {
            fitted(context, given.clone(), level)?;
        }
    }
    Ok(compare(column, op, given, context.zone)?.expr)
}

/// As [`choose`], where tests that pass none are a mistake.
pub(crate) fn choose_some(
    context: &QueryContext,
    entry: &TableEntry,
    tests: &[PartitionCondition],
) -> Result<Vec<Partition>> {
    match choose(context, entry, tests)? {
        none if none.is_empty() && !tests.is_empty() => Err(none_chosen(&entry.table)),
        some => Ok(some),
    }
}

/// For a statement that is about the partitions that it chooses, and so needs one.
pub(crate) fn none_chosen(table: &Table) -> EngineError {
    let message =
        format!("table {} has no such partition; SHOW PARTITIONS lists those it has", table.name);
    EngineError::new(tamis_model::ErrorKind::NotFound, message)
}
