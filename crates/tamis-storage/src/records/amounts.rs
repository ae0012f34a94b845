//! Amounts as statements write them, and what a whole column says about those that could be read in two ways.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use tamis_model::ScalarType;

use super::FileOptions;

/// Each comes before any that it holds.
const SIGNS: [&str; 18] = [
    "US$", "HK$", "NT$", "R$", "A$", "C$", "S$", "$", "€", "£", "¥", "￥", "₹", "₩", "₽", "₺", "₱",
    "元",
];
/// These could begin an id, so they count only beside a space.
const CODES: [&str; 11] =
    ["USD", "EUR", "GBP", "CNY", "RMB", "JPY", "HKD", "CHF", "CAD", "AUD", "INR"];

/// The side of an account that an amount is marked as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Side {
    Credit,
    Debit,
}

/// An amount, apart from what surrounds it.
pub(super) struct Amount<'a> {
    /// Its digits and marks, with any minus or brackets.
    pub figure: Cow<'a, str>,
    pub currency: Option<&'static str>,
    side: Option<Side>,
    pub has_plus: bool,
}

impl<'a> Amount<'a> {
    /// Text that is no amount gives a figure that is no number.
    pub fn of(text: &'a str) -> Self {
        let mut amount = Self { figure: text.into(), currency: None, side: None, has_plus: false };
        if let [b'0'..=b'9'] | [b'0'..=b'9', .., b'0'..=b'9'] = text.as_bytes() {
            return amount;
        }
        let mut rest = text;
        if let Some((before, mark)) = text.split_at_checked(text.len().saturating_sub(2))
            && before.contains([' ', '.', ','])
            && !before.contains(['-', '−', '(', '+'])
        {
            let is = |known: &str| mark.eq_ignore_ascii_case(known);
            amount.side =
                is("CR").then_some(Side::Credit).or((is("DR") || is("DB")).then_some(Side::Debit));
            rest = amount.side.map_or(text, |_| before.trim_end());
        }
        // A minus or a bracket may stand outside the currency.
        let inner = rest.trim_start_matches(['-', '−', '+', '(']);
        let opening = &rest[..rest.len() - inner.len()];
        let (inner, closing) = inner.split_at(inner.trim_end_matches([')', '-']).len());
        let without = |sign: &'static str| {
            let is_apart =
                |gap: Option<char>| SIGNS.contains(&sign) || gap.is_some_and(char::is_whitespace);
            let after = inner.strip_prefix(sign).filter(|after| is_apart(after.chars().next()));
            let before =
                || inner.strip_suffix(sign).filter(|before| is_apart(before.chars().next_back()));
            Some((sign, after.or_else(before)?.trim()))
        };
        amount.figure = match SIGNS.into_iter().chain(CODES).find_map(without) {
            Some((sign, figure)) => {
                amount.currency = Some(if sign == "￥" { "¥" } else { sign });
                format!("{opening}{figure}{closing}").into()
            }
            None => rest.into(),
        };
        if let [b'+', b'0'..=b'9' | b'.' | b',', ..] = amount.figure.as_bytes() {
            (amount.figure, amount.has_plus) = (amount.figure[1..].to_string().into(), true);
        }
        amount
    }

    /// `value` is its figure's. A debit is taken to be negative.
    pub fn signed(&self, value: f64) -> f64 {
        if self.side == Some(Side::Debit) { -value } else { value }
    }

    pub fn is_marked(&self) -> bool {
        self.currency.is_some() || self.side.is_some()
    }

    /// Whether it is like `1.250`, whose point may stand between thousands.
    fn may_be_thousands(&self) -> bool {
        let digits = self.figure.trim_matches(['-', '−', '(', ')']).as_bytes();
        matches!(digits, [b'1'..=b'9', rest @ .., b'.', _, _, _] if rest.len() < 3)
    }
}

/// One of [`SIGNS`] or [`CODES`].
type Currency = &'static str;

fn known_currency<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<Currency>, D::Error> {
    let known = |text: String| {
        SIGNS
            .into_iter()
            .chain(CODES)
            .find(|known| *known == text)
            .ok_or_else(|| serde::de::Error::custom("an unknown currency"))
    };
    Option::deserialize(from)?.map(known).transpose()
}

