//! Dynamic filters: which joins get one, in what order, and from which keys.
//!
//! ```sql
//! SELECT ... FROM ext e JOIN base b ON e.id = b.other JOIN wanted w ON b.id = w.id
//! ```
//!
//! [`candidates`] lists every producer whose keys may soundly filter some scan: here `w` for `b`, `b`
//! for `e`, and their reverses. [`FilterPlanner::advance`] picks which runs first: `w` is tiny, so it is
//! run and its rows are kept as the join's input. [`bind`] makes its keys into a filter, as plain
//! data, on the scan of `b`. Then the list is made again. `b` has become small, so it runs next
//! and filters `e`.
//!
//! A producer runs once, so its filter and its join see the same rows even if they are random.
//! No task waits on another, and the filter works under any kind of join.

mod bind;
mod candidates;
mod log;
mod trace;

use crate::metrics::FilterLog;
use std::collections::BTreeSet;

use tamis_sql::Hint;

use self::candidates::FilterCandidate;
use self::log::FilterLogger;
use crate::context::QueryContext;
use crate::error::{EngineError, Result};
use crate::logical::{Label, Path, Plan, estimate, schema_of};
use crate::scan::stored_column;

/// A producer of at most this many rows may prune partitions, however small the consumer.
const SMALL_PRODUCER_ROWS: f64 = 100_000.0;
/// A filter costs next to nothing if the consumer has this many rows for each of the producer's.
const NEGLIGIBLE_RATIO: f64 = 64.0;

/// Chooses and binds the filters of one query.
pub(crate) struct FilterPlanner<'a> {
    context: &'a QueryContext,
    log: FilterLogger<'a>,
}

/// The filters of one plan, as they are served.
#[derive(Default)]
pub(crate) struct BoundFilters {
    candidates: Vec<FilterCandidate>,
    /// The job log's entry for each producer and consumer's name, so that the branches of a union
    /// share one.
    entries: Vec<(Path, String, usize)>,
}

/// Why a filter is wanted. Hinted ones sort first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum FilterOrigin {
    Hinted,
    Automatic,
}

impl<'a> FilterPlanner<'a> {
    /// `entries` are the job log's for the statement so far.
    pub fn new(
        context: &'a QueryContext,
        hints: &'a [Hint],
        entries: &'a mut Vec<FilterLog>,
    ) -> Self {
        Self { context, log: FilterLogger::new(entries, hints) }
    }

    /// A warning for each hint that was not served.
    pub fn declined_hints(&self) -> impl Iterator<Item = String> {
        self.log.declined_hints()
    }

    /// Binds the filters of the producers that have run, and says which is to run next.
    pub fn advance(&mut self, plan: &mut Plan, bound: &mut BoundFilters) -> Result<Option<Path>> {
        let settings = &self.context.settings;
        if !settings.optimizer {
            self.log.decline_all("tamis.optimizer is off");
            return Ok(None);
        } else if !self.log.has_hints() && !settings.automatic_filters && !settings.force_filters {
            return Ok(None);
        }
        let found = candidates::find(plan, settings.prune_partitions);
        found.refusals.iter().for_each(|declined| self.log.decline(plan, declined));
        let is_materialized =
            |candidate: &FilterCandidate| plan.at(&candidate.producer).materialized().is_some();
        let (ready, waiting): (Vec<_>, Vec<_>) =
            found.candidates.into_iter().partition(is_materialized);
        // A candidate is judged again once its producer's true size is known.
        for candidate in ready {
            if !bound.candidates.contains(&candidate) && self.origin(plan, &candidate)?.is_some() {
                self.bind_candidate(plan, candidate, bound)?;
            }
        }

        let mut wanted = Vec::new();
        for candidate in waiting {
            wanted.extend(self.origin(plan, &candidate)?.map(|origin| (candidate, origin)));
        }
        // A producer waits for the filters on its own scans, which make it cheaper. Where two
        // would wait for each other, a hint decides, and then size.
        let turn = |producer: &&Path| {
            let inside =
                || wanted.iter().filter(|(candidate, _)| candidate.scan.starts_with(producer));
            let of_producer =
                wanted.iter().filter(|(candidate, _)| candidate.producer == **producer);
            (
                inside().any(|(candidate, _)| candidate.producer.starts_with(producer)),
                inside().any(|(_, origin)| *origin == FilterOrigin::Hinted),
                inside().next().is_some(),
                of_producer.map(|(_, origin)| *origin).min(),
                estimate::rows(plan.at(producer), true) as u64,
            )
        };
        let producers: BTreeSet<_> =
            wanted.iter().map(|(candidate, _)| &candidate.producer).collect();
        Ok(producers.into_iter().min_by_key(turn).cloned())
    }

