//! What the catalog keeps of a file: its counts, and the bounds of its columns.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use tamis_model::key_filter::KeyRange;
use tamis_model::text::to_text;
use tamis_model::{Bounds, Layout, Result};

/// A finished file, synced to disk.
pub struct WrittenFile {
    /// In a remote store, the file is not there until this has been waited for.
    pub upload: crate::store::PendingUpload,
    pub rows: u64,
    pub bytes: u64,
    pub pages: u64,
    pub bounds: Vec<Option<Bounds>>,
    pub checksums: std::sync::Arc<[u8]>,
}

/// Bounds are kept as text, and writers disagree on where NaN and the two zeros go.
pub(crate) fn has_bounds(data_type: &DataType) -> bool {
    !data_type.is_floating() && !data_type.is_nested() && *data_type != DataType::BinaryView
}

/// Longer text would swell the catalog.
const MAX_BOUND_BYTES: usize = 1024;

pub(crate) fn as_text(range: KeyRange) -> Option<Bounds> {
    let text = |end: Option<ArrayRef>| {
        Some(to_text(&end?).ok()?.value(0).to_string()).filter(|text| text.len() <= MAX_BOUND_BYTES)
    };
    Some(Bounds { min: text(range.low)?, max: text(range.high)? })
}

/// Follows the columns that a file is clustered or sorted by, as its rows go past.
pub(crate) struct KeyBounds(Vec<(usize, KeyRange)>);

impl KeyBounds {
    pub fn new(layout: &Layout) -> Self {
        Self(
            layout
                .key_columns()
                .into_iter()
                .map(|position| (position, KeyRange::default()))
                .collect(),
        )
    }

    /// Follows every one of so many columns.
    pub fn of_all(width: usize) -> Self {
        Self((0..width).map(|position| (position, KeyRange::default())).collect())
    }

    pub fn add<'a>(&mut self, column: impl Fn(usize) -> &'a ArrayRef) -> Result<()> {
        let mut ranges =
            self.0.iter_mut().filter(|(position, _)| has_bounds(column(*position).data_type()));
        ranges.try_for_each(|(position, range)| range.widen(column(*position)))
    }

    /// One for each of `width` columns.
    pub fn finish(self, width: usize) -> Vec<Option<Bounds>> {
        let mut bounds = vec![None; width];
        self.0.into_iter().for_each(|(position, range)| bounds[position] = as_text(range));
        bounds
    }
}
