//! Tests one key column against the bounds of files, row groups and pages.
//!
//! Bounds say nothing of NULL, and writers disagree on where NaN and the two zeros go. So a
//! column of floats, or one in which NULL matches, skips nothing by its bounds.

use std::cmp::Ordering;

use arrow::array::{Array, ArrayRef, Scalar, UInt32Array, make_comparator};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp::{gt_eq, lt_eq};
use arrow::compute::{SortOptions, concat, sort, take};

use crate::Result;

/// The values from `low` to `high`, both included. Each is an array of one value, or is open.
#[derive(Clone, Debug, Default)]
pub struct KeyRange {
    pub low: Option<ArrayRef>,
    pub high: Option<ArrayRef>,
    pub null_matches: bool,
}

impl KeyRange {
    /// Stretches the ends to take in `values`. The first values given set both.
    pub fn widen(&mut self, values: &ArrayRef) -> Result<()> {
        if values.data_type().is_floating() {
            return Ok(());
        }
        let known = [Some(values), self.low.as_ref(), self.high.as_ref()];
        let values = concat(&known.into_iter().flatten().map(AsRef::as_ref).collect::<Vec<_>>())?;
        let compare = make_comparator(&values, &values, SortOptions::default())?;
        let rows = || (0..values.len()).filter(|&row| values.is_valid(row));
        let one = |row: usize| {
            let value = take(&values, &UInt32Array::from(vec![row as u32]), None)?;
            Ok::<_, crate::Error>(crate::compact(&value))
        };
        self.low = rows().min_by(|&a, &b| compare(a, b)).map(one).transpose()?;
        self.high = rows().max_by(|&a, &b| compare(a, b)).map(one).transpose()?;
        Ok(())
    }

    pub(super) fn contains(&self, values: &ArrayRef) -> Result<BooleanBuffer> {
        let inside = self.meets(values, values)?;
        Ok(match values.nulls() {
            Some(nulls) if !self.null_matches => &inside & nulls.inner(),
            _ => inside,
        })
    }

    /// A NULL among `mins` or `maxs` is an unknown end.
    fn meets(&self, mins: &ArrayRef, maxs: &ArrayRef) -> Result<BooleanBuffer> {
        let mut meets = BooleanBuffer::new_set(mins.len());
        if mins.data_type().is_floating() {
            return Ok(meets);
        }
        let above = self.low.as_ref().map(|low| gt_eq(maxs, &Scalar::new(low)));
        let below = self.high.as_ref().map(|high| lt_eq(mins, &Scalar::new(high)));
        for test in [above, below].into_iter().flatten() {
            meets = match test?.into_parts() {
                (passes, Some(known)) => &meets & &(&passes | &!known.inner()),
                (passes, None) => &meets & &passes,
            };
        }
        Ok(meets)
    }
}

/// The values that one column may hold in a matching row.
#[derive(Clone, Debug)]
pub struct Candidates(Values);

#[derive(Clone, Debug)]
enum Values {
    Any,
    Sorted(ArrayRef),
    Within(KeyRange),
}

impl Candidates {
    pub fn listed(keys: &ArrayRef) -> Result<Self> {
        if keys.null_count() > 0 || keys.data_type().is_floating() {
            return Ok(Self(Values::Any));
        }
        Ok(Self(Values::Sorted(sort(keys, None)?)))
    }

    pub(super) fn within(range: &KeyRange) -> Self {
        Self(match range.null_matches {
            true => Values::Any,
            false => Values::Within(range.clone()),
        })
    }

    /// False if no bounds could rule anything out, so that they need not be read.
    pub fn can_skip(&self) -> bool {
        !matches!(self.0, Values::Any)
    }

    /// For each pair of bounds, whether a candidate lies between them. NULL is an unknown bound.
    pub fn overlap(&self, mins: &ArrayRef, maxs: &ArrayRef) -> Result<BooleanBuffer> {
        let keys = match &self.0 {
            Values::Any => return Ok(BooleanBuffer::new_set(mins.len())),
            Values::Within(range) => return range.meets(mins, maxs),
            Values::Sorted(keys) => keys,
        };
        let to_min = make_comparator(keys, mins, SortOptions::default())?;
        let to_max = make_comparator(keys, maxs, SortOptions::default())?;
        // `next` is the first key that is not below the page's minimum. It seldom moves between
        // the pages of a sorted file, which makes this one pass. Any other order only costs a
        // binary search.
        let mut next = 0;
        Ok(BooleanBuffer::collect_bool(mins.len(), |page| {
            if mins.is_null(page) || maxs.is_null(page) {
                return !keys.is_empty();
            }
            let below = |key| to_min(key, page) == Ordering::Less;
            let (mut from, mut to) = if next < keys.len() && below(next) {
                (next + 1, keys.len())
            } else if next > 0 && !below(next - 1) {
                (0, next - 1)
            } else {
                (next, next)
            };
            while from < to {
                let middle = from + (to - from) / 2;
                (from, to) = if below(middle) { (middle + 1, to) } else { (from, middle) };
            }
            next = from;
            next < keys.len() && to_max(next, page) != Ordering::Greater
        }))
    }
}
