//! Chooses a column's type from its text, and only one that loses nothing.

use std::borrow::Cow;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use tamis_model::{ScalarType, json};

use super::amounts::Amount;
use super::normalize::{self, DateOrder, Spelling, Time};
use super::{FileOptions, Purpose, guards};

/// The narrowest kind that fits all of a column's values so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ValueKind {
    #[default]
    Unknown,
    Boolean,
    Number {
        whole: u8,
        scale: u8,
        fits_bigint: bool,
    },
    /// A number with a signed exponent, such as `1.5e-7`.
    Scientific,
    Date,
    Timestamp,
    Text,
}

/// A value, cut short, and the offsets of its row.
type Example = (Range<u64>, String);

/// What has been seen of one column.
#[derive(Default)]
pub(super) struct ColumnProfile {
    /// The kind and count of the values that are not text.
    typed: (ValueKind, u64),
    texts: u64,
    first_text: Option<Example>,
    /// The same, of the values that are in the date pattern, if one was given.
    patterned: (ValueKind, u64),
    pub spelling: Spelling,
    /// Whether any value has a guard, and whether any has none.
    guards_seen: (bool, bool),
    /// Of its numbers, and how many of those are not zero.
    pub sum: (f64, u64),
    /// The first date that would be another with its day and month swapped.
    first_two_way: Option<Example>,
    first_with_lost_digits: Option<Example>,
}

impl ColumnProfile {
    pub fn add(&mut self, text: &str, row: &Range<u64>, options: &FileOptions) {
        let inside = guards::inside(text).filter(|_| !options.keeps_guards);
        let text = inside.unwrap_or(text).trim();
        self.guards_seen.0 |= inside.is_some();
        self.guards_seen.1 |= inside.is_none() && !text.is_empty();
        self.spelling.is_guarded = self.guards_seen == (true, false);
        // After this much text the column is text, and its other values need no test.
        if text.is_empty() || self.texts > self.typed.1 + 1000 {
            return;
        }
        let amount = Amount::of(text);
        let number = self.add_amount(&amount, options);
        // With no fraction and no option, digits in groups are as likely a telephone number. So are many after a plus.
        let is_amount = amount.is_marked() || text.contains('.') || options.decimal_comma.is_some();
        let is_phone = amount.has_plus && text.len() > 7 && !text.contains(['.', ',']);
        let number =
            number.filter(|normalized| (is_amount || *normalized == amount.figure) && !is_phone);
        let kind = number.as_deref().map_or(ValueKind::Text, ValueKind::of);
        if kind == ValueKind::Scientific
            && number.is_some_and(|number| normalize::has_lost_digits(&number))
        {
            self.first_with_lost_digits.get_or_insert_with(|| example(text, row));
        }
        self.add_as(kind, text, row, options);
    }

    /// Gives the amount's number, or any other text that has no marks in it.
    fn add_amount<'a>(
        &mut self,
        amount: &'a Amount,
        options: &FileOptions,
    ) -> Option<Cow<'a, str>> {
        let number = normalize::number(&amount.figure, options.decimal_comma)?;
        match number.parse::<f64>() {
            Ok(value) if value.is_finite() => {
                self.spelling.amounts.add(amount, &number);
                self.sum =
                    (self.sum.0 + amount.signed(value), self.sum.1 + u64::from(value != 0.0));
            }
            _ if amount.is_marked() => return None,
            _ => {}
        }
        Some(number)
    }

    /// A string stays text, unless it is a date.
    pub fn add_json(&mut self, value: &str, row: &Range<u64>, options: &FileOptions) {
        let kind = match ValueKind::of(value) {
            _ if value.starts_with(['"', '[', '{']) => ValueKind::Text,
            ValueKind::Text if value.contains(['e', 'E']) => ValueKind::Scientific,
            other => other,
        };
        if let Some(text) = json::plain(value).filter(|_| self.texts <= self.typed.1 + 1000) {
            if value.starts_with('"') {
                self.add_amount(&Amount::of(text.trim()), options);
            } else {
                self.spelling.amounts.trust_points();
            }
            self.add_as(kind, &text, row, options);
        }
    }

    fn add_as(&mut self, mut kind: ValueKind, text: &str, row: &Range<u64>, options: &FileOptions) {
        let as_time = || if text.contains(':') { ValueKind::Timestamp } else { ValueKind::Date };
        if let Some(time) = normalize::in_pattern(text, options) {
            let time_kind = if time.time() == chrono::NaiveTime::MIN {
                as_time()
            } else {
                ValueKind::Timestamp
            };
            self.patterned = (self.patterned.0.merge(time_kind), self.patterned.1 + 1);
        }
        // `2024-08-18 09` is a time if a table says so, but may as well be a label.
        let is_date_and_number = |time: &Time| {
            let is_past_midnight =
                matches!(time, Time::Plain(time) if time.time() != chrono::NaiveTime::MIN);
            is_past_midnight && options.date_pattern.is_none() && !text.contains(':')
        };
        if kind == ValueKind::Text
            && let Some(time) = normalize::time(text, options)
            && !is_date_and_number(&time)
        {
            kind = as_time();
            match time {
                Time::Either(_, None) => {
                    self.spelling.date_order = self.spelling.date_order.and(DateOrder::DayFirst)
                }
                Time::Either(None, _) => {
                    self.spelling.date_order = self.spelling.date_order.and(DateOrder::MonthFirst)
                }
                Time::Either(day, month) if day != month => {
                    self.first_two_way.get_or_insert_with(|| example(text, row));
                }
                _ => {}
            }
        }
        if kind == ValueKind::Text {
            self.texts += 1;
            self.first_text.get_or_insert_with(|| example(text, row));
        } else {
            self.typed = (self.typed.0.merge(kind), self.typed.1 + 1);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.kind() == ValueKind::Unknown
    }

    fn has_unclear_dates(&self) -> bool {
        self.spelling.date_order == DateOrder::Mixed
            || (self.spelling.date_order == DateOrder::Unknown && self.first_two_way.is_some())
    }

    pub fn kind(&self) -> ValueKind {
        if self.patterned.1 == self.typed.1 + self.texts {
            self.patterned.0
        } else if self.texts > 0
            || self.has_unclear_dates()
            || self.spelling.amounts.has_other_currency
        {
            ValueKind::Text
        } else {
            self.typed.0
        }
    }

    /// What the user should hear of it. A load has types of its own, and fails where they do not fit.
    pub fn anomalies(&self, purpose: Purpose, line: impl Fn(&Range<u64>) -> u64) -> Vec<String> {
        let position = |(row, text): &Example| format!("'{text}' on line {}", line(row));
        let mut anomalies = Vec::from_iter(self.first_with_lost_digits.as_ref().map(|example| {
            format!("has {}, which is what a spreadsheet leaves of a long id", position(example))
        }));
        if purpose == Purpose::Load || self.kind() != ValueKind::Text {
            return anomalies;
        }
        let (example, remedy) = match &self.first_text {
            Some(example @ (_, text)) if text.contains(',') && text.bytes().all(|byte| b"0123456789,.-".contains(&byte)) => {
                (Some(example), "if that is a number, give (decimal_comma => true) or (decimal_comma => false)".into())
            }
            Some(example @ (_, text)) if self.typed.1 >= self.texts && !text.bytes().all(|byte| byte.is_ascii_digit()) => {
                (Some(example), format!("if that means NULL, give (null_text => '{text}')"))
            }
            Some(example @ (_, text)) if text.strip_suffix('%').is_some_and(|rest| rest.trim().parse::<f64>().is_ok()) => {
                (Some(example), "to compute with it, take its sign off with replace()".into())
            }
            None if self.spelling.amounts.has_other_currency => {
                anomalies.push("is read as text, because it has several currencies".into());
                (None, String::new())
            }
            None if self.has_unclear_dates() => (
                self.first_two_way.as_ref(),
                "say whether its day or its month is first, with (date_pattern => 'dd/MM/yyyy') or the like".into(),
            ),
            _ => (None, String::new()),
        };
        anomalies.extend(
            example.map(|example| {
                format!("is read as text, because of {}; {remedy}", position(example))
            }),
        );
        anomalies
    }
}

