//! Numbers and dates as people write them, reworded as Tamis does.
//!
//! A spelling is taken only if it can mean one thing. `1,234.50` can; `1,234` cannot. Whether
//! `01/02/2024` can is for its column to say, since one `25/02/2024` there settles it.

use std::borrow::Cow;
use std::sync::LazyLock;

use chrono::{Datelike, NaiveDate, NaiveDateTime, TimeDelta};
use serde::{Deserialize, Serialize};
use tamis_model::convert::{has_more_decimals, parse_time, parse_time_in};
use tamis_model::zone::{self, Tz};
use tamis_model::{ScalarType, TimePattern};

use super::FileOptions;
use super::amounts::{Amount, AmountProfile};

/// Which number comes first in a column's dates that end with their year.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum DateOrder {
    #[default]
    Unknown,
    DayFirst,
    MonthFirst,
    /// Some can only be read one way, and some only the other.
    Mixed,
}

impl DateOrder {
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Unknown, known) | (known, Self::Unknown) => known,
            _ if self == other => self,
            _ => Self::Mixed,
        }
    }
}

/// What all of a column's values say of how each is to be read.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Spelling {
    pub date_order: DateOrder,
    pub amounts: AmountProfile,
    /// Whether every value has a guard.
    pub is_guarded: bool,
    /// Whether the file's fields are separated by semicolons.
    pub has_semicolons: bool,
}

/// A time that was read from text, which may leave the order of day and month open.
pub(super) enum Time {
    Plain(NaiveDateTime),
    /// As read with the day first, and with the month first. At least one is a date.
    Either(Option<NaiveDateTime>, Option<NaiveDateTime>),
}

fn patterns(all: &[&str]) -> Vec<TimePattern> {
    all.iter().filter_map(|pattern| TimePattern::java(pattern).ok()).collect()
}

static PLAIN: LazyLock<Vec<TimePattern>> = LazyLock::new(|| {
    patterns(&[
        "yyyy-M-d",
        "yyyy/M/d",
        "yyyy.M.d",
        "yyyy年M月d日",
        "d-MMM-yyyy",
        "d MMM yyyy",
        "d/MMM/yyyy",
        "MMM d, yyyy",
        "MMM d yyyy",
    ])
});
static DAY_FIRST: LazyLock<Vec<TimePattern>> =
    LazyLock::new(|| patterns(&["d/M/yyyy", "d.M.yyyy", "d-M-yyyy"]));
static MONTH_FIRST: LazyLock<Vec<TimePattern>> =
    LazyLock::new(|| patterns(&["M/d/yyyy", "M.d.yyyy", "M-d-yyyy"]));
static COMPACT: LazyLock<Vec<TimePattern>> =
    LazyLock::new(|| patterns(&["yyyyMMddHHmmss", "yyyyMMdd"]));
static CLOCKS: LazyLock<Vec<TimePattern>> =
    LazyLock::new(|| patterns(&["H:mm:ss", "H:mm", "H:mm:ss.S", "h:mm:ss a", "h:mm a"]));

/// A date in one of the patterns, perhaps with a time of day after it.
fn read(patterns: &[TimePattern], text: &str, zone: Tz) -> Option<NaiveDateTime> {
    patterns.iter().find_map(|pattern| {
        let parsed = pattern.read(text)?;
        if parsed.rest.is_empty() {
            let Some(offset) = parsed.offset else {
                return Some(parsed.time);
            };
            return zone::local(
                zone,
                parsed.time.checked_sub_signed(TimeDelta::seconds(offset.into()))?,
            );
        }
        let rest = parsed.rest.strip_prefix([' ', 'T', ','])?.trim_start();
        let clock = CLOCKS
            .iter()
            .find_map(|clock| clock.read(rest).filter(|parsed| parsed.rest.is_empty()))?;
        (parsed.time.time() == chrono::NaiveTime::MIN)
            .then(|| parsed.time.date().and_time(clock.time.time()))
    })
}

pub(super) fn in_pattern(text: &str, options: &FileOptions) -> Option<NaiveDateTime> {
    read(options.date_pattern.as_slice(), text, options.zone)
}

pub(super) fn time(text: &str, options: &FileOptions) -> Option<Time> {
    if let Some(pattern) = &options.date_pattern {
        // `2024-13-01` must not be taken the usual way when the pattern says `yyyy-dd-MM`.
        let probe = NaiveDate::from_ymd_opt(2001, 2, 3)?.into();
        let clashes = || parse_time(&pattern.write(probe, 0)).is_some_and(|time| time.month() != 2);
        let usual = || {
            parse_time_in(text, options.zone).filter(|_| !pattern.starts_with_year() || !clashes())
        };
        return in_pattern(text, options).or_else(usual).map(Time::Plain);
    }
    if !(8..40).contains(&text.len()) || text.bytes().filter(u8::is_ascii_digit).count() < 5 {
        return None;
    }
    parse_time_in(text, options.zone)
        .or_else(|| read(&PLAIN, text, options.zone))
        .map(Time::Plain)
        .or_else(|| {
            let both =
                (read(&DAY_FIRST, text, options.zone), read(&MONTH_FIRST, text, options.zone));
            (both != (None, None)).then_some(Time::Either(both.0, both.1))
        })
}

