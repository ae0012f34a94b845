//! Turns one column's fields into an array.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, BinaryViewArray, BooleanArray, NullBufferBuilder,
    PrimitiveArray, StringViewArray, make_view,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::filter;
use arrow::datatypes::{
    Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type,
    Int64Type, TimestampMicrosecondType,
};
use base64::prelude::{BASE64_STANDARD, Engine};
use tamis_model::convert::nested;
use tamis_model::{ColumnType, Delimited, Result, ScalarType};

use super::fields::{Fields, Span, unescape};
use super::{RowBlock, values};
use crate::metrics::Anomaly;

pub(super) struct ColumnDecoder<'a> {
    pub block: &'a RowBlock,
    pub text_options: &'a Delimited,
    /// `None` if the block has no escape in it.
    pub escape: Option<u8>,
    /// The fields that did not fit, with the type that each was to have.
    pub anomalies: Vec<(Anomaly, Span, ScalarType)>,
}

impl<'a> ColumnDecoder<'a> {
    /// `None` for NULL.
    #[inline]
    fn field(&self, span: Span) -> Option<&'a [u8]> {
        span.of(&self.block.bytes).filter(|text| *text != self.text_options.null_text.as_bytes())
    }

    fn split(&self, span: Span, level: usize) -> Fields<'a> {
        let span = self.field(span).map_or(Span::MISSING, |_| span);
        Fields::new(&self.block.bytes, span, self.text_options.separators[level], self.escape)
    }

    /// An empty field is an empty collection.
    fn items(&self, span: Span, level: usize) -> Fields<'a> {
        self.split(if span.is_empty() { Span::MISSING } else { span }, level)
    }

    fn nulls(&self, spans: &[Span]) -> Option<NullBuffer> {
        Some(spans.iter().map(|&span| self.field(span).is_some()).collect())
    }

    /// `level` is that of the first separator that is free to cut these fields.
    pub fn column(&mut self, spans: &[Span], own: &ColumnType, level: usize) -> Result<ArrayRef> {
        match own {
            ColumnType::Scalar(own) => Ok(self.scalars(spans, *own)),
            ColumnType::Array(item) => {
                let items: Vec<_> = spans.iter().flat_map(|&s| self.items(s, level)).collect();
                let lengths = spans.iter().map(|&span| self.items(span, level).count());
                let (offsets, nulls) = (OffsetBuffer::from_lengths(lengths), self.nulls(spans));
                nested::list(item, offsets, &self.column(&items, item, level + 1)?, nulls)
            }
            ColumnType::Map(key, value) => self.maps(spans, *key, value, level),
            ColumnType::Struct(members) => {
                let mut rows: Vec<_> = spans.iter().map(|&s| self.split(s, level)).collect();
                let columns = members.iter().map(|(_, own)| {
                    let next = rows.iter_mut().map(|row| row.next().unwrap_or(Span::MISSING));
                    self.column(&next.collect::<Vec<_>>(), own, level + 1)
                });
                let columns = columns.collect::<Result<Vec<_>>>()?;
                nested::structure(members, &columns, self.nulls(spans))
            }
        }
    }

    /// An entry whose key is NULL, or repeats an earlier one, is dropped.
    fn maps(
        &mut self,
        spans: &[Span],
        key: ScalarType,
        value: &ColumnType,
        level: usize,
    ) -> Result<ArrayRef> {
        let (mut keys, mut values, mut owners) = (Vec::new(), Vec::new(), Vec::new());
        for (row, &span) in spans.iter().enumerate() {
            let mut seen = HashSet::new();
            for entry in self.items(span, level) {
                let mut halves = self.split(entry, level + 1);
                if let Some(own) = halves.next().filter(|&own| seen.insert(self.field(own))) {
                    keys.push(own);
                    values.push(halves.rest);
                    owners.push(row);
                }
            }
        }
        let keys = self.scalars(&keys, key);
        let kept: BooleanArray = (0..keys.len()).map(|at| Some(keys.is_valid(at))).collect();
        let mut lengths = vec![0; spans.len()];
        kept.values().set_indices().for_each(|at| lengths[owners[at]] += 1);
        let values = filter(&self.column(&values, value, level + 2)?, &kept)?;
        let offsets = OffsetBuffer::from_lengths(lengths);
        nested::map((key, value), offsets, [&filter(&keys, &kept)?, &values], self.nulls(spans))
    }

    fn scalars(&mut self, spans: &[Span], own: ScalarType) -> ArrayRef {
        use ScalarType as T;
        match own {
            T::TinyInt => self.integers::<Int8Type>(spans, own),
            T::SmallInt => self.integers::<Int16Type>(spans, own),
            T::Int => self.integers::<Int32Type>(spans, own),
            T::BigInt => self.integers::<Int64Type>(spans, own),
            T::Float => self.parsed::<Float32Type>(spans, own, |text, _| values::float(text)),
            T::Double => self.parsed::<Float64Type>(spans, own, |text, _| values::float(text)),
            T::Decimal(precision, scale) => {
                let beyond = 10u128.pow(precision.into());
                self.parsed::<Decimal128Type>(spans, own, |text, _| {
                    values::decimal(text, scale).filter(|value| value.unsigned_abs() < beyond)
                })
            }
            T::Date => self.parsed::<Date32Type>(spans, own, |text, _| values::date(text)),
            T::Timestamp | T::DateTime => {
                let unit = if own == T::DateTime { 1000 } else { 1 };
                self.parsed::<TimestampMicrosecondType>(spans, own, |text, _| {
                    values::timestamp(text).map(|micros| micros - micros.rem_euclid(unit))
                })
            }
            T::Boolean => {
                let read = |&span| self.value(span, own, |text, _| values::boolean(text));
                Arc::new(spans.iter().map(read).collect::<BooleanArray>())
            }
            T::String | T::Varchar(_) | T::Char(_) => match self.views(spans, own) {
                Some(views) => Arc::new(views),
                None => Arc::new(StringViewArray::from_iter(
                    spans.iter().map(|&span| self.string(span, own)),
                )),
            },
            // Text that is not Base64 stands for its own bytes.
            T::Binary => Arc::new(BinaryViewArray::from_iter(spans.iter().map(|&span| {
                let text = self.plain(span)?;
                Some(BASE64_STANDARD.decode(&text).unwrap_or_else(|_| text.into_owned()))
            }))),
        }
    }

    /// `parse` sets its flag if the value lost something. An empty field is plainly NULL.
    #[inline]
    fn value<V>(
        &mut self,
        span: Span,
        own: ScalarType,
        parse: impl Fn(&[u8], &mut bool) -> Option<V>,
    ) -> Option<V> {
        let (text, mut is_cut) = (self.field(span).filter(|text| !text.is_empty())?, false);
        let value = parse(text, &mut is_cut);
        if value.is_none() || is_cut {
            self.anomalies.push((
                value.as_ref().map_or(Anomaly::Unparsed, |_| Anomaly::Cut),
                span,
                own,
            ));
        }
        value
    }

    fn parsed<T: ArrowPrimitiveType>(
        &mut self,
        spans: &[Span],
        own: ScalarType,
        parse: impl Fn(&[u8], &mut bool) -> Option<T::Native>,
    ) -> ArrayRef {
        let mut nulls = NullBufferBuilder::new(spans.len());
        let values = spans.iter().map(|&span| {
            let value = self.value(span, own, &parse);
            nulls.append(value.is_some());
            value.unwrap_or_default()
        });
        let values: Vec<_> = values.collect();
        Arc::new(
            PrimitiveArray::<T>::new(values.into(), nulls.finish()).with_data_type(own.arrow()),
        )
    }

    fn integers<T>(&mut self, spans: &[Span], own: ScalarType) -> ArrayRef
    where
        T: ArrowPrimitiveType<Native: TryFrom<i64>>,
    {
        self.parsed::<T>(spans, own, |text, is_cut| {
            let value = values::integer(text).or_else(|| {
                let whole;
                (whole, *is_cut) = values::whole_part(text)?;
                Some(whole)
            });
            value?.try_into().ok()
        })
    }

    /// Strings that point into the block. `None` if any needs more than that.
    fn views(&self, spans: &[Span], own: ScalarType) -> Option<StringViewArray> {
        let longest = match own {
            _ if self.escape.is_some() => return None,
            ScalarType::Char(_) => return None,
            ScalarType::Varchar(length) => length.into(),
            _ => usize::MAX,
        };
        let (mut nulls, mut fits) = (NullBufferBuilder::new(spans.len()), true);
        let views = spans.iter().map(|&span| {
            let field = self.field(span);
            nulls.append(field.is_some());
            fits &= field.is_none_or(|text| text.len() <= longest);
            field.map_or(0, |text| make_view(text, 0, span.start))
        });
        let views: Vec<_> = views.collect();
        let buffers = vec![self.block.bytes.clone()];
        fits.then(|| StringViewArray::try_new(views.into(), buffers, nulls.finish()).ok())?
    }

    fn plain(&self, span: Span) -> Option<Cow<'a, [u8]>> {
        let text = self.field(span)?;
        Some(match self.escape.filter(|escape| text.contains(escape)) {
            Some(escape) => unescape(text, escape).into(),
            None => text.into(),
        })
    }

    fn string(&mut self, span: Span, own: ScalarType) -> Option<String> {
        let Ok(mut text) = String::from_utf8(self.plain(span)?.into_owned()) else {
            self.anomalies.push((Anomaly::Unparsed, span, own));
            return None;
        };
        let (longest, padding): (usize, &[char]) = match own {
            ScalarType::Char(length) => (length.into(), &[' ']),
            ScalarType::Varchar(length) => (length.into(), &[]),
            _ => return Some(text),
        };
        if let Some((end, _)) = text.trim_end_matches(padding).char_indices().nth(longest) {
            self.anomalies.push((Anomaly::Cut, span, own));
            text.truncate(end);
        }
        text.truncate(text.trim_end_matches(padding).len());
        Some(text)
    }
}
