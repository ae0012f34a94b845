//! Brings the two sides of every comparison to one type, before DataFusion does it its own way.
//!
//! | Sides | Compared as |
//! |---|---|
//! | text, and an integer or decimal | numbers, exactly; text that is no number is NULL |
//! | a float, and text or another number | DOUBLE |
//! | a date or timestamp, and text or the other | TIMESTAMP; text that is no time is NULL |
//! | CHAR, and a string literal | text, without the literal's trailing spaces |

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{Column, DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, Operator, Projection, expr_fn, lit,
};
use datafusion::optimizer::AnalyzerRule;
use tamis_model::{ScalarType, TIMESTAMP, convert};

use crate::conversion::{cast, comparable};
use crate::rewrite::rewrite_expressions;

#[derive(Debug)]
pub struct Comparisons {
    /// Whether a plan's output column is declared CHAR, which its Arrow type does not show.
    pub is_char: fn(&LogicalPlan, &Column) -> bool,
}

impl AnalyzerRule for Comparisons {
    fn name(&self) -> &str {
        "comparisons"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        plan.transform_up_with_subqueries(|mut plan| {
            let inputs: Vec<_> = plan.inputs().into_iter().cloned().collect();
            let scope = Scope {
                schema: merge_schema(&plan.inputs()),
                is_char: &|column| inputs.iter().any(|input| (self.is_char)(input, column)),
            };
            if let LogicalPlan::Join(join) = &mut plan {
                for (left, right) in &mut join.on {
                    scope.align(&mut [left, right])?;
                }
            }
            rewrite_expressions(plan, |expr| scope.rewrite(expr))
        })
        .data()
    }
}

struct Scope<'a> {
    schema: DFSchema,
    is_char: &'a dyn Fn(&Column) -> bool,
}

impl Scope<'_> {
    fn rewrite(&self, mut expr: Expr) -> Result<Transformed<Expr>> {
        use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
        let changed = match &mut expr {
            Expr::BinaryExpr(binary) => match binary.op {
                Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom => {
                    self.align(&mut [&mut binary.left, &mut binary.right])?
                }
                _ => false,
            },
            Expr::Between(between) => {
                let (value, low, high) = (&*between.expr, &*between.low, &*between.high);
                let above = self.rewrite(value.clone().gt_eq(low.clone()))?;
                let below = self.rewrite(value.clone().lt_eq(high.clone()))?;
                if above.transformed || below.transformed {
                    let within = above.data.and(below.data);
                    return Ok(Transformed::yes(if between.negated { !within } else { within }));
                }
                false
            }
            Expr::InList(list) => {
                return self
                    .in_list(std::mem::replace(list, InList::new(Box::default(), vec![], false)));
            }
            Expr::Case(case) => {
                let test = |value: &Expr, when: &Expr| self.rewrite(value.clone().eq(when.clone()));
                let tests = case.expr.iter().flat_map(|value| {
                    case.when_then_expr.iter().map(|(when, _)| test(value, when))
                });
                let tests = tests.collect::<Result<Vec<_>>>()?;
                let changed = tests.iter().any(|test| test.transformed);
                if changed {
                    case.expr = None;
                    case.when_then_expr
                        .iter_mut()
                        .zip(tests)
                        .for_each(|((when, _), test)| **when = test.data);
                }
                changed
            }
            Expr::InSubquery(within) => {
                self.in_subquery(&mut within.expr, &mut within.subquery.subquery)?
            }
            Expr::SetComparison(within) => {
                self.in_subquery(&mut within.expr, &mut within.subquery.subquery)?
            }
            _ => false,
        };
        Ok(Transformed::new_transformed(expr, changed))
    }

    fn in_list(&self, mut list: InList) -> Result<Transformed<Expr>> {
        let is_text =
            |expr: &Expr| expr.get_type(&self.schema).is_ok_and(|t| t.is_string() || t.is_null());
        // Text meets text as text, even in a list that also has numbers.
        if is_text(&list.expr) && list.list.iter().any(is_text) && !list.list.iter().all(is_text) {
            let (texts, others) = list.list.into_iter().partition(is_text);
            let part = |items| self.in_list(InList::new(list.expr.clone(), items, false));
            let either = part(texts)?.data.or(part(others)?.data);
            return Ok(Transformed::yes(if list.negated { !either } else { either }));
        }
        let mut sides: Vec<_> = [&mut *list.expr].into_iter().chain(&mut list.list).collect();
        let changed = self.align(&mut sides)?;
        Ok(Transformed::new_transformed(Expr::InList(list), changed))
    }

    fn in_subquery(&self, value: &mut Expr, subquery: &mut Arc<LogicalPlan>) -> Result<bool> {
        let Ok([column]) = <[Column; 1]>::try_from(subquery.schema().columns()) else {
            return Ok(false);
        };
        let types =
            vec![value.get_type(&self.schema)?, subquery.schema().field(0).data_type().clone()];
        let mut item = Expr::Column(column);
        let changed = align_types(&mut [value, &mut item], &types)?;
        if !matches!(item, Expr::Column(_)) {
            let converted =
                Projection::try_new(vec![item.alias("compared")], Arc::clone(subquery))?;
            *subquery = Arc::new(LogicalPlan::Projection(converted));
        }
        Ok(changed)
    }

    fn align(&self, sides: &mut [&mut Expr]) -> Result<bool> {
        let types =
            sides.iter().map(|side| side.get_type(&self.schema)).collect::<Result<Vec<_>>>()?;
        let mut changed = align_types(sides, &types)?;
        let is_padded = |side: &Expr| text_literal(side).is_some_and(|text| text.ends_with(' '));
        let is_char = |side: &Expr| side.try_as_col().is_some_and(self.is_char);
        if sides.iter().any(|side| is_padded(side)) && sides.iter().any(|side| is_char(side)) {
            for side in sides {
                if let Some(text) = text_literal(side) {
                    **side = lit(text.trim_end_matches(' '));
                    changed = true;
                }
            }
        }
        Ok(changed)
    }
}

