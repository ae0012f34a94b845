//! Numbers read from text digit by digit, so that none passes through a DOUBLE.

/// What lay beyond the digits that were kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Remainder {
    Nothing,
    BelowHalf,
    HalfOrMore,
}

/// A number cut to a fixed count of fraction digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ScaledNumber {
    pub negative: bool,
    /// The kept digits as an integer. `u128::MAX` stands for anything too large.
    pub digits: u128,
    pub rest: Remainder,
}

impl ScaledNumber {
    /// Reads `[+-]digits[.digits][e[+-]digits]`, with spaces around it.
    pub fn parse(text: &str, scale: u8) -> Option<Self> {
        let text = text.trim();
        let negative = text.starts_with('-');
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (mantissa, exponent) = match unsigned.split_once(['e', 'E']) {
            Some((mantissa, exponent)) => (mantissa, exponent.parse::<i32>().ok()?),
            None => (unsigned, 0),
        };
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        if whole.is_empty() && fraction.is_empty() {
            return None;
        }

        let mut wanted = whole.len() as i64 + i64::from(exponent) + i64::from(scale);
        let mut digits = 0u128;
        let mut rest = Remainder::Nothing;
        for byte in whole.bytes().chain(fraction.bytes()) {
            let digit = char::from(byte).to_digit(10)?;
            if wanted > 0 {
                digits = digits.saturating_mul(10).saturating_add(digit.into());
            } else if wanted == 0 && digit >= 5 {
                rest = Remainder::HalfOrMore;
            } else if digit != 0 && rest == Remainder::Nothing {
                rest = Remainder::BelowHalf;
            }
            wanted -= 1;
        }
        let padding = 10u128.saturating_pow(wanted.clamp(0, 64) as u32);
        let digits = digits.saturating_mul(padding);
        Some(Self { negative, digits, rest })
    }

    pub fn truncated(self) -> Option<i128> {
        let magnitude = i128::try_from(self.digits).ok()?;
        Some(if self.negative { -magnitude } else { magnitude })
    }

    /// Halves round away from zero.
    pub fn rounded(self) -> Option<i128> {
        let digits = self.digits.saturating_add((self.rest == Remainder::HalfOrMore).into());
        Self { digits, ..self }.truncated()
    }
}