fn example(text: &str, row: &Range<u64>) -> Example {
    (row.clone(), text.chars().take(40).collect())
}

impl ValueKind {
    /// Dates are not looked for.
    pub(super) fn of(text: &str) -> Self {
        let digits = |part: &str| !part.is_empty() && part.bytes().all(|b| b.is_ascii_digit());
        let unsigned = text.strip_prefix('-').unwrap_or(text);
        let (whole, fraction) = unsigned.split_once('.').unzip();
        let whole = whole.unwrap_or(unsigned);
        if (digits(whole) || (whole.is_empty() && fraction.is_some()))
            && fraction.is_none_or(digits)
        {
            let scale = fraction.map_or(0, str::len);
            // A leading zero marks a code, such as a postcode, which a number would spoil.
            if (whole.len() > 1 && whole.starts_with('0')) || whole.len() + scale > 38 {
                return Self::Text;
            }
            return Self::Number {
                whole: whole.len() as u8,
                scale: scale as u8,
                fits_bigint: scale == 0 && (whole.len() < 19 || text.parse::<i64>().is_ok()),
            };
        }
        if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") {
            return Self::Boolean;
        }
        // Without a sign or a point, `12e45` is more likely an id in hexadecimal.
        let is_scientific = text.contains(['e', 'E']) && unsigned.contains(['.', '+', '-']);
        if is_scientific && text.parse::<f64>().is_ok_and(f64::is_finite) {
            Self::Scientific
        } else {
            Self::Text
        }
    }

    pub fn merge(self, other: Self) -> Self {
        use ValueKind::*;
        match (self, other) {
            _ if self == other => self,
            (Unknown, kind) | (kind, Unknown) => kind,
            (
                Number { whole, scale, fits_bigint },
                Number { whole: w, scale: s, fits_bigint: f },
            ) => Number { whole: whole.max(w), scale: scale.max(s), fits_bigint: fits_bigint && f },
            // A DOUBLE keeps 15 digits, so longer ids stay text.
            (Number { whole: ..=15, .. }, Scientific)
            | (Scientific, Number { whole: ..=15, .. }) => Scientific,
            (Date, Timestamp) | (Timestamp, Date) => Timestamp,
            _ => Text,
        }
    }

    pub fn column_type(self) -> ScalarType {
        match self {
            Self::Boolean => ScalarType::Boolean,
            Self::Number { fits_bigint: true, .. } => ScalarType::BigInt,
            // Room to grow, so that a table made from one day's file takes the next day's.
            Self::Number { whole, scale, .. } if whole + scale <= 14 => {
                ScalarType::Decimal(18, scale)
            }
            Self::Number { whole, scale, .. } if whole + scale <= 38 => {
                ScalarType::Decimal(38, scale)
            }
            Self::Scientific => ScalarType::Double,
            Self::Date => ScalarType::Date,
            Self::Timestamp => ScalarType::Timestamp,
            Self::Unknown | Self::Number { .. } | Self::Text => ScalarType::String,
        }
    }
}
