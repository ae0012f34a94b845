//! Makes a producer's materialized rows into filters on one scan.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, new_null_array};
use arrow::compute::{and, filter};
use arrow::datatypes::DataType;
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::{Expr, ExprSchemable, Operator};
use tamis_model::convert::exactly;
use tamis_model::key_filter::{FilterBudget, KeyFilter, KeyFilterBuilder, KeyRange};

use super::candidates::KeyCondition;
use crate::context::QueryContext;
use crate::error::Result;
use crate::exec::{FilterConsumer, KeyExprs};
use crate::logical::{Materialized, exprs};
use crate::metrics::FilterLog;
use crate::scan::{Scan, stored_column};
use crate::source::BaseRelation;

/// The equalities on stored columns make one filter of tuples, and those on partition columns
/// another. Each inequality makes a range. `log` gets the kind and size of the first.
pub(super) fn bind(
    context: &QueryContext,
    materialized: &Materialized,
    schema: &DFSchema,
    scan: &mut Scan,
    conditions: &[KeyCondition],
    log: &mut FilterLog,
) -> Result<()> {
    let source = Arc::clone(&scan.relation);
    let is_equality = |condition: &&KeyCondition| {
        matches!(condition.op, Operator::Eq | Operator::IsNotDistinctFrom)
    };
    let on_partitions =
        |condition: &&KeyCondition| source.reads_only_partitions(&condition.consumer);
    let (equalities, inequalities): (Vec<_>, Vec<_>) = conditions.iter().partition(is_equality);
    let (of_partitions, of_rows): (Vec<_>, Vec<_>) =
        equalities.into_iter().partition(on_partitions);
    let groups =
        [of_rows, of_partitions].into_iter().chain(inequalities.into_iter().map(|one| vec![one]));

    let producer = Producer { context, materialized, schema, source: &source };
    let mut runtime_filters = Vec::new();
    log.applied = true;
    log.reason = None;
    for group in groups.filter(|group| !group.is_empty() && materialized.has_run) {
        let made = if is_equality(&group[0]) {
            producer.key_set(&group)
        } else {
            producer.range(group[0]).map(Some)
        };
        // A key may fail on a row that never reaches the join. The join will say if one does.
        let Ok(Some((keys, filter))) = made else {
            continue;
        };
        if log.kind.is_none() {
            log.kind = Some(filter.kind().into());
            log.keys = filter.keys();
        }
        log.bytes += filter.bytes() as u64;
        if on_partitions(&group[0]) {
            scan.bind_to_partitions(&keys, &filter)?
        } else {
            runtime_filters.push(scan.bind_to_rows(context, &keys, Arc::new(filter), false)?)
        }
    }
    if materialized.has_run && log.kind.is_none() {
        let reason = if conditions.iter().any(|condition| condition.is_not_in) {
            "the producer has a NULL key, so NOT IN depends on every row"
        } else {
            "the producer's key could not be computed"
        };
        log.applied = false;
        log.reason = Some(reason.into());
        return Ok(());
    }

    let shown = conditions.iter().map(|KeyCondition { producer, op, consumer, .. }| {
        Ok(format!("{} {op} {}", consumer.human_display(), exprs::display(producer)?))
    });
    let mut description = format!(
        "{}: {} on {}",
        log.operator,
        log.consumer,
        shown.collect::<Result<Vec<_>>>()?.join(" AND ")
    );
    if let Some(kind) = &log.kind {
        description += &format!(", kind={kind}, keys={}", log.keys);
    }
    scan.consumers.push(FilterConsumer { description, runtime_filters });
    Ok(())
}

/// The rows of a join's small side, from which filters for one scan are built.
struct Producer<'a> {
    context: &'a QueryContext,
    materialized: &'a Materialized,
    schema: &'a DFSchema,
    /// The consumer's table.
    source: &'a BaseRelation,
}