/// What has been seen of one column's amounts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct AmountProfile {
    /// That of the first amount which has one.
    #[serde(deserialize_with = "known_currency")]
    pub currency: Option<Currency>,
    pub has_other_currency: bool,
    /// Whether an amount that is not zero names none.
    has_bare_amount: bool,
    has_debit: bool,
    has_credit: bool,
    /// Whether an amount above zero has neither side nor sign, and whether one has a minus.
    has_unmarked: bool,
    has_minus: bool,
    /// Whether some point can only be a decimal point.
    has_decimal_point: bool,
    has_whole_number: bool,
    /// Whether one is like `1.250`, with a zero at the end. A writer that drops the decimals of a whole number would
    /// have dropped that too.
    has_round_thousands: bool,
}

impl AmountProfile {
    /// `number` is what the amount's figure reads as.
    pub fn add(&mut self, amount: &Amount, number: &str) {
        // Accounts may have a sign on the first and last amounts alone. Any other among bare ones marks an exception.
        match amount.currency {
            Some(currency) => {
                self.has_other_currency |=
                    self.currency.map_or(self.has_bare_amount, |first| first != currency);
                self.currency.get_or_insert(currency);
            }
            None if number.contains(|c| ('1'..='9').contains(&c)) => {
                self.has_bare_amount = true;
                self.has_other_currency |=
                    self.currency.is_some_and(|first| CODES.contains(&first));
            }
            None => {}
        }
        self.has_debit |= amount.side == Some(Side::Debit);
        self.has_credit |= amount.side == Some(Side::Credit);
        self.has_minus |= number.starts_with('-');
        self.has_unmarked = self.has_unmarked
            || (amount.side.is_none()
                && !amount.has_plus
                && number.contains(|c| ('1'..='9').contains(&c)));
        if amount.may_be_thousands() {
            self.has_round_thousands |= number.ends_with('0');
        } else if number.contains('.') {
            self.has_decimal_point = true;
        } else {
            self.has_whole_number = true;
        }
    }

    /// `number` with the sign of the amount's side, or why the amount cannot be read as `to`. `has_semicolons` says
    /// that the file is from where the comma is the decimal mark.
    pub fn settle<'a>(
        &self,
        (amount, number): (&Amount, Cow<'a, str>),
        to: ScalarType,
        has_semicolons: bool,
        options: &FileOptions,
    ) -> Result<Cow<'a, str>, String> {
        if let Some((own, first)) =
            amount.currency.zip(self.currency).filter(|(own, first)| own != first)
        {
            return Err(format!(
                "is in {own}, where an amount above it is in {first}; load the column as text"
            ));
        }
        if let Some(own) =
            amount.currency.filter(|_| self.has_other_currency && self.has_bare_amount)
        {
            return Err(format!(
                "is in {own}, where other amounts name no currency; load the column as text"
            ));
        }
        let has_fewer_decimals =
            to.arrow().is_integer() || matches!(to, ScalarType::Decimal(_, ..3));
        let is_doubtful = has_semicolons
            || has_fewer_decimals
            || (self.has_whole_number && self.has_round_thousands);
        if options.decimal_comma.is_none()
            && !self.has_decimal_point
            && is_doubtful
            && amount.may_be_thousands()
        {
            return Err("may have its point between thousands; if so, give (decimal_comma => true), and if it is the decimal point, (decimal_comma => false)".into());
        }
        let Some(side) = amount.side else {
            return Ok(number);
        };
        // A card's statement leaves its charges unmarked, and marks what is paid in.
        let is_clear =
            side == Side::Debit || self.has_debit || self.has_minus || !self.has_unmarked;
        let is_credit_positive = options.is_credit_positive.or(is_clear.then_some(true)).ok_or(
            "stands among amounts with no mark, so its sign is not clear; give (credit_sign => '-') or (credit_sign => '+')",
        )?;
        Ok(if (side == Side::Credit) == is_credit_positive {
            number
        } else {
            format!("-{number}").into()
        })
    }

    /// Whether it has only credits, and `other` only amounts with no mark, as two statements of one card may.
    pub fn has_credits_beside(&self, other: &Self) -> bool {
        let has_no_sign = |profile: &Self| !profile.has_debit && !profile.has_minus;
        self.has_credit && other.has_unmarked && has_no_sign(self) && has_no_sign(other)
    }

    /// For a file whose numbers have types, and so only one kind of point.
    pub fn trust_points(&mut self) {
        self.has_decimal_point = true;
    }
}
