//! Picks chosen rows out of a column chunk that Tamis wrote.
//!
//! A lookup wants a row or two from each of many chunks, and the parquet crate's decoder costs
//! more to set up than those rows cost to read. Our own chunks have a page table among their
//! checksums, and only a few encodings. So each page is found in that table, read into a buffer
//! that is used again, and decoded no further than its last wanted row. Other writers' files and
//! rarer types are left to the crate.

use std::cell::RefCell;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BinaryViewArray, Float32Array, Float64Array, Int64Array, PrimitiveArray,
    StringArray, StringViewArray, TimestampMicrosecondArray, UInt32Array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{concat, take};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Int8Type, Int16Type, Int32Type,
};
use parquet::basic::{Compression, Type as PhysicalType};
use parquet::file::metadata::ColumnChunkMetaData;
use tamis_model::TIMESTAMP;

use super::encodings::{self, DELTA_BINARY_PACKED, Header, PLAIN, RLE_DICTIONARY};
use crate::checksums::PageTable;
use crate::file::{DecodeError, OpenFile};

/// In [`Picked::sources`], marks a place among the values that are not the dictionary's.
const INLINE: u32 = 1 << 31;
const NULL: u32 = u32::MAX;

thread_local! {
    static UNPACKED: RefCell<Vec<u8>> = RefCell::default();
}

/// One chunk, and the rows that are wanted of it.
pub(super) struct PageGatherer {
    file: Arc<OpenFile>,
    table: PageTable,
    /// The pages to read, in order.
    pages: Vec<usize>,
    rows: Arc<[u32]>,
    data_type: DataType,
    /// The bytes of a value. `None` for strings.
    width: Option<usize>,
    is_packed: bool,
    has_levels: bool,
}

/// Decoded values: fixed-width numbers as their raw bits, or strings.
#[derive(Default)]
struct Values {
    numbers: Vec<i64>,
    bytes: Vec<u8>,
    ends: Vec<i32>,
}

/// The values picked so far from a chunk's dictionary and pages.
#[derive(Default)]
struct Picked {
    dictionary: Values,
    inline: Values,
    /// Where each row's value is. It stays empty while every row simply has the next of `inline`.
    sources: Vec<u32>,
    /// The wanted rows of the current page, and then their places among its values.
    places: Vec<u32>,
}

impl PageGatherer {
    pub fn can_read(chunk: &ColumnChunkMetaData, data_type: &DataType) -> bool {
        use DataType as T;
        let is_known = match (chunk.column_type(), data_type) {
            (PhysicalType::BYTE_ARRAY, data_type) => {
                matches!(data_type, T::Utf8View | T::BinaryView)
            }
            (PhysicalType::INT32, data_type) => {
                matches!(data_type, T::Int8 | T::Int16 | T::Int32 | T::Date32 | T::Decimal128(..))
            }
            (PhysicalType::INT64, data_type) => {
                matches!(data_type, T::Int64 | T::Decimal128(..)) || *data_type == TIMESTAMP
            }
            (physical, _) => matches!(physical, PhysicalType::FLOAT | PhysicalType::DOUBLE),
        };
        is_known
            && matches!(chunk.compression(), Compression::UNCOMPRESSED | Compression::LZ4_RAW)
            && chunk.uncompressed_size() <= i32::MAX.into()
    }

    /// `rows` ascend. Needs [`Self::can_read`].
    pub fn new(
        file: &Arc<OpenFile>,
        table: PageTable,
        chunk: &ColumnChunkMetaData,
        data_type: &DataType,
        rows: Arc<[u32]>,
    ) -> Self {
        let mut pages = Vec::from_iter(table.rows(0).is_empty().then_some(0));
        let mut rest = &rows[..];
        while let Some(page) = rest.first().and_then(|&row| table.page_with_row(row)) {
            pages.push(page);
            let end = table.rows(page).end;
            rest = &rest[rest.partition_point(|&row| row < end)..];
        }
        file.prefetch_pages(&table, &pages);
        Self {
            file: Arc::clone(file),
            table,
            pages,
            rows,
            data_type: data_type.clone(),
            width: match chunk.column_type() {
                PhysicalType::BYTE_ARRAY => None,
                PhysicalType::INT32 | PhysicalType::FLOAT => Some(4),
                _ => Some(8),
            },
            is_packed: chunk.compression() == Compression::LZ4_RAW,
            has_levels: chunk.column_descr().max_def_level() > 0,
        }
    }

