//! What one of DataFusion's operators did.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlan;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// An operator's output rows, time and spilled bytes, where it counts them.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct OperatorMetrics {
    pub rows: Option<usize>,
    nanoseconds: Option<usize>,
    spilled_bytes: Option<usize>,
}

impl OperatorMetrics {
    pub fn of(operator: &dyn ExecutionPlan) -> Self {
        operator.metrics().map_or_else(Self::default, |metrics| Self {
            rows: metrics.output_rows(),
            nanoseconds: metrics.elapsed_compute(),
            spilled_bytes: metrics.spilled_bytes().filter(|&bytes| bytes > 0),
        })
    }

    pub fn of_rows(rows: usize) -> Self {
        Self { rows: Some(rows), ..Self::default() }
    }
}

/// Sums over the copies of each of a plan's operators: one for each bucket, or for each task.
#[derive(Clone, Debug, Default)]
pub(crate) struct MetricTotals(Arc<Mutex<HashMap<usize, OperatorMetrics>>>);

impl MetricTotals {
    pub fn add(&self, operator: &dyn ExecutionPlan, more: OperatorMetrics) {
        let add = |sum: &mut Option<usize>, more: Option<usize>| {
            *sum = more.map(|more| more + sum.unwrap_or(0)).or(*sum);
        };
        let mut all = self.0.lock();
        let total = all.entry(std::ptr::from_ref(operator).addr()).or_default();
        add(&mut total.rows, more.rows);
        add(&mut total.nanoseconds, more.nanoseconds);
        add(&mut total.spilled_bytes, more.spilled_bytes);
    }

    pub fn of(&self, operator: &dyn ExecutionPlan) -> OperatorMetrics {
        self.0.lock().get(&std::ptr::from_ref(operator).addr()).copied().unwrap_or_default()
    }
}

impl fmt::Display for OperatorMetrics {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let shown = [
            self.rows.map(|rows| format!("rows={rows}")),
            self.nanoseconds.map(|time| format!("time={:.1}ms", time as f64 / 1e6)),
            self.spilled_bytes.map(|bytes| format!("spilled bytes={bytes}")),
        ];
        f.write_str(&shown.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}
