//! From a typed expression to one that runs on batches.

use std::sync::{Arc, LazyLock};

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::Schema;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr, create_physical_expr};

use crate::coalesce::{Coalesce, CoalesceExpr};
use crate::conversion::per_row;

/// Makes `expr` ready to evaluate on batches of `schema`. Nothing is coerced or simplified.
pub fn compile(expr: &Expr, schema: &DFSchema) -> Result<Arc<dyn PhysicalExpr>> {
    static PROPERTIES: LazyLock<ExecutionProps> = LazyLock::new(|| {
        let mut properties = ExecutionProps::new();
        properties.mark_start_execution(Arc::new(ConfigOptions::default()));
        properties
    });
    let flattened = expr.clone().transform_up(|expr| Ok(flatten_case(guard_in_list(expr))))?.data;
    let compiled = create_physical_expr(&flattened, schema, &PROPERTIES, &Default::default())?;
    let lazy = compiled.transform_up(|expr| {
        Ok(match expr.downcast_ref::<ScalarFunctionExpr>() {
            Some(call) if call.fun().inner().is::<Coalesce>() => {
                Transformed::yes(Arc::new(CoalesceExpr(call.args().to_vec())) as _)
            }
            _ => Transformed::no(expr),
        })
    });
    lazy.data()
}

/// The value of an expression that reads no column.
pub fn evaluate(constant: &Expr) -> Result<ScalarValue> {
    if let Some(value) = constant.as_literal() {
        return Ok(value.clone());
    }
    let options = RecordBatchOptions::new().with_row_count(Some(1));
    let one_row =
        RecordBatch::try_new_with_options(Arc::new(Schema::empty()), Vec::new(), &options)?;
    let value = compile(constant, &DFSchema::empty())?.evaluate(&one_row)?;
    ScalarValue::try_from_array(&value.into_array(1)?, 0)
}

/// DataFusion takes an item for a constant if it gives one value for no rows, as a CASE does.
fn guard_in_list(mut expr: Expr) -> Expr {
    if let Expr::InList(test) = &mut expr {
        let varies = |item: &&mut Expr| item.any_column_refs() || item.is_volatile();
        for item in test.list.iter_mut().filter(varies) {
            *item = per_row(std::mem::take(item));
        }
    }
    expr
}

/// `if(a, 1, if(b, 2, ...))` is one CASE. DataFusion copies a CASE's branches as it builds it, so
/// nested ones would double at every level.
fn flatten_case(expr: Expr) -> Transformed<Expr> {
    let Expr::Case(mut outer) = expr else {
        return Transformed::no(expr);
    };
    if let Some(Expr::Case(inner)) = outer.else_expr.as_deref_mut()
        && outer.expr.is_none()
        && inner.expr.is_none()
    {
        outer.when_then_expr.append(&mut inner.when_then_expr);
        outer.else_expr = inner.else_expr.take();
    }
    Transformed::yes(Expr::Case(outer))
}