    pub fn read(&self) -> Result<ArrayRef, DecodeError> {
        let mut picked = Picked::default();
        let mut rest = &self.rows[..];
        match self.width {
            Some(_) => picked.inline.numbers.reserve(rest.len()),
            None => picked.inline.ends.reserve(rest.len() + 1),
        }
        UNPACKED.with_borrow_mut(|unpacked| {
            self.file.read_pages(&self.table, &self.pages, |page, bytes| {
                let mut body = bytes;
                let header = Header::read(&mut body).ok_or_else(undecodable)?;
                if self.is_packed {
                    unpacked.resize(unpacked.len().max(header.unpacked_bytes), 0);
                    let length = lz4_flex::block::decompress_into(body, unpacked)?;
                    body = &unpacked[..length];
                }
                let wanted;
                let held = self.table.rows(page);
                (wanted, rest) = rest.split_at(rest.partition_point(|&row| row < held.end));
                picked.places.clear();
                let added = if held.is_empty() {
                    picked.places.extend(0..header.values as u32);
                    picked.dictionary.add_plain(body, self.width, &picked.places)
                } else {
                    picked.places.extend(wanted.iter().map(|row| row - held.start));
                    self.add_page(&header, body, &mut picked, rest.len())
                };
                Ok(added.ok_or_else(undecodable)?)
            })
        })?;
        self.finish(picked)
    }

    /// `later` rows are wanted of the pages that follow.
    fn add_page(
        &self,
        header: &Header,
        mut body: &[u8],
        picked: &mut Picked,
        later: usize,
    ) -> Option<()> {
        let Picked { inline, sources, places, .. } = picked;
        let levels = if self.has_levels { Some(encodings::with_length(&mut body)?) } else { None };
        let is_valid =
            match levels.filter(|levels| !encodings::is_run_of_ones(levels, header.values)) {
                Some(levels) => Some(leave_out_nulls(levels, places)?),
                None => None,
            };
        let has_sources =
            !sources.is_empty() || is_valid.is_some() || header.encoding == RLE_DICTIONARY;
        let before = inline.len() as u32;
        if has_sources && sources.is_empty() {
            sources.extend((0..before).map(|position| INLINE | position));
        }
        let first_source = sources.len();
        match (header.encoding, places.last()) {
            (_, None) => {}
            (PLAIN, _) => {
                if self.width.is_none() && before == 0 {
                    let each = (body.len() / header.values.max(1)).min(256);
                    inline.bytes.reserve(each * (places.len() + later));
                }
                inline.add_plain(body, self.width, places)?;
            }
            (DELTA_BINARY_PACKED, Some(&last)) => {
                encodings::add_deltas(body, last as usize + 1, &mut inline.numbers)?;
                let new = inline.numbers.get_mut(before as usize..)?;
                if places.len() < new.len() {
                    places
                        .iter()
                        .enumerate()
                        .for_each(|(to, &position)| new[to] = new[position as usize]);
                    inline.numbers.truncate(before as usize + places.len());
                }
            }
            (RLE_DICTIONARY, _) => {
                let width = usize::from(*body.split_off_first()?);
                encodings::pick_from_runs(body, width, places, |key| sources.push(key))?;
            }
            _ => return None,
        }
        if has_sources {
            sources.extend((before..inline.len() as u32).map(|position| INLINE | position));
        }
        if let Some(is_valid) = is_valid {
            let mut valid = sources.split_off(first_source).into_iter();
            let next = |is_valid: bool| is_valid.then(|| valid.next()).flatten().unwrap_or(NULL);
            sources.extend(is_valid.into_iter().map(next));
        }
        Some(())
    }

    fn finish(&self, picked: Picked) -> Result<ArrayRef, DecodeError> {
        let Picked { dictionary, inline, mut sources, .. } = picked;
        if sources.is_empty() {
            return self.array(inline);
        }
        let first_inline = dictionary.len() as u32;
        let values = match (dictionary.len(), inline.len()) {
            (_, 0) => self.array(dictionary)?,
            (0, _) => self.array(inline)?,
            _ => concat(&[&self.array(dictionary)?, &self.array(inline)?])?,
        };
        let nulls = sources.contains(&NULL);
        let nulls = nulls.then(|| sources.iter().map(|&source| source != NULL).collect());
        for source in sources.iter_mut().filter(|source| **source >= INLINE) {
            *source = if *source == NULL { 0 } else { *source - INLINE + first_inline };
        }
        Ok(take(&values, &UInt32Array::new(sources.into(), nulls), None)?)
    }

