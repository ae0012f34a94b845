//! Narrows each row group to the rows that a request wants, and then fetches them.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{Array, ArrayRef, BooleanArray, BooleanBufferBuilder, Int64Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter;
use parquet::file::metadata::RowGroupMetaData;
use tamis_model::Result;

use super::ParquetFile;
use super::column::{Column, Pages};
use super::footer::Footer;
use crate::file::{DecodeError, OpenFile};
use crate::matching::{self, MatchedRequest};
use crate::request::chain;
use crate::{BATCH_ROWS, BatchIterator, FileSchema, ReadRequest, Split};

/// One column's values, a batch at a time.
type Arrays = Box<dyn Iterator<Item = Result<ArrayRef, DecodeError>> + Send>;

pub(crate) fn read(
    parquet: &ParquetFile,
    file: Arc<OpenFile>,
    split: Split,
    file_schema: Option<&FileSchema>,
    whole: ReadRequest,
) -> Result<BatchIterator> {
    let footer = parquet.footer(&file)?;
    let (reader, may_match) = file.decode(|| {
        let MatchedRequest { columns, request } =
            matching::match_columns(&file, &footer.fields, file_schema, &whole)?;
        let open = |(position, found)| Ok((position, Column::new(&file, &footer, found)?));
        let columns =
            columns.into_iter().map(open).collect::<Result<HashMap<_, _>, DecodeError>>()?;
        let mut may_match = BooleanBuffer::new_set(footer.metadata.num_row_groups());
        for (position, candidates) in &request.candidates {
            may_match = &may_match & &columns[position].row_groups_with(candidates)?;
        }
        let reader =
            GroupReader { file: Arc::clone(&file), footer, request: Arc::new(request), columns };
        Ok((reader, may_match))
    })?;

    let served = reader.request.columns.clone();
    let groups = reader.footer.metadata.row_groups().iter();
    let first_rows: Vec<i64> = groups
        .scan(0, |next: &mut i64, group| {
            Some(std::mem::replace(next, next.saturating_add(group.num_rows())))
        })
        .collect();
    let batches = chain(split.chunks(may_match.len()).map(move |index| {
        let group = reader.footer.metadata.row_group(index);
        reader.file.metrics.rows_settled.fetch_add(group.num_rows().unsigned_abs(), Relaxed);
        if may_match.value(index) {
            reader.file.decode(|| reader.read_group(group, first_rows[index]))
        } else {
            reader.file.metrics.rows_skipped.fetch_add(group.num_rows().unsigned_abs(), Relaxed);
            Ok(Box::new(std::iter::empty()) as BatchIterator)
        }
    }));
    Ok(matching::complete(batches, served, whole))
}

/// Reads one request from the row groups of an open Parquet file.
struct GroupReader {
    file: Arc<OpenFile>,
    footer: Arc<Footer>,
    request: Arc<ReadRequest>,
    /// By position in the request's schema.
    columns: HashMap<usize, Column>,
}

/// Narrows one row group, step by step, to the rows that may match.
struct RowSelector<'a> {
    columns: &'a HashMap<usize, Column>,
    group: &'a RowGroupMetaData,
    /// The rows still wanted, and their count.
    rows: BooleanBuffer,
    count: usize,
    /// The same rows by number, once a column has asked for them so.
    numbers: Option<Arc<[u32]>>,
    /// What has been read so far, so that nothing is read twice. Values cover just `rows`.
    pages: HashMap<usize, Option<Pages>>,
    values: HashMap<usize, ArrayRef>,
}

impl GroupReader {
    fn prefetch_indexes(&self, group: &RowGroupMetaData) {
        let ReadRequest { candidates, row_filters, found_rows, .. } = &*self.request;
        let is_keyed = !candidates.is_empty() || !row_filters.is_empty() || found_rows.is_some();
        self.file.drop_prefetched();
        for (position, column) in &self.columns {
            column.prefetch_indexes(
                group,
                is_keyed,
                candidates.iter().any(|(keyed, _)| keyed == position),
            );
        }
    }

