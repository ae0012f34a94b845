//! What the first pass has learnt of a file.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use encoding_rs::UTF_8;
use serde::{Deserialize, Serialize};
use tamis_model::{Column, Result};
use tempfile::TempPath;

use super::bad_rows::BadRows;
use super::normalize::{DateOrder, Spelling};
use super::{FileOptions, ValueKind, guards};
use crate::{BATCH_ROWS, FileMeta};

const CHUNK_BYTES: u64 = 4 << 20;

/// How a file's bytes are divided into records.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum Framing {
    /// `is_spaced` says that a space follows every separator, as in `a, b`.
    Csv {
        separator: u8,
        is_spaced: bool,
    },
    Json {
        is_lines: bool,
    },
}

/// A CSV or JSON file after the first pass, when its columns and row boundaries are known.
#[derive(Debug, Serialize, Deserialize)]
pub struct RecordFile {
    pub(crate) meta: FileMeta,
    /// See [`super::plain_copy`].
    #[serde(skip)]
    pub(super) _copy: Option<TempPath>,
    /// What another machine can read in place of `meta`, if anything.
    #[serde(skip)]
    pub(crate) original: Option<FileMeta>,
    pub(super) options: FileOptions,
    pub(super) framing: Framing,
    /// The offset of each chunk of rows, and then the end of the last.
    pub(super) chunk_offsets: Vec<u64>,
    /// Where the foot starts, or else the file ends.
    pub(super) rows_end: u64,
    /// Where each row that the first pass found bad ends.
    pub(super) skipped: Vec<u64>,
    pub bad_rows: Arc<BadRows>,
    /// In lower case. A column with no name is called `_c0`, `_c1` and so on, by position.
    pub names: Vec<String>,
    pub kinds: Vec<ValueKind>,
    pub(super) spellings: Vec<Spelling>,
    /// If it is being loaded: each of the table's columns, and its position in the file.
    pub loading: Vec<(Column, Option<usize>)>,
    pub rows: u64,
    /// Where the file may not have been read as its writer meant.
    pub warnings: Vec<String>,
}

/// A name as columns are matched by it.
pub(super) fn folded(name: Cow<'_, str>) -> Cow<'_, str> {
    if name.contains(char::is_uppercase) || name.trim().len() < name.len() {
        name.trim().to_lowercase().into()
    } else {
        name
    }
}

impl RecordFile {
    pub fn shown(&self) -> &tamis_model::Uri {
        &self.meta.shown
    }

    /// Whether another machine can read it: not through a plain copy that is here, nor with a list of bad rows that is kept here.
    pub(crate) fn can_be_sent(&self) -> bool {
        self.original.is_some() && !self.bad_rows.are_listed()
    }

    /// The same, on a machine that knows it as `meta`.
    pub(crate) fn at(self, meta: FileMeta) -> Self {
        Self { bad_rows: BadRows::new(&meta, false).into(), meta, ..self }
    }

    /// An object may leave out a name, which a row of any other file cannot.
    pub fn is_json(&self) -> bool {
        matches!(self.framing, Framing::Json { .. })
    }

    /// Why a column of numbers or dates cannot be read together with a column of another file, if it cannot.
    pub fn disagreement(
        &self,
        position: usize,
        (other, other_position): (&Self, usize),
    ) -> Option<String> {
        let (ours, theirs) = (&self.spellings[position], &other.spellings[other_position]);
        let (here, there) = (self.shown(), other.shown());
        if let Some((first, second)) = ours
            .amounts
            .currency
            .zip(theirs.amounts.currency)
            .filter(|(first, second)| first != second)
        {
            Some(format!("is in {first} in {here} and in {second} in {there}; read them apart"))
        } else if ours.date_order.and(theirs.date_order) == DateOrder::Mixed {
            Some(format!(
                "has the day first in one of {here} and {there}, and the month first in the other; read them apart"
            ))
        } else if self.options.is_credit_positive.is_none()
            && (ours.amounts.has_credits_beside(&theirs.amounts)
                || theirs.amounts.has_credits_beside(&ours.amounts))
        {
            Some(format!(
                "has CR in one of {here} and {there}, and no mark in the other; give (credit_sign => '-') or (credit_sign => '+')"
            ))
        } else {
            None
        }
    }

    /// The same for two columns that disagree with the same others.
    pub fn spelling_key(&self, position: usize) -> impl PartialEq + use<> {
        let Spelling { date_order, amounts, .. } = &self.spellings[position];
        (*date_order, amounts.clone())
    }

    /// As [`Self::value`], once the columns are settled, and without any guard.
    pub(super) fn unguarded_value<'a>(
        &self,
        field: &'a str,
        position: usize,
        is_text: bool,
    ) -> Option<&'a str> {
        if self.options.keeps_guards {
            return self.value(field);
        }
        let is_guarded = !is_text || self.spellings[position].is_guarded;
        Some(guards::unguarded(self.value(field)?, is_guarded))
            .filter(|value| !self.means_null(value))
    }

    pub(super) fn means_null(&self, text: &str) -> bool {
        self.options.null_text.as_deref().unwrap_or_default() == text
    }

    /// A field's value, or `None` for NULL.
    pub(super) fn value<'a>(&self, field: &'a str) -> Option<&'a str> {
        let is_spaced = matches!(self.framing, Framing::Csv { is_spaced: true, .. });
        let field = if is_spaced { field.strip_prefix(' ').unwrap_or(field) } else { field };
        (!self.means_null(field)).then_some(field)
    }

    pub(super) fn count_row(&mut self, offset: u64) {
        let is_full = |first: &u64| offset - first > CHUNK_BYTES;
        if self.rows.is_multiple_of(BATCH_ROWS as u64)
            || self.chunk_offsets.last().is_some_and(is_full)
        {
            self.chunk_offsets.push(offset);
        }
        self.rows += 1;
    }

    pub(super) fn skip(&mut self, row: Range<u64>, why: String) -> Result<()> {
        self.skipped.push(row.end);
        self.bad_rows.add(row, why)
    }

    /// Refuses bytes that are not text in the file's encoding.
    pub(super) fn check_text(&self, bytes: &[u8]) -> Result<(), String> {
        let name = self.options.encoding.name();
        match str::from_utf8(bytes) {
            Ok(text)
                if self.options.encoding == UTF_8
                    || !text.contains(char::REPLACEMENT_CHARACTER) =>
            {
                Ok(())
            }
            _ => Err(format!(
                "this is not {name} text; give its encoding, as in (encoding => 'GBK'), or save the file as UTF-8"
            )),
        }
    }
}