    fn array(&self, values: Values) -> Result<ArrayRef, DecodeError> {
        fn narrow<T: ArrowPrimitiveType>(
            numbers: &[i64],
            to: impl Fn(i64) -> T::Native,
        ) -> PrimitiveArray<T> {
            PrimitiveArray::from_iter_values(numbers.iter().map(|&bits| to(bits)))
        }
        let Values { numbers, bytes, mut ends } = values;
        if self.width.is_none() {
            // Text is checked as a whole, which is much quicker than a view at a time.
            ends.insert(0, 0);
            let offsets = OffsetBuffer::new(ends.into());
            let bytes = bytes.into();
            return Ok(match self.data_type {
                DataType::Utf8View => {
                    Arc::new(StringViewArray::from(&StringArray::try_new(offsets, bytes, None)?))
                }
                _ => Arc::new(BinaryViewArray::from(&BinaryArray::try_new(offsets, bytes, None)?)),
            });
        }
        let data_type = self.data_type.clone();
        Ok(match data_type {
            DataType::Int8 => Arc::new(narrow::<Int8Type>(&numbers, |bits| bits as i8)),
            DataType::Int16 => Arc::new(narrow::<Int16Type>(&numbers, |bits| bits as i16)),
            DataType::Int32 => Arc::new(narrow::<Int32Type>(&numbers, |bits| bits as i32)),
            DataType::Date32 => Arc::new(narrow::<Date32Type>(&numbers, |bits| bits as i32)),
            DataType::Int64 => Arc::new(Int64Array::from(numbers)),
            DataType::Float32 => {
                let floats: Float32Array = narrow(&numbers, |bits| f32::from_bits(bits as u32));
                Arc::new(floats)
            }
            DataType::Float64 => {
                let floats: Float64Array = narrow(&numbers, |bits| f64::from_bits(bits as u64));
                Arc::new(floats)
            }
            DataType::Decimal128(..) => {
                let is_short = self.width == Some(4);
                let widen =
                    |bits| if is_short { i128::from(bits as i32) } else { i128::from(bits) };
                Arc::new(narrow::<Decimal128Type>(&numbers, widen).with_data_type(data_type))
            }
            _ => Arc::new(TimestampMicrosecondArray::from(numbers)),
        })
    }
}

/// Turns rows into places among the values that are stored, and says which rows have one.
fn leave_out_nulls(levels: &[u8], rows: &mut Vec<u32>) -> Option<Vec<bool>> {
    let all: Vec<_> = (0..=*rows.last()?).collect();
    let mut before = Vec::with_capacity(all.len() + 1);
    before.push(0);
    encodings::pick_from_runs(levels, 1, &all, |level| {
        before.push(before[before.len() - 1] + level);
    })?;
    let has_value = |row: &u32| before[*row as usize + 1] > before[*row as usize];
    let is_valid = rows.iter().map(has_value).collect();
    rows.retain(has_value);
    rows.iter_mut().for_each(|row| *row = before[*row as usize]);
    Some(is_valid)
}

impl Values {
    fn len(&self) -> usize {
        self.numbers.len() + self.ends.len()
    }

    /// Adds the values at `places`, which ascend.
    fn add_plain(&mut self, mut body: &[u8], width: Option<usize>, places: &[u32]) -> Option<()> {
        let mut next = 0;
        for &position in places {
            let rest = |width: usize| body.get(position as usize * width..);
            match width {
                Some(4) => self.numbers.push(i32::from_le_bytes(*rest(4)?.first_chunk()?).into()),
                Some(_) => self.numbers.push(i64::from_le_bytes(*rest(8)?.first_chunk()?)),
                None => {
                    (next..position)
                        .try_for_each(|_| encodings::with_length(&mut body).map(drop))?;
                    self.bytes.extend_from_slice(encodings::with_length(&mut body)?);
                    self.ends.push(self.bytes.len().try_into().ok()?);
                    next = position + 1;
                }
            }
        }
        Some(())
    }
}

/// The page has passed its checksum, so it is as Tamis wrote it.
fn undecodable() -> tamis_model::Error {
    tamis_model::Error::internal("internal error, please report it: a sound page does not decode")
}
