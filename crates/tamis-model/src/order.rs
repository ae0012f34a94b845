//! Sorts rows whose first key is text.
//!
//! Arrow compares the first four bytes of a string in its view, and the rest through a pointer.
//! Ids share longer beginnings than that, so nearly every comparison misses the cache. Here each
//! row carries the sixteen bytes that follow what all have in common, and only ties look further.

use arrow::array::{Array, AsArray, UInt32Array};
use arrow::compute::{LexicographicalComparator, SortColumn, lexsort_to_indices};

use crate::Result;

/// The rows' places, in order. There is at least one key, and there are under 2^32 rows.
pub fn sort_order(keys: &[SortColumn]) -> Result<UInt32Array> {
    let first = &keys[0];
    let Some(texts) = first.values.as_string_view_opt().filter(|texts| texts.null_count() == 0)
    else {
        return Ok(lexsort_to_indices(keys, None)?);
    };
    let shared = texts.bytes_iter().reduce(|shared, text| {
        if text.starts_with(shared) {
            shared
        } else {
            &shared[..shared.iter().zip(text).take_while(|(a, b)| a == b).count()]
        }
    });
    let skipped = shared.map_or(0, <[u8]>::len);
    let flip = if first.options.is_some_and(|options| options.descending) { u128::MAX } else { 0 };
    let head = |(text, row): (&[u8], u32)| {
        let rest = &text[skipped..];
        let bytes = rest.first_chunk().copied().unwrap_or_else(|| {
            let mut padded = [0; 16];
            padded[..rest.len()].copy_from_slice(rest);
            padded
        });
        let head = u128::from_be_bytes(bytes) ^ flip;
        ((head >> 64) as u64, head as u64, row)
    };
    let mut heads: Vec<_> = texts.bytes_iter().zip(0..).map(head).collect();
    let head = |entry: &(u64, u64, u32)| u128::from(entry.0) << 64 | u128::from(entry.1);
    heads.sort_unstable_by_key(head);
    let whole = LexicographicalComparator::try_new(keys)?;
    for ties in heads.chunk_by_mut(|a, b| head(a) == head(b)).filter(|ties| ties.len() > 1) {
        ties.sort_unstable_by(|a, b| whole.compare(a.2 as usize, b.2 as usize));
    }
    Ok(heads.into_iter().map(|(.., row)| row).collect())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Int32Array, StringViewArray};
    use arrow::compute::SortOptions;
    use rand::prelude::*;

    use super::*;

    #[test]
    fn it_gives_the_order_that_arrow_does() -> Result<()> {
        let mut random = StdRng::seed_from_u64(3);
        for case in 0..200 {
            let pieces = ["", "\0", "a", "é", "sixteen bytes...", "2024"];
            let mut text = |_| {
                let parts = (0..3).map(|_| pieces[random.random_range(0..pieces.len())]);
                pieces[case % 6].to_string() + &parts.collect::<String>()
            };
            let texts = StringViewArray::from_iter_values((0..case).map(&mut text));
            let numbers: ArrayRef = Arc::new(Int32Array::from_iter_values(0..case as i32));
            let options = Some(SortOptions::new(case % 4 == 0, true));
            let keys = [Arc::new(texts), numbers].map(|values| SortColumn { values, options });
            assert_eq!(sort_order(&keys)?, lexsort_to_indices(&keys, None)?);
        }
        Ok(())
    }
}