    /// Why a candidate should have its filter, if it should.
    fn origin(&self, plan: &Plan, candidate: &FilterCandidate) -> Result<Option<FilterOrigin>> {
        if self.log.hint_for(plan, candidate).is_some() {
            return Ok(Some(FilterOrigin::Hinted));
        }
        let settings = &self.context.settings;
        let is_wanted = settings.force_filters
            || (settings.automatic_filters && self.is_beneficial(plan, candidate)?);
        Ok(is_wanted.then_some(FilterOrigin::Automatic))
    }

    /// Whether a filter is likely to save more than it costs.
    fn is_beneficial(&self, plan: &Plan, candidate: &FilterCandidate) -> Result<bool> {
        let rows = estimate::rows(plan.at(&candidate.producer), true);
        let Some(scan) = plan.at(&candidate.scan).scan() else {
            return Ok(false);
        };
        let keys = || candidate.conditions.iter().map(|condition| &condition.consumer);
        if keys().any(|key| scan.relation.reads_only_partitions(key)) && rows <= SMALL_PRODUCER_ROWS
        {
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
            distinct *= match stored_column(&scan.relation, key) {
                Some(position) => scan.most_distinct(self.context, position)?,
                None => scan.rows() as f64,
            };
        }
        Ok(rows * 2.0 <= distinct)
    }

    /// Binds the keys of a candidate's producer, which has run, to its scan.
    fn bind_candidate(
        &mut self,
        plan: &mut Plan,
        candidate: FilterCandidate,
        bound: &mut BoundFilters,
    ) -> Result<()> {
        let lost = || EngineError::internal("a filter has lost its producer or its scan");
        let producer = plan.at(&candidate.producer);
        let materialized = producer.materialized().ok_or_else(lost)?.clone();
        let schema = schema_of(&producer.defines)?;
        let name = consumer_name(plan, &candidate.scan);
        let known = self.log.hint_for(plan, &candidate).or_else(|| {
            let same = |(path, key, _): &&(Path, String, usize)| {
                *path == candidate.producer && *key == name
            };
            bound.entries.iter().find(same).map(|(.., entry)| *entry)
        });
        let entry = known.unwrap_or_else(|| self.log.add_entry(&materialized.label.name, &name));

        let scan = plan.at_mut(&candidate.scan).scan_mut().ok_or_else(lost)?;
        let log = &mut self.log.entries[entry];
        bind::bind(self.context, &materialized, &schema, scan, &candidate.conditions, log)?;

        let number = entry + 1;
        if log.applied && !materialized.filters.contains(&number) {
            let producer = plan.at_mut(&candidate.producer).materialized_mut().ok_or_else(lost)?;
            producer.filters.push(number);
            bound.entries.push((candidate.producer.clone(), name, entry));
        } else if !log.applied && known.is_none() {
            // Only a hinted filter is logged when it could not be applied.
            self.log.entries.truncate(entry);
        }
        bound.candidates.push(candidate);
        Ok(())
    }
}

/// What the nearest join above a scan calls the input that the scan is in.
fn consumer_name(plan: &Plan, scan: &[usize]) -> String {
    let is_input = |depth: &usize| plan.at(&scan[..depth - 1]).as_join().is_some();
    let depth = (1..=scan.len()).rev().find(is_input).unwrap_or(scan.len());
    Label::of(plan.at(&scan[..depth])).name
}
