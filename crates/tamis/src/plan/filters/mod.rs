//! Dynamic filters: which joins get one, in what order, and from which keys.
//!
//! ```sql
//! SELECT ... FROM ext e JOIN base b ON e.id = b.other JOIN wanted w ON b.id = w.id
//! ```
//!
//! [`pairs`] lists every producer whose keys may soundly filter some scan: here `w` for `b`, `b`
//! for `e`, and their reverses. [`next`] picks the pair to serve first: `w` is tiny, so it is run
//! and its rows are kept as the join's input. [`bind`] makes its keys into a filter, as plain
//! data, on the scan of `b`. Then the list is made again. `b` has become small, so it runs next
//! and filters `e`.
//!
//! A producer runs once, so its filter and its join see the same rows even if they are random.
//! No task waits on another, and the filter works under any kind of join.

mod bind;
mod pairs;
mod trace;

use datafusion::logical_expr::LogicalPlan;
use tamis_sql::{Hint, HintedRelation};

use self::pairs::Pair;
use super::context::Context;
use super::estimate;
use super::node::{Label, Path, at, kept_of, scan_of};
use super::scan::stored_column;
use crate::error::Outcome;
use crate::job_log::FilterLog;

/// A producer of at most this many rows may prune partitions, however small the consumer.
const SMALL_PRODUCER_ROWS: f64 = 100_000.0;
/// A filter costs next to nothing if the consumer has this many rows for each of the producer's.
const NEGLIGIBLE_RATIO: f64 = 64.0;

/// The filters of one statement.
pub(super) struct Filters<'a> {
    context: &'a Context,
    /// Each hinted producer and consumer, and its entry in the job log.
    hints: Vec<(&'a HintedRelation, &'a HintedRelation, usize)>,
}

/// The filters of one plan, as they are served.
#[derive(Default)]
pub(super) struct Served {
    pairs: Vec<Pair>,
    /// The job log's entry for each producer and consumer's name, so that the branches of a union
    /// share one.
    entries: Vec<(Path, String, usize)>,
}

impl<'a> Filters<'a> {
    /// Every hint is logged as declined until it is served.
    pub fn new(context: &'a Context, hints: &'a [Hint]) -> Self {
        let mut filters = Self { context, hints: Vec::new() };
        for hint in hints {
            let unknown = |named: &HintedRelation| {
                named
                    .marker
                    .is_none()
                    .then(|| format!("its SELECT has no table or alias {}", named.alias))
            };
            match hint {
                Hint::MapJoin(named) => {
                    if let Some(reason) = unknown(named) {
                        context.recorder.warn(format!(
                            "the hint mapjoin({}) was declined: {reason}",
                            named.alias
                        ));
                    }
                }
                Hint::DynamicFilter { producer, consumer } => {
                    let entry = filters.add_entry(&producer.alias, &consumer.alias);
                    let reason =
                        unknown(producer).or_else(|| unknown(consumer)).unwrap_or_else(|| {
                            format!(
                                "no join condition ties the rows of {} to {}",
                                consumer.alias, producer.alias
                            )
                        });
                    filters.decline(entry, reason);
                    filters.hints.push((producer, consumer, entry));
                }
            }
        }
        filters
    }

    fn add_entry(&self, producer: &str, consumer: &str) -> usize {
        let entries = &mut self.context.recorder.log().filters;
        entries.push(FilterLog {
            operator: format!("DynamicFilterConsumer{}", entries.len() + 1),
            producer: producer.into(),
            consumer: consumer.into(),
            ..FilterLog::default()
        });
        entries.len() - 1
    }

    fn decline(&self, entry: usize, reason: String) {
        let entry = &mut self.context.recorder.log().filters[entry];
        if !entry.applied {
            entry.reason = Some(reason);
        }
    }

    /// Tells the user of each hint that was not served.
    pub fn warn_of_declined(&self) {
        let entries = self.context.recorder.log().filters.clone();
        for FilterLog { producer, consumer, reason, .. } in entries {
            if let Some(reason) = reason {
                let warning = format!(
                    "the hint dynamicfilter({producer}, {consumer}) was declined: {reason}"
                );
                self.context.recorder.warn(warning);
            }
        }
    }

    /// The job log's entry for the hint that asks for this producer and consumer, if one does.
    fn hint_for(
        &self,
        plan: &LogicalPlan,
        producer: &[usize],
        consumer: &[usize],
    ) -> Option<usize> {
        let produces = Label::of(at(plan, producer)).markers;
        let mut consumes = Label::of(at(plan, consumer)).markers;
        for depth in 0..consumer.len() {
            if let LogicalPlan::SubqueryAlias(node) = at(plan, &consumer[..depth]) {
                consumes.push(node.alias.table().into());
            }
        }
        let is_in = |named: &HintedRelation, markers: &[String]| {
            named.marker.as_ref().is_some_and(|own| markers.contains(own))
        };
        let asks = |(from, to, _): &&(&HintedRelation, &HintedRelation, usize)| {
            is_in(from, &produces) && is_in(to, &consumes)
        };
        self.hints.iter().find(asks).map(|(.., entry)| *entry)
    }

