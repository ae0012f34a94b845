//! The job log's entries for filters, and which hint each answers.

use tamis_model::markers::HintMarker;
use tamis_sql::{Hint, HintedRelation};

use super::candidates::{DeclinedFilter, FilterCandidate};
use crate::logical::{Alias, Label, Operator, Plan};
use crate::metrics::FilterLog;

/// Keeps an entry for each filter and each `dynamicfilter` hint.
pub(super) struct FilterLogger<'a> {
    /// The statement's entries. Its queries share them, so that filters' numbers stay unique.
    pub entries: &'a mut Vec<FilterLog>,
    /// Each hinted producer and consumer, and the position of its entry.
    hints: Vec<(&'a HintedRelation, &'a HintedRelation, usize)>,
}

impl<'a> FilterLogger<'a> {
    /// Every hint is logged as declined until it is served.
    pub fn new(entries: &'a mut Vec<FilterLog>, hints: &'a [Hint]) -> Self {
        let mut log = Self { entries, hints: Vec::new() };
        for hint in hints {
            if let Hint::DynamicFilter { producer, consumer } = hint {
                let from = &producer.alias;
                let to = &consumer.alias;
                let entry = log.add_entry(from, to);
                let untied = format!("no join condition ties the rows of {to} to {from}");
                let reason = producer.unknown().or_else(|| consumer.unknown()).or(Some(untied));
                log.entries[entry].reason = reason;
                log.hints.push((producer, consumer, entry));
            }
        }
        log
    }

    pub fn has_hints(&self) -> bool {
        !self.hints.is_empty()
    }

    pub fn add_entry(&mut self, producer: &str, consumer: &str) -> usize {
        let entries = &mut *self.entries;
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
        self.hinted_entries(&producers, &consumers).first().copied()
    }

    /// Gives a reason to the hints that a refusal bears on.
    pub fn decline(&mut self, plan: &Plan, declined: &DeclinedFilter) {
        if !self.has_hints() {
            return;
        }
        let producers = markers_within(plan.at(&declined.producer));
        for entry in self.hinted_entries(&producers, &markers_around(plan, &declined.consumer)) {
            let entry = &mut self.entries[entry];
            entry.reason = (!entry.applied).then(|| declined.reason.into());
        }
    }

    pub fn decline_all(&mut self, reason: &str) {
        for (.., entry) in &self.hints {
            self.entries[*entry].reason = Some(reason.into());
        }
    }

    /// The entries of the hints from one of `producers` to one of `consumers`.
    fn hinted_entries(&self, producers: &[HintMarker], consumers: &[HintMarker]) -> Vec<usize> {
        let hints = self.hints.iter();
        let asking =
            hints.filter(|(from, to, _)| from.is_among(producers) && to.is_among(consumers));
        asking.map(|(.., entry)| *entry).collect()
    }

    /// A warning for each hint that was not served.
    pub fn declined_hints(&self) -> impl Iterator<Item = String> {
        self.entries.iter().filter_map(|FilterLog { producer, consumer, reason, .. }| {
            let reason = reason.as_ref()?;
            Some(format!("the hint dynamicfilter({producer}, {consumer}) was declined: {reason}"))
        })
    }
}

fn markers_within(plan: &Plan) -> Vec<HintMarker> {
    let mut markers = Label::of(plan).markers;
    let mut node = plan;
    while let [only] = &node.inputs[..] {
        node = only;
    }
    markers.extend(node.inputs.iter().flat_map(markers_within));
    markers
}

/// The markers within the node at `path`, and on the way to it.
fn markers_around(plan: &Plan, path: &[usize]) -> Vec<HintMarker> {
    let above = (0..path.len()).filter_map(|depth| match &plan.at(&path[..depth]).operator {
        Operator::Alias(Alias::Hinted(marker)) => Some(*marker),
        _ => None,
    });
    above.chain(markers_within(plan.at(path))).collect()
}
