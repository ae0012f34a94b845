//! What one of DataFusion's operators did.

use std::fmt;

use datafusion::physical_plan::ExecutionPlan;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Figures {
    rows: Option<usize>,
    nanoseconds: Option<usize>,
    spilled_bytes: Option<usize>,
}

impl Figures {
    pub fn of(operator: &dyn ExecutionPlan) -> Self {
        let mut figures = Self::default();
        figures.add(operator);
        figures
    }

    pub fn add(&mut self, operator: &dyn ExecutionPlan) {
        let Some(metrics) = operator.metrics() else {
            return;
        };
        let add = |sum: &mut Option<usize>, more: Option<usize>| {
            *sum = more.map(|more| more + sum.unwrap_or(0)).or(*sum);
        };
        add(&mut self.rows, metrics.output_rows());
        add(&mut self.nanoseconds, metrics.elapsed_compute());
        add(&mut self.spilled_bytes, metrics.spilled_bytes().filter(|&bytes| bytes > 0));
    }
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let shown = [
            self.rows.map(|rows| format!("rows={rows}")),
            self.nanoseconds.map(|time| format!("time={:.1}ms", time as f64 / 1e6)),
            self.spilled_bytes.map(|bytes| format!("spilled bytes={bytes}")),
        ];
        f.write_str(&shown.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}
