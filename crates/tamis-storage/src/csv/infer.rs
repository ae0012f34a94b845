//! Chooses a column's type from its text, and only one that loses nothing.

use tamis_model::ScalarType;
use tamis_model::convert::parse_time;

/// What all of a column's values, so far, could be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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

/// What has been seen of one column.
#[derive(Default)]
pub(super) struct Observed {
    /// The kind and count of the values that are not text.
    typed: (ValueKind, u64),
    texts: u64,
    /// The first text, cut short, and its line.
    first_text: Option<(u64, String)>,
}

impl Observed {
    pub fn add(&mut self, text: &str, line: u64) {
        // So much text settles it, and the rest need not be looked at.
        if self.texts > self.typed.1 + 1000 {
            return;
        }
        match ValueKind::of(text.trim()) {
            ValueKind::Text => {
                self.texts += 1;
                self.first_text.get_or_insert_with(|| (line, text.chars().take(40).collect()));
            }
            kind => self.typed = (self.typed.0.merge(kind), self.typed.1 + 1),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.kind() == ValueKind::Unknown
    }

    pub fn kind(&self) -> ValueKind {
        if self.texts > 0 { ValueKind::Text } else { self.typed.0 }
    }

    /// The value that makes this a column of text, if it was probably meant to hold numbers or
    /// dates: most of its values are such, or this one is a number with commas in it.
    pub fn spoiler(&self) -> Option<&(u64, String)> {
        self.first_text.as_ref().filter(|(_, text)| {
            let is_code = text.bytes().all(|byte| byte.is_ascii_digit());
            let has_commas =
                text.contains(',') && text.bytes().all(|byte| b"0123456789,.-".contains(&byte));
            has_commas || (self.typed.1 >= self.texts && !is_code)
        })
    }
}

impl ValueKind {
    fn of(text: &str) -> Self {
        let digits = |part: &str| !part.is_empty() && part.bytes().all(|b| b.is_ascii_digit());
        let unsigned = text.strip_prefix('-').unwrap_or(text);
        let (whole, fraction) = unsigned.split_once('.').unzip();
        let whole = whole.unwrap_or(unsigned);
        if digits(whole) && fraction.is_none_or(digits) {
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
            return Self::Scientific;
        }
        match parse_time(text) {
            Some(_) if text.contains(':') => Self::Timestamp,
            Some(_) => Self::Date,
            None => Self::Text,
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
