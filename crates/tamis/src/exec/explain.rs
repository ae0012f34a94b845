//! A plan as lines of text, with every phase in its place.

use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::{ExecutionPlan, displayable};

use super::consolidate::ConsolidateExec;
use super::figures::Figures;
use super::{EachBucketExec, KeptExec, ScanExec};
use crate::job_log::ScanLog;

/// With `analyze`, each line ends with what its operator did.
pub(crate) fn explain(plan: &dyn ExecutionPlan, analyze: bool) -> Vec<String> {
    let mut lines = Vec::new();
    let mut pending = vec![(plan, 0, None::<&EachBucketExec>)];
    while let Some((operator, mut depth, mut within)) = pending.pop() {
        let mut add = |text: &str, figures: String| {
            let indent = "  ".repeat(depth);
            lines.push(match analyze && !figures.is_empty() {
                true => format!("{indent}{text}  [{figures}]"),
                false => format!("{indent}{text}"),
            });
            depth += 1;
        };
        let text = displayable(operator).one_line().to_string();
        let mut inputs = operator.children();
        if let Some(scan) = operator.downcast_ref::<ScanExec>() {
            scan.consumers
                .iter()
                .for_each(|consumer| add(&consumer.description, consumer.figures()));
            add(text.trim_end(), scan_figures(&scan.counts().log()));
        } else if let Some(kept) = operator.downcast_ref::<KeptExec>() {
            add(text.trim_end(), format!("rows={}", kept.rows()));
            inputs.extend(&kept.source);
            within = None;
        } else if let Some(each) = operator.downcast_ref::<EachBucketExec>() {
            add(text.trim_end(), String::new());
            inputs.push(&each.template);
            within = Some(each);
        } else if !operator.is::<CooperativeExec>() && !operator.is::<ConsolidateExec>() {
            let figures =
                within.map_or_else(|| Figures::of(operator), |each| each.figures(operator));
            add(text.trim_end(), figures.to_string());
        }
        pending.extend(inputs.into_iter().rev().map(|input| (input.as_ref(), depth, within)));
    }
    lines
}

fn scan_figures(scan: &ScanLog) -> String {
    let shares = [
        ("partitions", Some(scan.partitions)),
        ("buckets", Some(scan.buckets)),
        ("files", Some(scan.files)),
        ("pages", scan.pages),
        ("rows", Some(scan.rows)),
        ("bytes", Some(scan.bytes)),
    ];
    let shown = shares.into_iter().filter_map(|(name, share)| {
        share
            .filter(|share| share.total > 0)
            .map(|share| format!("{name}={}/{}", share.read, share.total))
    });
    shown.collect::<Vec<_>>().join(", ")
}
