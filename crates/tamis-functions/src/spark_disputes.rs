//! The values that Spark converts otherwise than Hive and Tamis do.

use std::sync::LazyLock;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;
use regex::Regex;
use serde::{Deserialize, Serialize};
use tamis_model::text::to_text;
use tamis_model::{Result, ScalarType, convert};

/// What a value is about to become.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum SparkUse {
    Cast(ScalarType),
    /// Text, beside numbers of so many whole digits and decimals. Spark casts it to their integer type, or else to DOUBLE.
    ComparedWithNumber(u8, u8),
    /// Text, beside a date.
    ComparedWithDate,
    /// Text, in an IN with integers. Spark compares them as text.
    AmongIntegers,
    /// Spark ignores the zone that text names, and we show its instant in the session's.
    CastToDateOutsideUtc,
    /// Spark spells a number with a point as Java does a DOUBLE, and we as the JSON did.
    TakenFromJson,
}

macro_rules! pattern {
    ($text:literal) => {
        LazyLock::new(|| Regex::new($text))
    };
}

/// A pattern that is compiled when it is first needed.
type Pattern = LazyLock<Result<Regex, regex::Error>>;

static WITH_EXPONENT: Pattern = pattern!(r"^\s*[+-]?[0-9.]+[eE][+-]?[0-9]+\s*$");
static WITH_TYPE_LETTER: Pattern = pattern!(r"^\s*[+-]?[0-9.]+([eE][+-]?[0-9]+)?[dDfF]\s*$");
/// A year, a month, a time of day, or a date with slashes.
static PARTIAL_TIME: Pattern =
    pattern!(r"^\s*([+-]?[0-9]{4,7}(-[0-9]{1,2})?\s*$|T?[0-9]{1,2}:|[0-9]+/[0-9]+/)");
static WITH_OFFSET: Pattern = pattern!(r":[0-9.]+\s*[+-]");
static WITH_ZONE: Pattern = pattern!(r":[0-9.]+\s*[+A-Za-z-]");
/// With a last 0, an exponent or too many digits, or of a size that Java gives an exponent.
static RESPELT_NUMBER: Pattern = pattern!(
    r"(^|[:,\[])-?([0-9]+\.([0-9]+0|[0-9]{9,})|[0-9]{8,}\.[0-9]+|0\.000[0-9]+|[0-9.]+[eE][+-]?[0-9]+)($|[,\]}])"
);
static PLAIN_DATE: Pattern = pattern!(r"^[0-9]{4}-[0-9]{2}-[0-9]{2}$");
/// No two of these are the same DOUBLE.
static SHORT_DECIMAL: Pattern = pattern!(r"^-?([0-9]{1,15}|[0-9.]{3,16})$");

fn matches(pattern: &Pattern, text: &str) -> bool {
    pattern.as_ref().is_ok_and(|pattern| pattern.is_match(text))
}

pub(crate) fn is_plain_date(text: &str) -> bool {
    matches(&PLAIN_DATE, text)
}

/// Whether it is an integer that a type of so many digits holds.
fn is_integer(text: &str, digits: u8) -> bool {
    let bits = match digits {
        ..=3 => 8,
        4..=5 => 16,
        6..=10 => 32,
        _ => 64,
    };
    text.parse::<i64>().is_ok_and(|number| matches!(number >> (bits - 1), 0 | -1))
}

fn is_disputed(text: &str, purpose: SparkUse) -> bool {
    match purpose {
        SparkUse::Cast(to) if to.arrow().is_integer() => matches(&WITH_EXPONENT, text),
        SparkUse::Cast(to) if to.arrow().is_floating() => matches(&WITH_TYPE_LETTER, text),
        SparkUse::Cast(ScalarType::Date) => {
            matches(&PARTIAL_TIME, text) || matches(&WITH_OFFSET, text)
        }
        SparkUse::Cast(to) => to.arrow().is_temporal() && matches(&PARTIAL_TIME, text),
        SparkUse::ComparedWithNumber(whole, 0) => !is_integer(text, whole),
        SparkUse::AmongIntegers => {
            !text.parse::<i64>().is_ok_and(|number| number.to_string() == text)
        }
        SparkUse::TakenFromJson => matches(&RESPELT_NUMBER, text),
        SparkUse::CastToDateOutsideUtc => matches(&PARTIAL_TIME, text) || matches(&WITH_ZONE, text),
        SparkUse::ComparedWithNumber(..) => !matches(&SHORT_DECIMAL, text),
        SparkUse::ComparedWithDate => !is_plain_date(text),
    }
}

/// The first of `values` that may come out otherwise in Spark.
pub(crate) fn first_disputed(values: &ArrayRef, purpose: SparkUse) -> Result<Option<String>> {
    let from = values.data_type();
    let position = match purpose {
        _ if from.is_string() => {
            let texts = convert::cast(values, ScalarType::String)?;
            texts
                .as_string_view()
                .iter()
                .position(|text| text.is_some_and(|text| is_disputed(text, purpose)))
        }
        // Spark wraps around, where Hive gives NULL.
        SparkUse::Cast(to)
            if to.arrow().is_integer()
                && (from.is_numeric() || matches!(from, DataType::Timestamp(..))) =>
        {
            let integers = convert::cast(values, to)?;
            (0..values.len()).find(|&row| values.is_valid(row) && integers.is_null(row))
        }
        // Spark makes it a DOUBLE first, which has other digits.
        SparkUse::Cast(ScalarType::Decimal(..)) if *from == DataType::Float32 => {
            (0..values.len()).find(|&row| values.is_valid(row))
        }
        _ => None,
    };
    position.map(|row| Ok(to_text(&values.slice(row, 1))?.value(0).into())).transpose()
}
