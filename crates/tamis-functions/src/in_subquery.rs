//! Keeps the NULL that `x IN (subquery)` can be.
//!
//! DataFusion turns it into a join that says only whether a row matched. That is right where NULL
//! and false both drop the row, and it has a special join for one plain `NOT IN`. Anywhere else,
//! as under OR or with a correlated subquery, it gives wrong rows, so the test is spelt out.

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema, ExprSchema, Result, ScalarValue};
use datafusion::logical_expr::expr::InSubquery;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    Expr, LogicalPlan, LogicalPlanBuilder, Operator, exists, lit, when,
};
use datafusion::optimizer::AnalyzerRule;

#[derive(Debug)]
pub struct InSubqueries;

impl AnalyzerRule for InSubqueries {
    fn name(&self) -> &str {
        "in_subqueries"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let rewritten = plan.transform_up_with_subqueries(|plan| {
            if !matches!(plan, LogicalPlan::Filter(_) | LogicalPlan::Join(_)) {
                return Ok(Transformed::no(plan));
            }
            let schema = merge_schema(&plan.inputs());
            plan.map_expressions(|predicate| rewrite(predicate, Place::Conjunct, &schema))
        });
        rewritten.data()
    }
}

/// What stands between an expression and its WHERE.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    /// Only AND.
    Conjunct,
    /// Only AND and OR, so that NULL acts as false.
    Positive,
    Elsewhere,
}

fn rewrite(expr: Expr, place: Place, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let inside = match &expr {
        Expr::InSubquery(test) => {
            let is_plain =
                test.subquery.outer_ref_columns.is_empty() && test.expr.any_column_refs();
            // DataFusion has the error for a subquery of several columns.
            if test.subquery.subquery.schema().fields().len() != 1 {
                return Ok(Transformed::no(expr));
            }
            return match (test.negated, place) {
                (false, Place::Conjunct | Place::Positive) => Ok(Transformed::no(expr)),
                (true, Place::Conjunct) if is_plain => Ok(Transformed::no(expr)),
                _ => spell_out(test, schema).map(Transformed::yes),
            };
        }
        Expr::BinaryExpr(binary) if binary.op == Operator::And => place,
        Expr::BinaryExpr(binary) if binary.op == Operator::Or => place.max(Place::Positive),
        _ => Place::Elsewhere,
    };
    expr.map_children(|child| rewrite(child, inside, schema))
}

fn spell_out(test: &InSubquery, schema: &DFSchema) -> Result<Expr> {
    let outer = Expr::clone(&test.expr).transform_up(|expr| match expr {
        Expr::Column(column) => {
            let field = Arc::clone(schema.field_from_column(&column)?);
            Ok(Transformed::yes(Expr::OuterReferenceColumn(field, column)))
        }
        other => Ok(Transformed::no(other)),
    });
    // A name of its own keeps the subquery's column apart from an outer one of the same name.
    let (subquery, name) = (&test.subquery.subquery, "__in");
    let columns = subquery.schema().columns().into_iter();
    let rows = LogicalPlanBuilder::from(Arc::clone(subquery))
        .project(columns.map(|own| Expr::Column(own).alias(name)))?;
    let item = Expr::Column(Column::new_unqualified(name));
    let any = |rows: LogicalPlanBuilder| rows.build().map(|rows| exists(Arc::new(rows)));

    let matches = any(rows.clone().filter(item.clone().eq(outer.data()?))?)?;
    let has_null = any(rows.clone().filter(item.is_null())?)?;
    let is_unknown = has_null.or(Expr::clone(&test.expr).is_null().and(any(rows)?));
    when(matches, lit(!test.negated))
        .when(is_unknown, lit(ScalarValue::Boolean(None)))
        .otherwise(lit(test.negated))
}