/// The number with a point and no marks between thousands. `None` if its marks do not fit.
pub(super) fn number(text: &str, decimal_comma: Option<bool>) -> Option<Cow<'_, str>> {
    let (point, other) = if decimal_comma == Some(true) { (',', '.') } else { ('.', ',') };
    let is_mark = |c: char| c == other || " '\u{a0}\u{202f}".contains(c);
    if !text.contains(|c| is_mark(c) || matches!(c, ',' | '−' | '(')) && !text.ends_with('-') {
        return Some(text.into());
    }
    // Statements also write a debit as `(7.25)` or `7.25-`.
    let bracketed = text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
    let negative = text.strip_prefix(['-', '−']).or(bracketed).or(text.strip_suffix('-'));
    let (sign, unsigned) = negative.map_or(("", text), |rest| ("-", rest));
    let (whole, fraction) =
        unsigned.split_once(point).map_or((unsigned, None), |(a, b)| (a, Some(b)));
    let groups: Vec<_> = whole.split(is_mark).collect();
    let is_grouped = (1..=3).contains(&groups[0].len())
        && !groups[0].starts_with('0')
        && groups[1..].iter().all(|group| group.len() == 3);
    let is_certain =
        decimal_comma.is_some() || fraction.is_some() || groups.len() > 2 || !whole.contains(',');
    (groups.len() == 1 || (is_grouped && is_certain)).then(|| {
        format!(
            "{sign}{}{}",
            groups.concat(),
            fraction.map(|digits| format!(".{digits}")).unwrap_or_default()
        )
        .into()
    })
}

/// Whether it is like `2.02408E+18`, which is what a spreadsheet leaves of a long id.
pub(super) fn has_lost_digits(text: &str) -> bool {
    text.split_once(['e', 'E']).is_some_and(|(mantissa, exponent)| {
        let is_number = mantissa.parse::<f64>().is_ok();
        let fraction = mantissa.split_once('.').map_or(0, |(_, digits)| digits.len());
        is_number
            && exponent.parse::<usize>().is_ok_and(|exponent| exponent > fraction && exponent >= 11)
    })
}

/// Refuses a number that its column would round, unless the options allow that.
pub(super) fn check_decimals(
    number: &str,
    to: ScalarType,
    options: &FileOptions,
) -> Result<(), String> {
    let ScalarType::Decimal(_, scale) = to else {
        return Ok(());
    };
    // Most have no more characters after their point than the scale.
    let may_have_more = number.contains(['e', 'E'])
        || number.split_once('.').is_some_and(|(_, fraction)| fraction.len() > scale.into());
    if may_have_more && !options.rounds && has_more_decimals(number, scale) {
        return Err(format!(
            "'{number}' has more decimals than {to}; widen the column, or give (round => true)"
        ));
    }
    Ok(())
}

/// A value's text as a conversion to `to` reads it, or what is wrong with it. `None` is NULL.
pub(super) fn plain<'a>(
    text: &'a str,
    to: ScalarType,
    spelling: &Spelling,
    options: &FileOptions,
) -> Result<Option<Cow<'a, str>>, String> {
    let text = text.trim();
    let data_type = to.arrow();
    if text.is_empty() {
        Ok(None)
    } else if data_type.is_temporal() {
        if options.date_pattern.is_none() && parse_time(text).is_some() {
            return Ok(Some(text.into()));
        }
        let compact = || {
            read(&COMPACT, text, options.zone).filter(|time| {
                options.date_pattern.is_none() && (1900..2200).contains(&time.year())
            })
        };
        let found = match (time(text, options), spelling.date_order) {
            (Some(Time::Plain(time)), _)
            | (Some(Time::Either(Some(time), _)), DateOrder::DayFirst)
            | (Some(Time::Either(_, Some(time))), DateOrder::MonthFirst) => Some(time),
            (Some(Time::Either(day, month)), DateOrder::Unknown) if day == month => day,
            (Some(Time::Either(..)), _) => {
                return Err(format!(
                    "'{text}' may have its day or its month first; say which with (date_pattern => 'dd/MM/yyyy') or the like"
                ));
            }
            (None, _) => compact(),
        };
        let found = found.ok_or_else(|| format!("'{text}' is not a {to}; correct it, or give its spelling with (date_pattern => '...')"))?;
        Ok(Some(found.to_string().into()))
    } else if data_type.is_numeric() {
        let amount = Amount::of(text);
        let number = number(&amount.figure, options.decimal_comma).ok_or_else(|| match options.decimal_comma {
            None if text.contains(',') => format!("'{text}' is not a {to} as it stands; if its comma is the decimal mark, give (decimal_comma => true), and if it is between thousands, (decimal_comma => false)"),
            Some(true) => format!("'{text}' is not a {to} with a decimal comma"),
            _ => format!("'{text}' is not a {to}"),
        })?;
        if !data_type.is_floating() && has_lost_digits(&number) {
            Err(format!(
                "'{text}' has lost digits, as a long id does in a spreadsheet; save the column as text"
            ))
        } else {
            let number =
                spelling.amounts.settle((&amount, number), to, spelling.has_semicolons, options);
            let number = number.map_err(|why| format!("'{text}' {why}"))?;
            check_decimals(&number, to, options)?;
            Ok(Some(if number == text { text.into() } else { number.into_owned().into() }))
        }
    } else {
        Ok(Some(text.into()))
    }
}
