//! The job log's entries for filters, and which hint each answers.

use tamis_sql::{Hint, HintedRelation};

use super::candidates::{DeclinedFilter, FilterCandidate};
use crate::logical::{Label, Operator, Plan};
use crate::metrics::{FilterLog, JobRecorder};

pub(super) struct FilterLogger<'a> {
    recorder: &'a JobRecorder,
    /// Each hinted producer and consumer, and its entry.
    hints: Vec<(&'a HintedRelation, &'a HintedRelation, usize)>,
}

impl<'a> FilterLogger<'a> {
    /// Every hint is logged as declined until it is served.
    pub fn new(recorder: &'a JobRecorder, hints: &'a [Hint]) -> Self {
        let mut log = Self { recorder, hints: Vec::new() };
        for hint in hints {
            if let Hint::DynamicFilter { producer, consumer } = hint {
                let from = &producer.alias;
                let to = &consumer.alias;
                let entry = log.add_entry(from, to);
                let untied = format!("no join condition ties the rows of {to} to {from}");
                let reason = producer.unknown().or_else(|| consumer.unknown()).or(Some(untied));
                recorder.log().filters[entry].reason = reason;
                log.hints.push((producer, consumer, entry));
            }
        }
        log
    }

    pub fn has_hints(&self) -> bool {
        !self.hints.is_empty()
    }

    pub fn add_entry(&self, producer: &str, consumer: &str) -> usize {
        let entries = &mut self.recorder.log().filters;
        entries.push(FilterLog {
            operator: format!("DynamicFilterConsumer{}", entries.len() + 1),
            producer: producer.into(),
            consumer: consumer.into(),
            ..FilterLog::default()
        });
        entries.len() - 1
    }

    /// The entry of the hint that asks for this pair, if one does.
    pub fn hint_for(&self, plan: &Plan, candidate: &FilterCandidate) -> Option<usize> {
        if !self.has_hints() {
            return None;
        }
        let producers = Label::of(plan.at(&candidate.producer)).markers;
        let consumers = markers_around(plan, &candidate.scan);
        self.entries(&producers, &consumers).next()
    }

    /// Gives a reason to the hints that a refusal bears on.
    pub fn decline(&self, plan: &Plan, declined: &DeclinedFilter) {
        if !self.has_hints() {
            return;
        }
        let producers = markers_within(plan.at(&declined.producer));
        for entry in self.entries(&producers, &markers_around(plan, &declined.consumer)) {
            let entry = &mut self.recorder.log().filters[entry];
            entry.reason = (!entry.applied).then(|| declined.reason.into());
        }
    }

    pub fn decline_all(&self, reason: &str) {
        for (.., entry) in &self.hints {
            self.recorder.log().filters[*entry].reason = Some(reason.into());
        }
    }

    fn entries(&self, producers: &[String], consumers: &[String]) -> impl Iterator<Item = usize> {
        let asking = self
            .hints
            .iter()
            .filter(move |(from, to, _)| from.is_among(producers) && to.is_among(consumers));
        asking.map(|(.., entry)| *entry)
    }

    pub fn warn_of_declined(&self) {
        let entries = self.recorder.log().filters.clone();
        for FilterLog { producer, consumer, reason, .. } in entries {
            if let Some(reason) = reason {
                self.recorder.warn(format!(
                    "the hint dynamicfilter({producer}, {consumer}) was declined: {reason}"
                ));
            }
        }
    }
}

fn markers_within(plan: &Plan) -> Vec<String> {
    let mut markers = Label::of(plan).markers;
    let mut node = plan;
    while let [only] = &node.inputs[..] {
        node = only;
    }
    markers.extend(node.inputs.iter().flat_map(markers_within));
    markers
}

/// The markers within the node at `path`, and on the way to it.
fn markers_around(plan: &Plan, path: &[usize]) -> Vec<String> {
    let above = (0..path.len()).filter_map(|depth| match &plan.at(&path[..depth]).operator {
        Operator::Alias(alias) => Some(alias.clone()),
        _ => None,
    });
    above.chain(markers_within(plan.at(path))).collect()
}