fn text_literal(expr: &Expr) -> Option<&str> {
    expr.as_literal().and_then(ScalarValue::try_as_str).flatten()
}

fn align_types(sides: &mut [&mut Expr], types: &[DataType]) -> Result<bool> {
    let any = |test: fn(&DataType) -> bool| types.iter().any(test);
    let all = |test: fn(&DataType) -> bool| types.iter().all(|t| t.is_null() || test(t));
    let is_time = |t: &DataType| matches!(t, DataType::Date32 | DataType::Timestamp(..));
    let all_others = |own: fn(&DataType) -> bool, test: fn(&Expr) -> bool| {
        sides.iter().zip(types).all(|(side, t)| own(t) || test(side))
    };
    let is_text_or_number = |t: &DataType| t.is_string() || t.is_numeric();

    let mut digits = None;
    let common = if any(DataType::is_floating) && all(is_text_or_number) {
        // A FLOAT that was written as 1.1 should equal the literal 1.1.
        let is_short =
            |side: &Expr| matches!(side.as_literal(), Some(ScalarValue::Decimal128(_, ..=7, _)));
        match all_others(|t| *t == DataType::Float32, is_short) {
            true => ScalarType::Float,
            false => ScalarType::Double,
        }
    } else if any(DataType::is_string) && any(DataType::is_numeric) && all(is_text_or_number) {
        let numbers = types.iter().filter_map(convert::exact_digits);
        let (whole, scale) =
            numbers.fold((0, 0), |(w, s), (whole, scale)| (whole.max(w), scale.max(s)));
        digits = Some((whole.min(74 - scale), scale));
        ScalarType::String
    } else if any(is_time) && types.iter().all(|t| t.is_null() || t.is_string() || is_time(t)) {
        let is_day = |side: &Expr| text_literal(side).is_some_and(|text| !text.contains(':'));
        match all_others(|t| *t == DataType::Date32, is_day) {
            true => ScalarType::Date,
            false => ScalarType::Timestamp,
        }
    } else {
        return Ok(false);
    };

    let mut changed = false;
    for (side, own) in sides.iter_mut().zip(types) {
        if digits.is_none() && *own == common.arrow() {
            continue;
        }
        let expr = std::mem::take(*side);
        **side = match digits {
            Some((whole, scale)) if own.is_string() => comparable(expr, whole, scale)?,
            Some((whole, scale)) => expr_fn::cast(expr, convert::comparable_type(whole, scale)),
            None if *own == DataType::Date32 => expr_fn::cast(expr, TIMESTAMP),
            None => cast(expr, common)?,
        };
        changed = true;
    }
    Ok(changed)
}
