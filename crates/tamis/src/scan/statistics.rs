//! Estimates of a scan's columns, from what the catalog has of a sample of its partitions.

use std::collections::HashSet;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{cast, max, min};
use arrow::datatypes::{DataType, Float64Type};
use datafusion::logical_expr::Expr;
use tamis_catalog::{ColumnStatistics, Partition, TableEntry};
use tamis_model::key_filter::{KeyFilter, hash_rows};
use tamis_model::{ColumnSummary, used_bytes};

use super::Scan;
use super::prune::plain_column;
use super::selectivity::ColumnEstimate;
use crate::context::QueryContext;
use crate::error::Result;

/// A text column that was not counted may have few distinct values, like a status, or many, like an id.
const UNKNOWN_TEXT_VALUES: f64 = 10.0;

impl Scan {
    /// Estimates each column that it gives or tests.
    pub(super) fn estimate_columns(&mut self, context: &QueryContext) -> Result<()> {
        let sample = Partition::sample(&self.partitions);
        let ids: Vec<_> = sample.iter().map(|partition| partition.id).collect();
        let relation = &self.relation;
        let mut positions = relation.positions(&self.predicates);
        positions.extend(&self.projection);
        let is_needed =
            !ids.is_empty() && positions.iter().any(|position| *position < relation.stored);
        let summaries =
            if is_needed { relation.source.summaries(context, &ids)? } else { Vec::new() };
        let mut analyzed = None;
        let rows = self.rows() as f64;
        for position in positions {
            let mut estimate = ColumnEstimate::unknown(relation.schema.field(position).data_type());
            let id = relation
                .entry()
                .and_then(|entry| entry.table.columns.get(position))
                .map(|column| column.id);
            let written: Vec<_> = summaries.iter().filter_map(|all| all.get(&id?)).collect();
            if let Some(values) = position
                .checked_sub(relation.stored)
                .and_then(|place| self.partition_values.columns().get(place))
            {
                estimate.domain =
                    Some(HashSet::<u64>::from_iter(hash_rows(std::slice::from_ref(values))?).len()
                        as f64);
                estimate.width = (used_bytes(values) / values.len().max(1)) as f64;
            } else if !written.is_empty() {
                estimate = from_summaries(&written, rows, estimate);
            } else if id.is_some() && is_needed {
                if analyzed.is_none() {
                    analyzed = Some(relation.source.statistics(context, &ids)?);
                }
                let found = analyzed
                    .iter()
                    .flatten()
                    .map(|all| all.iter().find(|found| Some(found.column) == id));
                estimate = match found.collect::<Option<Vec<_>>>() {
                    Some(found) => from_analysis(&found, &sample, rows, estimate),
                    None => ColumnEstimate {
                        domain: self.integers_between_bounds(context, &ids, position)?,
                        ..estimate
                    },
                };
            }
            estimate.domain = estimate.domain.map(|domain| domain.min(rows).max(1.0));
            estimate.distinct = estimate.domain.unwrap_or(rows);
            estimate.is_unique = estimate.domain.is_some_and(|domain| 2.0 * domain >= rows);
            self.columns.insert(position, estimate);
        }
        Ok(())
    }

    /// How many values an integer or a date can have in these partitions.
    fn integers_between_bounds(
        &self,
        context: &QueryContext,
        partitions: &[i64],
        position: usize,
    ) -> Result<Option<f64>> {
        let data_type = self.relation.schema.field(position).data_type();
        if !data_type.is_integer() && *data_type != DataType::Date32 {
            return Ok(None);
        }
        let bounds = self.relation.source.partition_bounds(context, partitions, position)?;
        Ok(self.typed(&bounds, position)?.and_then(span).map(|(low, high)| high - low + 1.0))
    }

    fn estimate_at(&self, position: usize) -> ColumnEstimate {
        let known = self.columns.get(&position).copied();
        let estimate = known.unwrap_or_else(|| {
            ColumnEstimate::unknown(self.relation.schema.field(position).data_type())
        });
        ColumnEstimate { table_rows: self.estimated_rows, ..estimate.in_rows(self.estimated_rows) }
    }

    /// That of the column at a position in its output.
    pub fn output_estimate(&self, output: usize) -> ColumnEstimate {
        self.estimate_at(self.projection[output])
    }

    /// That of `key`, if it is one of the table's columns.
    pub fn key_estimate(&self, key: &Expr) -> Option<ColumnEstimate> {
        plain_column(&self.relation, key).map(|position| self.estimate_at(position))
    }

    /// A guess at the rows that it must look at.
    pub fn work(&self) -> f64 {
        self.most_rows_read.min(self.rows() as f64)
    }

