use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, StringViewArray};
use arrow::datatypes::DataType;
use rand::prelude::*;
use tamis_model::key_filter::{Candidates, FilterBudget, KeyFilter, KeyFilterBuilder};

fn numbers(values: impl IntoIterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

fn filter_of(keys: &ArrayRef, bytes: usize) -> KeyFilter {
    let budget = FilterBudget { bytes, exact_keys: usize::MAX };
    let mut builder =
        KeyFilterBuilder::new(vec![(DataType::Int64, false)], keys.len() as u64, budget);
    for start in (0..keys.len()).step_by(1000) {
        builder.add(&[keys.slice(start, 1000)]).unwrap();
    }
    builder.finish().unwrap()
}

#[test]
fn a_smaller_budget_gives_a_coarser_filter_that_still_keeps_every_key() {
    let evens = numbers((0..100_000).map(|n| 2 * n));
    let odds = numbers((0..99_999).map(|n| 2 * n + 1));
    for (bytes, kind, passed) in
        [(64 << 20, "in", 0..1), (1 << 20, "bloom", 500..1500), (10_000, "range", 99_999..100_000)]
    {
        let filter = filter_of(&evens, bytes);
        let count =
            |values: &ArrayRef| filter.keep(std::slice::from_ref(values)).unwrap().count_set_bits();
        assert_eq!((filter.kind(), count(&evens)), (kind, 100_000));
        assert!(passed.contains(&count(&odds)), "{kind} passed {} strangers", count(&odds));
        assert!(filter.bytes() <= bytes);
        assert_eq!(count(&numbers([-1, 200_000])), 0);
    }
}

#[test]
fn repeats_do_not_count_against_the_budget() {
    let filter = filter_of(&numbers((0..200_000).map(|n| n % 100)), 100_000);
    assert_eq!((filter.kind(), filter.keys()), ("in", 100));
}

#[test]
fn tuples_are_not_matched_column_by_column() {
    let budget = FilterBudget { bytes: 1 << 20, exact_keys: usize::MAX };
    let mut builder = KeyFilterBuilder::new(vec![(DataType::Int64, false); 2], 2, budget);
    builder.add(&[numbers([1, 2]), numbers([10, 20])]).unwrap();
    let kept =
        builder.finish().unwrap().keep(&[numbers([1, 1, 2]), numbers([10, 20, 20])]).unwrap();
    assert_eq!(kept.iter().collect::<Vec<_>>(), [true, false, true]);
}

#[test]
fn bounds_overlap_exactly_when_they_hold_a_key_in_any_order_of_pages() {
    let mut random = StdRng::seed_from_u64(1);
    for case in 0..300 {
        let keys: Vec<i64> =
            (0..random.random_range(0..20)).map(|_| random.random_range(0..100)).collect();
        let mut pages: Vec<_> =
            (0..30).map(|_| (random.random_range(0..100), random.random_range(0..8))).collect();
        if case % 2 == 0 {
            pages.sort_unstable();
        }
        let mins = numbers(pages.iter().map(|(min, _)| *min));
        let maxs = numbers(pages.iter().map(|(min, span)| min + span));
        let found =
            Candidates::listed(&numbers(keys.clone())).unwrap().overlap(&mins, &maxs).unwrap();
        let expected = pages
            .iter()
            .map(|&(min, span)| keys.iter().any(|key| (min..=min + span).contains(key)));
        assert_eq!(
            found.iter().collect::<Vec<_>>(),
            expected.collect::<Vec<_>>(),
            "{keys:?} {pages:?}"
        );
    }
}

#[test]
fn a_merge_finds_exactly_the_sorted_values_that_are_keys() {
    let mut random = StdRng::seed_from_u64(2);
    for _ in 0..300 {
        let mut some = || -> Vec<i64> {
            let count = 1 << random.random_range(0..8);
            (1..count).map(|_| random.random_range(0..100)).collect()
        };
        let keys = some();
        let mut values = Vec::from_iter(some().into_iter().map(Some));
        values.extend([None, None]);
        values.sort_unstable();
        let expected = values.iter().map(|value| value.is_some_and(|value| keys.contains(&value)));
        let sorted: ArrayRef = Arc::new(Int64Array::from(values.clone()));
        let found = Candidates::listed(&numbers(keys.clone())).unwrap().among_sorted(&sorted);
        assert!(found.unwrap().iter().eq(expected.clone()), "{keys:?} {values:?}");

        // Text of many lengths, in the same order.
        let text = |number: &i64| format!("{}{}", "x".repeat(*number as usize / 4), number % 4);
        let texts = |all: Vec<_>| Arc::new(StringViewArray::from_iter_values(all)) as ArrayRef;
        let listed = Candidates::listed(&texts(keys.iter().map(text).collect())).unwrap();
        let found = listed.among_sorted(&texts(values.iter().flatten().map(text).collect()));
        assert!(found.unwrap().iter().eq(expected.skip(2)), "{keys:?} {values:?}");
    }
}
