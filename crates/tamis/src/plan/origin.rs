//! Where a plan's output column comes from, when it arrives unchanged.
//!
//! Arrow types cannot tell CHAR from STRING, or DATETIME from TIMESTAMP. The column's origin can.

use std::sync::Arc;

use datafusion::common::Column;
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan};
use tamis_model::{ColumnType, ScalarType};

use super::source::Source;

pub(super) enum Origin {
    Column(Arc<Source>, usize),
    Cast(ColumnType),
}

pub(super) fn origin(plan: &LogicalPlan, position: usize) -> Option<Origin> {
    let of_expr = |expr: &Expr, input: &LogicalPlan| match expr.clone().unalias() {
        Expr::Column(column) => origin(input, input.schema().maybe_index_of_column(&column)?),
        other => tamis_functions::cast_type(&other).map(Origin::Cast),
    };
    match plan {
        LogicalPlan::TableScan(scan) => {
            let source = Source::of(scan)?;
            let position = source.schema.index_of(plan.schema().field(position).name()).ok()?;
            Some(Origin::Column(source, position))
        }
        LogicalPlan::Projection(node) => of_expr(node.expr.get(position)?, &node.input),
        LogicalPlan::Aggregate(node) => of_expr(node.group_expr.get(position)?, &node.input),
        LogicalPlan::SubqueryAlias(node) => origin(&node.input, position),
        LogicalPlan::Filter(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::Distinct(Distinct::All(_))
        | LogicalPlan::Window(_)
        | LogicalPlan::Join(_) => {
            let column = Expr::Column(plan.schema().qualified_field(position).into());
            plan.inputs().into_iter().find_map(|input| of_expr(&column, input))
        }
        _ => None,
    }
}

/// The type that a table would give an output column, or `None` if no column can hold it.
pub(crate) fn column_type(plan: &LogicalPlan, position: usize) -> Option<ColumnType> {
    let declared = match origin(plan, position) {
        Some(Origin::Column(source, position)) => source.declared_type(position),
        Some(Origin::Cast(to)) => Some(to),
        None => None,
    };
    declared.or_else(|| tamis_functions::computed_column(plan.schema().field(position).data_type()))
}

pub(super) fn is_char(plan: &LogicalPlan, column: &Column) -> bool {
    let position = plan.schema().maybe_index_of_column(column);
    matches!(
        position.and_then(|position| column_type(plan, position)),
        Some(ColumnType::Scalar(ScalarType::Char(_)))
    )
}