impl Producer<'_> {
    /// The consumer's key and its type, without a widening cast if it has one.
    fn narrowed(&self, condition: &KeyCondition) -> Result<(Expr, DataType)> {
        Ok(match stored_column(self.source, &condition.consumer) {
            Some(position) => {
                let field = self.source.schema.field(position);
                (Expr::Column(Column::new_unqualified(field.name())), field.data_type().clone())
            }
            None => (condition.consumer.clone(), condition.producer.get_type(self.schema)?),
        })
    }

    /// `None` if the keys turn out not to allow a filter.
    fn key_set(&self, conditions: &[&KeyCondition]) -> Result<Option<(Vec<Expr>, KeyFilter)>> {
        let narrowed = conditions.iter().map(|condition| self.narrowed(condition));
        let (keys, types): (Vec<_>, Vec<_>) = narrowed.collect::<Result<_>>()?;
        let null_safe =
            conditions.iter().map(|condition| condition.op == Operator::IsNotDistinctFrom);
        let budget = FilterBudget {
            bytes: self.context.engine.resources.filter_memory(),
            exact_keys: self.context.settings.max_exact_keys.unwrap_or(usize::MAX),
        };
        let rows = self.materialized.rows.rows() as u64;
        let mut builder =
            KeyFilterBuilder::new(types.iter().cloned().zip(null_safe).collect(), rows, budget);

        let exprs: Vec<_> = conditions.iter().map(|condition| condition.producer.clone()).collect();
        let produce = KeyExprs::compile(&exprs, self.schema)?;
        let is_not_in = conditions.iter().any(|condition| condition.is_not_in);
        for batch in self.materialized.rows.batches() {
            let key = produce.of(&batch?)?;
            if is_not_in && key.iter().any(|column| column.null_count() > 0) {
                return Ok(None);
            }
            builder.add(&convert_rows(key, &types)?)?;
        }
        if is_not_in {
            builder.add(
                &types.iter().map(|column_type| new_null_array(column_type, 1)).collect::<Vec<_>>(),
            )?;
        }
        Ok(Some((keys, builder.finish()?)))
    }

    /// Only the loosest of the producer's values is a safe bound.
    fn range(&self, condition: &KeyCondition) -> Result<(Vec<Expr>, KeyFilter)> {
        let produce = KeyExprs::compile(std::slice::from_ref(&condition.producer), self.schema)?;
        let mut seen = KeyRange::default();
        let mut count = 0;
        for batch in self.materialized.rows.batches() {
            for values in produce.of(&batch?)? {
                count += values.len() - values.null_count();
                seen.widen(&values)?;
            }
        }
        let is_low = matches!(condition.op, Operator::Gt | Operator::GtEq);
        let mut end = if is_low { seen.low } else { seen.high };
        let mut key = condition.consumer.clone();
        let (column, stored) = self.narrowed(condition)?;
        if let Some((narrow, is_exact)) =
            end.as_ref().map(|end| exactly(end, &stored)).transpose()?
            && is_exact.value(0)
        {
            key = column;
            end = Some(narrow);
        }
        let (low, high) = if is_low { (end, None) } else { (None, end) };
        Ok((vec![key], KeyFilter::range(KeyRange { low, high, null_matches: false }, count as u64)))
    }
}

/// Converts keys to the stored types, and drops those that no stored value can equal.
fn convert_rows(mut key: Vec<ArrayRef>, types: &[DataType]) -> Result<Vec<ArrayRef>> {
    let mut survivors: Option<BooleanArray> = None;
    for (column, to) in key.iter_mut().zip(types).filter(|(column, to)| column.data_type() != *to) {
        let (converted, is_exact) = exactly(column, to)?;
        *column = converted;
        survivors = Some(survivors.map_or(Ok(is_exact.clone()), |others| and(&others, &is_exact))?);
    }
    match survivors {
        Some(survivors) => key.iter().map(|column| Ok(filter(column, &survivors)?)).collect(),
        None => Ok(key),
    }
}
