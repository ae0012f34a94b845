//! Lets a join be cancelled.
//!
//! A task can be dropped only when it waits, and DataFusion makes only leaves wait. A join may
//! make hours of rows from one batch of its input.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::coop::CooperativeExec;

#[derive(Debug)]
pub(crate) struct YieldAfterJoins;

impl PhysicalOptimizerRule for YieldAfterJoins {
    fn name(&self) -> &str {
        "yield_after_joins"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let rewritten = plan.transform_up(|operator| {
            Ok(match operator.name().ends_with("JoinExec") {
                true => Transformed::yes(Arc::new(CooperativeExec::new(operator)) as _),
                false => Transformed::no(operator),
            })
        });
        rewritten.data()
    }
}