    /// The pair to serve next. Its producer may have yet to run.
    pub fn next(&self, plan: &LogicalPlan, served: &Served) -> Outcome<Option<Pair>> {
        let settings = &self.context.settings;
        if self.hints.is_empty() && !settings.automatic_filters && !settings.force_filters {
            return Ok(None);
        }
        let found = pairs::find(plan, settings.prune_partitions);
        for refusal in found.refusals.iter().filter(|_| !self.hints.is_empty()) {
            if let Some(entry) = self.hint_for(plan, &refusal.producer, &refusal.consumer) {
                self.decline(entry, refusal.reason.into());
            }
        }

        let mut wanted = Vec::new();
        for pair in found.pairs.into_iter().filter(|pair| !served.pairs.contains(pair)) {
            let is_hinted = self.hint_for(plan, &pair.producer, &pair.scan).is_some();
            let rows = estimate::rows(at(plan, &pair.producer), true);
            if is_hinted
                || settings.force_filters
                || (settings.automatic_filters && self.pays(plan, &pair, rows)?)
            {
                wanted.push((pair, is_hinted, rows));
            }
        }
        // A producer waits for the filters on its own scans, which make it cheaper. Where two
        // would wait for each other, a hint decides, and then size.
        let turn = |(pair, is_hinted, rows): &(Pair, bool, f64)| {
            let inside =
                || wanted.iter().filter(|(other, ..)| other.scan.starts_with(&pair.producer));
            (
                inside().any(|(other, ..)| other.producer.starts_with(&pair.producer)),
                inside().any(|(_, is_hinted, _)| *is_hinted),
                inside().next().is_some(),
                !is_hinted,
                *rows as u64,
            )
        };
        Ok(wanted.iter().min_by_key(|wish| turn(wish)).map(|(pair, ..)| pair.clone()))
    }

    /// Whether a filter from a producer of this many rows is likely to save more than it costs.
    fn pays(&self, plan: &LogicalPlan, pair: &Pair, rows: f64) -> Outcome<bool> {
        let Some(scan) = scan_of(at(plan, &pair.scan)).map(|scan| scan.lock()) else {
            return Ok(false);
        };
        let keys = || pair.conditions.iter().map(|condition| &condition.consumer);
        if keys().any(|key| scan.source.reads_only_partitions(key)) && rows <= SMALL_PRODUCER_ROWS {
            return Ok(scan.rows() > 0);
        }
        if rows * 2.0 > scan.estimated_rows || scan.rows() == 0 {
            return Ok(false);
        }
        if rows * NEGLIGIBLE_RATIO <= scan.estimated_rows {
            return Ok(true);
        }
        // A producer that has most of the values there are would pass most rows.
        let mut distinct = 1.0;
        for key in keys() {
            distinct *= match stored_column(&scan.source, key) {
                Some(position) => scan.most_distinct(self.context, position)?,
                None => scan.rows() as f64,
            };
        }
        Ok(rows * 2.0 <= distinct)
    }

    /// Binds the keys of a pair's producer, which has been kept, to its scan.
    pub fn serve(&self, plan: &LogicalPlan, pair: Pair, served: &mut Served) -> Outcome<()> {
        let producer = at(plan, &pair.producer);
        let (Some(kept), Some(scan)) = (kept_of(producer), scan_of(at(plan, &pair.scan))) else {
            return Err(crate::error::Failure::internal(
                "a filter has lost its producer or its scan",
            ));
        };
        let entry = self.hint_for(plan, &pair.producer, &pair.scan).unwrap_or_else(|| {
            let name = consumer_name(plan, &pair.scan);
            let mut known = served.entries.iter();
            if let Some((.., entry)) =
                known.find(|(path, own, _)| *path == pair.producer && *own == name)
            {
                return *entry;
            }
            let entry = self.add_entry(&kept.label.name, &name);
            served.entries.push((pair.producer.clone(), name, entry));
            entry
        });
        let mut log = self.context.recorder.log().filters[entry].clone();
        bind::bind(
            self.context,
            kept,
            producer.schema(),
            &mut scan.lock(),
            &pair.conditions,
            &mut log,
        )?;
        self.context.recorder.log().filters[entry] = log;
        let mut fed = kept.filters.lock();
        if !fed.contains(&(entry + 1)) {
            fed.push(entry + 1);
        }
        served.pairs.push(pair);
        Ok(())
    }
}

/// What the nearest join above a scan calls the input that the scan is in.
fn consumer_name(plan: &LogicalPlan, scan: &[usize]) -> String {
    let is_input = |depth: &usize| matches!(at(plan, &scan[..depth - 1]), LogicalPlan::Join(_));
    let depth = (1..=scan.len()).rev().find(is_input).unwrap_or(scan.len());
    Label::of(at(plan, &scan[..depth])).name
}