    /// A guess at the share of rows that a filter passes. It errs high, because a scan wrongly
    /// thought small would be run first and kept.
    pub(super) fn share_passing(
        &self,
        context: &QueryContext,
        stored: &[Option<usize>],
        filter: &KeyFilter,
    ) -> Result<f64> {
        const UNKNOWN: f64 = 0.5;
        if let Some(range) = filter.only_range() {
            let Some(position) = stored[0] else {
                return Ok(UNKNOWN);
            };
            let end = |end: &Option<ArrayRef>| {
                Some(roughly(end.as_ref()?)?.as_primitive::<Float64Type>().value(0))
            };
            let one_value = self.estimate_at(position).domain.map_or(0.01, |domain| 1.0 / domain);
            let span = self.bounds(context, position)?.and_then(span);
            return Ok(span.filter(|(low, high)| low < high).map_or(UNKNOWN, |(low, high)| {
                let from = end(&range.low).unwrap_or(low);
                let to = end(&range.high).unwrap_or(high);
                (((to.min(high) - from.max(low)) / (high - low)).max(0.0) + one_value).min(1.0)
            }));
        }
        let rows = self.rows().max(1) as f64;
        let values = |&position: &usize| {
            let is_key = self.relation.entry().is_some_and(|TableEntry { table, .. }| {
                table.indexes.iter().any(|index| index.columns.contains(&position))
                    || table.layout.clustering().is_some_and(|(key, _)| key.contains(&position))
            });
            let is_text = self.relation.schema.field(position).data_type().is_string();
            self.estimate_at(position).domain.unwrap_or(if is_text && !is_key {
                UNKNOWN_TEXT_VALUES
            } else {
                rows
            })
        };
        let tuples: f64 = stored.iter().flatten().map(values).product();
        Ok((filter.keys() as f64 / tuples.min(rows)).min(1.0))
    }

    /// Notes that a filter has left its key's columns fewer values. It passes `share` of the rows.
    pub(super) fn narrow_estimates(
        &mut self,
        positions: impl Iterator<Item = usize>,
        filter: &KeyFilter,
        share: f64,
    ) {
        for position in positions {
            if let Some(estimate) = self.columns.get_mut(&position) {
                let left = if filter.only_range().is_some() {
                    estimate.domain.map(|domain| domain * share)
                } else {
                    Some(filter.keys() as f64)
                };
                *estimate = left.map_or(*estimate, |left| estimate.with_values(left));
            }
        }
    }
}

/// The distinct values among `rows`, given those of a sample and of its first half, each with its rows. They are taken
/// to grow with the rows as they did from the half to the whole.
fn extrapolate((distinct, sampled): (f64, f64), half: Option<(f64, f64)>, rows: f64) -> f64 {
    let power = match half.filter(|&(distinct, rows)| distinct >= 1.0 && 1.2 * rows < sampled) {
        Some((half_distinct, half_rows)) => {
            (distinct / half_distinct).ln() / (sampled / half_rows).ln()
        }
        None => f64::from(2.0 * distinct > sampled),
    };
    distinct * (rows / sampled.max(1.0)).max(1.0).powf(power.clamp(0.0, 1.0))
}

fn from_summaries(
    summaries: &[&ColumnSummary],
    rows: f64,
    unknown: ColumnEstimate,
) -> ColumnEstimate {
    let mut merged = ColumnSummary::default();
    let (first_half, second_half) = summaries.split_at(summaries.len() / 2);
    first_half.iter().for_each(|summary| merged.merge(summary));
    let half = (!first_half.is_empty()).then(|| (merged.distinct.count(), merged.rows as f64));
    second_half.iter().for_each(|summary| merged.merge(summary));
    let (distinct, sampled) = (merged.distinct.count(), merged.rows.max(1) as f64);
    let is_counted = distinct > 0.0 || merged.nulls == merged.rows;
    ColumnEstimate {
        domain: is_counted.then(|| extrapolate((distinct, sampled), half, rows)),
        null_share: merged.nulls as f64 / sampled,
        width: merged.bytes as f64 / sampled,
        ..unknown
    }
}

/// ANALYZE TABLE counts each partition by itself. Values that are mostly distinct are taken to differ between them.
fn from_analysis(
    found: &[&ColumnStatistics],
    sample: &[&Partition],
    rows: f64,
    unknown: ColumnEstimate,
) -> ColumnEstimate {
    let sampled = sample.iter().map(|partition| partition.sizes.rows).sum::<u64>().max(1) as f64;
    let each = found.iter().map(|found| found.distinct as f64);
    let sum: f64 = each.clone().sum();
    ColumnEstimate {
        domain: Some(if 2.0 * sum > sampled {
            sum * rows / sampled
        } else {
            each.fold(0.0, f64::max)
        }),
        null_share: found.iter().map(|found| found.nulls as f64).sum::<f64>() / sampled,
        ..unknown
    }
}

/// The least and the greatest of some bounds on numbers or times, roughly.
fn span([mins, maxs]: [ArrayRef; 2]) -> Option<(f64, f64)> {
    let (mins, maxs) = roughly(&mins).zip(roughly(&maxs)).filter(|_| mins.null_count() == 0)?;
    min(mins.as_primitive::<Float64Type>()).zip(max(maxs.as_primitive::<Float64Type>()))
}

fn roughly(values: &ArrayRef) -> Option<ArrayRef> {
    let values = match values.data_type() {
        time if time.is_temporal() => &cast(values, &DataType::Int64).ok()?,
        number if number.is_numeric() => values,
        _ => return None,
    };
    cast(values, &DataType::Float64).ok()
}
