//! PIVOT and UNPIVOT.

use datafusion::logical_expr::{Expr, Operator};
use sqlparser::ast::{self, ExprWithAlias, Ident, PivotValueSource};
use tamis_functions::TypedExpr;
use tamis_model::text::to_text;

use super::Binder;
use super::aggregate::is_aggregate_of;
use super::scope::{Enclosing, NamedColumn, Relation, Scope, folded};
use crate::error::{DataFusionResult, EngineError, Result};
use crate::logical::{Attribute, NewColumns, exprs};

/// `a`, or each of `(a, b)`.
fn members(written: &ast::Expr) -> &[ast::Expr] {
    match written {
        ast::Expr::Tuple(members) => members,
        ast::Expr::Nested(inner) => members(inner),
        one => std::slice::from_ref(one),
    }
}

fn bare_name(written: &ast::Expr) -> Result<String> {
    match written {
        ast::Expr::Identifier(name) => Ok(folded(name)),
        ast::Expr::CompoundIdentifier(names) => Ok(names.last().map(folded).unwrap_or_default()),
        other => Err(EngineError::invalid(format!(
            "UNPIVOT takes names, not {other}; compute it in a subquery"
        ))),
    }
}

/// The columns that `*` gives and that none of `used` reads.
fn others<'a>(
    rows: &Relation,
    used: impl Iterator<Item = &'a TypedExpr> + Clone,
) -> Vec<NamedColumn> {
    let is_used = |column: &NamedColumn| {
        used.clone()
            .any(|value| exprs::reads_any(&value.expr, std::slice::from_ref(&column.attribute)))
    };
    rows.columns
        .iter()
        .filter(|column| !column.is_virtual && !column.needs_qualifier && !is_used(column))
        .cloned()
        .collect()
}

/// `value`, with each of its aggregates over only the rows that pass `test`.
fn filtered(value: &TypedExpr, test: &Expr) -> DataFusionResult<TypedExpr> {
    let expr = exprs::replace(value.expr.clone(), |part| {
        let Expr::AggregateFunction(call) = part else {
            return Ok(None);
        };
        let mut call = call.clone();
        call.params.filter =
            Some(call.params.filter.map_or(test.clone(), |own| test.clone().and(*own)).into());
        Ok(Some(Expr::AggregateFunction(call)))
    })?;
    Ok(TypedExpr { expr, ..value.clone() })
}

impl Binder<'_> {
    /// `rows PIVOT (aggregates FOR keys IN (values))`, which groups by every column that it does not name.
    pub(super) fn pivot(
        &self,
        rows: Relation,
        aggregates: &[ExprWithAlias],
        keys: &[ast::Expr],
        values: &PivotValueSource,
        enclosing: Enclosing,
    ) -> Result<Relation> {
        rows.columns.iter().try_for_each(NamedColumn::check_implied)?;
        let PivotValueSource::List(values) = values else {
            return Err(EngineError::unsupported(
                "PIVOT needs its values listed, since they name its columns",
            ));
        };
        let scope = Scope::new(&rows.columns, enclosing);
        let keys = keys
            .iter()
            .flat_map(members)
            .map(|key| self.row_expr(key, &scope, &rows.plan, "FOR"))
            .collect::<Result<Vec<_>>>()?;
        let measures = aggregates
            .iter()
            .map(|written| self.expr(&written.expr, &scope))
            .collect::<Result<Vec<_>>>()?;
        if !measures.iter().all(|measure| {
            exprs::any(&measure.expr, |part| is_aggregate_of(part, &rows.plan.column_set()))
        }) {
            return Err(EngineError::invalid("PIVOT takes aggregates, such as sum(amount)"));
        }
        let groups = others(&rows, keys.iter().chain(&measures));
        let mut names: Vec<_> = groups.iter().map(|column| column.name.clone()).collect();
        let mut cells = Vec::new();
        for written in values {
            let parts = members(&written.expr);
            super::expr::check_widths(keys.len(), parts.len())?;
            let mut tests = Vec::new();
            let mut texts = Vec::new();
            for (key, part) in keys.iter().zip(parts) {
                let value = self.constant(part)?;
                let text = to_text(&exprs::constant(&value.expr)?.to_array()?)?;
                texts.push(text.iter().flatten().next().unwrap_or("null").to_lowercase());
                tests.push(
                    tamis_functions::compare(
                        key.clone(),
                        Operator::IsNotDistinctFrom,
                        value,
                        self.environment.zone,
                    )?
                    .expr,
                );
            }
            let test = exprs::combine(tests, Operator::And);
            let label = written.alias.as_ref().map_or(texts.join("_"), folded);
            for (measure, written) in measures.iter().zip(aggregates) {
                self.statement.budget.add_copies(exprs::size(&measure.expr))?;
                let suffix = written
                    .alias
                    .as_ref()
                    .map_or_else(|| written.expr.to_string().to_lowercase(), folded);
                names.push(if measures.len() == 1 {
                    label.clone()
                } else {
                    format!("{label}_{suffix}")
                });
                cells.push(filtered(measure, &test)?);
            }
        }
        let plan = self.summarize(
            rows.plan.clone(),
            &groups.iter().map(|column| column.attribute.clone()).collect::<Vec<_>>(),
            cells,
        )?;
        let columns = names
            .iter()
            .zip(&plan.columns)
            .map(|(name, column)| NamedColumn::new(name, column.clone()))
            .collect();
        Ok(Relation { plan, columns })
    }

    /// `rows UNPIVOT (values FOR label IN (choices))`, which gives a row for each choice.
    pub(super) fn unpivot(
        &self,
        rows: Relation,
        (values, label): (&ast::Expr, &Ident),
        choices: &[ExprWithAlias],
        keeps_nulls: bool,
        enclosing: Enclosing,
    ) -> Result<Relation> {
        let scope = Scope::new(&rows.columns, enclosing);
        let mut names = vec![folded(label)];
        names.extend(members(values).iter().map(bare_name).collect::<Result<Vec<_>>>()?);
        let mut items = vec![Vec::new(); names.len()];
        for choice in choices {
            let parts = members(&choice.expr);
            super::expr::check_widths(names.len() - 1, parts.len())?;
            let joined = parts.iter().map(bare_name).collect::<Result<Vec<_>>>()?.join("_");
            items[0].push(TypedExpr::literal(
                choice.alias.as_ref().map_or(&joined, |alias| &alias.value).as_str(),
            ));
            for (column, value) in items[1..].iter_mut().zip(self.exprs(parts, &scope)?) {
                column.push(value);
            }
        }
        let mut columns = others(&rows, items.iter().flatten());
        let mut computed = NewColumns::default();
        let mut arrays = Vec::new();
        for (name, items) in names.iter().zip(items) {
            arrays.push(computed.add(name, self.plain_call("array", items)?));
        }
        let (plan, new_columns) = self.unnest(computed.over(rows.plan.clone()), &arrays, false)?;
        let has_value = new_columns[1..].iter().map(|column| column.expr().is_not_null()).collect();
        let plan = if keeps_nulls {
            plan
        } else {
            plan.filter(vec![exprs::combine(has_value, Operator::Or)])
        };
        columns.extend(
            names
                .iter()
                .zip(new_columns)
                .map(|(name, column): (_, Attribute)| NamedColumn::new(name, column)),
        );
        Ok(Relation { plan, columns })
    }
}