    /// `first` is the place of its first row in the file.
    fn read_group(
        &self,
        group: &RowGroupMetaData,
        first: i64,
    ) -> Result<BatchIterator, DecodeError> {
        let count = usize::try_from(group.num_rows())?;
        if count > u32::MAX as usize {
            return Err("a row group claims over 2^32 rows".into());
        }
        if self.file.is_slow() {
            self.prefetch_indexes(group);
        }
        let mut selector = RowSelector {
            columns: &self.columns,
            group,
            rows: BooleanBuffer::new_set(count),
            count,
            numbers: None,
            pages: HashMap::new(),
            values: HashMap::new(),
        };
        if let Some(found) = &self.request.found_rows {
            let in_group = found[found.partition_point(|&row| i64::from(row) < first)..].iter();
            let mut rows = BooleanBufferBuilder::new(count);
            rows.append_n(count, false);
            in_group
                .map(|&row| (i64::from(row) - first) as usize)
                .take_while(|&row| row < count)
                .for_each(|row| rows.set_bit(row, true));
            selector.rows = rows.finish();
            selector.count = selector.rows.count_set_bits();
        }
        for (position, candidates) in
            self.request.candidates.iter().filter(|_| self.request.found_rows.is_none())
        {
            let column = &self.columns[position];
            if selector.count > 0 && column.has_page_bounds(group) {
                selector.load_pages(*position)?;
                if let Some(pages) = &selector.pages[position] {
                    selector.rows = &selector.rows & &column.rows_with(group, pages, candidates)?;
                    selector.count = selector.rows.count_set_bits();
                }
            }
        }
        self.file.metrics.rows_skipped.fetch_add((count - selector.count) as u64, Relaxed);
        for (position, candidates) in &self.request.candidates {
            let is_listed = candidates.is_listed() && self.columns[position].is_sorted(group);
            if selector.count > 0 && is_listed {
                let kept = candidates.among_sorted(&selector.whole(*position)?)?;
                selector.retain(kept)?;
            }
        }
        for row_filter in &self.request.row_filters {
            if selector.count > 0 && row_filter.is_wanted() {
                let key = row_filter.columns().iter().map(|&position| selector.whole(position));
                let kept = row_filter.keep(&key.collect::<Result<Vec<_>, _>>()?)?;
                selector.retain(kept)?;
            }
        }
        if selector.count == 0 {
            return Ok(Box::new(std::iter::empty()));
        }

        let starts =
            self.request.columns.iter().filter_map(|position| self.columns[position].start(group));
        self.file.load_page_tables(starts)?;
        let batch_rows = selector.count.min(BATCH_ROWS);
        let arrays =
            self.request.columns.iter().map(|&position| selector.arrays(position, batch_rows));
        let mut arrays = arrays.collect::<Result<Vec<_>, _>>()?;
        if self.request.numbers_rows {
            let numbers = selector.rows.set_indices().map(|row| first + row as i64);
            arrays.push(in_batches(Arc::new(Int64Array::from_iter_values(numbers)), batch_rows));
        }
        let file = Arc::clone(&self.file);
        let request = Arc::clone(&self.request);
        let count = selector.count;
        Ok(Box::new((0..count).step_by(batch_rows).map(move |start| {
            file.decode(|| {
                let rows = batch_rows.min(count - start);
                let columns = arrays.iter_mut().map(|column| next(column, rows));
                Ok(request.batch(columns.collect::<Result<_, _>>()?, rows)?)
            })
        })))
    }
}

fn in_batches(whole: ArrayRef, batch_rows: usize) -> Arrays {
    let starts = (0..whole.len()).step_by(batch_rows);
    Box::new(starts.map(move |start| Ok(whole.slice(start, batch_rows.min(whole.len() - start)))))
}

fn next(arrays: &mut Arrays, rows: usize) -> Result<ArrayRef, DecodeError> {
    let array = arrays.next().transpose()?.filter(|array| array.len() == rows);
    Ok(array.ok_or("a column has fewer rows than the footer says")?)
}

impl RowSelector<'_> {
    fn load_pages(&mut self, position: usize) -> Result<(), DecodeError> {
        if !self.pages.contains_key(&position) {
            self.pages.insert(position, self.columns[&position].pages(self.group)?);
        }
        Ok(())
    }

    /// A column's values in the rows still wanted, `batch_rows` at a time.
    fn arrays(&mut self, position: usize, batch_rows: usize) -> Result<Arrays, DecodeError> {
        if let Some(whole) = self.values.get(&position).cloned() {
            return Ok(in_batches(whole, batch_rows));
        }
        let mut rows = None;
        if self.count < self.rows.len() {
            let number = || self.rows.set_indices_u32().collect();
            let numbers = &mut || Arc::clone(self.numbers.get_or_insert_with(number));
            if let Some(pick) = self.columns[&position].gatherer(self.group, numbers)? {
                return Ok(Box::new(std::iter::once_with(pick).flat_map(
                    move |whole| match whole {
                        Ok(whole) => in_batches(whole, batch_rows),
                        fault => Box::new(std::iter::once(fault)),
                    },
                )));
            }
            self.load_pages(position)?;
            rows = Some((&self.rows, self.pages[&position].as_ref()));
        }
        Ok(Box::new(self.columns[&position].values(self.group, rows, batch_rows)?))
    }

    fn whole(&mut self, position: usize) -> Result<ArrayRef, DecodeError> {
        let whole = next(&mut self.arrays(position, self.count)?, self.count)?;
        self.values.insert(position, Arc::clone(&whole));
        Ok(whole)
    }

    /// `kept` has a bit for each row still wanted.
    fn retain(&mut self, kept: BooleanBuffer) -> Result<(), DecodeError> {
        let count = kept.count_set_bits();
        if count == self.count {
            return Ok(());
        }
        if self.count == self.rows.len() {
            self.rows = kept.clone();
        } else {
            let mut rows = vec![0u8; self.rows.len().div_ceil(8)];
            let before = self.numbers.take();
            let before = before.unwrap_or_else(|| self.rows.set_indices_u32().collect());
            let numbers: Arc<[u32]> = kept.set_indices().map(|position| before[position]).collect();
            numbers.iter().for_each(|&row| rows[row as usize / 8] |= 1 << (row % 8));
            self.numbers = Some(numbers);
            self.rows = BooleanBuffer::new(rows.into(), 0, self.rows.len());
        }
        self.count = count;

        let kept = BooleanArray::new(kept, None);
        for values in self.values.values_mut() {
            *values = filter(values, &kept)?;
        }
        Ok(())
    }
}
