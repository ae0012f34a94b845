//! Plans window functions. Each runs in its own order: none is reversed to save a sort.

use std::sync::Arc;

use datafusion::common::internal_err;
use datafusion::logical_expr::expr::NullTreatment;
use datafusion::logical_expr::{Expr, SortExpr, WindowFrameBound, WindowFrameUnits};
use datafusion::physical_plan::InputOrderMode;
use datafusion::physical_plan::windows::{
    BoundedWindowAggExec, WindowAggExec, WindowExpr, create_window_expr,
};
use tamis_functions::compile;

use super::Planner;
use super::rows::{Exec, PlannedRows, without_repeats};
use crate::error::DataFusionResult;
use crate::logical::Attribute;
use crate::optimize::Shortcut;

impl Planner<'_> {
    pub(super) fn window(
        &self,
        rows: PlannedRows,
        partition: &[Expr],
        order: &[SortExpr],
        calls: &[Expr],
        defines: &[Attribute],
    ) -> DataFusionResult<PlannedRows> {
        let mut rows = self.group(rows, partition)?;
        let by_partition = match rows.order_by_all_of(partition) {
            Some(known) => known.to_vec(),
            None => partition.iter().map(|key| key.clone().sort(true, true)).collect(),
        };
        let needed = without_repeats(by_partition.iter().chain(order).cloned());
        // A window with no order of its own takes that of a sorted subquery, in the plain mode too.
        if !(rows.arrangement.order.starts_with(&needed)
            && (order.is_empty() || self.may(Shortcut::ReuseOrder)))
        {
            rows = rows.sorted(&needed, None)?;
        }

        let schema = rows.schema()?;
        let order = rows.sort_keys(order)?;
        let partition = by_partition
            .iter()
            .map(|key| rows.column(&key.expr))
            .collect::<DataFusionResult<Vec<_>>>()?;
        let compile_call = |(call, column): (&Expr, &Attribute)| {
            let Expr::WindowFunction(call) = call else {
                return internal_err!("{} is no window function", column.name());
            };
            let params = &call.params;
            let arguments = params.args.iter().map(|argument| compile(argument, &schema));
            create_window_expr(
                &call.fun,
                column.name().into(),
                &arguments.collect::<DataFusionResult<Vec<_>>>()?,
                &partition,
                &order,
                Arc::new(params.window_frame.clone()),
                Arc::clone(schema.inner()),
                params.null_treatment == Some(NullTreatment::IgnoreNulls),
                params.distinct,
                None,
            )
        };
        let calls =
            calls.iter().zip(defines).map(compile_call).collect::<DataFusionResult<Vec<_>>>()?;
        let columns = [&rows.columns[..], defines].concat();
        let arrangement = rows.arrangement.clone();
        let exec: Exec = if calls.iter().all(|call| can_stream(call.as_ref())) {
            Arc::new(BoundedWindowAggExec::try_new(
                calls,
                rows.into_exec()?,
                InputOrderMode::Sorted,
                true,
            )?)
        } else {
            Arc::new(WindowAggExec::try_new(calls, rows.into_exec()?, true)?)
        };
        Ok(PlannedRows::new(exec, columns, arrangement))
    }
}

/// DataFusion takes a RANGE that ends before the row to need no later rows. But the frame of a NULL
/// or an infinite key is its ties, which may go on in the next batch.
fn can_stream(call: &dyn WindowExpr) -> bool {
    let frame = call.get_window_frame();
    let ends_before = matches!(frame.end_bound, WindowFrameBound::Preceding(_));
    call.uses_bounded_memory() && !(frame.units == WindowFrameUnits::Range && ends_before)
}
