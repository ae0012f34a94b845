//! What a PARTITION clause says: the values of one partition, or a choice among those there are.

use arrow::array::Array;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Expr;
use sqlparser::ast::{self, BinaryOperator};
use tamis_catalog::{Partition, TableEntry};
use tamis_functions::fit;
use tamis_model::convert::canonical;
use tamis_model::partition::{DEFAULT_PARTITION, PartitionValues};
use tamis_model::text::to_text;
use tamis_model::{Column, Table};
use tamis_sql::{PartitionClause, PartitionTest};

use crate::error::{Failure, Outcome};
use crate::plan::{Analysis, Context, Source};

/// The partition columns that a clause gives a value, in the table's order, each with it.
pub(super) type Fixed = Vec<(String, ScalarValue)>;

pub(super) fn fitted(value: Expr, column: &Column) -> Outcome<Expr> {
    Ok(fit(value, column.column_type.clone(), format!("column {}", column.name))?)
}

/// Hive's name for NULL's partition is NULL, whatever the column's type.
fn value(context: &Context, written: &ast::Expr, level: &Column) -> Outcome<ScalarValue> {
    let written = Analysis::new(context).constant(written.clone())?;
    if written.as_literal().and_then(ScalarValue::try_as_str) == Some(Some(DEFAULT_PARTITION)) {
        return Ok(ScalarValue::try_from(level.column_type.arrow())?);
    }
    let value = context.constant(fitted(written, level)?)?;
    Ok(ScalarValue::try_from_array(&canonical(&value.to_array()?), 0)?)
}

fn mismatch<'a>(table: &Table, named: impl Iterator<Item = &'a str>) -> Failure {
    let levels: Vec<_> = table.partition_columns.iter().map(|level| level.name.as_str()).collect();
    Failure::invalid(match levels.is_empty() {
        true => format!("table {} is not partitioned; leave out PARTITION", table.name),
        false => format!(
            "PARTITION ({}) does not match table {}, which is partitioned by ({})",
            named.collect::<Vec<_>>().join(", "),
            table.name,
            levels.join(", ")
        ),
    })
}

pub(super) fn fixed(context: &Context, table: &Table, clause: &PartitionClause) -> Outcome<Fixed> {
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
                return Err(Failure::invalid(format!(
                    "partition column {name} is given an empty value"
                )));
            }
            fixed.push((name.clone(), value));
        }
    }
    Ok(fixed)
}

/// `None` if some partition column has no value.
pub(super) fn values(table: &Table, fixed: &Fixed) -> Outcome<Option<PartitionValues>> {
    let text = |(_, value): &(String, ScalarValue)| Ok(to_text(&value.to_array()?)?);
    let texts = fixed.iter().map(text).collect::<Outcome<Vec<_>>>()?;
    let values =
        PartitionValues::new(texts.iter().map(|text| text.is_valid(0).then(|| text.value(0))));
    Ok((fixed.len() == table.partition_columns.len()).then_some(values))
}

/// For a clause that must name one partition.
pub(super) fn one(
    context: &Context,
    table: &Table,
    clause: &PartitionClause,
) -> Outcome<PartitionValues> {
    values(table, &fixed(context, table, clause)?)?.ok_or_else(|| {
        Failure::invalid("PARTITION must give a value for each partition column here")
    })
}

/// The partitions that pass all the tests. `= NULL` chooses NULL's partition.
pub(super) fn choose(
    context: &Context,
    entry: &TableEntry,
    tests: &[PartitionTest],
) -> Outcome<Vec<Partition>> {
    let (table, all) = (&entry.table, context.snapshot.partitions(entry)?);
    let levels = Source::table(entry.clone()).partition_batch(all.iter().map(|own| &own.values))?;
    let mut passes = vec![true; all.len()];
    for PartitionTest { column, op, value: written } in tests {
        let level = table.partition_columns.iter().position(|level| level.name == *column);
        let level = level.ok_or_else(|| mismatch(table, tests.iter().map(|test| &*test.column)))?;
        let given = value(context, written, &table.partition_columns[level])?;
        for (at, passes) in passes.iter_mut().enumerate() {
            let own = ScalarValue::try_from_array(levels.column(level), at)?;
            *passes &= match op {
                BinaryOperator::Eq => own == given,
                _ if own.is_null() => false,
                BinaryOperator::NotEq => own != given,
                _ if given.is_null() => false,
                BinaryOperator::Lt => own < given,
                BinaryOperator::LtEq => own <= given,
                BinaryOperator::Gt => own > given,
                _ => own >= given,
            };
        }
    }
    Ok(all.into_iter().zip(passes).filter_map(|(own, passes)| passes.then_some(own)).collect())
}

/// As [`choose`], where tests that pass none are a mistake.
pub(super) fn choose_some(
    context: &Context,
    entry: &TableEntry,
    tests: &[PartitionTest],
) -> Outcome<Vec<Partition>> {
    match choose(context, entry, tests)? {
        none if none.is_empty() && !tests.is_empty() => Err(none_chosen(&entry.table)),
        some => Ok(some),
    }
}

/// For a statement that is about the partitions that it chooses, and so needs one.
pub(super) fn none_chosen(table: &Table) -> Failure {
    let message =
        format!("table {} has no such partition; SHOW PARTITIONS lists those it has", table.name);
    Failure::new(tamis_model::ErrorKind::NotFound, message)
}
