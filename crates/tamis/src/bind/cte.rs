//! WITH clauses, recursive ones too.

use std::cell::Cell;

use arrow::datatypes::DataType;
use sqlparser::ast::{self, SetExpr, SetOperator, SetQuantifier};
use tamis_functions::CommonType;
use tamis_model::convert::exact_digits;
use tamis_model::{ColumnType, Error, ScalarType};

use super::Binder;
use super::scope::{Ctes, Enclosing, NamedColumn, Relation, folded};
use super::set_operation::common_types;
use crate::error::{EngineError, Result};
use crate::logical::{Attribute, Operator, Plan, exprs, unique_number};

/// A wider type may pass from each column to the next.
const MAX_WIDENINGS: usize = 80;

impl Binder<'_> {
    /// The rows of the CTE of this name, if one is visible.
    pub(super) fn cte(&self, name: &str, enclosing: Enclosing) -> Result<Option<Relation>> {
        let clauses = std::iter::successors(enclosing.ctes, |(ctes, _)| ctes.around.ctes);
        for (ctes, visible) in clauses {
            let is_named = |cte: &ast::Cte| folded(&cte.alias.name) == name;
            if let Some(position) = ctes.queries[..visible].iter().position(is_named) {
                return self.expand(ctes, position).map(Some);
            }
        }
        Ok(None)
    }

    /// A mistake in a CTE is an error even if nothing reads it.
    pub(super) fn check_unused(&self, ctes: &Ctes) -> Result<()> {
        for position in (0..ctes.queries.len()).rev() {
            if ctes.uses[position].get() == 0 {
                self.expand(ctes, position)?;
            }
        }
        Ok(())
    }

    fn expand(&self, ctes: &Ctes, position: usize) -> Result<Relation> {
        let cte = &ctes.queries[position];
        let uses = &ctes.uses[position];
        let is_repeat = uses.replace(uses.get() + 1) > 0;
        if let Some(work_table) = &ctes.work_table {
            if is_repeat {
                return Err(unsupported_recursion(cte, "reads itself more than once"));
            }
            return work_table.clone().aliased(&cte.alias);
        }
        let _repeat = self.statement.budget.enter(is_repeat);
        let enclosing = ctes.before(position);
        let recursive = if ctes.is_recursive { self.recursive(cte, enclosing)? } else { None };
        recursive.map_or_else(|| self.query(&cte.query, enclosing), Ok)?.aliased(&cte.alias)
    }

    /// `None` unless the query is a UNION whose second branch reads the query itself.
    ///
    /// A column has the type that holds every round, so the later ones are bound until it settles.
    fn recursive(&self, cte: &ast::Cte, around: Enclosing) -> Result<Option<Relation>> {
        let SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier, right } =
            &*cte.query.body
        else {
            return Ok(None);
        };
        let inner_ctes = Ctes::new(cte.query.with.as_ref(), around)?;
        let name = format!("{}#{}", folded(&cte.alias.name), unique_number());
        let mut first = self.set_expr(left, inner_ctes.enclosing())?;
        let input_counts = self.view_inputs.lock().counts.clone();
        for round in 0..MAX_WIDENINGS {
            // Each round meets the same inputs, and the number of rounds follows their types.
            self.view_inputs.lock().counts.clone_from(&input_counts);
            let _repeat = self.statement.budget.enter(round > 0);
            // A declared type, such as that of `array()`, holds of the first round alone.
            let last_round = if round == 0 {
                Attribute::renew(&first.attributes())
            } else {
                first.union_columns()
            };
            let work_table = Plan::new(Operator::WorkTable(name.clone()), Vec::new(), last_round);
            let self_reference = Ctes {
                queries: std::slice::from_ref(cte),
                is_recursive: false,
                uses: vec![Cell::new(0)],
                work_table: Some(named_like(&first, work_table)),
                around: inner_ctes.enclosing(),
            };
            let later = self.set_expr(right, self_reference.enclosing())?;
            if self_reference.uses[0].get() == 0 {
                return Ok(None);
            } else if cte.query.order_by.is_some()
                || cte.query.limit_clause.is_some()
                || cte.query.fetch.is_some()
            {
                return Err(unsupported_recursion(cte, "has ORDER BY or LIMIT"));
            }
            let types_before = first.attributes();
            let rounds = vec![first, later];
            let mut types = common_types(&rounds, "UNION")?;
            for (common, before) in types.iter_mut().zip(&types_before) {
                if let Some(CommonType(ColumnType::Scalar(common))) = common {
                    *common = bounded(*common, &before.data_type, round == 0);
                }
            }
            let mut rounds = self.convert_branches(rounds, &types)?;
            let is_same_type = |(before, now): (&Attribute, &NamedColumn)| {
                before.data_type == now.attribute.data_type
                    && (round > 0 || before.declared.is_none())
            };
            if !types_before.iter().zip(&rounds[0].columns).all(is_same_type) {
                first = rounds.remove(0);
                continue;
            }
            let is_distinct = match set_quantifier {
                SetQuantifier::All => false,
                SetQuantifier::None | SetQuantifier::Distinct => true,
                _ => return Err(unsupported_recursion(cte, "has UNION BY NAME")),
            };
            let columns = rounds.iter().map(|round| exprs::columns(&round.attributes())).collect();
            let names = rounds[0].clone();
            let defines = rounds[0].union_columns();
            let inputs = rounds.into_iter().map(|round| round.plan).collect();
            let plan =
                Plan::new(Operator::Recursive { name, is_distinct, columns }, inputs, defines);
            return Ok(Some(named_like(&names, plan)));
        }
        Err(unsupported_recursion(cte, "has a column whose type grows in every round"))
    }
}

/// What a column of the type `before` becomes, if `common` would hold the next round too.
///
/// Arithmetic adds digits to a decimal in every round, and at 38 it would give up places. So a
/// decimal takes the places of its second round, or up to six, and has 18 digits or what it had. A
/// date stays one, though `add_months` gives text.
fn bounded(common: ScalarType, before: &DataType, is_first_round: bool) -> ScalarType {
    let (ScalarType::Decimal(precision, scale), false) = (common, common.arrow() == *before) else {
        return ScalarType::holding(before)
            .filter(|_| before.is_temporal() && common.is_text())
            .unwrap_or(common);
    };
    let known = exact_digits(before).filter(|_| before.is_decimal());
    let (whole, known_scale) = known.unwrap_or((precision - scale, scale));
    let scale = if is_first_round { scale } else { scale.min(known_scale.max(6)) };
    ScalarType::Decimal((whole + scale).clamp(18, 38), scale)
}

/// A plan's columns under the names of another relation's.
fn named_like(names: &Relation, plan: Plan) -> Relation {
    let named = names.columns.iter().zip(&plan.columns);
    let columns = named.map(|(named, column)| NamedColumn::new(&named.name, column.clone()));
    Relation { columns: columns.collect(), plan }
}

fn unsupported_recursion(cte: &ast::Cte, what: &str) -> EngineError {
    let name = folded(&cte.alias.name);
    let message = format!("the recursive query {name} {what}, which is not supported");
    Error::unsupported(message).about(&name).into()
}
