//! `@name := ...`

use std::sync::Arc;

use datafusion::common::ScalarValue;
use tamis_functions::TypedExpr;
use tamis_sql::AssignedValue;

use crate::adaptive::{AdaptiveDriver, Mode, only_row};
use crate::bind::Binder;
use crate::context::QueryContext;
use crate::definitions::{TableVariable, Variable};
use crate::error::Result;
use crate::logical::NewColumns;

/// A scalar is computed now. A query is only bound.
pub(crate) async fn variable(
    context: &Arc<QueryContext>,
    value: AssignedValue,
) -> Result<Variable> {
    let (AssignedValue::Table(query) | AssignedValue::Scalar(query, _)) = &value;
    let binder = Binder::of(context.for_binder(), query)?;
    let rows = binder.plan(query)?;
    let declared = match value {
        AssignedValue::Scalar(_, declared) => declared,
        AssignedValue::Table(query) => {
            return Ok(Variable::Table(Arc::new(TableVariable {
                query,
                settings: context.settings.clone(),
                stored_functions: context.transaction.functions(context.names.as_of)?.into(),
                clock: context.clock,
                parameters: Arc::clone(&context.parameters),
                variables: Arc::clone(&context.names.session.variables),
                functions: Arc::clone(&context.names.session.functions),
                reads: binder.tables_read(),
                version: context.transaction.version(),
                staged_id: context.transaction.staged_id(),
            })));
        }
    };
    let mut value = rows.columns[0].typed();
    if let Some(declared) = &declared {
        value = value.fit(declared.clone(), "the variable".into(), context.clock.zone)?;
    }
    let typed = |scalar: ScalarValue, like: &TypedExpr| {
        Variable::Scalar(TypedExpr {
            declared: declared.clone().or(like.declared.clone()),
            ..TypedExpr::literal(scalar)
        })
    };
    if context.is_dry_run() && !binder.tables_read().is_empty() {
        return Ok(typed(ScalarValue::try_from(&value.data_type)?, &value));
    }
    let mut outputs = NewColumns::default();
    outputs.add("value", value.clone());
    let planned = AdaptiveDriver::new(context, Mode::Run)
        .run_early_phases(outputs.only(rows), &binder.hints())
        .await?;
    Ok(typed(only_row(context, planned.plan).await?.swap_remove(0), &value))
}
